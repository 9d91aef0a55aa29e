//! The functions on lists that Kubernetes has and the CEL library lacks.

use std::cmp::Ordering;

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        functions::Function,
        types::{CelBool, CelInt, CelList, CelOptional, DYN_TYPE, Kind, LIST_TYPE},
        value::{CowVal, Val},
    },
};

use super::value::{Arguments, Outcome, elements};

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    let of_a_list: [(&str, Function); 7] = [
        ("sum", sum),
        ("min", |arguments| extreme(&arguments, "min", Ordering::Less)),
        ("max", |arguments| extreme(&arguments, "max", Ordering::Greater)),
        ("isSorted", is_sorted),
        ("first", |arguments| optional(elements(&*arguments[0]).next())),
        ("last", |arguments| optional(elements(&*arguments[0]).last())),
        ("unwrapOpt", unwrap),
    ];
    for (name, function) in of_a_list {
        env.add_member_overload(name, "list", LIST_TYPE, vec![], function)?;
    }
    env.add_overload("optional.unwrap", "list", vec![LIST_TYPE], unwrap)?;
    env.add_member_overload("indexOf", "list", LIST_TYPE, vec![DYN_TYPE], |arguments| {
        index(positions(&arguments).first())
    })?;
    env.add_member_overload("lastIndexOf", "list", LIST_TYPE, vec![DYN_TYPE], |arguments| {
        index(positions(&arguments).last())
    })?;
    env.add_member_overload("includes", "any", DYN_TYPE, vec![DYN_TYPE], includes)
}

fn sum<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let mut total: Option<Box<dyn Val + 'v>> = None;
    for element in elements(&*arguments[0]) {
        let is_number = matches!(element.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double);
        let adder = element.as_adder().filter(|_| is_number);
        let adder =
            adder.ok_or_else(|| ExecutionError::function_error("sum", "an element is not a number"))?;
        total = Some(match total {
            Some(total) => adder.add(&*total)?.into_owned(),
            None => element.clone_as_boxed(),
        });
    }
    Ok(total.map_or_else(|| CowVal::owned(CelInt::from(0)), CowVal::Owned))
}

fn compare(function: &str, left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    let order = left.as_comparer().and_then(|left| left.compare(right).ok());
    order.ok_or_else(|| ExecutionError::function_error(function, "the elements have no order"))
}

fn extreme<'b, 'v>(arguments: &[CowVal<'b, 'v>], function: &str, wanted: Ordering) -> Outcome<'b, 'v> {
    let mut elements = elements(&*arguments[0]);
    let mut best =
        elements.next().ok_or_else(|| ExecutionError::function_error(function, "the list is empty"))?;
    for element in elements {
        if compare(function, element, best)? == wanted {
            best = element;
        }
    }
    Ok(CowVal::Owned(best.clone_as_boxed()))
}

fn is_sorted<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    for (earlier, later) in elements(&*arguments[0]).zip(elements(&*arguments[0]).skip(1)) {
        if compare("isSorted", earlier, later)?.is_gt() {
            return Ok(CowVal::owned(CelBool::from(false)));
        }
    }
    Ok(CowVal::owned(CelBool::from(true)))
}

fn optional<'b, 'v>(element: Option<&(dyn Val + 'v)>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(
        element.map_or_else(CelOptional::none, |element| CelOptional::of(element.clone_as_boxed())),
    ))
}

fn unwrap<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let present =
        elements(&*arguments[0]).filter_map(|element| element.downcast_ref::<CelOptional>()?.option());
    Ok(CowVal::owned(CelList::from(present.map(|value| value.clone_as_boxed()).collect::<Vec<_>>())))
}

fn positions(arguments: &[CowVal]) -> Vec<i64> {
    let found = (0..).zip(elements(&*arguments[0])).filter(|(_, element)| element.equals(&*arguments[1]));
    found.map(|(position, _)| position).collect()
}

fn index<'b, 'v>(position: Option<&i64>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelInt::from(position.copied().unwrap_or(-1))))
}

/// Lets one selector serve an attribute that is a list on some devices and a single value on others.
fn includes<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let is_list = arguments[0].get_type().kind() == Kind::List;
    let found = if is_list { !positions(&arguments).is_empty() } else { arguments[0] == arguments[1] };
    Ok(CowVal::owned(CelBool::from(found)))
}
