//! The entry point for placing a pod or a gang.

use std::sync::Arc;

use berth_model::Pod;
use jiff::Timestamp;

use super::{
    attempt::Attempt,
    gang::place_gang,
    gang_refusal::missing_members,
    group::{Group, with_other_missing},
    members::Members,
    moves::defragment,
    placed::{Placed, Plan},
    preempt::{preempt, preempt_across_nodes},
    refusal::{Preemption, Refusal},
    topology::beside_its_gang,
    turn::add_team,
};
use crate::{cycle::Cycle, framework::Rejection, nodes::NodeSet, state::State};

#[derive(Clone, Debug)]
pub enum Decision {
    /// The plan needs no pod to leave. Of a gang, it leaves out the members above the minimum that do not fit.
    Place(Plan),
    /// It applies to every pod of the group.
    Refuse(Refusal),
}

/// The error is a question that an extender must answer first.
pub(crate) fn decide<Q>(state: &mut State, group: &Group, attempt: &Attempt<Q>) -> Result<Decision, Q> {
    let mut decision = match group {
        Group::Pod(pod) => decide_pod(state, pod, attempt)?,
        Group::Gang(gang) => match place_gang(state, gang, attempt)? {
            Ok(plan) => Decision::Place(plan),
            Err(refusal) => {
                let members = Members::new(state, &gang.waiting, gang.need(), attempt.now);
                with_evictions(state, &members, refusal, attempt.may_preempt)
            }
        },
    };
    if let Decision::Refuse(refusal) = &mut decision {
        add_team(state, group, refusal, attempt.now);
    }
    Ok(decision)
}

fn decide_pod<Q>(state: &mut State, pod: &Arc<Pod>, attempt: &Attempt<Q>) -> Result<Decision, Q> {
    let mut cycle = Cycle { answers: attempt.answers_for(0), ..Cycle::start(state, pod, attempt.now) };
    let feasible = cycle.feasible(state);
    (attempt.ask)(0, &cycle, state, &feasible)?;
    let nodes = beside_its_gang(state, pod, &feasible).unwrap_or(feasible);
    if let Some(placed) = Placed::best(&cycle, state, &nodes) {
        return Ok(Decision::Place(placed.into()));
    }

    let mut refusal = Refusal::among(&cycle, state, state.cluster.nodes().clone());
    if let Some(reason) = missing_members(state, pod) {
        refusal.rejections.push(Rejection { reason, nodes: Some(NodeSet::default()) });
    }
    let (mut refusal, nodes) = (refusal.with_headline(&cycle, state), state.cluster.nodes().clone());
    if state.gang_in_profile(pod).is_none() {
        cycle.is_preempting = true;
        refusal.preemption = preempt(&cycle, state, &refusal, attempt.may_preempt);
        // Nobody is evicted from a node that an extender would then reject.
        if let Some(Preemption::Possible(..)) = refusal.preemption {
            (attempt.ask)(0, &cycle, state, &refusal.preemptable_nodes(&nodes))?;
        }
        if !state.defragments(cycle.profile) && refusal.over_max().is_none() {
            return Ok(Decision::Refuse(refusal));
        }
    }
    let may_help = refusal.over_max().is_some() || !refusal.preemptable_nodes(&nodes).is_empty();
    Ok(match with_other_missing(state, pod).filter(|_| may_help) {
        Some((pods, need)) => with_evictions(
            state,
            &Members::new(state, &pods, need, attempt.now),
            refusal,
            attempt.may_preempt,
        ),
        None => Decision::Refuse(refusal),
    })
}

/// Adds the preemption that may need victims on several nodes: a gang's, or that of a pod at its team's max. Adds moves
/// if preemption does not help. An extender is not asked about either, so the pods that it filters get neither.
fn with_evictions(state: &mut State, members: &Members, mut refusal: Refusal, may_search: bool) -> Decision {
    if refusal.is_held_up() || members.need_an_extender(state) {
        return Decision::Refuse(refusal);
    }
    let is_settled =
        |it: &Refusal| matches!(it.preemption, Some(Preemption::Possible(..) | Preemption::AwaitsRollout(_)));
    let is_gang = members.pods.first().is_some_and(|pod| state.gang_in_profile(pod).is_some());
    if is_gang || (refusal.over_max().is_some() && !is_settled(&refusal)) {
        refusal.preemption =
            preempt_across_nodes(state, members, &refusal, may_search).or(refusal.preemption);
    }
    if !is_settled(&refusal) && !refusal.is_wait() {
        defragment(state, members, &mut refusal, may_search);
    }
    match refusal.preemption {
        // This search tries arrangements that placing a gang does not, and one may need nobody to leave.
        Some(Preemption::Possible(plan, _)) if plan.evictions.is_empty() && plan.awaits.is_empty() => {
            Decision::Place(plan)
        }
        _ => Decision::Refuse(refusal),
    }
}

pub(crate) fn decide_without_extenders(state: &mut State, group: &Group, now: Timestamp) -> Decision {
    let Ok(decision) = decide(state, group, &Attempt::without_extenders(now));
    decision
}
