//! One-line descriptions of a pod's state and of a hand-over.

use berth_engine::Handover;
use berth_model::Pod;
use jiff::Timestamp;

use crate::output::age;

/// Says why every scheduler would skip an unbound pod, or returns `None` if it can be scheduled.
pub(crate) fn skip_reason(pod: &Pod) -> Option<String> {
    let cause = if pod.is_finished() {
        "has finished"
    } else if pod.deletion.is_some() {
        "is being deleted"
    } else {
        pod.gated.then_some("waits for its scheduling gates to be removed")?
    };
    Some(format!("The pod {cause}."))
}

/// Describes a node lock or an unfinished hand-over, with its holder and age.
pub(crate) fn describe_handover(handover: &Handover, now: Timestamp) -> String {
    let holder = handover.holder.as_ref().map_or("no pod".into(), ToString::to_string);
    let (age, stuck) =
        (age(now.duration_since(handover.since)), if handover.is_stuck { ", stuck" } else { "" });
    if handover.is_lock {
        format!("locked by {holder} for {age}{stuck}")
    } else {
        format!("{holder} has awaited its devices for {age}{stuck}")
    }
}
