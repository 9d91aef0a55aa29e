//! Kubernetes' quantity library for CEL.

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::types::{CelBool, CelDouble, CelInt, CelString},
};

use super::value::ordered_type;

const NANOS_PER_UNIT: i128 = 1_000_000_000;

/// In billionths. Unlike a capacity, it can be negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Quantity(i128);

ordered_type!(Quantity, "kubernetes.Quantity");

impl From<berth_model::Quantity> for Quantity {
    fn from(quantity: berth_model::Quantity) -> Self {
        Self(quantity.nanos().try_into().unwrap_or(i128::MAX))
    }
}

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_comparisons(env)?;
    add_overload!(env, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(env, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(env, fn is_integer: (Quantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (Quantity) -> CelDouble)?;
    add_member_overload!(env, fn add: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn add_int: (Quantity, CelInt) -> Quantity, name = "add")?;
    add_member_overload!(env, fn sub: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn sub_int: (Quantity, CelInt) -> Quantity, name = "sub")
}

fn quantity(text: &CelString) -> Result<Quantity, ExecutionError> {
    let text = text.inner();
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) if !rest.starts_with(['+', '-']) => (-1, rest),
        _ => (1, text),
    };
    match unsigned.parse::<berth_model::Quantity>() {
        Ok(amount) if !text.contains(char::is_whitespace) => Ok(Quantity(sign * Quantity::from(amount).0)),
        _ => Err(ExecutionError::function_error(
            "quantity",
            format!("{text:?} is not a number with an optional suffix, such as 500m, 2 or 4Gi"),
        )),
    }
}

fn is_quantity(text: &CelString) -> CelBool {
    quantity(text).is_ok().into()
}

fn sign(this: &Quantity) -> CelInt {
    (this.0.signum() as i64).into()
}

fn is_integer(this: &Quantity) -> CelBool {
    as_integer(this).is_ok().into()
}

fn as_integer(this: &Quantity) -> Result<CelInt, ExecutionError> {
    match i64::try_from(this.0 / NANOS_PER_UNIT) {
        Ok(units) if this.0 % NANOS_PER_UNIT == 0 => Ok(units.into()),
        _ => Err(ExecutionError::function_error("asInteger", "cannot convert value to integer")),
    }
}

fn as_approximate_float(this: &Quantity) -> CelDouble {
    let (units, nanos) = (this.0 / NANOS_PER_UNIT, this.0 % NANOS_PER_UNIT);
    (units as f64 + nanos as f64 / NANOS_PER_UNIT as f64).into()
}

fn add(this: &Quantity, other: &Quantity) -> Quantity {
    Quantity(this.0.saturating_add(other.0))
}

fn sub(this: &Quantity, other: &Quantity) -> Quantity {
    Quantity(this.0.saturating_sub(other.0))
}

fn add_int(this: &Quantity, units: &CelInt) -> Quantity {
    add(this, &whole(units))
}

fn sub_int(this: &Quantity, units: &CelInt) -> Quantity {
    sub(this, &whole(units))
}

fn whole(units: &CelInt) -> Quantity {
    Quantity(i128::from(*units.inner()) * NANOS_PER_UNIT)
}
