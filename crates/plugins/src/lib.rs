//! Berth's plugins, and the registry that turns a configuration's profiles into a [`berth_engine::Planner`].
//!
//! This crate is internal to Berth: its interface may change in any release.

mod advice;
mod config;
mod devices;

mod dra;
mod gangs;
mod index;
mod limits;
pub mod load;
mod nodes;
mod other_schedulers;
mod preemption;

mod registry;
mod resource_quota;
mod resources;
mod safeguards;
mod teams;
#[cfg(test)]
mod tests;
mod topology;
mod volumes;
mod words;

pub use config::{ProfileConfig, ReadFile};
pub use devices::{Admission, PinnedPod, exporters, hook_commands, plugins_with_expiring_tokens};
pub use dra::{RESOURCE_CLAIM, RESOURCE_CLAIM_TEMPLATE};
pub use gangs::{VOLCANO_GROUP, rename_gang};
pub use preemption::DISRUPTION_BUDGET;
pub use registry::{Assembly, admission, assemble};
pub use resource_quota::{
    QuotaSpec, RESOURCE_QUOTA, ResourceQuota, in_namespace, quota_charge, quota_resource,
};
#[cfg(test)]
use tests::testing;
pub use volumes::PERSISTENT_VOLUME;
