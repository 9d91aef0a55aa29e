//! The functions and macros that a selector can use.

use std::sync::{Arc, LazyLock};

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        types::{CelBool, CelString, DYN_TYPE, INT_TYPE, Kind},
        value::CowVal,
    },
    extensions,
};

use super::{
    cost, lists, quantity, regex,
    value::{Arguments, Outcome, type_names},
    version,
};

/// Functions that only `rewrite` calls. No source can spell these names.
pub(super) const CHARGE: &str = "@charge";
pub(super) const CALL_COSTLY: &str = "@call";
pub(super) const EQUALS: &str = "@equals";

pub(super) static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(build().expect("no two functions have one signature")));

fn build() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.set_error_on_duplicate_map_keys(false);
    env.add_extension(extensions::bindings)?;
    env.add_extension(extensions::network)?;
    env.add_extension(extensions::sets)?;
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::two_var_comprehensions)?;
    env.add_library(extensions::Lists::default().with_max_range_size(cost::LIMIT as usize))?;
    for register in [lists::register, quantity::register, regex::register, version::register] {
        register(&mut env)?;
    }
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE, INT_TYPE], cost::charge_value)?;
    env.add_overload(EQUALS, EQUALS, vec![DYN_TYPE, DYN_TYPE], equals)?;
    for count in 2..=5 {
        let arguments = Vec::from_iter((0..count).map(|_| DYN_TYPE));
        env.add_overload(CALL_COSTLY, &count.to_string(), arguments, call_costly)?;
    }
    Ok(env)
}

/// As in Kubernetes, it is an error to ask whether a quantity or a version equals a value of another type.
fn equals<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (left, right) = (arguments[0].get_type(), arguments[1].get_type());
    if left.kind() == Kind::Unspecified && right.kind() != Kind::NullType && left != right {
        return Err(ExecutionError::no_such_overload("==", type_names(&arguments)));
    }
    Ok(CowVal::owned(CelBool::from(arguments[0] == arguments[1])))
}

/// Calls the function that the last argument names, if the evaluation can afford it.
fn call_costly<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let name = arguments.pop();
    let name = name.as_ref().and_then(|name| name.downcast_ref::<CelString>()).map_or("", CelString::inner);
    cost::charge_product(name, &arguments)?;
    let is_method = !name.contains('.');
    match ENVIRONMENT.function(name).and_then(|function| function.find_overload(is_method, &arguments)) {
        Some(function) => function(arguments),
        None => Err(ExecutionError::no_such_overload(name, type_names(&arguments))),
    }
}
