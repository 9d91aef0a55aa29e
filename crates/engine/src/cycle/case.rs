//! One pod's case: everything that narrows its nodes, in the order applied.

use berth_model::Pod;
use jiff::Timestamp;

use super::{Profile, Refusal, Stages, Which};
use crate::{
    Advice, Assignment, Changes, NodeId, NodeSet, Placement, Reason, Sieve,
    state::{State, Trial},
};

/// It holds no borrow of the state, so trials can change that between one look and the next.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub(super) pod: &'a Pod,
    pub(super) profiles: &'a [Profile],
    /// What outside servers have said so far, each with the position of the plugin that asked.
    pub(super) advice: &'a [(usize, Advice)],
    pub(super) now: Timestamp,
}

impl<'a> Case<'a> {
    pub(super) fn open(state: &mut State, profiles: &'a [Profile], pod: &'a Pod, now: Timestamp) -> Self {
        let profile = state.cluster.profile_of(pod).unwrap_or(0);
        state.plugins.iter_mut().for_each(|named| named.plugin.prepare(&state.cluster, pod, profile));
        Self { pod, profiles, advice: &[], now }
    }

    pub(super) fn stages(self, state: &'a State) -> Stages<'a> {
        Stages::new(state, self.profiles, self.pod, self.now)
    }

    pub(super) fn narrow(self, state: &mut State, which: Which, sieve: &mut Sieve) {
        self.stages(state).filter(which, sieve);
        self.keep_room_for_nominees(state, sieve);
        self.apply_masks(state, sieve);
    }

    pub(super) fn fits(self, state: &mut State, node: NodeId) -> bool {
        !self.feasible_among(state, [node].into_iter().collect()).is_empty()
    }

    pub(super) fn feasible_among(self, state: &mut State, nodes: NodeSet) -> NodeSet {
        let mut sieve = Sieve::quiet(nodes);
        self.narrow(state, Which::All, &mut sieve);
        sieve.nodes
    }

    /// Why the pod does not fit on `nodes`.
    pub(super) fn refusal(self, state: &mut State, nodes: NodeSet) -> Refusal {
        let considered = nodes.len();
        let mut sieve = Sieve::recording(nodes);
        self.narrow(state, Which::All, &mut sieve);
        Refusal { considered, rejections: sieve.rejections.unwrap_or_default(), preemption: None }
    }

    pub(super) fn refusal_with_preemption(self, state: &mut State) -> Refusal {
        let refusal = self.refusal(state, state.cluster.nodes().clone());
        Refusal { preemption: self.preemption(state, &refusal), ..refusal }
    }

    /// The node that was cleared for the pod, or else the one that an adviser chose, if it fits there.
    pub(super) fn foregone_choice(self, state: &State, feasible: &NodeSet) -> Option<NodeId> {
        let nominated = state.nominations.get(&self.pod.key).map(|nomination| &nomination.node);
        let advised = self.advice.iter().filter_map(|(_, advice)| advice.choice.as_ref());
        let mut nodes = nominated.into_iter().chain(advised).filter_map(|name| state.cluster.node_id(name));
        nodes.find(|&node| feasible.contains(node))
    }

    /// Leaves alone what is being kept for others, such as one card among several.
    pub(super) fn assign_beside_nominees(self, state: &mut State, node: NodeId) -> Assignment {
        let mut trial = Trial::new(state);
        self.nominees(&trial, |other| other == node).into_iter().for_each(|nominee| trial.add(nominee));
        if !trial.is_empty() && !self.passes(&trial, [node].into_iter().collect()).contains(node) {
            trial.undo_all();
        }
        self.stages(&trial).assign(node)
    }

    /// The pods for which room is being cleared on the `wanted` nodes, unless this one outranks them.
    fn nominees(self, state: &State, wanted: impl Fn(NodeId) -> bool) -> Vec<Placement> {
        let others = state.nominations.values().filter(|nomination| nomination.pod.key != self.pod.key);
        others
            .filter(|nomination| nomination.pod.spec.priority >= self.pod.spec.priority)
            .filter_map(|it| Some(Placement::new(it.pod.clone(), state.cluster.node_id(&it.node)?)))
            .filter(|nominee| wanted(nominee.node))
            .collect()
    }

    fn passes(self, state: &State, nodes: NodeSet) -> NodeSet {
        let mut sieve = Sieve::quiet(nodes);
        self.stages(state).filter(Which::All, &mut sieve);
        sieve.nodes
    }

    /// A node must pass both without its nominees and with them.
    fn keep_room_for_nominees(self, state: &mut State, sieve: &mut Sieve) {
        let nominees = self.nominees(state, |node| sieve.nodes.contains(node));
        if nominees.is_empty() {
            return;
        }
        let mut kept: NodeSet = nominees.iter().map(|nominee| nominee.node).collect();
        let mut trial = Trial::new(state);
        nominees.into_iter().for_each(|nominee| trial.add(nominee));
        kept.remove_all(&self.passes(&trial, kept.clone()));
        sieve.reject(kept, |_| {
            Reason::new("node(s) had their room kept for a preempting pod").cured_by(Changes::POD_REMOVED)
        });
    }

    fn apply_masks(self, state: &State, sieve: &mut Sieve) {
        let cluster = &state.cluster;
        for mask in self.advice.iter().filter_map(|(_, advice)| advice.mask.as_ref()) {
            for (reason, names) in &mask.failed {
                let failed: NodeSet = names.iter().filter_map(|name| cluster.node_id(name)).collect();
                sieve.reject(sieve.nodes.and(&failed), |_| reason.clone());
            }
            sieve.reject_if(
                |node| !mask.passed.contains(cluster.node_name(node)),
                |_| {
                    Reason::new("node(s) became available after the extender was asked")
                        .expires(self.now)
                        .wait()
                },
            );
        }
    }
}
