//! Finding where to hold room, as it frees up, for a pod or a gang that has waited too long.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use berth_model::{Key, Pod};
use jiff::{SignedDuration, Timestamp};

use super::{Case, Planner, gang::size, preempt::stuck_at, stages::Stages};
use crate::{
    Assignment, NodeId, NodeSet, Placement,
    state::{Nomination, State, Trial},
};

/// Held room stands idle, so a long queue must not hold the whole cluster. A gang counts as one.
const MOST_HOLDERS: usize = 8;
/// How many nodes that would do are compared.
const ENOUGH_CANDIDATES: usize = 8;

/// The pods that must leave a node before ours fits.
struct Drain {
    node: NodeId,
    leavers: Vec<Arc<Pod>>,
    assignment: Assignment,
}

impl Drain {
    /// Less is likely to be over sooner.
    fn length(&self) -> (usize, usize) {
        (self.leavers.iter().filter(|pod| is_service(pod)).count(), self.leavers.len())
    }
}

/// Such a pod ends only when somebody changes its workload.
fn is_service(pod: &Pod) -> bool {
    pod.deletion.is_none() && pod.is_owned_by(&["ReplicaSet", "StatefulSet"])
}

impl Planner {
    /// `None` if room is never held for this pod.
    pub(crate) fn holds_after(&self, pod: &Pod, now: Timestamp) -> Option<SignedDuration> {
        let custody = Stages::new(&self.state, &self.profiles, pod, now).attempt.custody;
        // An outside filter cannot be asked about a cluster that does not exist yet.
        custody.holds_after.filter(|_| !custody.filtered_outside)
    }

    /// Holds for `needed` of `pods` together, or none if they could never fit.
    pub(crate) fn find_holds(&mut self, pods: &[Arc<Pod>], needed: usize, now: Timestamp) -> Vec<Nomination> {
        let state = &mut self.state;
        let held =
            pods.iter().filter_map(|pod| state.cluster.node_id(&state.nominations.get(&pod.key)?.node));
        let held: NodeSet = held.collect();
        let mut pods: Vec<_> = pods.iter().collect();
        pods.sort_by_key(|pod| Reverse(size(pod)));

        let mut trial = Trial::new(state);
        let mut holds = Vec::new();
        for (tried, pod) in pods.iter().enumerate() {
            if holds.len() == needed || holds.len() + pods.len() - tried < needed {
                break;
            }
            let case = Case::open(&mut trial, &self.profiles, pod, now);
            if case.holders_ahead(&trial) >= MOST_HOLDERS || case.old_replica(&mut trial).is_some() {
                continue;
            }
            let feasible = self.cache.feasible(&mut trial, case);
            let free = self.cache.choose(&mut trial, case, &feasible);
            let free = free.map(|(node, assignment)| Drain { node, leavers: Vec::new(), assignment });
            let Some(drain) = free.or_else(|| case.shortest_drain(&mut trial, &held)) else { continue };
            let (pod, node) = (Arc::new(drain.assignment.applied_to(pod)), drain.node);
            drain.leavers.iter().for_each(|leaver| trial.remove(&leaver.key));
            trial.add(Placement::new(pod.clone(), node));
            holds.push(Nomination { pod, node: trial.cluster.node_name(node).clone(), is_hold: true });
        }
        if holds.len() < needed { Vec::new() } else { holds }
    }
}

impl Case<'_> {
    fn holders_ahead(self, state: &State) -> usize {
        let ahead = state.nominations.values().filter(|it| it.is_hold && self.yields_to(state, it));
        ahead.map(|hold| state.cluster.seniority(&hold.pod.key)).collect::<BTreeSet<_>>().len()
    }

    /// A node that is `held` already is kept if it will do: moving the hold would give up what has drained.
    fn shortest_drain(self, state: &mut State, held: &NodeSet) -> Option<Drain> {
        let all = state.cluster.nodes().clone();
        if let Some(drain) = held.and(&all).iter().find_map(|node| self.drain(state, node)) {
            return Some(drain);
        }
        let mut nodes: Vec<_> = self.refusal(state, all.clone()).preemptable_nodes(&all).iter().collect();
        nodes.sort_by_cached_key(|&node| {
            let pods = state.cluster.pods_on(node);
            (
                pods.iter().filter(|pod| is_service(pod)).count(),
                pods.len(),
                state.cluster.name_hashes()[node.0],
            )
        });
        let drains = nodes.into_iter().filter_map(|node| self.drain(state, node));
        drains.take(ENOUGH_CANDIDATES).min_by_key(Drain::length)
    }

    /// Whether the pod is there for as long as ours waits: it belongs to the node, or waits with ours.
    fn outlasts(self, state: &State, pod: &Pod) -> bool {
        let gang = |key: &Key| state.cluster.gang_of(key);
        let is_sibling =
            is_service(pod) && (&pod.key.namespace, &pod.owner) == (&self.pod.key.namespace, &self.pod.owner);
        let is_member =
            pod.deletion.is_none() && gang(&pod.key).is_some_and(|it| Some(it) == gang(&self.pod.key));
        is_sibling || is_member || pod.belongs_to_node() || stuck_at(pod).is_some_and(|at| at <= self.now)
    }

    fn drain(self, state: &mut State, node: NodeId) -> Option<Drain> {
        let movable = state.cluster.pods_on(node).iter().filter(|pod| !self.outlasts(state, pod));
        let mut movable: Vec<_> =
            movable.filter_map(|pod| state.cluster.placement(&pod.key)).cloned().collect();
        // Newcomers are spared first, so a hold never moves to a card that filled while it waited for another.
        movable.sort_by_cached_key(|Placement { pod, .. }| {
            let seniority = Reverse(state.cluster.seniority(&pod.key));
            (!is_service(pod), pod.deletion.is_some(), seniority, pod.key.clone())
        });
        let mut trial = Trial::new(state);
        movable.iter().for_each(|placement| trial.remove(&placement.pod.key));
        if !self.fits(&mut trial, node) {
            return None;
        }
        let mut leavers = Vec::new();
        for placement in movable {
            trial.add(placement.clone());
            if !self.fits(&mut trial, node) {
                trial.undo_last();
                leavers.push(placement.pod);
            }
        }
        Some(Drain { node, leavers, assignment: self.assign_beside_nominees(&mut trial, node) })
    }
}
