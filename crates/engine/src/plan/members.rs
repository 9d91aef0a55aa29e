//! The pods that a search must find room for: one pod, or enough of a gang's members.

use std::{cmp::Reverse, slice, sync::Arc};

use berth_model::Pod;
use jiff::Timestamp;

use super::{
    group::{Need, size},
    placed::Placed,
};
use crate::{
    cycle::{Answer, Cycle},
    framework::Topology,
    state::State,
};

/// Up to this size, a search tries every arrangement that its limit of work allows.
const SMALL: usize = 8;

/// A member is named by its index in `pods`.
pub(super) struct Members<'a> {
    pub(super) pods: &'a [Arc<Pod>],
    pub(super) need: Need,
    pub(super) topologies: Vec<Topology>,
    /// The extenders' answers for each member. It may be empty.
    pub(super) answers: &'a [&'a [Answer]],
    pub(super) is_preempting: bool,
    pub(super) now: Timestamp,
}

impl<'a> Members<'a> {
    pub(super) fn new(state: &State, pods: &'a [Arc<Pod>], need: Need, now: Timestamp) -> Self {
        let topologies = pods.iter().map(|pod| state.topology_of(pod)).collect();
        Self { pods, need, topologies, answers: &[], is_preempting: false, now }
    }

    pub(super) fn lone(state: &State, pod: &'a Arc<Pod>, now: Timestamp) -> Self {
        Self::new(state, slice::from_ref(pod), Need { count: 1, mandatory: vec![0] }, now)
    }

    /// They, and the members of their gang that have not finished.
    pub(super) fn with_their_gang<'s>(&'s self, state: &'s State) -> impl Iterator<Item = &'s Arc<Pod>> {
        let gang = self.pods.first().and_then(|pod| state.cluster.gang_of(&pod.key));
        let others = gang.into_iter().flat_map(|gang| state.cluster.members(gang));
        self.pods.iter().chain(others.filter(|it| it.is_active()))
    }

    /// As many of them as must fit, with every one that is mandatory.
    pub(super) fn fewest(&self) -> Vec<Arc<Pod>> {
        let optional = (0..self.pods.len()).filter(|&member| !self.is_mandatory(member));
        let members = self.need.mandatory.iter().copied().chain(optional).take(self.need.count);
        members.map(|member| self.pods[member].clone()).collect()
    }

    pub(super) fn need_an_extender(&self, state: &State) -> bool {
        self.pods.iter().any(|pod| state.is_filtered_by_extender(pod))
    }

    /// Whether pods are being evicted for them already.
    pub(super) fn have_plan(&self, state: &State) -> bool {
        self.pods.iter().any(|pod| state.is_preempting(&pod.key))
    }

    pub(super) fn cycle(&self, state: &mut State, member: usize) -> Cycle<'a> {
        let answers = self.answers.get(member).copied().unwrap_or_default();
        let cycle = Cycle::start(state, &self.pods[member], self.now);
        Cycle { answers, is_preempting: self.is_preempting, ..cycle }
    }

    /// `placed` has an entry for each member.
    pub(super) fn is_enough(&self, placed: &[Option<Placed>]) -> bool {
        placed.iter().flatten().count() >= self.need.count
            && self.need.mandatory.iter().all(|&member| placed[member].is_some())
    }

    /// Whether no other member can stand in for this one.
    pub(super) fn is_mandatory(&self, member: usize) -> bool {
        self.need.mandatory.contains(&member)
    }

    pub(super) fn is_small(&self) -> bool {
        self.pods.len() <= SMALL
    }

    /// Whether one fits wherever the other does.
    pub(super) fn are_alike(&self, a: usize, b: usize) -> bool {
        let (a, b) = (&self.pods[a], &self.pods[b]);
        (&a.spec, &a.annotations, &a.volumes) == (&b.spec, &b.annotations, &b.volumes)
    }

    pub(super) fn are_all_alike(&self) -> bool {
        (1..self.pods.len()).all(|member| self.are_alike(0, member))
    }

    /// The members that need another pod beside them come last.
    pub(super) fn largest_first(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.pods.len()).collect();
        order.sort_by_cached_key(|&member| {
            let pod = &self.pods[member];
            (!pod.spec.affinity.near.required.is_empty(), Reverse(size(pod)))
        });
        order
    }
}
