//! DynamicResources: allocates a pod's ResourceClaims, and places the pod where it reaches their devices.
//!
//! From the bottom up:
//!
//! - `cel` evaluates a selector on a device, and `objects` decodes the API's kinds;
//! - `pool` and `inventory` know the devices and what holds them, `catalog` the classes and taint rules, and `claims`
//!   each claim and the pods that use it;
//! - `allocator` chooses devices on one node, within a `budget`;
//! - `plugin` keeps all of those up to date;
//! - `needs` sorts one pod's claims, among them the one for its `extended` resources;
//! - `cycle` filters and ranks nodes, `writes` allocates and gives back, and `report` describes the devices.

mod allocator;
mod budget;
mod catalog;
mod cel;
mod claims;
mod cycle;
mod extended;
mod inventory;
mod needs;
mod objects;
mod plugin;
mod pool;
mod report;
mod selectors;
#[cfg(test)]
mod tests;
mod writes;

pub use objects::{CLAIM as RESOURCE_CLAIM, TEMPLATE as RESOURCE_CLAIM_TEMPLATE};
pub(crate) use plugin::build;
