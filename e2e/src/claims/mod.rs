//! Dynamic Resource Allocation: builders for what a driver and its users create, and an audit of the allocations.
//!
//! No driver runs. A driver only publishes slices and sets conditions, and tests do both for it.

mod audit;
mod objects;

pub use audit::{BY_DRIVER, Selects, audit};
pub use objects::{
    CONTROLLERS, DRIVER, asking, claim, class, devices_of, gpu, object, selectors, slice, template, with,
};
