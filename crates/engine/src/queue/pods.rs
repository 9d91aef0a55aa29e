//! The pods that we serve and have not seen bound.

use std::{cmp::Reverse, sync::Arc};

use berth_model::{Key, Pod};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    booking::Booking,
    status::Status,
    work::{QueueKey, Task, WorkQueue},
};
use crate::{
    cycle::Answer,
    framework::ClusterEvents,
    plan::{EvictionCause, Plan},
};

/// The pause after a wake grows with the pods that it woke, so that pods which never fit cannot use up the
/// CPU in a busy cluster. It stays under a second.
const PAUSE_PER_WOKEN_POD: SignedDuration = SignedDuration::from_micros(500);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_millis(700);

/// Rebuilding the messages of more pods than this at once would delay the other pods.
const BULK_REQUEUE: usize = 256;

#[derive(Default)]
pub(crate) struct PodQueue {
    /// Boxed, so that a backlog gives its memory back as it drains.
    pods: FxHashMap<QueueKey, Box<QueuedPod>>,
    keys: FxHashMap<Key, QueueKey>,
    issued: u64,
    booked: FxHashSet<QueueKey>,
    /// Refused pods, and what could help each.
    refused: FxHashMap<QueueKey, ClusterEvents>,
    /// What has changed since the last wake.
    events: ClusterEvents,
    next_wake: Timestamp,
    /// Whether the last wake requeued more than [`BULK_REQUEUE`] pods.
    bulk_requeue: bool,
}

/// The large parts are boxed, since most pods of a backlog have none of them yet.
#[derive(Default)]
pub(crate) struct QueuedPod {
    /// As last observed.
    pub(crate) pod: Arc<Pod>,
    pub(crate) since: Timestamp,
    pub(crate) attempts: u32,
    /// Until when a bulk requeue may leave its message as it is.
    pub(crate) keep_message_until: Option<Timestamp>,
    /// Set and cleared only through [`PodQueue::set_booking`].
    pub(crate) booking: Option<Box<Booking>>,
    pub(crate) status: Status,
    /// What extenders have said in this attempt.
    pub(crate) answers: Vec<Answer>,
    pub(crate) is_asking: bool,
    /// Whether its last attempt ended in a refusal, which its message still gives.
    pub(crate) is_refused: bool,
    /// Whether that refusal is one that freed room may end.
    pub(crate) lacks_room: bool,
    pub(crate) turn: SearchTurn,
    /// The plan that is being carried out for it, with the victims that have not been seen terminating yet. Only the
    /// first of a plan's pods has it.
    pub(crate) plan: Option<Box<Plan>>,
    /// That of its last plan that deleted pods. The reply to a deletion may come after the plan has ended.
    pub(crate) cause: EvictionCause,
}

/// Where a pod stands in its tenant's line for searches.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SearchTurn {
    #[default]
    NotInLine,
    Waiting,
    /// It may search until its attempt ends.
    Granted,
}

impl PodQueue {
    pub(crate) fn key_of(&self, pod: &Key) -> Option<QueueKey> {
        self.keys.get(pod).copied()
    }

    pub(crate) fn pod_keys(&self) -> Vec<Key> {
        self.keys.keys().cloned().collect()
    }

    pub(crate) fn get(&self, key: QueueKey) -> Option<&QueuedPod> {
        self.pods.get(&key).map(Box::as_ref)
    }

