//! A waiting pod's `PodScheduled` condition: what it should say, and when that is worth a write.

use jiff::{SignedDuration, Timestamp};

use crate::{
    plan::{LONGEST_MESSAGE, Refusal, clipped},
    state::HOLD_NOTICE,
};

/// A refused pod is retried this often even if nothing seems to have changed.
pub(crate) const RETRY_ANYWAY: SignedDuration = SignedDuration::from_mins(5);
/// A shorter wait is routine, and not worth a write.
pub(crate) const REPORT_WAIT_AFTER: SignedDuration = SignedDuration::from_secs(5);
/// How often a message is rewritten when only its numbers have changed.
pub(crate) const UPDATE_NUMBERS_EVERY: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Condition {
    pub(crate) reason: &'static str,
    plugin: &'static str,
    pub(crate) message: String,
    /// Equal for two conditions that differ only in their numbers.
    fingerprint: String,
}

const ERROR: &str = "SchedulerError";
/// Autoscalers buy nodes for `Unschedulable` pods, so a pod that a new node would not help gets this reason.
const WAITING: &str = "Waiting";

impl Condition {
    pub(crate) fn refusal(refusal: &Refusal) -> Self {
        let reason = if refusal.is_wait() { WAITING } else { "Unschedulable" };
        Self {
            reason,
            plugin: refusal.last_plugin(),
            message: refusal.to_string(),
            fingerprint: refusal.fingerprint(),
        }
    }

    pub(crate) fn with_hold_on(self, node: &str) -> Self {
        let notice = format!(" {HOLD_NOTICE} on {node} as that frees up.");
        let message = clipped(self.message, LONGEST_MESSAGE.saturating_sub(notice.len())) + &notice;
        Self { message, fingerprint: self.fingerprint + &notice, ..self }
    }

    pub(crate) fn wait(message: String) -> Self {
        Self::plain(WAITING, message)
    }

    pub(crate) fn error(message: String) -> Self {
        Self::plain(ERROR, message)
    }

    fn plain(reason: &'static str, message: String) -> Self {
        let message = clipped(message, LONGEST_MESSAGE);
        Self { reason, plugin: "", fingerprint: message.clone(), message }
    }
}

#[derive(Default)]
pub(crate) struct Status {
    pub(crate) unsent: Option<Box<Condition>>,
    sent: Option<Box<Sent>>,
}

/// The last condition that was sent, and its event.
pub(crate) struct Sent {
    condition: Condition,
    pub(crate) first: Timestamp,
    last: Timestamp,
    pub(crate) count: u32,
}

impl Status {
    pub(crate) fn cause(&self) -> Cause {
        let latest = self.unsent.as_deref().or(self.sent.as_ref().map(|sent| &sent.condition));
        latest.map_or(Cause::QUEUED, |&Condition { reason, plugin, .. }| Cause { reason, plugin })
    }

    /// Drops an unsent condition once the pod has made progress. An error is still written.
    pub(crate) fn withdraw(&mut self) {
        self.unsent.take_if(|condition| condition.reason != ERROR);
    }

    /// Queues the last condition again, unless there is a newer one.
    pub(crate) fn repeat(&mut self) {
        if self.unsent.is_none() {
            self.unsent = self.sent.as_ref().map(|sent| sent.condition.clone().into());
        }
    }

    /// When a condition may be sent that differs from the last only in its numbers.
    pub(crate) fn due(&self, condition: &Condition, now: Timestamp) -> Option<Timestamp> {
        let sent = self.sent.as_ref().filter(|sent| {
            sent.condition.fingerprint == condition.fingerprint && sent.condition != *condition
        })?;
        // The clock may have been set back.
        (sent.last <= now).then(|| sent.last + UPDATE_NUMBERS_EVERY)
    }

    /// Records a condition as sent. Returns its entry if that calls for an event.
    pub(crate) fn record(&mut self, condition: &Condition, now: Timestamp) -> Option<&Sent> {
        match &mut self.sent {
            // Events expire, so one that stays true is repeated now and then.
            Some(sent) if sent.condition == *condition && now < sent.last + RETRY_ANYWAY => return None,
            Some(sent) if sent.condition == *condition => {
                (sent.last, sent.count) = (now, sent.count.saturating_add(1))
            }
            sent => {
                *sent = Some(Sent { condition: condition.clone(), first: now, last: now, count: 1 }.into())
            }
        }
        self.sent.as_deref()
    }
}

/// Why a pod is not bound, in few enough words to label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    /// That of its `PodScheduled` condition.
    pub reason: &'static str,
    /// Empty unless a filter refused it.
    pub plugin: &'static str,
}

impl Cause {
    /// It has no condition from us yet.
    pub const QUEUED: Self = Self { reason: "Queued", plugin: "" };
    pub(crate) const GATED: Self = Self { reason: "SchedulingGated", plugin: "" };
}
