//! Chooses devices for a pod's unallocated claims on one node.
//!
//! `demand` resolves the claims against their classes. `offers` lists the devices that each request could have, and
//! `search` picks among them. `written` turns the picks into allocations, and `miss` says why there are none.
//! `cache` keeps each node's verdict for all the pods whose claims have the same specs.

mod cache;
mod demand;
mod miss;
mod offers;
mod search;
mod written;

pub(super) use cache::{Allocator, Cache};
pub(super) use demand::{Demand, Unallocated};
pub(super) use offers::share_of;
