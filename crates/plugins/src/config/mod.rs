//! Reads the `profiles` of a `KubeSchedulerConfiguration`: which plugins each turns on, and their arguments.
//!
//! It is handed the registry, and knows no plugin.

mod args;
mod profile;
mod registry;

pub use args::ReadFile;
pub(crate) use args::{Args, Built, per_profile};
pub use profile::ProfileConfig;
pub(crate) use profile::resolve;
pub(crate) use registry::{Absent, Entry, Registry};
