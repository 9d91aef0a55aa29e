//! The one search for room: which pods must leave a node so that ours fits.
//!
//! On each node it removes every pod that a [`Rule`] allows, checks that ours fits, and puts back each pod beside
//! which it still does. Evictions, holds and `explain` differ only in their rule.

use std::slice;

use berth_model::{Key, Pod};
use jiff::{SignedDuration, Timestamp};

use super::{
    attempt::MOST_STEPS,
    placed::{Placed, Plan},
    refusal::Refusal,
};
use crate::{
    cluster::Placement,
    cycle::Cycle,
    framework::ClusterEvents,
    nodes::NodeId,
    state::{FailedSearch, State, Trial},
};

/// How many sets of victims are compared on one node for a pod that needs a card cleared.
const ALTERNATIVES: usize = 16;
/// The kubelet removes a pod within this time of the end of its grace period.
const REMOVAL_DELAY: SignedDuration = SignedDuration::from_secs(3);

/// Which pods may leave, and which of them had better stay.
pub(crate) trait Rule {
    /// Whether the pods are evicted. Otherwise the plan waits for them to leave.
    const EVICTS: bool = false;
    /// The search ends after this much work.
    const MOST_STEPS: usize = MOST_STEPS;
    /// Lower is better.
    type Cost: Ord;

    /// The pods that may leave the node. The first is put back first, so it is the likeliest to stay.
    fn victims(&self, state: &State, node: NodeId) -> Vec<Victim>;

    fn cost(&self, victims: &[Victim]) -> Self::Cost;

    /// Whether pods that may each leave may also leave together.
    fn allows(&self, _state: &State, _victims: &[Victim]) -> bool {
        true
    }

    /// Whether to stop the search, with room `found` on this many nodes.
    fn is_enough(&self, found: usize, best: &Self::Cost) -> bool;
}

#[derive(Clone)]
pub(crate) struct Victim {
    pub(super) placement: Placement,
    pub(super) breaks_budget: bool,
    pub(super) gang: Option<Key>,
    /// Whether its gang would be below its minimum without it and the members after it.
    pub(super) breaks_gang: bool,
    /// Whether a guarantee would cover it once the pods after it are gone, or would take its room straight back.
    pub(super) breaks_guarantee: bool,
    /// How far its team is over its guarantee, if the newcomers may take back what it borrows. Otherwise 0.
    pub(super) borrowed: u64,
}

impl Victim {
    /// The pods on a node that are `allowed` to leave, in no particular order.
    pub(crate) fn all_on(state: &State, node: NodeId, allowed: impl Fn(&Pod) -> bool) -> Vec<Self> {
        let pods = state.cluster.pods_on(node).iter().filter(|pod| allowed(pod));
        let placements = pods.filter_map(|pod| state.cluster.placement(&pod.key).cloned());
        placements.map(Self::new).collect()
    }

    pub(super) fn new(placement: Placement) -> Self {
        Self {
            placement,
            breaks_budget: false,
            gang: None,
            breaks_gang: false,
            breaks_guarantee: false,
            borrowed: 0,
        }
    }

    pub(crate) fn pod(&self) -> &Pod {
        &self.placement.pod
    }
}

/// When a terminating pod should be gone.
pub(super) fn expected_gone(pod: &Pod) -> Option<Timestamp> {
    pod.deletion.map(|at| at.saturating_add(REMOVAL_DELAY).unwrap_or(at))
}

/// The cheapest room for the cycle's pod on `nodes`, which are tried in order. If there is none, `failure` says
/// why not.
pub(crate) fn make_room<R: Rule>(
    cycle: &Cycle,
    state: &mut State,
    nodes: &[NodeId],
    rule: &R,
    failure: &mut FailedSearch,
) -> Option<Plan> {
    let mut search = Search { cycle, rule, failure };
    let (mut found, mut best) = (0, None::<(R::Cost, Plan)>);
    let started = state.steps();
    for &node in nodes {
        if state.steps() - started > R::MOST_STEPS {
            (search.failure.was_stopped, search.failure.may_succeed_later) = (true, true);
            break;
        }
        let Some((cost, victims)) =
            search.cheapest_victims(state, node, best.as_ref().map(|(lowest, _)| lowest))
        else {
            continue;
        };
        if best.as_ref().is_none_or(|(lowest, _)| cost < *lowest) {
            let Some(plan) = search.confirm(state, node, victims) else { continue };
            best = Some((cost, plan));
        }
        found += 1;
        if best.as_ref().is_some_and(|(lowest, _)| rule.is_enough(found, lowest)) {
            break;
        }
    }
    best.map(|(_, plan)| plan)
}

/// The cheapest victims that make room for the cycle's pod on one node.
pub(super) fn cheapest_victims<R: Rule>(
    cycle: &Cycle,
    state: &mut State,
    node: NodeId,
    rule: &R,
    failure: &mut FailedSearch,
) -> Option<(R::Cost, Vec<Victim>)> {
    Search { cycle, rule, failure }.cheapest_victims(state, node, None)
}

struct Search<'a, R> {
    cycle: &'a Cycle<'a>,
    rule: &'a R,
    failure: &'a mut FailedSearch,
}

