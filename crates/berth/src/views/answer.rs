//! The answer for a refused pod or gang: the cause, whether waiting helps, and what would place it.

use std::collections::BTreeSet;

use berth_engine::{
    Diagnosis, EvictionCause, Move, Plan, Preemption, PreemptionMode, Refusal, Remedy, WaitVerdict,
};
use berth_model::{Text, some_of};

/// Opens the sentence with the first cure.
pub(crate) const SMALLEST_CHANGE: &str = "Smallest change";
const PODS_NAMED: usize = 8;

pub(super) fn refused(refusal: &Refusal, diagnosis: &Diagnosis) -> Vec<String> {
    let mut sentences = vec![format!("{}.", refusal.headline())];
    sentences.extend(preemption(refusal).or_else(|| outlook(diagnosis)));
    if let Some(old) = &diagnosis.old_replica {
        sentences.push(format!(
            "Its own old replica {} is in the way, and a rolling update may keep that until this pod runs: \
             set the Deployment's maxUnavailable to 1, or its strategy to Recreate.",
            old.name
        ));
    }
    if let Some(plan) = &diagnosis.moves {
        let when = match diagnosis.defragments {
            true => "Defragment does that after its afterSeconds, within its maxMovesPerHour",
            false => "the plugin Defragment, which is off, would do that",
        };
        sentences.push(format!("Moving {} would make room on {}; {when}.", moves(plan), nodes(plan)));
    }
    for (at, Remedy { changes, node }) in diagnosis.remedies.iter().enumerate() {
        let lead = if at == 0 { SMALLEST_CHANGE } else { "Or" };
        let whose = if diagnosis.is_of_gang { ", in every member" } else { "" };
        sentences.push(format!("{lead}{whose}: {}; it then fits on {node}.", changes.join(" and ")));
    }
    if diagnosis.old_replica.is_none() && !matches!(refusal.preemption, Some(Preemption::Possible(..))) {
        sentences.extend(diagnosis.hidden_shortage.as_deref().map(autoscaler));
    }
    sentences
}

fn preemption(refusal: &Refusal) -> Option<String> {
    let Some(Preemption::Possible(plan, mode)) = &refusal.preemption else { return None };
    let nodes = nodes(plan);
    let victims = some_of(BTreeSet::from_iter(plan.evictions.iter().map(|pod| &pod.key)), PODS_NAMED);
    let caveat = if *mode == PreemptionMode::Report { ", but is set to report only" } else { "" };
    Some(match plan.evictions.is_empty() {
        true => format!("It will fit on {nodes} once the pods that are terminating there are gone."),
        false if plan.cause == EvictionCause::Guarantee => {
            format!(
                "Taking back what its team is guaranteed would evict {victims} to make room on {nodes}{caveat}."
            )
        }
        false if plan.moves.is_empty() => {
            format!("Preemption would evict {victims} to make room on {nodes}{caveat}.")
        }
        false => format!("Defragment would move {} to make room on {nodes}{caveat}.", moves(plan)),
    })
}

fn nodes(plan: &Plan) -> String {
    some_of(BTreeSet::from_iter(plan.placements.iter().map(|placed| &placed.node_name)), 4)
}

fn moves(plan: &Plan) -> String {
    let each = plan.moves.iter().map(|Move { pod, to }| match pod.node.as_ref() == Some(&to.node_name) {
        true => format!("{} to another card", pod.key),
        false => format!("{} to {}", pod.key, to.node_name),
    });
    some_of(BTreeSet::from_iter(each), PODS_NAMED)
}

fn outlook(Diagnosis { wait_verdict, departures, is_of_gang, .. }: &Diagnosis) -> Option<String> {
    Some(match wait_verdict {
        WaitVerdict::Room(nodes) => {
            let leave = if departures.len() == 1 { "leaves" } else { "leave" };
            format!("It could fit on {nodes} once {} {leave}.", some_of(departures, PODS_NAMED))
        }
        WaitVerdict::Temporary => "It is held up by something that can pass.".into(),
        WaitVerdict::Never => "It can never fit as things are, whichever pods leave.".into(),
        WaitVerdict::PodRefused | WaitVerdict::Unknown if *is_of_gang => return None,
        WaitVerdict::PodRefused => "No node can take it until that changes.".into(),
        WaitVerdict::Unknown => "Whether waiting can help is not known.".into(),
    })
}

fn autoscaler(unlisted: &[Text]) -> String {
    let cause = match unlisted {
        [] => "allocatable resources do not show it".into(),
        unlisted => format!("no node lists {}", unlisted.join(" or ")),
    };
    format!(
        "An autoscaler cannot see this shortage, as {cause}: add a node yourself, or scale on Berth's metrics."
    )
}
