//! Placing by measured load, read from node annotations in crane-scheduler's format.
//!
//! The `estimator` computes each node's present level of each metric: its last reading, plus the `footprint`s
//! (expected usage) of pods placed since. LoadAware and LoadBalance filter and score by those levels. The public
//! items are shared with `berth annotate`, which writes the readings.

mod annotation;
pub(crate) mod aware;
pub(crate) mod balance;
mod estimator;
mod footprint;
mod policy;
mod settings;
#[cfg(test)]
mod testing;

pub use annotation::{format_reading, time_zone};
pub use policy::{DISK_READ, DISK_WRITE, NETWORK_IN, NETWORK_OUT, Policy};
