//! Writing why a pod waits: its `PodScheduled` condition and a `FailedScheduling` event.

use berth_model::Kind;
use jiff::Timestamp;

use super::{
    engine::Engine,
    protocol::{Action, KubeEvent, Outcome, Request},
};
use crate::queue::{Condition, QueueKey, Task};

impl Engine {
    /// Queues the write. A newer condition replaces one that has not been sent.
    pub(super) fn set_condition(&mut self, key: QueueKey, condition: Condition, now: Timestamp) {
        let due = self.status_due(key, &condition, now).unwrap_or(now);
        let Some(queued) = self.queue.get_mut(key) else { return };
        queued.status.unsent = Some(condition.into());
        self.work.push_by(Task::UpdateStatus(key), due);
    }

    /// A new nomination is written at once, since the evictions wait for it.
    fn status_due(&self, key: QueueKey, condition: &Condition, now: Timestamp) -> Option<Timestamp> {
        let queued = self.queue.get(key)?;
        let nominated =
            self.planner.state.nominations.get(&queued.pod.key).map(|nomination| &nomination.node);
        queued.status.due(condition, now).filter(|_| nominated == queued.pod.nominated.as_ref())
    }

    pub(super) fn update_status(&mut self, key: QueueKey, now: Timestamp) {
        let task = Task::UpdateStatus(key);
        let Some(condition) = self.queue.get(key).and_then(|queued| queued.status.unsent.as_deref().cloned())
        else {
            return;
        };
        if let Some(due) = self.status_due(key, &condition, now).filter(|&due| now < due) {
            return self.work.push_by(task, due);
        }
        let Some(queued) = self.queue.get_mut(key) else { return };
        let pod = queued.pod.clone();
        if !self.writes.is_free(Kind::POD, &pod.key, task, now, &mut self.work) {
            return;
        }
        queued.status.unsent = None;
        if let Some(sent) = queued.status.record(&condition, now) {
            let event =
                KubeEvent::new(&pod, "FailedScheduling", "Scheduling", condition.message.clone(), sent.first);
            let series = (sent.count > 1).then_some((sent.count, now));
            self.actions.push(Action::Record(KubeEvent { warning: true, series, ..event }));
        }
        let Condition { reason, message, .. } = condition;
        let shown = pod.scheduled.as_ref().filter(|shown| !shown.holds);
        let nominated =
            self.planner.state.nominations.get(&pod.key).map(|nomination| nomination.node.clone());
        if nominated != pod.nominated
            || shown.is_none_or(|shown| shown.reason != reason || shown.message != message)
        {
            let since = shown.and_then(|shown| shown.since).unwrap_or(now);
            self.send(Request::Condition { pod, reason, message, since, nominated }, task);
        }
    }

    pub(super) fn status_written(&mut self, key: QueueKey, outcome: &Outcome, now: Timestamp) {
        let task = Task::UpdateStatus(key);
        let Some(queued) = self.queue.get_mut(key) else { return };
        if *outcome == Outcome::Done {
            return self.work.succeeded(task);
        }
        queued.status.repeat();
        if !matches!(outcome, Outcome::Stale(_)) {
            self.work.back_off(task, now);
        }
    }
}
