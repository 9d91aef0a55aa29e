//! The rule by which a pod evicts pods of lower priority. It follows kube-scheduler's order, and also spares gangs
//! and the pods that can run nowhere else.

use std::{cell::RefCell, cmp::Reverse};

use berth_model::{Key, Pod};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    group::members_above_minimum,
    make_room::{Rule, Victim, stuck_at},
};
use crate::{cycle::Cycle, nodes::NodeId, state::State};

/// As upstream, the search ends once it has found room on this many nodes, or on a tenth of them if that is more.
const ENOUGH_NODES: usize = 100;

pub(super) struct ByPriority<'a> {
    cycle: &'a Cycle<'a>,
    enough: usize,
    /// How many members each gang can lose, counted once for the whole search.
    spare_members: RefCell<FxHashMap<Key, usize>>,
}

/// Compared field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    broken_budgets: usize,
    /// The members without which a gang is below its minimum. Evicting one stops its whole job.
    needed_members: usize,
    top_priority: Option<i32>,
    priority_sum: i64,
    evictions: usize,
    /// DaemonSet pods and static pods.
    node_pods: usize,
    /// The start of the oldest victim with the top priority. The later it is, the less work is lost.
    start: Reverse<Timestamp>,
}

impl<'a> ByPriority<'a> {
    pub(super) fn new(cycle: &'a Cycle, nodes: usize) -> Self {
        Self { cycle, enough: ENOUGH_NODES.max(nodes / 10), spare_members: RefCell::default() }
    }

    /// A terminating pod's room is used whatever its priority.
    pub(super) fn may_remove(&self, pod: &Pod) -> bool {
        match stuck_at(pod, self.cycle.pod) {
            Some(stuck_at) => self.cycle.now < stuck_at,
            None => pod.spec.priority < self.cycle.pod.spec.priority,
        }
    }

    /// Marks each gang's members on one node, except for the last few, which the gang can lose.
    fn mark_needed_members(&self, state: &State, victims: &mut [Victim]) {
        let (mut spare_members, mut taken) =
            (self.spare_members.borrow_mut(), FxHashMap::<_, usize>::default());
        for victim in victims.iter_mut().rev() {
            let Some(gang) = state.cluster.gang_of(&victim.pod().key) else { continue };
            let spare = spare_members
                .entry(gang.clone())
                .or_insert_with(|| members_above_minimum(state, victim.pod(), self.cycle.pod));
            let taken = taken.entry(gang).or_default();
            *taken += 1;
            (victim.gang, victim.breaks_gang) = (Some(gang.clone()), taken > spare);
        }
    }
}

impl Rule for ByPriority<'_> {
    const EVICTS: bool = true;
    type Cost = Cost;

    /// Pods under a budget come first, then the members that a gang needs, then the others by priority and age.
    fn victims(&self, state: &State, node: NodeId) -> Vec<Victim> {
        let mut victims = Victim::all_on(state, node, |pod| self.may_remove(pod));
        let rank = |pod: &Pod| {
            let age = (pod.started.unwrap_or(self.cycle.now), pod.node.is_none());
            (pod.deletion.is_some(), Reverse(pod.spec.priority), !pod.belongs_to_node(), age)
        };
        victims.sort_by(|a, b| (rank(a.pod()), &a.pod().key).cmp(&(rank(b.pod()), &b.pod().key)));

        let running: Vec<_> =
            victims.iter().map(Victim::pod).take_while(|pod| pod.deletion.is_none()).collect();
        let mut protected = vec![false; running.len()];
        for (_, plugin) in self.cycle.enabled(state, |it| it.disruption) {
            plugin.protect(&running, &mut protected);
        }
        self.mark_needed_members(state, &mut victims[..protected.len()]);
        victims.iter_mut().zip(protected).for_each(|(victim, protected)| victim.breaks_budget = protected);
        victims.sort_by_key(|victim| (!victim.breaks_budget, !victim.breaks_gang));
        victims
    }

    fn cost(&self, victims: &[Victim]) -> Cost {
        let (now, evicted) =
            (self.cycle.now, || victims.iter().map(Victim::pod).filter(|pod| pod.deletion.is_none()));
        let top_priority = evicted().map(|pod| pod.spec.priority).max();
        let at_top = evicted().filter(|pod| Some(pod.spec.priority) == top_priority);
        let mut lost = FxHashMap::<&Key, usize>::default();
        victims
            .iter()
            .filter_map(|victim| victim.gang.as_ref())
            .for_each(|gang| *lost.entry(gang).or_default() += 1);
        let spare = |gang| self.spare_members.borrow().get(gang).copied().unwrap_or(0);
        Cost {
            broken_budgets: victims.iter().filter(|victim| victim.breaks_budget).count(),
            needed_members: lost.into_iter().map(|(gang, lost)| lost.saturating_sub(spare(gang))).sum(),
            top_priority,
            // Shifted, so that one more victim costs more even if its priority is negative.
            priority_sum: evicted().map(|pod| i64::from(pod.spec.priority) + (1 << 31)).sum(),
            evictions: evicted().count(),
            node_pods: evicted().filter(|pod| pod.belongs_to_node()).count(),
            start: Reverse(at_top.map(|pod| pod.started.unwrap_or(now)).min().unwrap_or(now)),
        }
    }

    fn is_enough(&self, found: usize, best: &Cost) -> bool {
        best.evictions == 0 || (found >= self.enough && best.broken_budgets + best.needed_members == 0)
    }
}