impl<R: Rule> Search<'_, R> {
    /// The best way to make room on one node, if there is any. If none can cost less than `to_beat`, it is any way.
    fn cheapest_victims(
        &mut self,
        state: &mut State,
        node: NodeId,
        to_beat: Option<&R::Cost>,
    ) -> Option<(R::Cost, Vec<Victim>)> {
        let mut order = self.rule.victims(state, node);
        if R::EVICTS && order.is_empty() {
            return None;
        }
        let mut trial = Trial::new(state);
        order.iter().for_each(|victim| trial.remove(&victim.pod().key));
        let emptied = Refusal::among(self.cycle, &mut trial, node.into());
        if !emptied.rejections.is_empty() && !self.restore_needed_pod(&mut trial, node, &mut order, &emptied)
        {
            self.failure.add(node, emptied.reasons());
            return None;
        }
        // A pod whose Binding is in flight can be evicted only once it is seen bound.
        let in_flight: Vec<_> =
            order.extract_if(.., |it| R::EVICTS && it.placement.sent().is_some()).collect();
        if !in_flight.iter().all(|victim| self.put_back(&mut trial, node, victim)) {
            self.failure.hint.retry_on |= ClusterEvents::POD_STATUS;
            self.failure.may_succeed_later = true;
            return None;
        }

        // No set of victims costs less than its cheapest one alone.
        let least = order.iter().filter(|_| R::EVICTS).map(|it| self.rule.cost(slice::from_ref(it))).min();
        if least.as_ref().zip(to_beat).is_some_and(|(least, to_beat)| least >= to_beat) {
            return Some((self.rule.cost(&order), order));
        }

        let first_running = |victims: &[Victim]| {
            victims.iter().map(Victim::pod).find(|pod| pod.deletion.is_none()).map(|pod| pod.key.clone())
        };
        let mut found = vec![self.reprieve(&mut trial, node, &order)];
        // Putting pods back in order clears the card whose pods come last, and another card may cost less. Putting
        // one of the last round's victims back first rules its card out, so each round tries a new card.
        let mut last = first_running(&found[0].1);
        for round in 0..if R::EVICTS && self.cycle.class.picks_devices { ALTERNATIVES } else { 0 } {
            if found.last().map(|(cost, _)| cost) <= least.as_ref() {
                break;
            }
            let position = order.iter().position(|victim| Some(&victim.pod().key) == last.as_ref());
            let Some(position) = position.filter(|&position| position >= round) else { break };
            order[round..=position].rotate_right(1);
            let other = self.reprieve(&mut trial, node, &order);
            last = first_running(&other.1);
            found.push(other);
        }
        drop(trial);
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.into_iter().find(|(_, victims)| self.rule.allows(state, victims))
    }

    /// Puts back a removed pod that ours needs beside it, as for pod affinity, and takes it out of `order`. Returns
    /// whether ours then fits. Preemption does not do this, because kube-scheduler's does not.
    fn restore_needed_pod(
        &self,
        trial: &mut Trial,
        node: NodeId,
        order: &mut Vec<Victim>,
        emptied: &Refusal,
    ) -> bool {
        if R::EVICTS || !emptied.retry_hint().retry_on.contains(ClusterEvents::POD_ADDED) {
            return false;
        }
        let needed = order.iter().position(|victim| self.put_back(trial, node, victim));
        needed.map(|at| order.remove(at)).is_some()
    }

    /// Puts the removed pods back in order, each if ours still fits. Returns the others and their cost.
    fn reprieve(&self, state: &mut State, node: NodeId, order: &[Victim]) -> (R::Cost, Vec<Victim>) {
        let mut trial = Trial::new(state);
        let victims: Vec<_> =
            order.iter().filter(|it| !self.put_back(&mut trial, node, it)).cloned().collect();
        (self.rule.cost(&victims), victims)
    }

    /// Puts a removed pod back if ours fits beside it, and returns whether it did.
    fn put_back(&self, trial: &mut Trial, node: NodeId, victim: &Victim) -> bool {
        trial.add(victim.placement.clone());
        let fits = self.cycle.fits(trial, node);
        if !fits {
            trial.undo_last();
        }
        fits
    }

    /// Rechecks against all nodes, as the cycle after the victims' departure will: some filters pass a lone node that
    /// they reject among others. That costs too much to do for every node.
    fn confirm(&mut self, state: &mut State, node: NodeId, victims: Vec<Victim>) -> Option<Plan> {
        let (all, mut trial) = (state.cluster.nodes().clone(), Trial::new(state));
        victims.iter().for_each(|victim| trial.remove(&victim.pod().key));
        if !self.cycle.fits_among_all(&mut trial, node) {
            self.failure.failed_among_others = true;
            let refusal = Refusal::among(self.cycle, &mut trial, all);
            self.failure.add(node, refusal.reasons_for(node));
            return None;
        }
        let pods = victims.into_iter().map(|victim| victim.placement.pod);
        let (evictions, awaits) = pods.partition(|pod| R::EVICTS && pod.deletion.is_none());
        Some(Plan { evictions, awaits, ..Placed::on(self.cycle, &mut trial, node).into() })
    }
}