    pub(crate) fn get_mut(&mut self, key: QueueKey) -> Option<&mut QueuedPod> {
        self.pods.get_mut(&key).map(Box::as_mut)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &QueuedPod> {
        self.pods.values().map(Box::as_ref)
    }

    pub(crate) fn insert(&mut self, pod: Arc<Pod>, now: Timestamp, work: &mut WorkQueue) {
        self.issued += 1;
        let key =
            QueueKey { priority: Reverse(pod.spec.priority), created: pod.created, serial: self.issued };
        self.keys.insert(pod.key.clone(), key);
        self.pods.insert(key, Box::new(QueuedPod { pod, since: now, ..QueuedPod::default() }));
        work.push(Task::Decide(key));
    }

    pub(crate) fn remove(&mut self, pod: &Key, work: &mut WorkQueue) {
        if let Some(key) = self.keys.remove(pod) {
            self.pods.remove(&key);
            self.refused.remove(&key);
            self.booked.remove(&key);
            work.expedite(key, false);
            for task in [Task::Decide, Task::Advance, Task::Unreserve, Task::Evict, Task::UpdateStatus] {
                work.cancel(task(key));
            }
        }
    }

    pub(crate) fn set_booking(&mut self, key: QueueKey, booking: Option<Booking>) {
        let Some(queued) = self.pods.get_mut(&key) else { return };
        if booking.is_some() {
            queued.status.withdraw();
            queued.is_refused = false;
            self.booked.insert(key);
        } else {
            self.booked.remove(&key);
        }
        queued.booking = booking.map(Box::new);
    }

    pub(crate) fn booked(&self) -> impl Iterator<Item = QueueKey> {
        self.booked.iter().copied()
    }

    /// Queues the next task for a pod: a recheck if it is booked, or else a decision.
    pub(crate) fn revisit(&self, pod: &Key, work: &mut WorkQueue) {
        if let Some(key) = self.key_of(pod) {
            work.push(if self.booked.contains(&key) { Task::Advance(key) } else { Task::Decide(key) });
        }
    }

    /// Marks a pod as unschedulable until one of these events.
    pub(crate) fn park(&mut self, key: QueueKey, retry_on: ClusterEvents) {
        self.refused.insert(key, retry_on);
    }

    pub(crate) fn unpark(&mut self, key: QueueKey) {
        self.refused.remove(&key);
    }

    pub(crate) fn is_bulk_requeue(&self) -> bool {
        self.bulk_requeue
    }

    /// Collects events for the next wake.
    pub(crate) fn observe(&mut self, events: ClusterEvents, work: &mut WorkQueue) {
        if !events.is_empty() && !self.refused.is_empty() {
            self.events |= events;
            work.push_by(Task::Wake, self.next_wake);
        }
    }

    /// Requeues the refused pods that the collected events could help.
    pub(crate) fn wake(&mut self, now: Timestamp, work: &mut WorkQueue) {
        let events = std::mem::take(&mut self.events);
        let (mut pause, parked) = (SignedDuration::ZERO, self.refused.len());
        for (key, _) in self.refused.extract_if(|_, retry_on| retry_on.intersects(events)) {
            work.push(Task::Decide(key));
            pause += PAUSE_PER_WOKEN_POD;
        }
        self.bulk_requeue = parked - self.refused.len() > BULK_REQUEUE;
        // Checking a pod costs a little even if it is not requeued.
        pause += SignedDuration::from_micros(self.refused.len() as i64);
        self.next_wake = now + pause.min(LONGEST_PAUSE);
    }

    pub(crate) fn end_waits(&mut self, now: Timestamp) {
        self.next_wake = now;
        for queued in self.pods.values_mut() {
            queued.keep_message_until = None;
            if let Some(booking) = &mut queued.booking {
                booking.since = booking.since.min(now);
            }
        }
    }

    pub(crate) fn backlog(&self, work: &WorkQueue) -> Backlog {
        let mut backlog = Backlog::default();
        for (&key, queued) in self.pods.iter().filter(|(_, queued)| queued.booking.is_none()) {
            if queued.pod.gated {
                backlog.gated += 1;
            } else if self.refused.contains_key(&key) {
                backlog.unschedulable += 1;
            } else if work.is_delayed(Task::Decide(key)) {
                backlog.backoff += 1;
            } else {
                backlog.active += 1;
            }
        }
        backlog
    }
}

/// The pods that we serve and have not placed, by kube-scheduler's queue names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
}
