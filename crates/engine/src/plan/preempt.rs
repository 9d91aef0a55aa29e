//! Preemption: when a pod or a gang searches for victims, on which nodes, and what is remembered if it finds none.

use super::{
    evictions::{Evicting, Permission, complete_on_node, find_room, keep_on_node},
    make_room::{Victim, make_room},
    members::Members,
    placed::Plan,
    refusal::{Preemption, Refusal},
    rollout::old_replicas_leave_until,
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
    state.disruption(cycle.profile)?;
    let mut nodes = refusal.preemptable_nodes(state.cluster.nodes());
    if nodes.is_empty() {
        return None;
    }
    if pod.spec.never_preempts {
        return Some(Preemption::Forbidden);
    }
    let answers = [cycle.answers];
    let members = Members { answers: &answers, is_preempting: true, ..Members::lone(state, pod, now) };
    let mut rule = Evicting::new(Permission::by_priority(state, &members), nodes.len());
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
    order.sort_by_cached_key(|&node| {
        (Some(node) != nominated, !state.cluster.has_terminating_pod(node), tie_break.of(node))
    });
    let found = keep_on_node(state, &members, &mut rule).or_else(|| {
        let plan = make_room(cycle, state, &order, &rule, &mut failure)?;
        with_whole_gangs(state, &members, &mut rule, plan)
    });
    let Some(mut plan) = found else {
        note_nodes_without_victims(state, refusal, &nodes, &rule.permission, &mut failure);
        // A pod that was passed over may become a victim with no change on its node.
        if let Some(hint) = rule.permission.withheld() {
            failure = FailedSearch {
                hint: failure.hint.or(hint),
                may_succeed_later: true,
                too_small: NodeSet::default(),
                ..failure
            };
        }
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
    plan.expires =
        neighbours.filter_map(|other| rule.permission.stuck_at(other)).filter(|&at| now < at).min();
    Some(Preemption::Possible(plan, rule.permission.mode))
}

/// Adds the other members of each gang that the plan breaks, if that gang is evicted only as a whole.
fn with_whole_gangs(state: &mut State, members: &Members, rule: &mut Evicting, plan: Plan) -> Option<Plan> {
    let placements = plan.evictions.iter().filter_map(|pod| state.cluster.placement(&pod.key));
    let mut victims: Vec<_> = placements.cloned().map(Victim::new).collect();
    if !rule.involves_whole_gang(state, &mut victims) {
        return Some(plan);
    }
    complete_on_node(state, members, rule, plan.placements.first()?.node, victims)
}

/// A gang preempts with the lowest priority among its members. Returns `None` if preemption does not apply to it.
pub(super) fn preempt_for_gang(state: &mut State, members: &Members, may_search: bool) -> Option<Preemption> {
    let lowest = members.with_their_gang(state).min_by_key(|pod| pod.spec.priority)?;
    state.disruption(state.profile_of(members.pods.first()?))?;
    if !state.cluster.has_lower_priority_than(lowest) {
        return None;
    } else if members.with_their_gang(state).any(|pod| pod.spec.never_preempts) {
        return Some(Preemption::Forbidden);
    } else if !may_search {
        return Some(Preemption::Queued);
    }
    let mut rule = Evicting::new(Permission::by_priority(state, members), state.cluster.nodes().len());
    let mut failure = FailedSearch::default();
    Some(match find_room(state, members, &mut rule, &mut failure) {
        Some(plan) => Preemption::Possible(plan, rule.permission.mode),
        None if failure.was_stopped => Preemption::Stopped,
        None => Preemption::NotFound(failure.hint.or(rule.permission.withheld().unwrap_or_default())),
    })
}

/// `make_room` skips a node on which no pod may be evicted. Its reasons are those of the refusal.
fn note_nodes_without_victims(
    state: &State,
    refusal: &Refusal,
    nodes: &NodeSet,
    permission: &Permission,
    failure: &mut FailedSearch,
) {
    for node in nodes
        .iter()
        .filter(|&node| !state.cluster.pods_on(node).iter().any(|pod| permission.may_remove(state, pod)))
    {
        failure.add(node, refusal.reasons_for(node));
    }
}
