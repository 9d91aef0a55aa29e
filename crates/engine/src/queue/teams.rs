//! The order of the ready pods when there are teams.
//!
//! Refused pods are retried only at intervals. A new pod would meanwhile take the room that was freed, whatever its
//! team's share. So that room is first offered to the refused pods whose turn it is.

use super::{
    pods::PodQueue,
    work::{QueueKey, Task, WorkQueue},
};
use crate::{state::State, teams::Turns};

/// To how many teams freed room is offered at once. The other teams' pods are retried with the next wake.
const MOST_OFFERS: usize = 8;

#[derive(Default)]
pub(crate) struct TeamQueue {
    ready: Turns<QueueKey>,
    /// The pods that were last refused for lack of room.
    refused: Turns<QueueKey>,
    /// Whether room has been freed since the last wake, and whether it is to be offered now.
    has_free_room: bool,
    must_offer: bool,
}

impl TeamQueue {
    pub(crate) fn room_freed(&mut self) {
        (self.has_free_room, self.must_offer) = (true, true);
    }

    pub(crate) fn woken(&mut self) {
        (self.has_free_room, self.must_offer) = (false, false);
    }

    /// Takes the ready pod whose turn it is. `None` if there are no teams.
    pub(crate) fn pop(
        &mut self,
        state: &mut State,
        pods: &PodQueue,
        work: &mut WorkQueue,
    ) -> Option<QueueKey> {
        let changed = state.take_changed_teams();
        let teams = state.teams()?;
        self.ready.teams_changed(&changed);
        self.refused.teams_changed(&changed);
        if std::mem::take(&mut self.must_offer) {
            let pod_of = |key| pods.get(key).filter(|it| it.lacks_room).map(|it| &it.pod);
            self.refused
                .heads(&teams, pod_of, MOST_OFFERS)
                .into_iter()
                .for_each(|key| work.push(Task::Decide(key)));
        }
        let arrivals = work.take_newly_ready();
        let pod_of = |key| pods.get(key).filter(|_| work.is_ready(Task::Decide(key))).map(|it| &it.pod);
        self.ready.extend(arrivals, |key| pod_of(key).is_some());
        self.ready.pop(&teams, pod_of)
    }

    /// Records how a pod's attempt ended.
    pub(crate) fn set_lacks_room(&mut self, pods: &mut PodQueue, key: QueueKey, lacks_room: bool) {
        match (
            pods.get_mut(key).map(|queued| std::mem::replace(&mut queued.lacks_room, lacks_room)),
            lacks_room,
        ) {
            (Some(false), true) => {
                self.refused.extend([key], |key| pods.get(key).is_some_and(|it| it.lacks_room))
            }
            // The room may be enough for the next one too.
            (Some(true), false) => self.must_offer |= self.has_free_room,
            _ => {}
        }
    }
}
