//! The entry point for placing a pod or a gang.

use std::convert::Infallible;

use jiff::Timestamp;

use super::{
    gang::{Ask, GangSearch},
    group::{Group, missing_members},
    placed::{Placed, Plan},
    preempt::preempt,
    refusal::Refusal,
};
use crate::{
    cycle::{Answer, Cycle},
    framework::Rejection,
    nodes::NodeSet,
    state::State,
};

#[derive(Clone, Debug)]
pub enum Decision {
    /// The plan needs no pod to leave. Of a gang, it leaves out the members above the minimum that do not fit.
    Place(Plan),
    /// It applies to every pod of the group.
    Refuse(Refusal),
}

/// `answers` has the extenders' answers for each of the group's pods, or is empty. `ask` is called with the nodes on
/// which a pod fits, and its error ends the search.
pub(crate) fn decide<Q>(
    state: &mut State,
    group: &Group,
    answers: &[&[Answer]],
    ask: Ask<Q>,
    now: Timestamp,
) -> Result<Decision, Q> {
    let pod = match group {
        Group::Pod(pod) => pod,
        Group::Gang(gang) => {
            let plan = GangSearch::new(gang, answers, ask, now).place(state)?;
            return Ok(plan.map_or_else(Decision::Refuse, Decision::Place));
        }
    };
    let cycle =
        Cycle { answers: answers.first().copied().unwrap_or_default(), ..Cycle::start(state, pod, now) };
    let feasible = cycle.feasible(state);
    ask(0, &cycle, state, &feasible)?;
    Ok(match Placed::best(&cycle, state, &feasible) {
        Some(placed) => Decision::Place(placed.into()),
        None => Decision::Refuse(refuse_pod(&cycle, state)),
    })
}

pub(crate) fn decide_without_extenders(state: &mut State, group: &Group, now: Timestamp) -> Decision {
    let Ok(decision) = decide::<Infallible>(state, group, &[], &|_, _, _, _| Ok(()), now);
    decision
}

/// Why a pod fits nowhere, and what preemption could do about it.
pub(crate) fn refuse_pod(cycle: &Cycle, state: &mut State) -> Refusal {
    let mut refusal = Refusal::among(cycle, state, state.cluster.nodes().clone());
    if let Some(reason) = missing_members(state, cycle.pod) {
        refusal.rejections.push(Rejection { reason, nodes: Some(NodeSet::default()) });
    }
    // Gangs do not preempt: evicting for one member is wasted if the next finds no room.
    if state.gang_in_profile(cycle.pod).is_none() {
        refusal.preemption = preempt(cycle, state, &refusal);
    }
    refusal
}
