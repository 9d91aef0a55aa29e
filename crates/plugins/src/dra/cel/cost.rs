//! The limit on one evaluation's time and memory.
//!
//! The library counts only iterations, and a few `cel.bind`s can double a string until memory runs out. So each
//! value is charged by its size, through calls that `rewrite` puts in the expression. A unit is about 0.1 µs.

use std::cell::Cell;

use cel::{
    ExecutionError,
    common::{
        types::{CelBytes, CelInt, CelOptional, CelString, Kind},
        value::Val,
    },
};

use super::{
    value::{Arguments, Outcome, elements},
    version::Version,
};

pub(super) const LIMIT: u64 = 100_000;

/// The bytes of a string that cost one unit.
pub(super) const BYTES_PER_UNIT: usize = 32;

/// What it costs to turn a device into a CEL value.
const COST_OF_A_DEVICE: u64 = 40;

thread_local! {
    /// What the running evaluation has cost. The library calls plain functions, which can carry no state.
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

/// Runs the evaluation of an expression of this size. Returns its verdict and its cost.
pub(super) fn limited(
    size: u64,
    evaluate: impl FnOnce() -> Result<bool, String>,
) -> (Result<bool, String>, u64) {
    SPENT.set(COST_OF_A_DEVICE + size);
    let verdict = evaluate();
    match SPENT.get() {
        spent @ ..=LIMIT => (verdict, spent),
        _ => (Err(format!("it costs more than {LIMIT} steps on one device; simplify it")), LIMIT),
    }
}

/// The error is one that `||` and `&&` do not absorb.
pub(super) fn charge(cost: u64) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(cost));
    if SPENT.get() > LIMIT { Err(ExecutionError::Interrupted) } else { Ok(()) }
}

/// Passes its first argument on. Charges its size, and the second argument for each of its elements.
pub(super) fn charge_value<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let for_each = arguments[1].downcast_ref::<CelInt>().map_or(0, |cost| cost.inner().unsigned_abs());
    let value = arguments.swap_remove(0);
    let count = if for_each > 0 { elements(&*value).count() as u64 } else { 0 };
    charge(size(&*value).saturating_add(count.saturating_mul(for_each)))?;
    Ok(value)
}

/// Charges, before the call, for a function whose time or result grows with the product of its arguments' sizes.
pub(super) fn charge_product(function: &str, arguments: &Arguments) -> Result<(), ExecutionError> {
    let mut sizes = arguments.iter().map(|argument| size(&**argument));
    let first = sizes.next().unwrap_or(1);
    let second = if function == "distinct" { first } else { sizes.max().unwrap_or(1) };
    let is_text = arguments.first().is_some_and(|first| first.get_type().kind() == Kind::String);
    charge(first.saturating_mul(second).saturating_mul(if is_text { BYTES_PER_UNIT as u64 } else { 1 }))
}

fn size(value: &dyn Val) -> u64 {
    let of_bytes = |bytes: usize| (bytes / BYTES_PER_UNIT) as u64;
    1 + match value.get_type().kind() {
        Kind::String => value.downcast_ref::<CelString>().map_or(0, |text| of_bytes(text.len())),
        Kind::Bytes => value.downcast_ref::<CelBytes>().map_or(0, |bytes| of_bytes(bytes.inner().len())),
        Kind::List => elements(value).map(size).sum(),
        Kind::Map => {
            let entry = |key| Some(size(key) + size(&*value.as_indexer()?.get(key).ok()?));
            elements(value).filter_map(entry).sum()
        }
        Kind::Opaque => value.downcast_ref::<CelOptional>().and_then(CelOptional::option).map_or(0, size),
        _ => value.downcast_ref::<Version>().map_or(0, |version| of_bytes(version.prerelease().len())),
    }
}
