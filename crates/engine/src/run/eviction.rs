//! Carrying out a plan that needs pods to leave: keeping the room, and then removing the victims.

use std::sync::Arc;

use berth_model::{Key, Kind, Pod};
use jiff::Timestamp;

use super::{
    engine::Engine,
    protocol::{Action, Eviction, KubeEvent, Outcome, PodReference, Request},
};
use crate::{
    plan::{EvictionCause, Move, Placed, Plan},
    queue::{Condition, QueueKey, Task},
    state::{KEPT_FOR, Nomination, Purpose},
};

impl Engine {
    /// Nominates the plan's pods and starts evicting. Those of `keys` that it leaves out lose their nomination, unless
    /// that is a hold.
    pub(super) fn set_preemption(&mut self, keys: &[QueueKey], plan: Option<&Plan>, now: Timestamp) {
        for &key in keys {
            self.end_plan(key, plan);
            if let Some(pod) = self.queue.get(key).map(|queued| &queued.pod.key)
                && self.planner.is_preempting(pod)
                && plan.is_none_or(|plan| plan.placement_of(pod).is_none())
            {
                self.planner.nominate(pod, None);
            }
        }
        let Some(plan) = plan else { return };
        let purpose = if plan.cause == EvictionCause::Move { Purpose::Move } else { Purpose::Preemption };
        let mut victims: Vec<_> = plan.evictions.iter().map(|victim| victim.key.clone()).collect();
        for placed in &plan.placements {
            let Placed { pod, node_name, .. } = placed;
            let is_new =
                self.planner.nomination(&pod.key).is_none_or(|old| old.is_hold() || old.node != *node_name);
            let victims = std::mem::take(&mut victims);
            self.planner.nominate(&pod.key, Some(Nomination { victims, ..placed.nomination(purpose) }));
            // The other missing members of a started gang are decided one by one, and each must show its nomination.
            if let Some(key) = self.queue.key_of(&pod.key).filter(|key| !keys.contains(key)) {
                self.end_plan(key, Some(plan));
                if is_new {
                    self.work.push(Task::Decide(key));
                }
            }
            // The pods that are nominated to that node, and do not go before this one, may have lost their room.
            for other in self.planner.outranked_on(node_name, pod) {
                self.queue.revisit(&other, &mut self.work);
            }
        }
        self.keep_places(plan, now);
        // A victim that is only booked is requeued, not deleted.
        for victim in plan.evictions.iter().filter(|victim| victim.node.is_none()) {
            if let Some(victim) = self.queue.key_of(&victim.key) {
                self.release(victim);
                self.work.push(Task::Decide(victim));
            }
        }
        if let Some(key) = plan.placements.first().and_then(|first| self.queue.key_of(&first.pod.key))
            && let Some(queued) = self.queue.get_mut(key)
        {
            queued.plan = Some(Box::new(plan.clone()));
            if plan.cause != EvictionCause::Move && !plan.evictions.is_empty() {
                queued.cause = plan.cause;
            }
            self.work.push(Task::Evict(key));
        }
    }

    /// Stops a pod's evictions. The places that were kept for pods which now stay are given up, unless `next` moves
    /// those pods too.
    pub(super) fn end_plan(&mut self, key: QueueKey, next: Option<&Plan>) {
        let Some(plan) = self.queue.get_mut(key).and_then(|queued| queued.plan.take()) else { return };
        for Move { pod, to } in &plan.moves {
            let is_moved = next.is_some_and(|next| next.moves.iter().any(|it| it.pod.key == pod.key));
            if !is_moved && self.still_running(pod).is_some() {
                self.planner.nominate(&to.pod.key, None);
            }
        }
    }

    /// Keeps each moved pod's new place, against every pod that could not take the newcomers' room either.
    fn keep_places(&mut self, plan: &Plan, now: Timestamp) {
        let priority =
            plan.placements.iter().map(|placed| placed.pod.spec.priority).max().unwrap_or_default();
        for Move { to, .. } in &plan.moves {
            let mut place = to.nomination(Purpose::Replacement(now + KEPT_FOR));
            Arc::make_mut(&mut Arc::make_mut(&mut place.pod).spec).priority = priority;
            self.planner.state().keep_for_replacement(place);
            self.work.push_by(Task::ExpireKeptPlaces, now + KEPT_FOR);
        }
    }

    pub(super) fn expire_kept_places(&mut self, now: Timestamp) {
        if let Some(next) = self.planner.state().expire_kept_places(now) {
            self.work.push_by(Task::ExpireKeptPlaces, next);
        }
    }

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
    fn still_running(&self, victim: &Pod) -> Option<&Arc<Pod>> {
        let runs = |pod: &&Arc<Pod>| pod.uid == victim.uid && pod.deletion.is_none() && !pod.is_finished();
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
            let request = match cause {
                EvictionCause::Move => Request::Evict { pod },
                EvictionCause::Guarantee => deletion(
                    pod,
                    format!("{scheduler}: preempting to return what another team is guaranteed"),
                    now,
                ),
                _ => deletion(
                    pod,
                    format!("{scheduler}: preempting to accommodate a higher priority pod"),
                    now,
                ),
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
                self.planner.state().moves.record(now);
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
                let moves = &mut self.planner.state().moves;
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
