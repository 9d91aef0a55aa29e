//! Placing by measured load, read from node annotations in crane-scheduler's format.
//!
//! A `meter` turns readings, and the `footprint`s of the pods that they miss, into each node's present level.
//! LoadAware and LoadBalance judge those levels. What is public here is what the annotator must agree on.

pub(crate) mod aware;
pub(crate) mod balance;
mod footprint;
mod meter;
mod policy;
mod settings;
mod stamp;
#[cfg(test)]
mod testing;

pub use policy::{DISK_READ, DISK_WRITE, NETWORK_IN, NETWORK_OUT, Policy};
pub use stamp::{stamped, time_zone};
