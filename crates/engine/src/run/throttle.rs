//! The line of pods that wait to search for room, because their tenant has had its share of the engine's time.

use std::sync::Arc;

use berth_model::Pod;
use jiff::Timestamp;

use super::engine::Engine;
use crate::{
    plan::Group,
    queue::{QueueKey, SearchTurn, Task, Tenant},
};

impl Engine {
    pub(super) fn tenant_of(&self, pod: &Arc<Pod>, group: &Group) -> Tenant {
        Tenant {
            namespace: pod.key.namespace.clone(),
            priority: pod.spec.priority,
            is_gang: matches!(group, Group::Gang(_)),
            may_reclaim: self.planner.state.may_reclaim(pod),
        }
    }

    pub(super) fn wait_for_turn(&mut self, key: QueueKey, tenant: &Tenant) {
        if let Some(queued) = self.queue.get_mut(key)
            && std::mem::replace(&mut queued.turn, SearchTurn::Waiting) != SearchTurn::Waiting
        {
            self.throttle.wait(tenant, key);
            self.work.push(Task::NextSearch);
        }
    }

    /// Requeues the next throttled pod, if its turn has come. It is then decided in order of priority.
    pub(super) fn next_search(&mut self, now: Timestamp) {
        let is_waiting = |key| self.queue.get(key).is_some_and(|queued| queued.turn == SearchTurn::Waiting);
        if let Some(key) = self.throttle.grant_turn(now, is_waiting)
            && let Some(queued) = self.queue.get_mut(key)
        {
            queued.turn = SearchTurn::Granted;
            self.work.push(Task::Decide(key));
        }
        if let Some(due) = self.throttle.next_turn() {
            self.work.push_by(Task::NextSearch, due);
        }
    }
}
