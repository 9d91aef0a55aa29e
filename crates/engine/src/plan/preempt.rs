//! Preemption: the rule that lets a pod evict pods of lower priority, in kube-scheduler's order.

use std::cmp::Reverse;

use berth_model::Pod;
use jiff::Timestamp;

use super::{
    make_room::{Rule, Victim, is_stuck, make_room, stuck_at},
    refusal::{Preemption, Refusal},
};
use crate::{
    cycle::Cycle,
    framework::{ClusterEvents, Disruption, RetryHint},
    nodes::NodeId,
    state::{FailedSearch, Purpose, State},
};

/// As upstream, the search ends once it has found room on this many nodes, or on a tenth of them if that is more.
const ENOUGH_NODES: usize = 100;

/// Returns `None` if preemption does not apply to this pod or to these reasons.
pub(super) fn preempt(cycle: &Cycle, state: &mut State, refusal: &Refusal) -> Option<Preemption> {
    let Cycle { pod, now, .. } = *cycle;
    if !state.cluster.has_lower_priority_than(pod) || cycle.is_filtered_by_extender(state) {
        return None;
    }
    let mode = disruption(cycle, state)?.preemption_mode(cycle.profile);
    let mut nodes: Vec<_> = refusal.preemptable_nodes(state.cluster.nodes()).iter().collect();
    if nodes.is_empty() {
        return None;
    }
    if pod.spec.never_preempts {
        return Some(Preemption::Forbidden);
    }
    // A nominated pod searches for itself: its replica may have failed only because of the room kept for it.
    let nominated = state.nominated_node(&pod.key);
    if nominated.is_none()
        && let Some(hint) = state.failed_searches.get(Purpose::Preemption, pod, now)
    {
        return Some(Preemption::Useless(hint));
    }
    let tie_break = cycle.tie_break(state);
    nodes.sort_by_key(|&node| (Some(node) != nominated, tie_break.of(node)));

    let rule = ByPriority { cycle, enough: ENOUGH_NODES.max(nodes.len() / 10) };
    let mut failure = FailedSearch::default();
    if let Some(mut plan) = make_room(cycle, state, &nodes, &rule, &mut failure) {
        let neighbours = plan.placements.iter().flat_map(|placed| state.cluster.pods_on(placed.node));
        plan.expires = neighbours.filter_map(|pod| stuck_at(pod)).filter(|&at| now < at).min();
        return Some(Preemption::Possible(plan, mode));
    }
    failure.hint = failure.hint.or(RetryHint::on(refusal.retry_hint().retry_on));
    // A pod whose Binding is in flight can be evicted once it is seen bound.
    let mut others = nodes.iter().flat_map(|&node| state.cluster.pods_on(node));
    if others.any(|other| other.spec.priority < pod.spec.priority && other.node.is_none()) {
        failure.hint.retry_on |= ClusterEvents::POD_STATUS;
    }
    state.failed_searches.record(Purpose::Preemption, pod, failure, now);
    Some(Preemption::Useless(failure.hint))
}

fn disruption<'s>(cycle: &Cycle, state: &'s State) -> Option<&'s dyn Disruption> {
    cycle.enabled(state, |it| it.disruption).map(|(_, plugin)| plugin).next()
}

struct ByPriority<'a> {
    cycle: &'a Cycle<'a>,
    enough: usize,
}

/// Compared field by field. The order is upstream's, with gangs added.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    broken_budgets: usize,
    /// Evicting a member stops its whole job.
    gang_members: usize,
    top_priority: Option<i32>,
    priority_sum: i64,
    evictions: usize,
    /// The start of the oldest victim with the top priority. The later it is, the less work is lost.
    start: Reverse<Timestamp>,
}

impl Rule for ByPriority<'_> {
    const EVICTS: bool = true;
    type Cost = Cost;

    /// Pods under a budget come first, then members of gangs, then the others by priority and age.
    fn victims(&self, state: &State, node: NodeId) -> Vec<Victim> {
        let Cycle { pod: ours, now, .. } = *self.cycle;
        let mut victims =
            Victim::all_on(state, node, |pod| pod.spec.priority < ours.spec.priority && !is_stuck(pod, now));
        victims.retain(|victim| victim.placement.sent().is_none());
        let rank = |pod: &Pod| {
            (
                pod.deletion.is_some(),
                Reverse(pod.spec.priority),
                pod.started.unwrap_or(now),
                pod.node.is_none(),
            )
        };
        victims.sort_by(|a, b| (rank(a.pod()), &a.pod().key).cmp(&(rank(b.pod()), &b.pod().key)));

        let running: Vec<_> =
            victims.iter().map(Victim::pod).take_while(|pod| pod.deletion.is_none()).collect();
        let mut protected = vec![false; running.len()];
        if let Some(plugin) = disruption(self.cycle, state) {
            plugin.protect(&running, &mut protected);
        }
        victims.iter_mut().zip(protected).for_each(|(victim, protected)| victim.breaks_budget = protected);
        let is_member = |pod: &Pod| pod.deletion.is_none() && state.cluster.gang_of(&pod.key).is_some();
        victims.sort_by_key(|victim| (!victim.breaks_budget, !is_member(victim.pod())));
        victims
    }

    fn cost(&self, state: &State, victims: &[Victim]) -> Cost {
        let (now, evicted) =
            (self.cycle.now, || victims.iter().map(Victim::pod).filter(|pod| pod.deletion.is_none()));
        let top_priority = evicted().map(|pod| pod.spec.priority).max();
        let at_top = evicted().filter(|pod| Some(pod.spec.priority) == top_priority);
        Cost {
            broken_budgets: victims.iter().filter(|victim| victim.breaks_budget).count(),
            gang_members: evicted().filter(|pod| state.cluster.gang_of(&pod.key).is_some()).count(),
            top_priority,
            // Shifted, so that one more victim costs more even if its priority is negative.
            priority_sum: evicted().map(|pod| i64::from(pod.spec.priority) + (1 << 31)).sum(),
            evictions: evicted().count(),
            start: Reverse(at_top.map(|pod| pod.started.unwrap_or(now)).min().unwrap_or(now)),
        }
    }

    fn is_enough(&self, found: usize, best: &Cost) -> bool {
        best.evictions == 0 || (found >= self.enough && best.broken_budgets + best.gang_members == 0)
    }
}
