//! A node's recovery from an interrupted hand-over.
//!
//! The kubelet goes on admitting a pod that was deleted, and its call to the device plugin names no pod. That call
//! would take the next pod's record, so that pod would seem served, and its own call would take the record after.
//! To prevent this, no hand-over starts for a few seconds. Then a pod counts as served only once the kubelet has
//! admitted or rejected it. The kubelet works in order, so its verdict on a later pod ends the recovery.

use std::ops::Range;

use berth_model::{Key, Text};
use jiff::{SignedDuration, Timestamp};

/// In a burst, a plugin looks for a call's pod about 0.4 s after the call.
const CLOSED_FOR: SignedDuration = SignedDuration::from_secs(3);

/// How long a precaution waits for the verdict on a pod that seems served.
const PRECAUTION_WAITS: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub(super) struct Recovery {
    /// The value of the node annotation that carries the recovery across a restart. `None` makes it a precaution:
    /// no hand-over is known to be interrupted, but one could have been without our seeing it.
    pub(super) record: Option<Text>,
    /// When no hand-over starts. The start is kept so that setting the clock back ends it.
    pub(super) closed: Range<Timestamp>,
    exposed: Vec<ExposedPod>,
    /// Whether a pod is known to have been bound after the interruption.
    pub(super) has_later_pod: bool,
}

/// A bound pod without a verdict, whose record another pod's call may take.
struct ExposedPod {
    key: Key,
    /// When it was first seen served.
    served: Option<Timestamp>,
}

impl Recovery {
    /// Starts no hand-over for a few seconds, and then awaits the verdict on a pod that is bound from now on.
    pub(super) fn close(&mut self, now: Timestamp) {
        self.closed = now..now + CLOSED_FOR;
        self.has_later_pod = false;
    }

    pub(super) fn expose(&mut self, pod: &Key) {
        if self.exposed.iter().all(|it| it.key != *pod) {
            self.exposed.push(ExposedPod { key: pod.clone(), served: None });
        }
    }

    pub(super) fn mark_served(&mut self, pod: &Key, now: Timestamp) {
        if let Some(exposed) = self.exposed.iter_mut().find(|it| it.key == *pod) {
            exposed.served.get_or_insert(now);
        }
    }

    /// Stops waiting for a pod that has its verdict or never will. Returns whether it was exposed.
    pub(super) fn forget(&mut self, pod: &Key) -> bool {
        self.exposed.extract_if(.., |it| it.key == *pod).count() > 0
    }

    /// Until when other pods wait for the verdict on this one: for ever, unless this is only a precaution.
    pub(super) fn waits_until(&self, pod: &Key) -> Option<Timestamp> {
        let exposed = self.exposed.iter().find(|it| it.key == *pod)?;
        Some(if self.record.is_some() { Timestamp::MAX } else { exposed.end_of_precaution() })
    }

    /// Forgets the pods for which a precaution has waited long enough. Returns whether the recovery is over.
    pub(super) fn advance(&mut self, now: Timestamp) -> bool {
        if self.record.is_none() {
            self.exposed.retain(|exposed| now < exposed.end_of_precaution());
        }
        self.has_later_pod && self.exposed.is_empty()
    }
}

impl ExposedPod {
    fn end_of_precaution(&self) -> Timestamp {
        self.served.map_or(Timestamp::MAX, |served| served + PRECAUTION_WAITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_precaution_ends_without_the_kubelets_verdict() {
        let (pod, start) = (Key::new("default", "next"), Timestamp::UNIX_EPOCH);
        let later = start + SignedDuration::from_hours(1);
        for record in [None, Some(Text::from("interrupted"))] {
            let is_precaution = record.is_none();
            let mut recovery = Recovery { record, has_later_pod: true, ..Recovery::default() };
            recovery.expose(&pod);
            assert!(!recovery.advance(later), "the plugin has not served the pod");
            recovery.mark_served(&pod, start);
            assert!(!recovery.advance(start));
            assert_eq!(recovery.advance(later), is_precaution);
            recovery.forget(&pod);
            assert!(recovery.advance(later));
        }
    }
}
