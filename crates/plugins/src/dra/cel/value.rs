//! Helpers for the CEL library's values.

use cel::{
    ExecutionError,
    common::value::{CowVal, Val},
};

pub(super) type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
pub(super) type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// The elements of a list or the keys of a map. Any other value has none.
pub(super) fn elements<'b, 'v>(value: &'b (dyn Val + 'v)) -> impl Iterator<Item = &'b (dyn Val + 'v)> {
    let mut elements = value.as_iterable().map(|iterable| iterable.iter());
    std::iter::from_fn(move || elements.as_mut()?.next())
}

pub(super) fn type_names(arguments: &[CowVal]) -> Vec<String> {
    arguments.iter().map(|argument| argument.get_type().name().to_owned()).collect()
}

/// Makes an ordered Rust type a CEL type, and defines `add_comparisons`. As in Kubernetes, it has no `<`.
macro_rules! ordered_type {
    ($type:ident, $name:literal) => {
        impl cel::common::value::StaticVal for $type {}

        impl cel::common::value::Val for $type {
            fn get_type(&self) -> &cel::common::types::Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static cel::common::types::Type {
                static TYPE: cel::common::types::Type = cel::common::types::Type::new_unspecified_type($name);
                &TYPE
            }

            fn equals(&self, other: &dyn cel::common::value::Val) -> bool {
                other.downcast_ref::<Self>() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn cel::common::value::Val + 'v>
            where
                Self: 'v,
            {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn std::any::Any> {
                Some(self)
            }
        }

        fn add_comparisons(env: &mut cel::Env) -> Result<(), cel::DeclarationError> {
            use cel::common::types::{CelBool, CelInt};
            fn compare_to(this: &$type, other: &$type) -> CelInt {
                (this.cmp(other) as i64).into()
            }
            fn is_less_than(this: &$type, other: &$type) -> CelBool {
                (this < other).into()
            }
            fn is_greater_than(this: &$type, other: &$type) -> CelBool {
                (this > other).into()
            }
            cel::add_member_overload!(env, fn compare_to: ($type, $type) -> CelInt)?;
            cel::add_member_overload!(env, fn is_less_than: ($type, $type) -> CelBool)?;
            cel::add_member_overload!(env, fn is_greater_than: ($type, $type) -> CelBool)
        }
    };
}
pub(super) use ordered_type;
