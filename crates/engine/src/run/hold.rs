//! Holding room for whoever has waited too long. A hold is a nomination that evicts nobody.

use std::sync::Arc;

use berth_model::Pod;
use jiff::{SignedDuration, Timestamp};

use super::{Engine, agenda::Task};
use crate::Refusal;

/// The search empties nodes one by one, which is too dear to do whenever a pod leaves.
const SEARCH_EVERY: SignedDuration = SignedDuration::from_secs(10);

impl Engine {
    /// Starts, keeps, moves or ends the holds of `pods`, which were refused and of which `needed` must fit.
    pub(super) fn reconsider_holds(
        &mut self,
        pods: &[Arc<Pod>],
        needed: usize,
        refusal: &Refusal,
        now: Timestamp,
    ) {
        // A gang has waited since it became complete.
        let Some(newest) = pods.iter().max_by_key(|pod| pod.created) else { return };
        let state = &self.planner.state;
        let mut held = pods.iter().filter_map(|pod| state.held_on(&pod.key)).peekable();
        let is_holding = held.peek().is_some();
        let has_lost_node =
            held.any(|name| state.cluster.node_id(name).and_then(|id| state.cluster.node(id)).is_none());
        let is_eligible =
            pods.len() >= needed && refusal.plan().is_none() && (is_holding || !refusal.is_wait());
        let wait = self.planner.holds_after(newest, now).filter(|_| is_eligible);

        let mut holds = Vec::new();
        if let Some(wait) = wait
            && let Some(ticket) = self.queue.ticket(&newest.key)
            && let Some(pending) = self.queue.get(ticket)
        {
            let patient_until = newest.created.checked_add(wait).unwrap_or(Timestamp::MAX);
            let due = pending.next_hold_search.max(if is_holding { now } else { patient_until });
            if now < due && !has_lost_node {
                return self.agenda.push_by(Task::Decide(ticket), due);
            }
            pending.next_hold_search = now + SEARCH_EVERY;
            holds = self.planner.find_holds(pods, needed, now);
            pending.sought_hold_in_vain = holds.is_empty();
        }
        let state = &mut self.planner.state;
        for pod in pods {
            let hold = holds.iter().position(|hold| hold.pod.key == pod.key).map(|at| holds.swap_remove(at));
            if hold.is_some() || state.held_on(&pod.key).is_some() {
                state.nominate(&pod.key, hold);
            }
        }
    }
}
