//! What one member's change means for its gang: for the other members, and for the status of the gang's object.

use std::sync::Arc;

use berth_model::{Key, Pod};
use jiff::Timestamp;

use super::{engine::Engine, protocol::Request};
use crate::{
    plan::Group,
    queue::{Condition, Task},
};

/// Finding the writes takes a look at every gang, so several are sent each time.
const WRITES_PER_STEP: usize = 16;

impl Engine {
    /// Revisits every member after one was added or removed, or gained or lost its room.
    pub(super) fn requeue_gang(&mut self, gang: &Key) {
        let mut is_needed = None;
        for member in self.planner.cluster().members(gang) {
            let Some(key) = self.queue.key_of(&member.key) else { continue };
            self.work.expedite(
                key,
                *is_needed.get_or_insert_with(|| self.planner.is_needed_by_started_gang(member)),
            );
            self.queue.revisit(&member.key, &mut self.work);
        }
    }

    /// Sets the other members' conditions, if their gang cannot start while this member backs off.
    pub(super) fn tell_gang_of_failure(&mut self, failed: &Arc<Pod>, now: Timestamp) {
        let Group::Gang(gang) = self.planner.group_of(failed) else { return };
        let message =
            format!("The pod waits for {} of its gang, whose last attempt failed.", failed.key.name);
        for member in gang.waiting.iter().chain(gang.booked.iter().map(|booking| &booking.pod)) {
            if let Some(key) = self.queue.key_of(&member.key)
                && !self.work.is_delayed(Task::Decide(key))
            {
                self.set_condition(key, Condition::wait(message.clone()), now);
            }
        }
    }

    pub(super) fn reconcile_gangs(&mut self, now: Timestamp) {
        let state = &self.planner.state;
        let groupings = state.extension_points().filter_map(|it| it.grouping);
        let mut requests: Vec<_> =
            groupings.flat_map(|it| it.status_patches(&state.cluster, now)).map(Request::Patch).collect();
        requests.extend(self.release_requests(now));

        let (task, mut sent) = (Task::ReconcileGangs, 0);
        for request in requests {
            let (kind, key, _) = request.target();
            if sent == WRITES_PER_STEP {
                return self.work.push(task);
            } else if self.may_write(kind, &key.clone(), task, now) {
                self.send(request, task);
                sent += 1;
            }
        }
    }
}
