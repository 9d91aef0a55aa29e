//! Finding the nodes on which a pod fits: the plugins' filters, then nominated pods, then extenders' answers.

use super::{Cycle, Plugins};
use crate::{
    cluster::{Cluster, Placement},
    framework::{Candidates, ClusterEvents, Reason, Rejection},
    nodes::{NodeId, NodeSet},
    state::{State, Trial},
};

impl Cycle<'_> {
    /// Every node on which the pod fits. Leaves the pod's entry as the replica cache's latest.
    pub(crate) fn feasible(&self, state: &mut State) -> NodeSet {
        let mut candidates = Candidates::quiet(self.refresh_cache(state));
        self.filter(state, Plugins::NotCacheable, &mut candidates);
        candidates.nodes
    }

    pub(crate) fn feasible_among(&self, state: &mut State, nodes: NodeSet) -> NodeSet {
        let mut candidates = Candidates::quiet(nodes);
        self.filter(state, Plugins::All, &mut candidates);
        candidates.nodes
    }

    pub(crate) fn fits(&self, state: &mut State, node: NodeId) -> bool {
        !self.feasible_among(state, node.into()).is_empty()
    }

    /// Whether the pod passes the plugins' filters on the node that it is booked on. Nominated pods are ignored: each
    /// was either counted when the pod was booked, or nominated with the booking in place.
    pub(crate) fn fits_where_booked(&self, state: &mut State, node: NodeId) -> bool {
        let mut trial = Trial::new(state);
        trial.remove(&self.pod.key);
        trial.cluster.nodes().contains(node) && !self.passing(&trial, node.into()).is_empty()
    }

    /// Filters `nodes` and records why each is rejected, in the order of the filters.
    pub(crate) fn rejections(&self, state: &mut State, nodes: NodeSet) -> Vec<Rejection> {
        let mut candidates = Candidates::recording(nodes);
        self.filter(state, Plugins::All, &mut candidates);
        candidates.rejections.unwrap_or_default()
    }

    /// The nominated pods on the `wanted` nodes whose room this pod must leave alone.
    pub(super) fn nominees(&self, state: &State, wanted: impl Fn(NodeId) -> bool) -> Vec<Placement> {
        (state.nominations.values())
            .filter(|it| self.respects_nominations && it.keeps_out(self.pod, &state.cluster))
            .filter_map(|it| Some(Placement::new(it.pod.clone(), state.cluster.node_id(&it.node)?)))
            .filter(|nominee| wanted(nominee.node))
            .collect()
    }

    /// Those of `nodes` that pass the plugins' filters.
    pub(super) fn passing(&self, state: &State, nodes: NodeSet) -> NodeSet {
        let mut candidates = Candidates::quiet(nodes);
        self.run_filters(state, Plugins::All, &mut candidates);
        candidates.nodes
    }

    fn filter(&self, state: &mut State, plugins: Plugins, candidates: &mut Candidates) {
        self.run_filters(state, plugins, candidates);
        self.keep_room_for_nominees(state, candidates);
        self.apply_filter_results(state, candidates);
    }

    fn run_filters(&self, state: &State, plugins: Plugins, candidates: &mut Candidates) {
        let (context, filters) = (self.context(state), || self.enabled(state, |it| it.filter));
        if plugins != Plugins::Cacheable {
            let Cluster { pool, outside_pool, .. } = &state.cluster;
            candidates.reject(candidates.nodes.and(outside_pool), |_| {
                Reason::new("node(s) were outside the scheduler's pool")
                    .detail(format!("The pool is the nodes with {pool}"))
            });
            for (name, filter) in filters() {
                candidates.run(name, |candidates| filter.prefilter(&context, candidates));
            }
        }
        for (name, filter) in filters().filter(|(_, filter)| plugins.include(filter.is_cacheable())) {
            candidates.run(name, |candidates| filter.filter(&context, candidates));
        }
    }

    /// Runs the cacheable plugins on the nodes that have changed. Returns the nodes that pass their filters.
    fn refresh_cache(&self, state: &mut State) -> NodeSet {
        let mut entry = state.cache.take(&self.pod.spec, self.profile, &self.class, state.cluster.nodes());
        let stale = std::mem::take(&mut entry.stale);
        let mut candidates = Candidates::quiet(stale.and(state.cluster.nodes()));
        self.run_filters(state, Plugins::Cacheable, &mut candidates);
        entry.passed.remove_all(&stale);
        entry.passed.add_all(&candidates.nodes);
        entry.scores.reset(&candidates.nodes);
        self.score(state, Plugins::Cacheable, &candidates.nodes, &mut entry.scores);
        let passed = entry.passed.clone();
        state.cache.put(entry);
        passed
    }

    /// As in kube-scheduler, a node must pass both without its nominated pods and with them.
    fn keep_room_for_nominees(&self, state: &mut State, candidates: &mut Candidates) {
        let nominees = self.nominees(state, |node| candidates.nodes.contains(node));
        if nominees.is_empty() {
            return;
        }
        let mut kept: NodeSet = nominees.iter().map(|nominee| nominee.node).collect();
        let holds = nominees.iter().filter(|nominee| state.held_on(&nominee.pod.key).is_some());
        let held: NodeSet = holds.map(|hold| hold.node).collect();
        let mut trial = Trial::new(state);
        nominees.into_iter().for_each(|nominee| trial.add(nominee));
        kept.remove_all(&self.passing(&trial, kept.clone()));
        let reason = |summary| move |_: &_| Reason::new(summary).retry_on(ClusterEvents::POD_REMOVED);
        candidates
            .reject(kept.and(&held), reason("node(s) had their room held for a pod that has waited longer"));
        kept.remove_all(&held);
        candidates.reject(kept, reason("node(s) had their room kept for a preempting pod"));
    }
}
