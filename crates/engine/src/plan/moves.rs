//! Moving pods: when a pod or a gang that has waited long has others moved for it.

use jiff::Timestamp;

use super::{
    evictions::{Evicting, Permission, find_room},
    group::{Group, with_other_missing},
    members::Members,
    placed::Plan,
    refusal::{Preemption, Refusal},
};
use crate::{
    framework::{ClusterEvents, MoveSettings, RetryHint},
    state::{FailedSearch, State},
};

fn settings(state: &State, members: &Members) -> Option<MoveSettings> {
    Some(state.defragmentation()?.settings(state.profile_of(members.pods.first()?)))
}

/// Adds the moves that would let the members in to their refusal, or else when to look again.
pub(super) fn defragment(state: &mut State, members: &Members, refusal: &mut Refusal, may_search: bool) {
    let is_on = members.pods.first().is_some_and(|pod| state.defragments(state.profile_of(pod)));
    let Some(MoveSettings { after, most_per_hour }) = is_on.then(|| settings(state, members)).flatten()
    else {
        return;
    };
    // A gang has waited since its last member was created.
    let created = members.pods.iter().map(|pod| pod.created).max().unwrap_or(members.now);
    let due = created.checked_add(after).unwrap_or(Timestamp::MAX);
    if members.now < due && !members.have_plan(state) {
        refusal.retry = RetryHint::at(Some(due));
        return;
    }
    refusal.retry = RetryHint::on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT);
    if !may_search {
        return;
    }
    let mut rule = Evicting::new(Permission::by_move(state, members, after), state.cluster.nodes().len());
    let mut failure = FailedSearch::default();
    let Some(plan) = find_room(state, members, &mut rule, &mut failure) else {
        refusal.retry = refusal.retry.or(failure.hint).or(rule.permission.withheld().unwrap_or_default());
        return;
    };
    // The moves of a plan that is underway were allowed when it began.
    let new = plan.evictions.iter().filter(|pod| !rule.permission.known_victims.contains(&pod.key)).count();
    let made: Vec<_> = state.moves.counted_until(members.now).collect();
    refusal.preemption =
        Some(if new == 0 || made.len() + state.moves_underway().count() + new <= most_per_hour {
            Preemption::Possible(plan, rule.permission.mode)
        } else {
            refusal.retry = refusal.retry.or(RetryHint::at(made.first().copied()));
            Preemption::TooManyMoves(plan.evictions.len())
        });
}

/// The moves that would let the group in, however long it has waited, and whether or not its profile defragments.
pub(crate) fn find_moves(state: &mut State, group: &Group, now: Timestamp) -> Option<Plan> {
    let (pods, need) = match group {
        Group::Pod(pod) => with_other_missing(state, pod)?,
        Group::Gang(gang) => gang.is_complete().then(|| (gang.waiting.clone(), gang.need()))?,
    };
    let members = Members::new(state, &pods, need, now);
    if members.need_an_extender(state) {
        return None;
    }
    let permission = Permission::by_move(state, &members, settings(state, &members)?.after);
    let mut rule = Evicting::new(permission, state.cluster.nodes().len());
    find_room(state, &members, &mut rule, &mut FailedSearch::default()).filter(|plan| !plan.moves.is_empty())
}
