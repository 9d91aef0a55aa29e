//! One pod's case: everything that narrows its nodes, in the order applied.

use std::cmp::Ordering;

use berth_model::Pod;
use jiff::Timestamp;

use super::{Profile, Refusal, Stages, Which, muster};
use crate::{
    Advice, Assignment, Changes, NodeId, NodeSet, Placement, Reason, Sieve,
    plugin::Rejection,
    state::{Nomination, State, Trial},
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

    /// Whether the pod passes the filters on its node, its own booking aside.
    pub(super) fn fits_where_booked(self, state: &mut State, node: NodeId) -> bool {
        let mut trial = Trial::new(state);
        trial.remove(&self.pod.key);
        trial.cluster.nodes().contains(node) && !self.passes(&trial, [node].into_iter().collect()).is_empty()
    }

    /// Why the pod does not fit on `nodes`.
    pub(super) fn refusal(self, state: &mut State, nodes: NodeSet) -> Refusal {
        let considered = nodes.len();
        let mut sieve = Sieve::recording(nodes);
        self.narrow(state, Which::All, &mut sieve);
        Refusal { considered, rejections: sieve.rejections.unwrap_or_default(), preemption: None }
    }

    pub(super) fn refusal_with_preemption(self, state: &mut State) -> Refusal {
        let mut refusal = self.refusal(state, state.cluster.nodes().clone());
        let shortage = muster::shortage(state, self.profiles, self.pod);
        refusal
            .rejections
            .extend(shortage.map(|reason| Rejection { reason, nodes: Some(NodeSet::default()) }));
        // Gangs do not preempt: evicting for one member is wasted if the next finds no room.
        let is_alone = muster::gang_in_profile(state, self.profiles, self.pod).is_none();
        Refusal { preemption: is_alone.then(|| self.preemption(state, &refusal)).flatten(), ..refusal }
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

    /// Whether the pod must leave a nominee's room alone. A gang's members share theirs.
    pub(super) fn yields_to(self, state: &State, nomination: &Nomination) -> bool {
        let (cluster, own, other) = (&state.cluster, &self.pod.key, &nomination.pod.key);
        match nomination.pod.spec.priority.cmp(&self.pod.spec.priority) {
            Ordering::Less => false,
            _ if own == other
                || cluster.gang_of(own).is_some_and(|it| Some(it) == cluster.gang_of(other)) =>
            {
                false
            }
            Ordering::Equal if nomination.is_hold => cluster.seniority(other) < cluster.seniority(own),
            _ => true,
        }
    }

    /// The pods for which room is being kept from this one on the `wanted` nodes.
    fn nominees(self, state: &State, wanted: impl Fn(NodeId) -> bool) -> Vec<Placement> {
        (state.nominations.values())
            .filter(|nomination| self.yields_to(state, nomination))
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
        let holds = nominees.iter().filter(|nominee| state.held_on(&nominee.pod.key).is_some());
        let held: NodeSet = holds.map(|hold| hold.node).collect();
        let mut trial = Trial::new(state);
        nominees.into_iter().for_each(|nominee| trial.add(nominee));
        kept.remove_all(&self.passes(&trial, kept.clone()));
        sieve.reject(kept.and(&held), |_| {
            Reason::new("node(s) had their room held for a pod that has waited longer")
                .cured_by(Changes::POD_REMOVED)
        });
        kept.remove_all(&held);
        sieve.reject(kept, |_| {
            Reason::new("node(s) had their room kept for a preempting pod").cured_by(Changes::POD_REMOVED)
        });
    }

    pub(super) fn apply_masks(self, state: &State, sieve: &mut Sieve) {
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
