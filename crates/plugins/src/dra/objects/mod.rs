//! The API's objects, reduced to what scheduling reads. Each type decodes every version of its kind, and applies the
//! server's defaults.

mod claim;
mod class;
mod kinds;
mod request;
mod slice;
mod taint;

pub(super) use claim::{Allocation, Claim, Consumer, DeviceResult, FINALIZER};
pub(super) use class::{Class, TaintRule};
pub use kinds::{CLAIM, TEMPLATE};
pub(super) use kinds::{CLASS, SLICE, TAINT_RULE};
pub(super) use request::{ClaimSpec, Constraint, ExactRequest};
pub(super) use slice::{Device, PoolName, Reach, Slice, show_quantity};
pub(super) use taint::Taint;
