//! Keeping the room of a plan that needs pods to leave: for its own pods, and for the replacements of those that move.

use std::sync::Arc;

use jiff::Timestamp;

use super::engine::Engine;
use crate::{
    plan::{EvictionCause, Move, Placed, Plan},
    queue::{QueueKey, Task},
    state::{KEPT_FOR, Nomination, Purpose},
};

impl Engine {
    /// Nominates the plan's pods and starts evicting. Those of `keys` that it leaves out lose their nomination, unless
    /// that is a hold.
    pub(super) fn set_preemption(&mut self, keys: &[QueueKey], plan: Option<&Plan>, now: Timestamp) {
        for &key in keys {
            self.end_plan(key, plan);
            if let Some(pod) = self.queue.get(key).map(|queued| &queued.pod.key)
                && self.planner.state.is_preempting(pod)
                && plan.is_none_or(|plan| plan.placement_of(pod).is_none())
            {
                self.planner.state.nominate(pod, None);
            }
        }
        let Some(plan) = plan else { return };
        let purpose = if plan.cause == EvictionCause::Move { Purpose::Move } else { Purpose::Preemption };
        let mut victims: Vec<_> = plan.evictions.iter().map(|victim| victim.key.clone()).collect();
        for placed in &plan.placements {
            let Placed { pod, node_name, .. } = placed;
            let is_new = self
                .planner
                .state
                .nominations
                .get(&pod.key)
                .is_none_or(|old| old.is_hold() || old.node != *node_name);
            let victims = std::mem::take(&mut victims);
            self.planner.state.nominate(&pod.key, Some(Nomination { victims, ..placed.nomination(purpose) }));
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
                self.planner.state.nominate(&to.pod.key, None);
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
            self.planner.state.keep_for_replacement(place);
            self.work.push_by(Task::ExpireKeptPlaces, now + KEPT_FOR);
        }
    }

    pub(super) fn expire_kept_places(&mut self, now: Timestamp) {
        if let Some(next) = self.planner.state.expire_kept_places(now) {
            self.work.push_by(Task::ExpireKeptPlaces, next);
        }
    }
}
