//! Asking an extender. Nothing is booked meanwhile, and only the pod that asks waits.

use jiff::Timestamp;

use super::{
    engine::Engine,
    protocol::{Action, KubeEvent, PendingQuestion},
};
use crate::{
    cycle::Asker,
    framework::{Advice, ExtenderError, Question},
    queue::{Condition, ExtenderQueue, QueueKey, Task},
};

impl Engine {
    pub(super) fn ask(&mut self, key: QueueKey, asker: Asker, question: Question) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let queue = self.extenders.entry(question.server.name.clone()).or_default();
        queue.concurrency = question.server.concurrency;
        if queue.open_questions >= queue.concurrency {
            queue.waiting.insert(key);
            return;
        }
        queue.open_questions += 1;
        queued.is_asking = true;
        let asked =
            PendingQuestion { pod: queued.pod.clone(), server: question.server.name.clone(), key, asker };
        self.actions.push(Action::Ask(asked, question));
    }

    pub(super) fn answered(&mut self, asked: PendingQuestion, mut advice: Advice, now: Timestamp) {
        let PendingQuestion { pod, server, key, asker } = asked;
        self.extenders.entry(server).and_modify(|queue| queue.open_questions -= 1);
        self.work.push(Task::NextQuestion);
        let Some(queued) = self.queue.get_mut(key) else { return };
        queued.is_asking = false;
        match advice.error.take() {
            Some(ExtenderError::Fatal(cause)) => {
                queued.answers.clear();
                return self.retry_later(key, Condition::error(cause), now);
            }
            Some(ExtenderError::Ignored(cause)) => {
                self.actions.push(Action::Record(KubeEvent::advice_ignored(&pod, cause, now)))
            }
            None => {}
        }
        queued.answers.push((asker, advice));
        self.work.push(Task::Decide(key));
    }

    /// Decides one pod that waits for a free extender. It may no longer need to ask, so the task is queued again.
    pub(super) fn next_question(&mut self, now: Timestamp) {
        let has_room = |queue: &&mut ExtenderQueue| {
            !queue.waiting.is_empty() && queue.open_questions < queue.concurrency
        };
        if let Some(key) =
            self.extenders.values_mut().find(has_room).and_then(|queue| queue.waiting.pop_first())
        {
            self.work.push(Task::NextQuestion);
            self.decide(key, now);
        }
    }
}
