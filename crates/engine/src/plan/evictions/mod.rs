//! Choosing the pods to evict, for a pod or a gang that fits nowhere.
//!
//! There is one search, and causes differ only in their [`Permission`]. From the bottom up:
//!
//! - `claimant`: what teams' guarantees allow and forbid;
//! - `permission`: which pods a cause may take;
//! - `gang_losses`: what a victim costs its gang;
//! - `rule`: the order and the cost of the victims on one node, for [`make_room`](super::make_room);
//! - `draft`: a whole plan, from which needless victims are struck;
//! - `greedy`: building a draft, member by member;
//! - `search`: the cheapest of several drafts.

mod claimant;
mod draft;
mod gang_losses;
mod greedy;
mod permission;
mod rule;
mod search;

pub(super) use permission::Permission;
pub(super) use rule::Evicting;
pub(super) use search::{complete_on_node, find_room, keep_on_node};
