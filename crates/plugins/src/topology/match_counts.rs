//! Per-node counts of the pods that match each query in use, kept up to date as pods are added and removed.

use std::borrow::Cow;

use berth_engine::{Cluster, NodeId, Placement};
use berth_model::{Labels, Pod, Text};
use rustc_hash::FxHashMap;

use super::{
    node_counts::NodeCounts,
    query::{Namespaces, PodQuery, QueryKeys},
    query_index::QueryIndex,
};
use crate::index::Delta;

/// After this many new counts, those that were not used since the last sweep are dropped.
const SWEEP_EVERY: usize = 512;

#[derive(Default)]
pub(super) struct MatchCounts {
    namespaces: Namespaces,
    counts: QueryIndex<Count>,
    /// For each set of keys in use and each hash of their values, the nodes that have such pods. A new count scans
    /// only those nodes. Only a new set of keys, which is rare, scans every pod.
    nodes_by_hash: FxHashMap<QueryKeys, FxHashMap<u64, NodeCounts>>,
    started: usize,
}

struct Count {
    per_node: NodeCounts,
    used: bool,
}

fn placements(cluster: &Cluster) -> impl Iterator<Item = &Placement> {
    cluster.pods().filter_map(|pod| cluster.placement(&pod.key))
}

fn update_by_hash(
    by_hash: &mut FxHashMap<u64, NodeCounts>,
    keys: &QueryKeys,
    pod: &Pod,
    node: NodeId,
    delta: Delta,
) {
    let Some(value_hash) = keys.value_hash(pod) else { return };
    let per_node = by_hash.entry(value_hash).or_default();
    per_node.update(node, delta);
    if per_node.is_empty() {
        by_hash.remove(&value_hash);
    }
}

impl MatchCounts {
    pub(super) fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// Stores a namespace's labels, and drops the counts that depend on such labels. Returns whether they changed.
    pub(super) fn set_namespace_labels(&mut self, name: &Text, labels: Option<Labels>) -> bool {
        let changed = self.namespaces.set(name, labels);
        if changed {
            self.counts.retain(|query, _| !query.reads_namespace_labels());
        }
        changed
    }

    pub(super) fn update(&mut self, pod: &Pod, node: NodeId, delta: Delta) {
        for count in self.counts.matching_mut(pod, &self.namespaces) {
            count.per_node.update(node, delta);
        }
        for (keys, by_hash) in &mut self.nodes_by_hash {
            update_by_hash(by_hash, keys, pod, node, delta);
        }
    }

    /// Starts to keep a count for the query, or marks its count as used.
    pub(super) fn track(&mut self, query: &PodQuery, cluster: &Cluster) {
        if self.started >= SWEEP_EVERY {
            self.started = 0;
            self.counts.retain(|_, count| std::mem::take(&mut count.used));
            self.nodes_by_hash.retain(|keys, _| self.counts.has_keys(keys));
        }
        let start = || {
            self.started += 1;
            let by_hash = self.nodes_by_hash.entry(query.keys.clone()).or_insert_with(|| {
                let mut by_hash = FxHashMap::default();
                for Placement { pod, node, .. } in placements(cluster) {
                    update_by_hash(&mut by_hash, &query.keys, pod, *node, Delta::Add);
                }
                by_hash
            });
            let nodes = by_hash.get(&query.value_hash).into_iter().flat_map(NodeCounts::iter);
            let pods = nodes.flat_map(|(node, _)| cluster.pods_on(node).iter().map(move |pod| (pod, node)));
            let matching = pods.filter(|(pod, _)| query.matches(pod, &self.namespaces));
            Count { per_node: matching.map(|(_, node)| node).collect(), used: true }
        };
        self.counts.get_or_insert_with(query, start).used = true;
    }

    /// How many matching pods each node has. Scans every pod if the query is not tracked.
    pub(super) fn per_node(&self, query: &PodQuery, cluster: &Cluster) -> Cow<'_, NodeCounts> {
        let recount = || {
            let matching = placements(cluster).filter(|placed| query.matches(&placed.pod, &self.namespaces));
            Cow::Owned(matching.map(|placed| placed.node).collect())
        };
        self.counts.get(query).map_or_else(recount, |count| Cow::Borrowed(&count.per_node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{World, node, pod};

    #[test]
    fn counts_that_nobody_uses_are_dropped_and_read_the_same_afterwards() {
        let world = World::new([node("n1"), pod("a").label("app", "0").on("n1")]);
        let (cluster, mut match_counts) = (world.planner.cluster(), MatchCounts::default());
        let query = |key: &str, value: usize| {
            PodQuery::non_terminating(&"default".into(), Labels::from_iter([(key, value.to_string())]).into())
        };
        for churn in 0..5 * SWEEP_EVERY {
            match_counts.track(&query("app", churn), cluster);
            match_counts.track(&query(&format!("key-{churn}"), 0), cluster);
            match_counts.track(&query("steady", 0), cluster);
        }
        assert!(match_counts.nodes_by_hash.len() <= 2 * SWEEP_EVERY);
        assert!(match_counts.counts.get(&query("steady", 0)).is_some());
        assert!(match_counts.counts.get(&query("app", 0)).is_none());
        assert_eq!(
            match_counts.per_node(&query("app", 0), cluster).iter().map(|(_, pods)| pods).sum::<u32>(),
            1
        );
    }
}
