//! Running counts of the pods that match the queries in use.

use std::borrow::Cow;

use berth_engine::{Cluster, NodeId, Placement};
use berth_model::{Labels, Pod, Text};
use rustc_hash::FxHashMap;

use super::{
    directory::Directory,
    query::{Namespaces, Query, Shape},
    tally::{Step, Tally},
};

/// Each time this many counts have been started, those that went unused meanwhile are dropped.
const SWEEP_EVERY: usize = 512;

#[derive(Default)]
pub(super) struct Census {
    namespaces: Namespaces,
    counts: Directory<Count>,
    /// For each shape in use, the nodes that hold each fingerprint. A new count looks only at those, so it
    /// takes a new shape, which is rare, to make anything look at every pod.
    whereabouts: FxHashMap<Shape, FxHashMap<u64, Tally>>,
    started: usize,
}

struct Count {
    tally: Tally,
    used: bool,
}

fn placements(cluster: &Cluster) -> impl Iterator<Item = &Placement> {
    cluster.pods().filter_map(|pod| cluster.placement(&pod.key))
}

fn locate(places: &mut FxHashMap<u64, Tally>, shape: &Shape, pod: &Pod, node: NodeId, step: Step) {
    let Some(fingerprint) = shape.fingerprint(pod) else { return };
    let tally = places.entry(fingerprint).or_default();
    tally.step(node, step);
    if tally.is_empty() {
        places.remove(&fingerprint);
    }
}

impl Census {
    pub(super) fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// Returns whether that changed anything.
    pub(super) fn label_namespace(&mut self, name: &Text, labels: Option<Labels>) -> bool {
        let changed = self.namespaces.set(name, labels);
        if changed {
            self.counts.retain(|query, _| !query.reads_namespace_labels());
        }
        changed
    }

    pub(super) fn step(&mut self, pod: &Pod, node: NodeId, step: Step) {
        self.counts.matching_mut(pod, &self.namespaces).for_each(|count| count.tally.step(node, step));
        self.whereabouts.iter_mut().for_each(|(shape, places)| locate(places, shape, pod, node, step));
    }

    /// Starts to count the pods that match, unless it does already.
    pub(super) fn follow(&mut self, query: &Query, cluster: &Cluster) {
        if self.started >= SWEEP_EVERY {
            self.started = 0;
            self.counts.retain(|_, count| std::mem::take(&mut count.used));
            self.whereabouts.retain(|shape, _| self.counts.has_shape(shape));
        }
        let start = || {
            self.started += 1;
            let places = self.whereabouts.entry(query.shape.clone()).or_insert_with(|| {
                let mut places = FxHashMap::default();
                for Placement { pod, node, .. } in placements(cluster) {
                    locate(&mut places, &query.shape, pod, *node, Step::Add);
                }
                places
            });
            let suspects = places.get(&query.fingerprint).into_iter().flat_map(Tally::iter);
            let pods =
                suspects.flat_map(|(node, _)| cluster.pods_on(node).iter().map(move |pod| (pod, node)));
            let matching = pods.filter(|(pod, _)| query.matches(pod, &self.namespaces));
            Count { tally: matching.map(|(_, node)| node).collect(), used: true }
        };
        self.counts.get_or_insert_with(query, start).used = true;
    }

    /// Where the pods that match are. This is slow for a query that is not being followed.
    pub(super) fn tally(&self, query: &Query, cluster: &Cluster) -> Cow<'_, Tally> {
        let recount = || {
            let matching = placements(cluster).filter(|placed| query.matches(&placed.pod, &self.namespaces));
            Cow::Owned(matching.map(|placed| placed.node).collect())
        };
        self.counts.get(query).map_or_else(recount, |count| Cow::Borrowed(&count.tally))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{World, node, pod};

    #[test]
    fn counts_that_nobody_uses_are_dropped_and_read_the_same_afterwards() {
        let world = World::new([node("n1"), pod("a").label("app", "0").on("n1")]);
        let (cluster, mut census) = (world.planner.cluster(), Census::default());
        let query = |key: &str, value: usize| {
            Query::living(&"default".into(), Labels::from_iter([(key, value.to_string())]).into())
        };
        for churn in 0..5 * SWEEP_EVERY {
            census.follow(&query("app", churn), cluster);
            census.follow(&query(&format!("key-{churn}"), 0), cluster);
            census.follow(&query("steady", 0), cluster);
        }
        assert!(census.whereabouts.len() <= 2 * SWEEP_EVERY);
        assert!(census.counts.get(&query("steady", 0)).is_some());
        assert!(census.counts.get(&query("app", 0)).is_none());
        assert_eq!(census.tally(&query("app", 0), cluster).iter().map(|(_, pods)| pods).sum::<u32>(), 1);
    }
}
