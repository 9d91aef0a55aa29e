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
    if !state.may_have_victims(pod) {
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
    let reclaims = rule.permission.may_reclaim();
    if let Some(last) = state.failed_searches.get(pod).filter(|_| !reclaims) {
        nodes.remove_all(&last.too_small);
        failure.too_small = last.too_small.clone();
        failure.hint.retry_on |= last.hint.retry_on;
    }
    if !may_search && !nodes.is_empty() {
        return Some(Preemption::Queued);
    }

    let found = keep_on_node(state, &members, &mut rule).or_else(|| {
        // The search may end early, so it starts where nobody may have to be evicted.
        let (nominated, tie_break) = (state.nominated_node(&pod.key), cycle.tie_break(state));
        let mut order: Vec<_> = nodes.iter().collect();
        order.sort_by_cached_key(|&node| {
            (Some(node) != nominated, !state.cluster.has_terminating_pod(node), tie_break.of(node))
        });
        let plan = make_room(cycle, state, &order, &rule, &mut failure)?;
        with_whole_gangs(state, &members, &mut rule, plan)
    });
    let Some(mut plan) = found.and_then(|plan| rule.permission.confirm(state, plan)) else {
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
        let preemption = match rule.permission.involves_guarantee() {
            _ if failure.was_stopped => Preemption::Stopped,
            true => Preemption::NoneAllowed(failure.hint),
            false => Preemption::Useless(failure.hint),
        };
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

/// For a gang, which preempts with the lowest priority among its members, or for a pod at its team's max. Returns `None`
/// if preemption does not apply.
pub(super) fn preempt_across_nodes(
    state: &mut State,
    members: &Members,
    refusal: &Refusal,
    may_search: bool,
) -> Option<Preemption> {
    let (first, permission) = (members.pods.first()?, Permission::by_priority(state, members));
    state.disruption(state.profile_of(first))?;
    let has_victims = match refusal.over_max() {
        Some(_) => permission.may_displace(state),
        None => state.cluster.has_priority_below(permission.priority) || permission.may_reclaim(),
    };
    let awaits_victims = state.has_teams() && members.have_plan(state);
    if !has_victims && !awaits_victims {
        return None;
    } else if members.with_their_gang(state).any(|pod| pod.spec.never_preempts) {
        return Some(Preemption::Forbidden);
    } else if !may_search {
        return Some(Preemption::Queued);
    }
    let mut rule = Evicting::new(permission, state.cluster.nodes().len());
    let mut failure = FailedSearch::default();
    let plan =
        find_room(state, members, &mut rule, &mut failure).and_then(|it| rule.permission.confirm(state, it));
    let hint = failure.hint.or(rule.permission.withheld().unwrap_or_default());
    Some(match plan {
        Some(plan) => Preemption::Possible(plan, rule.permission.mode),
        None if failure.was_stopped => Preemption::Stopped,
        None if rule.permission.involves_guarantee() => Preemption::NoneAllowed(hint),
        None if state.gang_in_profile(first).is_some() => Preemption::NotFound(hint),
        None => Preemption::Useless(hint),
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
