//! Holds: keeping room, as it frees up, for a pod or a gang that has waited too long. A hold evicts nobody.

use std::{cmp::Reverse, collections::BTreeSet};

use berth_model::Pod;
use jiff::Timestamp;

use super::{
    attempt::MOST_STEPS,
    domains::domains,
    group::{Group, size},
    make_room::{Rule, Victim, make_room},
    placed::{Placed, Plan},
    refusal::Refusal,
    rollout::old_replica_in_the_way,
};
use crate::{
    cluster::given_up_at,
    cycle::Cycle,
    framework::{ClusterEvents, RetryHint},
    nodes::{NodeId, NodeSet},
    state::{FailedSearch, State, Trial},
};

/// Held room stands idle, so a long queue must not hold the whole cluster. A gang counts as one.
const MOST_HOLDERS: usize = 8;
/// How many nodes with room are compared.
const ENOUGH_NODES: usize = 8;

/// The room to hold for a refused group. If there is none to hold, the error says when to look again.
pub(crate) fn find_hold(
    state: &mut State,
    group: &Group,
    refusal: &Refusal,
    now: Timestamp,
) -> Result<Plan, RetryHint> {
    let (pods, never) = (group.pods(), RetryHint::default());
    // A gang has waited since its last member was created.
    let newest = pods.iter().max_by_key(|pod| pod.created).ok_or(never)?;
    let wait = state.gang_settings(newest).holds_after.ok_or(never)?;
    let is_holding = pods.iter().any(|pod| state.held_on(&pod.key).is_some());
    if pods.len() < group.needed()
        || refusal.preemption_plan().is_some()
        || (refusal.is_wait() && !is_holding)
        || state.is_filtered_by_extender(newest)
    {
        return Err(never);
    }
    let due = newest.created.checked_add(wait).unwrap_or(Timestamp::MAX);
    if !is_holding && now < due {
        return Err(RetryHint::at(Some(due)));
    }
    // Another pod's hold ending counts as a removal.
    let mut failure =
        FailedSearch { hint: RetryHint::on(ClusterEvents::POD_REMOVED), ..FailedSearch::default() };
    let held: NodeSet = pods.iter().filter_map(|pod| state.nominated_node(&pod.key)).collect();
    let (all, until) = (state.cluster.nodes().clone(), state.steps() + MOST_STEPS);
    let mut domains = if group.needed() > 1 { domains(state, pods, &all, false) } else { Vec::new() };
    domains.sort_by_key(|domain| domain.and(&held).is_empty());
    let mut search = |nodes| search(state, group, (nodes, &held), until, &mut failure, now);
    [&all].into_iter().chain(&domains).find_map(&mut search).ok_or(failure.hint)
}

/// Finds room on `nodes` for the largest pod first, and for each further one beside those before it. Gives up when
/// the count of steps passes `until`.
fn search(
    state: &mut State,
    group: &Group,
    (nodes, held): (&NodeSet, &NodeSet),
    until: usize,
    failure: &mut FailedSearch,
    now: Timestamp,
) -> Option<Plan> {
    let mut pods: Vec<_> = group.pods().iter().collect();
    pods.sort_by_key(|pod| Reverse(size(pod)));

    let (mut trial, mut plan) = (Trial::new(state), Plan::default());
    for (tried, pod) in pods.iter().enumerate() {
        let missing = group.needed() - plan.placements.len();
        if missing == 0 || pods.len() - tried < missing || trial.steps() > until {
            break;
        }
        let cycle = Cycle::start(&mut trial, pod, now);
        let Some(part) = room_for(&cycle, &mut trial, nodes, held, failure) else { continue };
        part.awaits.iter().for_each(|pod| trial.remove(&pod.key));
        part.placements.iter().for_each(|placed| trial.add(placed.placement()));
        plan.placements.extend(part.placements);
        plan.awaits.extend(part.awaits);
    }
    (plan.placements.len() == group.needed()).then_some(plan)
}

/// Takes free room first. Next come the nodes that are `held` already: moving a hold gives up the room freed there.
fn room_for(
    cycle: &Cycle,
    state: &mut State,
    nodes: &NodeSet,
    held: &NodeSet,
    failure: &mut FailedSearch,
) -> Option<Plan> {
    let ahead = state.nominations.iter().filter(|it| it.is_hold() && state.keeps_out(it, cycle.pod));
    let holders: BTreeSet<_> = ahead.map(|hold| state.cluster.seniority(&hold.pod.key)).collect();
    if holders.len() >= MOST_HOLDERS || old_replica_in_the_way(cycle, state).is_some() {
        return None;
    }
    let feasible = cycle.feasible(state).and(nodes);
    if let Some(placed) = Placed::best(cycle, state, &feasible) {
        return Some(placed.into());
    }
    let held: Vec<_> = held.and(nodes).iter().collect();
    if let Some(plan) = make_room(cycle, state, &held, &ByDeparture { cycle, enough: 1 }, failure) {
        return Some(plan);
    }
    let refusal = Refusal::among(cycle, state, nodes.clone());
    failure.hint = failure.hint.or(refusal.retry_hint());
    let mut nodes: Vec<_> = refusal.preemptable_nodes(nodes).iter().collect();
    nodes.sort_by_cached_key(|&node| {
        let pods = state.cluster.pods_on(node);
        (pods.iter().filter(|pod| is_service(pod)).count(), pods.len(), state.cluster.name_hashes()[node])
    });
    make_room(cycle, state, &nodes, &ByDeparture { cycle, enough: ENOUGH_NODES }, failure)
}

/// Whether the pod ends only when somebody changes its workload.
fn is_service(pod: &Pod) -> bool {
    pod.deletion.is_none() && pod.is_owned_by(&["ReplicaSet", "StatefulSet"])
}

/// The rule that counts on pods ending by themselves.
struct ByDeparture<'a> {
    cycle: &'a Cycle<'a>,
    enough: usize,
}

impl Rule for ByDeparture<'_> {
    /// The services among the pods to wait for, and their number.
    type Cost = (usize, usize);

    fn victims(&self, state: &State, node: NodeId) -> Vec<Victim> {
        let (Cycle { pod: ours, now, .. }, cluster) = (self.cycle, &state.cluster);
        // These stay for as long as ours waits.
        let stays = |pod: &Pod| {
            let is_sibling =
                is_service(pod) && (&pod.key.namespace, &pod.owner) == (&ours.key.namespace, &ours.owner);
            let is_member = pod.deletion.is_none() && cluster.in_same_gang(&pod.key, &ours.key);
            is_sibling || is_member || pod.belongs_to_node() || given_up_at(pod).is_some_and(|at| at <= *now)
        };
        let mut victims = Victim::all_on(state, node, |pod| !stays(pod));
        // The newest are put back first, so a hold never moves to a card that filled while it waited for another.
        victims.sort_by_cached_key(|victim| {
            let pod = victim.pod();
            (!is_service(pod), pod.deletion.is_some(), Reverse(cluster.seniority(&pod.key)), pod.key.clone())
        });
        victims
    }

    fn cost(&self, victims: &[Victim]) -> Self::Cost {
        (victims.iter().filter(|victim| is_service(victim.pod())).count(), victims.len())
    }

    fn is_enough(&self, found: usize, _: &Self::Cost) -> bool {
        found >= self.enough
    }
}
