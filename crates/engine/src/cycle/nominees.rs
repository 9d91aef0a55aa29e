//! Leaving room for nominated pods. As in kube-scheduler, a node must pass the filters without them and with them.

use super::Cycle;
use crate::{
    cluster::Placement,
    framework::{Candidates, ClusterEvents, Reason},
    nodes::{NodeId, NodeSet},
    state::{Nomination, State, Trial},
};

/// How many nodes with nominated pods one cycle checks, if it has found another node by then. Each check adds the
/// node's nominated pods in a trial, so checking all would make every pod pay for every nomination.
const CHECKED_AT_ONCE: usize = 6;

impl Cycle<'_> {
    /// The nominated pods on a node whose room this pod must leave alone.
    pub(super) fn nominees(&self, state: &State, node: NodeId) -> Vec<Placement> {
        (state.nominations.on(state.cluster.node_name(node)))
            .filter(|it| self.respects_nominations && state.keeps_out(it, self.pod))
            // A trial may have placed it already.
            .filter(|it| state.cluster.placement(&it.pod.key).is_none())
            .map(|it| Placement::new(it.pod.clone(), node))
            .collect()
    }

    /// The pods outside its gang for which others are evicted on a node, and which a trial has not placed.
    pub(super) fn outranked_nominees(&self, state: &State, node: NodeId) -> Vec<Placement> {
        let (cluster, own) = (&state.cluster, &self.pod.key);
        (state.nominations.on(cluster.node_name(node)))
            .filter(|it| {
                it.evictions().is_some() && it.pod.key != *own && !cluster.in_same_gang(&it.pod.key, own)
            })
            .filter(|it| cluster.placement(&it.pod.key).is_none())
            .map(|it| Placement::new(it.pod.clone(), node))
            .collect()
    }

    /// Those of `nodes` that may have a pod whose room this one must leave alone. With teams, its priority does not matter.
    fn nominated_among(&self, state: &State, nodes: &NodeSet) -> NodeSet {
        state.nominations.among(nodes, if state.has_teams() { i32::MIN } else { self.pod.spec.priority })
    }

    /// Rejects every candidate whose room is kept for a nominated pod.
    pub(super) fn keep_room_for_nominees(&self, state: &mut State, candidates: &mut Candidates) {
        if state.nominations.is_empty() {
            return;
        }
        let nodes = self.nominated_among(state, &candidates.nodes);
        let nominees: Vec<_> = nodes.iter().flat_map(|node| self.nominees(state, node)).collect();
        if nominees.is_empty() {
            return;
        }
        let mut kept: NodeSet = nominees.iter().map(|nominee| nominee.node).collect();
        let nodes_of = |has_purpose: fn(&Nomination) -> bool| -> NodeSet {
            let is_one = |it: &&Placement| state.nominations.get(&it.pod.key).is_some_and(has_purpose);
            nominees.iter().filter(is_one).map(|nominee| nominee.node).collect()
        };
        let purposes = [
            (nodes_of(Nomination::is_hold), "node(s) had their room held for a pod that has waited longer"),
            (
                nodes_of(Nomination::is_for_replacement),
                "node(s) had their room kept for a pod that is being moved",
            ),
            (kept.clone(), "node(s) had their room kept for a preempting pod"),
        ];
        let mut trial = Trial::new(state);
        nominees.into_iter().for_each(|nominee| trial.add(nominee));
        kept.remove_all(&self.passing(&trial, kept.clone()));
        for (nodes, summary) in purposes {
            candidates
                .reject(kept.and(&nodes), |_| Reason::new(summary).retry_on(ClusterEvents::POD_REMOVED));
            kept.remove_all(&nodes);
        }
    }

    /// Narrows `nodes` to those without nominated pods, and a sample of the others on which the pod fits beside them.
    /// The sample starts with `first`, and grows until some node is left.
    pub(super) fn sample_nominated_nodes(
        &self,
        state: &mut State,
        nodes: &mut NodeSet,
        first: Option<NodeId>,
    ) {
        let nominated = self.nominated_among(state, nodes);
        nodes.remove_all(&nominated);
        let Some(any) = nominated.iter().next() else { return };
        // Different pods start at different nodes.
        let start =
            first.unwrap_or(NodeId((self.tie_break(state).of(any) >> 32) as usize % nominated.span()));
        let before = nominated.iter().take_while(|&node| node < start);
        let mut order = nominated.iter().skip_while(|&node| node < start).chain(before).peekable();
        while order.peek().is_some() {
            let mut candidates = Candidates::quiet(order.by_ref().take(CHECKED_AT_ONCE).collect());
            self.keep_room_for_nominees(state, &mut candidates);
            nodes.add_all(&candidates.nodes);
            if !nodes.is_empty() {
                break;
            }
        }
    }
}
