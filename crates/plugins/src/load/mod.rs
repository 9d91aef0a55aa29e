//! Placing by measured load, read from node annotations in crane-scheduler's format.
//!
//! The `estimator` computes each node's present level of each metric: its last reading, plus the `footprint`s
//! (expected usage) of pods placed since. LoadAware and LoadBalance filter and score by those levels. The devices
//! plugin keeps slices off the `cards` that are busy. The public items are shared with `berth annotate`, which writes
//! the readings.

mod annotation;
pub(crate) mod aware;
pub(crate) mod balance;
mod cards;
mod estimator;
mod footprint;
mod policy;
mod settings;
#[cfg(test)]
mod testing;

pub use annotation::{format_reading, time_zone};
pub(crate) use cards::BusyCards;
pub use cards::{CARD_LOAD, CARD_LOAD_PERIOD, format_card_load};
pub use policy::{DISK_READ, DISK_WRITE, NETWORK_IN, NETWORK_OUT, Policy};
pub(crate) use settings::scores_by_load;
