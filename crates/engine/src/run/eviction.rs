//! Carrying out a preemption: keeping the room, and removing the victims.

use std::sync::Arc;

use berth_model::{Kind, Pod};
use jiff::Timestamp;

use super::{
    engine::Engine,
    protocol::{Action, Eviction, KubeEvent, Outcome, Request},
};
use crate::{
    plan::{EvictionCause, Plan},
    queue::{Condition, QueueKey, Task},
    state::Nomination,
};

impl Engine {
    /// Nominates the pod as the plan says and starts evicting. With no plan, ends its nomination and evictions.
    pub(super) fn set_preemption(&mut self, key: QueueKey, plan: Option<&Plan>) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        let pod = queued.pod.clone();
        queued.victims = plan.map(|plan| plan.evictions.clone()).unwrap_or_default();
        let placed = plan.and_then(|plan| plan.placement_of(&pod.key));
        let victims = queued.victims.iter().map(|victim| victim.key.clone()).collect();
        self.planner
            .nominate(&pod.key, placed.map(|placed| Nomination { victims, ..placed.nomination(false) }));
        let Some((plan, placed)) = plan.zip(placed) else { return };

        // Pods of lower priority that are nominated to that node may have lost their room.
        for other in self.planner.nominations_on(&placed.node_name) {
            if other.pod.spec.priority < pod.spec.priority {
                self.queue.revisit(&other.pod.key, &mut self.work);
            }
        }
        // A victim that is only booked is requeued, not deleted.
        for victim in plan.evictions.iter().filter(|victim| victim.node.is_none()) {
            if let Some(victim) = self.queue.key_of(&victim.key) {
                self.release(victim);
                self.work.push(Task::Decide(victim));
            }
        }
        self.work.push(Task::Evict(key));
    }

    /// Marks each victim, then deletes it. One write a step.
    pub(super) fn evict(&mut self, key: QueueKey, now: Timestamp) {
        let task = Task::Evict(key);
        let Some(queued) = self.queue.get_mut(key) else { return };
        let cluster = self.planner.cluster();
        let still_there = |victim: &Arc<Pod>| {
            let pod = cluster.pod(&victim.key)?;
            let runs = pod.uid == victim.uid
                && victim.node.is_some()
                && pod.deletion.is_none()
                && !pod.is_finished();
            runs.then(|| pod.clone())
        };
        queued.victims = queued.victims.iter().filter_map(still_there).collect();
        let (victims, scheduler) = (queued.victims.clone(), queued.pod.scheduler.clone());
        if let Some(pod) =
            victims.into_iter().find(|victim| self.may_write(Kind::POD, &victim.key, task, now))
        {
            let message = format!("{scheduler}: preempting to accommodate a higher priority pod");
            self.send(
                if pod.preempted {
                    Request::Delete { pod }
                } else {
                    Request::MarkVictim { pod, message, since: now }
                },
                task,
            );
            self.work.push(task);
        }
    }

    pub(super) fn eviction_written(
        &mut self,
        key: QueueKey,
        request: Request,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(queued) = self.queue.get_mut(key) else { return };
        match (request, outcome) {
            (Request::Delete { pod }, Outcome::Done) => {
                let note = format!(
                    "Preempted by pod {} on node {}",
                    queued.pod.uid,
                    pod.node.as_deref().unwrap_or_default()
                );
                let event = KubeEvent::new(&pod, "Preempted", "Preempting", note, now);
                self.actions.push(Action::Record(KubeEvent { related: Some(queued.pod.clone()), ..event }));
                self.actions.push(Action::Evicted(Eviction {
                    victim: pod,
                    beneficiary: Some(queued.pod.key.clone()),
                    cause: EvictionCause::Priority,
                    is_done: true,
                }));
            }
            (_, Outcome::Done | Outcome::Stale(_)) => {}
            // The plan may be out of date by the time that the server accepts the write, so the pod starts over.
            (_, Outcome::Refused(cause) | Outcome::Unknown(cause)) => {
                queued.victims.clear();
                self.retry_later(key, Condition::error(format!("Preempting failed: {cause}")), now);
            }
        }
    }
}
