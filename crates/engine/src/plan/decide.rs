//! The entry point for placing a pod or a gang.

use jiff::Timestamp;

use super::{
    attempt::Attempt,
    gang::place_gang,
    gang_refusal::missing_members,
    group::Group,
    placed::{Placed, Plan},
    preempt::preempt,
    refusal::{Preemption, Refusal},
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
    let pod = match group {
        Group::Pod(pod) => pod,
        Group::Gang(gang) => {
            return Ok(place_gang(state, gang, attempt)?.map_or_else(Decision::Refuse, Decision::Place));
        }
    };
    let mut cycle = Cycle { answers: attempt.answers_for(0), ..Cycle::start(state, pod, attempt.now) };
    let feasible = cycle.feasible(state);
    (attempt.ask)(0, &cycle, state, &feasible)?;
    if let Some(placed) = Placed::best(&cycle, state, &feasible) {
        return Ok(Decision::Place(placed.into()));
    }

    let mut refusal = Refusal::among(&cycle, state, state.cluster.nodes().clone());
    if let Some(reason) = missing_members(state, pod) {
        refusal.rejections.push(Rejection { reason, nodes: Some(NodeSet::default()) });
    }
    // Gangs do not preempt: evicting for one member is wasted if the next finds no room.
    if state.gang_in_profile(pod).is_none() {
        cycle.is_preempting = true;
        refusal.preemption = preempt(&cycle, state, &refusal, attempt.may_preempt);
        // Nobody is evicted from a node that an extender would then reject.
        if let Some(Preemption::Possible(..)) = refusal.preemption {
            (attempt.ask)(0, &cycle, state, &refusal.preemptable_nodes(state.cluster.nodes()))?;
        }
    }
    Ok(Decision::Refuse(refusal.with_headline(&cycle, state)))
}

pub(crate) fn decide_without_extenders(state: &mut State, group: &Group, now: Timestamp) -> Decision {
    let Ok(decision) = decide(state, group, &Attempt::without_extenders(now));
    decision
}
