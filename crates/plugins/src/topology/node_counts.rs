//! A sparse count of pods per node.

use std::collections::hash_map::Entry;

use berth_engine::NodeId;
use rustc_hash::FxHashMap;

use crate::index::Delta;

/// Has an entry only for nodes whose count is above zero.
#[derive(Clone, Default)]
pub(super) struct NodeCounts(FxHashMap<NodeId, u32>);

impl NodeCounts {
    pub(super) fn update(&mut self, node: NodeId, delta: Delta) {
        match (delta, self.0.entry(node)) {
            (Delta::Add, entry) => *entry.or_default() += 1,
            (Delta::Remove, Entry::Occupied(entry)) if *entry.get() == 1 => _ = entry.remove(),
            (Delta::Remove, entry) => _ = entry.and_modify(|count| *count -= 1),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, u32)> {
        self.0.iter().map(|(&node, &count)| (node, count))
    }

    /// How many nodes have any pod.
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<NodeId> for NodeCounts {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut per_node = Self::default();
        nodes.into_iter().for_each(|node| per_node.update(node, Delta::Add));
        per_node
    }
}
