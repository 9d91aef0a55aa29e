//! Per-node counts of the pods that match each query in use, kept up to date as pods are added and removed.

use std::borrow::Cow;

use berth_engine::{Cluster, NodeId, NodeSet, Placement};
use berth_model::{Labels, Pod, Text};
use rustc_hash::FxHashSet;

use super::{
    anchor::{Anchor, AnchorMap},
    node_counts::NodeCounts,
    query::{Namespaces, PodQuery},
    query_index::QueryIndex,
};
use crate::index::Delta;

/// After this many new counts, those that were not used since the last sweep are dropped.
const SWEEP_AFTER_COUNTS: usize = 512;
/// The same after this many tests of a pod against a query, so that other pods do not pay for an unused count for
/// long. It is about the cost of starting a count again in the largest cluster.
const SWEEP_AFTER_TESTS: usize = 200_000;

#[derive(Default)]
pub(super) struct MatchCounts {
    namespaces: Namespaces,
    counts: QueryIndex<Count>,
    /// The nodes that have pods under each anchor, for the label keys of the counts. A new count scans only those
    /// nodes. Only a new key, which is rare, scans every pod.
    nodes_by_anchor: AnchorMap<NodeCounts>,
    started: usize,
    tests: usize,
}

struct Count {
    per_node: NodeCounts,
    used: bool,
}

fn placements(cluster: &Cluster) -> impl Iterator<Item = &Placement> {
    cluster.pods().filter_map(|pod| cluster.placement(&pod.key))
}

fn update_nodes(nodes_by_anchor: &mut AnchorMap<NodeCounts>, pod: &Pod, node: NodeId, delta: Delta) {
    if nodes_by_anchor.is_empty() {
        return;
    }
    nodes_by_anchor.update_pod(pod, |buckets, hash| {
        let per_node = buckets.entry(hash).or_default();
        per_node.update(node, delta);
        if per_node.is_empty() {
            buckets.remove(&hash);
        }
    });
}

/// Every anchor that `PodQuery::best_anchor` may choose.
fn anchors(query: &PodQuery) -> Vec<Anchor> {
    let anchors = query.label_anchors();
    if anchors.is_empty() { vec![query.best_anchor(|_| 0)] } else { anchors }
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
        self.tests +=
            self.counts.update_matching(pod, &self.namespaces, |it| it.per_node.update(node, delta));
        update_nodes(&mut self.nodes_by_anchor, pod, node, delta);
    }

    /// Starts to keep a count for each of a pod's queries, or marks its count as used.
    pub(super) fn track(&mut self, queries: impl IntoIterator<Item = PodQuery>, cluster: &Cluster) {
        let mut new = Vec::new();
        for query in queries {
            match self.counts.get_mut(&query) {
                Some(count) => count.used = true,
                None if new.last() == Some(&query) => {}
                None => new.push(query),
            }
        }
        if !new.is_empty() {
            self.index_keys(&new, cluster);
            self.start(&new, cluster);
        }
        if self.started >= SWEEP_AFTER_COUNTS || self.tests >= SWEEP_AFTER_TESTS {
            self.sweep();
        }
    }

    /// Adds the keys of these queries to `nodes_by_anchor`, in at most one pass over the pods.
    fn index_keys(&mut self, queries: &[PodQuery], cluster: &Cluster) {
        let mut added = AnchorMap::default();
        for anchor in queries.iter().flat_map(anchors).filter(|it| self.nodes_by_anchor.get(it).is_none()) {
            added.get_or_insert(&anchor.key, anchor.parts);
        }
        if !added.is_empty() {
            placements(cluster).for_each(|it| update_nodes(&mut added, &it.pod, it.node, Delta::Add));
            self.nodes_by_anchor.append(added);
        }
    }

    /// Counts node by node, so that each pod is fetched from memory once however many queries there are.
    fn start(&mut self, queries: &[PodQuery], cluster: &Cluster) {
        let (mut counts, mut all_nodes) = (Vec::new(), NodeSet::default());
        for query in queries {
            let anchor = query.best_anchor(|it| self.nodes_by_anchor.under(it).map(NodeCounts::len).sum());
            let under = self.nodes_by_anchor.under(&anchor).flat_map(NodeCounts::iter);
            let nodes: NodeSet = under.map(|(node, _)| node).collect();
            all_nodes.add_all(&nodes);
            counts.push((query, nodes, NodeCounts::default()));
        }
        for node in all_nodes.iter() {
            for (query, _, per_node) in counts.iter_mut().filter(|(_, nodes, _)| nodes.contains(node)) {
                let matching =
                    cluster.pods_on(node).iter().filter(|pod| query.matches(pod, &self.namespaces));
                matching.for_each(|_| per_node.update(node, Delta::Add));
            }
        }
        self.started += counts.len();
        for (query, _, per_node) in counts {
            self.counts.get_or_insert_with(query, || Count { per_node, used: true });
        }
    }

    fn sweep(&mut self) {
        (self.started, self.tests) = (0, 0);
        self.counts.retain(|_, count| std::mem::take(&mut count.used));
        let in_use: FxHashSet<_> =
            self.counts.queries().flat_map(anchors).map(|it| (it.key, it.parts)).collect();
        self.nodes_by_anchor.retain(|key, parts| in_use.contains(&(key.clone(), parts)));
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
        for churn in 0..5 * SWEEP_AFTER_COUNTS {
            let queries = [query("app", churn), query(&format!("key-{churn}"), 0), query("steady", 0)];
            match_counts.track(queries, cluster);
        }
        assert!(match_counts.nodes_by_anchor.get(&anchors(&query("key-0", 0))[0]).is_none());
        assert!(match_counts.counts.get(&query("steady", 0)).is_some());
        assert!(match_counts.counts.get(&query("app", 0)).is_none());
        assert_eq!(
            match_counts.per_node(&query("app", 0), cluster).iter().map(|(_, pods)| pods).sum::<u32>(),
            1
        );
    }

    #[test]
    fn an_unused_count_that_every_pod_is_tested_against_is_dropped() {
        let world = World::new([node("n1")]);
        let (cluster, mut match_counts) = (world.planner.cluster(), MatchCounts::default());
        let (pod, node) = (pod("a").to_pod(), cluster.node_id("n1").unwrap());
        match_counts.track([PodQuery::in_namespace(&"default".into(), Default::default())], cluster);
        for _ in 0..2 * SWEEP_AFTER_TESTS {
            match_counts.update(&pod, node, Delta::Add);
            match_counts.track([], cluster);
        }
        assert!(match_counts.counts.is_empty() && match_counts.nodes_by_anchor.is_empty());
    }
}
