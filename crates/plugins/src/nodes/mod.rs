//! Upstream's plugins that match a pod against a node's own properties.

pub(crate) mod affinity;
pub(crate) mod features;
pub(crate) mod images;
pub(crate) mod name;
pub(crate) mod ports;
pub(crate) mod taints;
pub(crate) mod unschedulable;

use berth_engine::{NodeId, NodeSet};

/// Each node's share of the highest raw score, from 0 to 100 and rounded down as upstream does.
fn shares_of_highest(nodes: &NodeSet, raw: impl Fn(NodeId) -> u32) -> impl Iterator<Item = (NodeId, f64)> {
    let raw: Vec<_> = nodes.iter().map(|node| (node, u64::from(raw(node)))).collect();
    let highest = raw.iter().map(|&(_, raw)| raw).max().unwrap_or(0).max(1);
    raw.into_iter().map(move |(node, raw)| (node, (100 * raw / highest) as f64))
}
