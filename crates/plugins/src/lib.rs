//! Berth's plugins, and the registry that turns a configuration's profiles into a [`berth_engine::Planner`].
//!
//! This crate is internal to Berth: its interface may change in any release.

mod advice;
mod config;
mod devices;
#[cfg(test)]
mod diagnoses;
mod dra;
mod gangs;
pub mod load;
mod nodes;
mod preemption;
#[cfg(test)]
mod properties;
mod registry;
mod resources;
mod safeguards;
#[cfg(test)]
mod testing;
mod topology;
mod volumes;
mod words;

pub use config::{Assembly, ProfileConfig, ReadFile, admission, assemble};
pub use devices::{Admission, LIMITER};
