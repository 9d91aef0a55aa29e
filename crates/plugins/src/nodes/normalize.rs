//! Normalizing raw scores.

use berth_engine::{NodeId, NodeSet};

/// Scales each raw score to a percentage of the highest, rounded down, like kube-scheduler's
/// `DefaultNormalizeScore`.
pub(super) fn normalize_scores(
    nodes: &NodeSet,
    raw: impl Fn(NodeId) -> u32,
) -> impl Iterator<Item = (NodeId, f64)> {
    let raw: Vec<_> = nodes.iter().map(|node| (node, u64::from(raw(node)))).collect();
    let highest = raw.iter().map(|&(_, raw)| raw).max().unwrap_or(0).max(1);
    raw.into_iter().map(move |(node, raw)| (node, (100 * raw / highest) as f64))
}
