//! The pods that we serve and have not seen bound.

use std::{cmp::Reverse, sync::Arc};

use berth_model::{Key, Pod};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Action, Backlog, Engine,
    agenda::{Agenda, Task, Ticket},
    booking::Booking,
    report::Status,
};
use crate::{Advice, Changes};

/// The pause after a wake grows with the pods that it woke, so that pods which never fit cannot use up the
/// CPU in a busy cluster. It stays under a second.
const PAUSE_PER_WOKEN_POD: SignedDuration = SignedDuration::from_micros(500);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_millis(700);

/// More pods than this, woken at once, would hold up the others if each were told anew why it waits.
const CROWD: usize = 256;

#[derive(Default)]
pub(super) struct Queue {
    /// Boxed, so that a backlog gives its memory back as it drains.
    pods: FxHashMap<Ticket, Box<Pending>>,
    tickets: FxHashMap<Key, Ticket>,
    issued: u64,
    pub(super) booked: FxHashSet<Ticket>,
    /// Refused pods, and what could help each.
    pub(super) refused: FxHashMap<Ticket, Changes>,
    /// What has changed since the last wake.
    changes: Changes,
    next_wake: Timestamp,
    pub(super) woke_a_crowd: bool,
}

#[derive(Default)]
pub(super) struct Pending {
    /// As last observed.
    pub(super) pod: Arc<Pod>,
    pub(super) since: Timestamp,
    pub(super) attempts: u32,
    /// Until when its last refusal may stand unrevised, in a crowd.
    pub(super) excused_until: Option<Timestamp>,
    pub(super) booking: Option<Booking>,
    pub(super) status: Status,
    /// What outside servers have said in this attempt, each with the position of the plugin that asked.
    pub(super) advice: Vec<(usize, Advice)>,
    pub(super) is_asking: bool,
    /// The pods in its way that have not been seen to terminate yet.
    pub(super) victims: Vec<Arc<Pod>>,
    pub(super) next_hold_search: Timestamp,
    pub(super) sought_hold_in_vain: bool,
}

impl Queue {
    pub(super) fn ticket(&self, key: &Key) -> Option<Ticket> {
        self.tickets.get(key).copied()
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.tickets.keys().cloned().collect()
    }

    pub(super) fn peek(&self, ticket: Ticket) -> Option<&Pending> {
        self.pods.get(&ticket).map(Box::as_ref)
    }

    pub(super) fn get(&mut self, ticket: Ticket) -> Option<&mut Pending> {
        self.pods.get_mut(&ticket).map(Box::as_mut)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.pods.values().map(Box::as_ref)
    }

    fn insert(&mut self, pod: Arc<Pod>, now: Timestamp, agenda: &mut Agenda) {
        self.issued += 1;
        let ticket =
            Ticket { priority: Reverse(pod.spec.priority), created: pod.created, serial: self.issued };
        self.tickets.insert(pod.key.clone(), ticket);
        self.pods.insert(ticket, Box::new(Pending { pod, since: now, ..Pending::default() }));
        agenda.push(Task::Decide(ticket));
    }

    pub(super) fn remove(&mut self, key: &Key, agenda: &mut Agenda) {
        if let Some(ticket) = self.tickets.remove(key) {
            self.pods.remove(&ticket);
            self.refused.remove(&ticket);
            self.booked.remove(&ticket);
            [Task::Decide, Task::Advance, Task::Evict, Task::Report]
                .into_iter()
                .for_each(|task| agenda.cancel(task(ticket)));
        }
    }

    pub(super) fn note(&mut self, changes: Changes, agenda: &mut Agenda) {
        if !changes.is_empty() && !self.refused.is_empty() {
            self.changes |= changes;
            agenda.push_by(Task::Wake, self.next_wake);
        }
    }

    pub(super) fn wake(&mut self, now: Timestamp, agenda: &mut Agenda) {
        let changes = std::mem::take(&mut self.changes);
        let (mut pause, asleep) = (SignedDuration::ZERO, self.refused.len());
        for (ticket, _) in self.refused.extract_if(|_, cured_by| cured_by.intersects(changes)) {
            agenda.push(Task::Decide(ticket));
            pause += PAUSE_PER_WOKEN_POD;
        }
        self.woke_a_crowd = asleep - self.refused.len() > CROWD;
        // Looking at a pod costs a little even if it sleeps on.
        pause += SignedDuration::from_micros(self.refused.len() as i64);
        self.next_wake = now + pause.min(LONGEST_PAUSE);
    }

    pub(super) fn end_waits(&mut self, now: Timestamp) {
        self.next_wake = now;
        for pending in self.pods.values_mut() {
            (pending.excused_until, pending.next_hold_search) = (None, now);
            pending.booking.iter_mut().for_each(|booking| booking.since = booking.since.min(now));
        }
    }

    pub(super) fn backlog(&self, agenda: &Agenda) -> Backlog {
        let mut backlog = Backlog::default();
        for (&ticket, pending) in self.pods.iter().filter(|(_, pending)| pending.booking.is_none()) {
            if pending.pod.gated {
                backlog.gated += 1;
            } else if self.refused.contains_key(&ticket) {
                backlog.unschedulable += 1;
            } else if agenda.is_held(Task::Decide(ticket)) {
                backlog.backoff += 1;
            } else {
                backlog.active += 1;
            }
        }
        backlog
    }
}

impl Engine {
    /// Brings the queue in line with a pod that has just been observed.
    pub(super) fn track(&mut self, key: &Key, now: Timestamp) {
        let Some(pod) = self.planner.cluster().pod(key).cloned() else { return };
        let waits = self.planner.cluster().serves(&pod)
            && pod.node.is_none()
            && pod.deletion.is_none()
            && !pod.is_finished();

        if let Some(ticket) = self.queue.ticket(key)
            && let Some(pending) = self.queue.get(ticket)
            && pending.pod.uid == pod.uid
        {
            let old = std::mem::replace(&mut pending.pod, pod.clone());
            if waits && old.gated == pod.gated {
                // Our own status write changes none of these, and so does not wake the pod.
                if (&old.spec, &old.labels, &old.annotations, &old.unreadable)
                    != (&pod.spec, &pod.labels, &pod.annotations, &pod.unreadable)
                {
                    let task = if pending.booking.is_some() { Task::Advance } else { Task::Decide };
                    self.agenda.push(task(ticket));
                }
                // This may be an older report, which landed or was seen only after the last was found needless.
                if pending.booking.is_none()
                    && (&old.scheduled, &old.nominated) != (&pod.scheduled, &pod.nominated)
                {
                    pending.status.repeat();
                    self.agenda.push_by(Task::Report(ticket), now);
                }
                return;
            }
            if pending.booking.as_ref().is_some_and(|booking| booking.explains(&pod)) {
                self.announce(ticket, now);
            } else if pod.node.is_some() {
                self.actions.push(Action::BoundByAnother(pod.clone()));
            }
        }
        self.queue.remove(key, &mut self.agenda);
        if waits {
            self.queue.insert(pod, now, &mut self.agenda);
        }
    }
}
