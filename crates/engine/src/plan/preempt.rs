//! Preemption: when a pod searches for victims, on which nodes, and what is remembered if it finds none.

use super::{
    make_room::{make_room, stuck_at},
    refusal::{Preemption, Refusal},
    rollout::old_replicas_leave_until,
    victims::ByPriority,
};
use crate::{
    cycle::Cycle,
    framework::RetryHint,
    nodes::NodeSet,
    state::{FailedSearch, State},
};

/// Returns `None` if preemption does not apply to this pod or to these reasons.
pub(super) fn preempt(
    cycle: &Cycle,
    state: &mut State,
    refusal: &Refusal,
    may_search: bool,
) -> Option<Preemption> {
    let Cycle { pod, now, .. } = *cycle;
    if !state.cluster.has_lower_priority_than(pod) {
        return None;
    }
    let mode = cycle.enabled(state, |it| it.disruption).next()?.1.preemption_mode(cycle.profile);
    let mut nodes = refusal.preemptable_nodes(state.cluster.nodes());
    if nodes.is_empty() {
        return None;
    }
    if pod.spec.never_preempts {
        return Some(Preemption::Forbidden);
    }
    let rule = ByPriority::new(cycle, nodes.len());
    let mut failure =
        FailedSearch { hint: RetryHint::on(refusal.retry_hint().retry_on), ..FailedSearch::default() };
    if let Some(last) = state.failed_searches.get(pod) {
        nodes.remove_all(&last.too_small);
        failure.too_small = last.too_small.clone();
        failure.hint.retry_on |= last.hint.retry_on;
    }
    if !may_search && !nodes.is_empty() {
        return Some(Preemption::Queued);
    }

    // The search may end early, so it starts where nobody may have to be evicted.
    let (nominated, tie_break) = (state.nominated_node(&pod.key), cycle.tie_break(state));
    let mut order: Vec<_> = nodes.iter().collect();
    order.sort_by_key(|&node| {
        (Some(node) != nominated, !state.cluster.has_terminating_pod(node), tie_break.of(node))
    });
    let Some(mut plan) = make_room(cycle, state, &order, &rule, &mut failure) else {
        note_nodes_without_victims(state, refusal, &nodes, &rule, &mut failure);
        let preemption =
            if failure.was_stopped { Preemption::Stopped } else { Preemption::Useless(failure.hint) };
        state.failed_searches.record(pod, failure);
        return Some(preemption);
    };
    if !plan.evictions.is_empty()
        && let Some(until) = old_replicas_leave_until(state, pod, now)
    {
        return Some(Preemption::AwaitsRollout(until));
    }
    let neighbours = plan.placements.iter().flat_map(|placed| state.cluster.pods_on(placed.node));
    plan.expires = neighbours.filter_map(|other| stuck_at(other, pod)).filter(|&at| now < at).min();
    Some(Preemption::Possible(plan, mode))
}

/// `make_room` skips a node on which no pod may be evicted. Its reasons are those of the refusal.
fn note_nodes_without_victims(
    state: &State,
    refusal: &Refusal,
    nodes: &NodeSet,
    rule: &ByPriority,
    failure: &mut FailedSearch,
) {
    for node in
        nodes.iter().filter(|&node| !state.cluster.pods_on(node).iter().any(|pod| rule.may_remove(pod)))
    {
        failure.add(node, refusal.reasons_for(node));
    }
}
