//! Finding the nodes on which a pod fits: the plugins' filters, then nominated pods, then extenders' answers.

use berth_model::{Pod, PodSpec};

use super::{Cycle, Plugins};
use crate::{
    cluster::Cluster,
    framework::{Candidates, Reason, Rejection},
    nodes::{NodeId, NodeSet},
    state::{State, Trial},
};

/// Filtering this many nodes for a plain pod counts as one step of work.
const NODES_PER_STEP: usize = 100;

impl Cycle<'_> {
    /// The nodes to choose from: all on which the pod fits, but only a sample of those with nominated pods. Leaves the
    /// pod's entry as the replica cache's latest.
    pub(crate) fn feasible(&self, state: &mut State) -> NodeSet {
        self.feasible_sampling(state, None, state.nominated_node(&self.pod.key))
    }

    /// As [`Cycle::feasible`], but only those of `nodes`.
    pub(crate) fn feasible_within(&self, state: &mut State, nodes: &NodeSet) -> NodeSet {
        self.feasible_sampling(state, Some(nodes), state.nominated_node(&self.pod.key))
    }

    /// Whether the pod fits on a node when it is filtered together with all the others.
    pub(crate) fn fits_among_all(&self, state: &mut State, node: NodeId) -> bool {
        self.feasible_sampling(state, None, Some(node)).contains(node)
    }

    fn feasible_sampling(
        &self,
        state: &mut State,
        within: Option<&NodeSet>,
        first: Option<NodeId>,
    ) -> NodeSet {
        let mut candidates = Candidates::quiet(state.cluster.nodes().clone());
        self.run_prefilters(state, &mut candidates);
        // No filter runs for a pod that is refused as a whole, which may be for exceeding a limit.
        if candidates.nodes.is_empty() {
            return candidates.nodes;
        }
        candidates.nodes = candidates.nodes.and(&self.refresh_cache(state));
        self.run_filters(state, Plugins::NotCacheable, &mut candidates);
        self.reject_models_over_max(state, &mut candidates);
        self.apply_filter_results(state, &mut candidates);
        if let Some(within) = within {
            candidates.nodes = candidates.nodes.and(within);
        }
        if !state.nominations.is_empty() {
            self.sample_nominated_nodes(state, &mut candidates.nodes, first);
        }
        candidates.nodes
    }

    pub(crate) fn feasible_among(&self, state: &mut State, nodes: NodeSet) -> NodeSet {
        let mut candidates = Candidates::quiet(nodes);
        self.filter(state, &mut candidates);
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
        if !trial.cluster.nodes().contains(node) {
            return false;
        }
        let passing = self.passing(&trial, node.into());
        !self.within_max(&mut trial, passing).is_empty()
    }

    /// Filters `nodes` and records why each is rejected, in the order of the filters.
    pub(crate) fn rejections(&self, state: &mut State, nodes: NodeSet) -> Vec<Rejection> {
        let mut candidates = Candidates::recording(nodes);
        self.filter(state, &mut candidates);
        candidates.rejections.unwrap_or_default()
    }

    /// Those of `nodes` that pass the plugins' filters.
    pub(super) fn passing(&self, state: &State, nodes: NodeSet) -> NodeSet {
        let mut candidates = Candidates::quiet(nodes);
        self.run_prefilters(state, &mut candidates);
        self.run_filters(state, Plugins::All, &mut candidates);
        candidates.nodes
    }

    fn filter(&self, state: &mut State, candidates: &mut Candidates) {
        self.run_prefilters(state, candidates);
        self.run_filters(state, Plugins::All, candidates);
        self.reject_models_over_max(state, candidates);
        self.keep_room_for_nominees(state, candidates);
        self.apply_filter_results(state, candidates);
        self.reject_cards_over_max(state, candidates);
    }

    fn run_prefilters(&self, state: &State, candidates: &mut Candidates) {
        let Cluster { pool, outside_pool, .. } = &state.cluster;
        candidates.reject(candidates.nodes.and(outside_pool), |_| {
            Reason::new("node(s) were outside the scheduler's pool")
                .detail(format!("The pool is the nodes with {pool}"))
                .excluded()
        });
        for (name, filter) in self.enabled(state, |it| it.filter) {
            candidates.run(name, |candidates| filter.prefilter(&self.context(state), candidates));
        }
        self.refuse_over_max(state, candidates);
    }

    fn run_filters(&self, state: &State, plugins: Plugins, candidates: &mut Candidates) {
        state.count_steps(complexity(self.pod) * (1 + candidates.nodes.len() / NODES_PER_STEP));
        for (name, filter) in
            self.enabled(state, |it| it.filter).filter(|(_, it)| plugins.include(it.is_cacheable()))
        {
            candidates.run(name, |candidates| filter.filter(&self.context(state), candidates));
        }
        state.count_steps(std::mem::take(&mut candidates.steps));
    }

    /// Runs the cacheable filters on the nodes that have changed. Returns the nodes that pass them.
    fn refresh_cache(&self, state: &mut State) -> NodeSet {
        let mut entry = state.cache.take(&self.pod.spec, self.profile, &self.class, state.cluster.nodes());
        let stale = std::mem::take(&mut entry.stale);
        let mut candidates = Candidates::quiet(stale.and(state.cluster.nodes()));
        self.run_filters(state, Plugins::Cacheable, &mut candidates);
        entry.passed.remove_all(&stale);
        entry.passed.add_all(&candidates.nodes);
        let passed = entry.passed.clone();
        state.cache.put(entry);
        passed
    }
}

/// How many times a plain pod's work it takes to filter a node for this one.
fn complexity(pod: &Pod) -> usize {
    let PodSpec { containers, affinity, spread, .. } = &*pod.spec;
    let pod_terms =
        [&affinity.near, &affinity.apart].map(|terms| terms.required.len() + terms.preferred.len());
    1 + (containers.len() + pod.volumes.len() + spread.len() + pod_terms.iter().sum::<usize>()) / 3
}
