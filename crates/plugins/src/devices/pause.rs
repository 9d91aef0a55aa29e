//! Pauses device pods on a node whose kubelet keeps rejecting them.
//!
//! Its cards may be registered as healthy, and each failed pod frees them again, so it would otherwise stay the
//! best node and fail every pod. A tenant can make its own pods fail, so failures from one namespace pause only
//! that namespace. A restart forgets the pause.

use std::ops::Range;

use berth_engine::Reason;
use berth_model::{Phase, Pod, Text};
use jiff::{SignedDuration, Timestamp};

const FAILURES_IN_A_ROW: u32 = 3;
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(16);

#[derive(Default)]
pub(super) struct Pause {
    failures: u32,
    /// The namespace of all the failed pods, if they have the same one.
    pub(super) namespace: Option<Text>,
    pauses: u32,
    /// The current pause. Its start is kept so that setting the clock back ends it.
    during: Range<Timestamp>,
}

impl Pause {
    /// Counts a device pod that has just left `Pending` as a success or a failure.
    pub(super) fn observe(&mut self, pod: &Pod, now: Timestamp) {
        if pod.phase != Phase::Failed {
            // A success during a pause is of a pod admitted earlier, so it resets nothing.
            if self.until(now).is_none() {
                *self = Self::default();
            }
        } else if pod.reason == "UnexpectedAdmissionError" {
            let is_same = self.failures == 0 || self.namespace.as_ref() == Some(&pod.key.namespace);
            self.namespace = is_same.then(|| pod.key.namespace.clone());
            self.failures = self.failures.saturating_add(1);
            if self.failures >= FAILURES_IN_A_ROW && self.until(now).is_none() {
                self.during = now..now + (FIRST_PAUSE * (1 << self.pauses.min(10))).min(LONGEST_PAUSE);
                self.pauses += 1;
            }
        }
    }

    /// The end of the pause, if it applies to this pod.
    pub(super) fn until_for(&self, pod: &Pod, now: Timestamp) -> Option<Timestamp> {
        let until = self.until(now)?;
        self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.key.namespace).then_some(until)
    }

    pub(super) fn until(&self, now: Timestamp) -> Option<Timestamp> {
        self.during.contains(&now).then_some(self.during.end)
    }
}

pub(super) fn reason(until: Timestamp) -> Reason {
    Reason::new("node(s) were paused after failing to admit device pods")
        .detail(format!("The pause ends at {until:.0}"))
        .expires(until)
        .wait()
}
