//! Removing a plan's victims, once its room is kept.

use std::sync::Arc;

use berth_model::{Key, Kind, Pod};
use jiff::Timestamp;

use super::{
    engine::Engine,
    protocol::{Action, Eviction, KubeEvent, Outcome, PodReference, Request},
};
use crate::{
    plan::{EvictionCause, Placed},
    queue::{Condition, QueueKey, Task},
};

impl Engine {
    /// The watch has shown a change in the nomination of a pod, for which its plan may have waited.
    pub(super) fn resume_evictions(&mut self, pod: &Key) {
        let cluster = self.planner.cluster();
        let members =
            cluster.gang_of(pod).into_iter().flat_map(|gang| cluster.members(gang)).map(|it| &it.key);
        for key in members.chain([pod]).filter_map(|pod| self.queue.key_of(pod)) {
            if self.queue.get(key).is_some_and(|queued| queued.plan.is_some()) {
                self.work.push(Task::Evict(key));
            }
        }
    }

    /// The victim as it is now, unless it is on its way out.
    pub(super) fn still_running(&self, victim: &Pod) -> Option<&Arc<Pod>> {
        let runs = |pod: &&Arc<Pod>| pod.uid == victim.uid && pod.is_active();
        self.planner.cluster().pod(&victim.key).filter(runs).filter(|_| victim.node.is_some())
    }

    /// Removes the victims, one write a step. It starts once the server has every nomination, so that a restart finds
    /// the plan there. It pauses while the plan is due to be made again.
    pub(super) fn evict(&mut self, key: QueueKey, now: Timestamp) {
        let task = Task::Evict(key);
        let Some((queued, plan)) = self.queue.get(key).and_then(|it| Some((it, it.plan.as_ref()?))) else {
            return;
        };
        let is_shown = |placed: &Placed| {
            let queued = self.queue.key_of(&placed.pod.key).and_then(|key| self.queue.get(key));
            queued.is_some_and(|it| {
                it.booking.is_some() || it.pod.nominated.as_ref() == Some(&placed.node_name)
            })
        };
        if self.work.is_ready(Task::Decide(key)) || !plan.placements.iter().all(is_shown) {
            return;
        }
        let victims: Vec<_> =
            plan.evictions.iter().filter_map(|it| self.still_running(it)).cloned().collect();
        let (cause, scheduler) = (plan.cause, queued.pod.scheduler.clone());
        if let Some(pod) =
            victims.into_iter().find(|victim| self.may_write(Kind::POD, &victim.key, task, now))
        {
            let delete = |pod, purpose| deletion(pod, format!("{scheduler}: preempting to {purpose}"), now);
            let request = match cause {
                EvictionCause::Move => Request::Evict { pod },
                EvictionCause::Guarantee => delete(pod, "return what another team is guaranteed"),
                _ => delete(pod, "accommodate a higher priority pod"),
            };
            self.send(request, task);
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
        let newcomer = self.queue.get(key).map(|queued| queued.pod.clone());
        let whom = newcomer.as_ref().map_or("another pod".into(), |pod| format!("pod {}", pod.uid));
        match (request, outcome) {
            (Request::Delete { pod }, Outcome::Done) => {
                let mut note =
                    format!("Preempted by {whom} on node {}", pod.node.as_deref().unwrap_or_default());
                let cause = self.queue.get(key).map(|queued| queued.cause).unwrap_or_default();
                if cause == EvictionCause::Guarantee {
                    note += ". It was borrowing what that pod's team is guaranteed";
                }
                let event = KubeEvent::new(&pod, "Preempted", "Preempting", note, now);
                self.record_eviction(&pod, newcomer.as_deref(), event, cause);
            }
            (Request::Evict { pod }, Outcome::Done) => {
                self.planner.state.moves.record(now);
                let node = pod.node.as_deref().unwrap_or_default();
                let note = format!(
                    "Moved to make room for {whom} on node {node}. Its replacement has another place"
                );
                let event = KubeEvent::new(&pod, "Moved", "Defragmenting", note, now);
                self.record_eviction(&pod, newcomer.as_deref(), event, EvictionCause::Move);
            }
            (_, Outcome::Done | Outcome::Stale(_)) => {}
            // A disruption budget may say no. The next plan leaves this pod where it is.
            (Request::Evict { pod }, outcome) => {
                let moves = &mut self.planner.state.moves;
                moves.record_refusal(&pod, now);
                if matches!(outcome, Outcome::Unknown(_)) {
                    moves.record(now);
                }
                if newcomer.is_some() {
                    self.work.push(Task::Decide(key));
                }
            }
            // The plan may be out of date by the time that the server accepts the write, so the pod starts over.
            (_, Outcome::Refused(cause) | Outcome::Unknown(cause)) => {
                self.end_plan(key, None);
                if self.queue.get(key).is_some_and(|queued| queued.booking.is_none()) {
                    self.retry_later(key, Condition::error(format!("Preempting failed: {cause}")), now);
                }
            }
        }
    }

    /// `event` is the victim's. The `beneficiary` gets the room.
    pub(super) fn record_eviction(
        &mut self,
        victim: &Arc<Pod>,
        beneficiary: Option<&Pod>,
        event: KubeEvent,
        cause: EvictionCause,
    ) {
        let related = beneficiary.map(|pod| PodReference::to(pod).into());
        let (victim, beneficiary) = (victim.clone(), beneficiary.map(|pod| pod.key.clone()));
        self.actions.extend([
            Action::Record(KubeEvent { related, ..event }),
            Action::Evicted(Eviction { victim, beneficiary, cause, is_done: true }),
        ]);
    }
}

/// The next write towards deleting a pod. It is first marked, so that its controller can tell why it went.
pub(super) fn deletion(pod: Arc<Pod>, message: String, now: Timestamp) -> Request {
    if pod.preempted { Request::Delete { pod } } else { Request::MarkVictim { pod, message, since: now } }
}
