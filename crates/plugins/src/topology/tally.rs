//! How many pods of some sort each node holds.

use std::collections::hash_map::Entry;

use berth_engine::NodeId;
use rustc_hash::FxHashMap;

/// Lists only the nodes that hold any.
#[derive(Clone, Default)]
pub(super) struct Tally(FxHashMap<NodeId, u32>);

/// Counting a pod, or the inverse.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Add,
    Remove,
}

impl Tally {
    pub(super) fn step(&mut self, node: NodeId, step: Step) {
        match (step, self.0.entry(node)) {
            (Step::Add, entry) => *entry.or_default() += 1,
            (Step::Remove, Entry::Occupied(entry)) if *entry.get() == 1 => _ = entry.remove(),
            (Step::Remove, entry) => _ = entry.and_modify(|count| *count -= 1),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, u32)> {
        self.0.iter().map(|(&node, &count)| (node, count))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<NodeId> for Tally {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut tally = Self::default();
        nodes.into_iter().for_each(|node| tally.step(node, Step::Add));
        tally
    }
}
