//! Rules that relate a pod to other pods.
//!
//! Both plugins count matching pods for each node, and add those counts up by domain when they judge a pod. So a
//! relabelled node invalidates no count, and a decision costs no more than a pass over the nodes.

pub(crate) mod affinity;
mod census;
mod directory;
mod domains;
mod owners;
mod query;
pub(crate) mod spread;
mod tally;
#[cfg(test)]
mod tests;

pub(crate) use domains::Topologies;
pub(crate) use tally::Step;
