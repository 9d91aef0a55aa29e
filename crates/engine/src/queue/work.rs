//! The work queue: what the engine has to do, and when.

use std::{cmp::Reverse, collections::BTreeSet};

use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::nodes::NodeId;

/// A pod's identity and position in the queue, which it keeps however often it is refused. A recreated pod gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueKey {
    pub(crate) priority: Reverse<i32>,
    pub(crate) created: Timestamp,
    pub(crate) serial: u64,
}

/// Most urgent first. A task looks at the present state and does what is next, so a needless run is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    /// Requeue the refused pods that recent changes could help.
    Wake,
    /// Move a booking towards its Binding.
    Advance(QueueKey),
    /// Take back what was written for a pod that has no booking.
    Unreserve(QueueKey),
    Reconcile(NodeId),
    /// Write the status of the gangs' objects, and evict the gangs that have stayed below their minimum.
    ReconcileGangs,
    /// End the places that were kept in vain for moved pods.
    ExpireKeptPlaces,
    /// Evict a preempting pod's victims.
    Evict(QueueKey),
    /// Let a pod ask an extender that has become free.
    NextQuestion,
    /// Requeue the next throttled pod whose tenant is under its share again.
    NextSearch,
    /// Find a node for a pod.
    Decide(QueueKey),
    /// Write a pod's `PodScheduled` condition.
    UpdateStatus(QueueKey),
}

/// Status updates come last, but get one turn in this many, so that a backlog cannot starve them.
const STATUS_EVERY: u32 = 32;

const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(8);

#[derive(Default)]
pub(crate) struct WorkQueue {
    ready: BTreeSet<Task>,
    /// The pods that are decided before the others of their priority.
    expedited: FxHashSet<QueueKey>,
    /// The expedited pods whose `Decide` task may be in `ready`.
    expedited_ready: BTreeSet<QueueKey>,
    /// The pods whose `Decide` task has become ready, if somebody orders them otherwise.
    newly_ready: Option<FxHashSet<QueueKey>>,
    by_time: BTreeSet<(Timestamp, Task)>,
    timers: FxHashMap<Task, Timer>,
    failures: FxHashMap<Task, u32>,
    turn: u32,
}

#[derive(Clone, Copy)]
struct Timer {
    due: Timestamp,
    /// Whether the task may not run sooner, whatever happens.
    is_delay: bool,
}

impl WorkQueue {
    pub(crate) fn new(has_teams: bool) -> Self {
        Self { newly_ready: has_teams.then(FxHashSet::default), ..Self::default() }
    }

    pub(crate) fn take_newly_ready(&mut self) -> FxHashSet<QueueKey> {
        self.newly_ready.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Runs a task as soon as its turn comes, unless it is delayed.
    pub(crate) fn push(&mut self, task: Task) {
        if !self.is_delayed(task) {
            self.make_ready(task);
        }
    }

    /// Runs a task no later than `due`, unless it is delayed.
    pub(crate) fn push_by(&mut self, task: Task, due: Timestamp) {
        if !self.ready.contains(&task)
            && self.timers.get(&task).is_none_or(|timer| !timer.is_delay && due < timer.due)
        {
            self.set_timer(task, Timer { due, is_delay: false });
        }
    }

    /// Runs a task at `due` and not before.
    pub(crate) fn delay_until(&mut self, task: Task, due: Timestamp) {
        self.ready.remove(&task);
        self.set_timer(task, Timer { due, is_delay: true });
    }

    /// Delays a task for twice as long as after its last failure.
    pub(crate) fn back_off(&mut self, task: Task, now: Timestamp) {
        let failures = self.failures.entry(task).or_default();
        let delay = (FIRST_BACKOFF * (1 << (*failures).min(8))).min(LONGEST_BACKOFF);
        *failures = failures.saturating_add(1);
        self.delay_until(task, now + delay);
    }

    pub(crate) fn succeeded(&mut self, task: Task) {
        self.failures.remove(&task);
    }

    pub(crate) fn is_ready(&self, task: Task) -> bool {
        self.ready.contains(&task)
    }

    pub(crate) fn is_delayed(&self, task: Task) -> bool {
        self.timers.get(&task).is_some_and(|timer| timer.is_delay)
    }

    /// Removes a task, but keeps its count of failures.
    pub(crate) fn withdraw(&mut self, task: Task) {
        if let (Task::Decide(key), Some(keys)) = (task, &mut self.newly_ready) {
            keys.remove(&key);
        }
        self.ready.remove(&task);
        self.clear_timer(task);
    }

    pub(crate) fn cancel(&mut self, task: Task) {
        self.withdraw(task);
        self.failures.remove(&task);
    }

    /// Sets whether a pod is decided before the others of its priority.
    pub(crate) fn expedite(&mut self, key: QueueKey, is_expedited: bool) {
        if is_expedited {
            self.expedited.insert(key);
            self.expedited_ready.insert(key);
        } else if self.expedited.remove(&key) {
            self.expedited_ready.remove(&key);
        }
    }

    /// The most urgent task that is due. It stays ready until it is taken.
    pub(crate) fn next(&mut self, now: Timestamp) -> Option<Task> {
        while let Some(&(_, task)) = self.by_time.first().filter(|(due, _)| *due <= now) {
            self.make_ready(task);
        }
        self.turn = (self.turn + 1) % STATUS_EVERY;
        let front = QueueKey { priority: Reverse(i32::MAX), created: Timestamp::MIN, serial: 0 };
        let status = if self.turn == 0 { self.ready.range(Task::UpdateStatus(front)..).next() } else { None };
        status.or(self.ready.first()).copied()
    }

    /// Takes a ready task, or in its place the decision on an expedited pod.
    pub(crate) fn take(&mut self, task: Task) -> Option<Task> {
        while let Task::Decide(next) = task
            && let Some(&key) = self.expedited_ready.first().filter(|key| key.priority <= next.priority)
        {
            self.expedited_ready.remove(&key);
            if let Some(task) = self.ready.take(&Task::Decide(key)) {
                self.newly_ready.iter_mut().for_each(|keys| _ = keys.insert(next));
                return Some(task);
            }
        }
        self.ready.take(&task)
    }

    /// Makes every waiting task ready.
    pub(crate) fn end_timers(&mut self) {
        while let Some(&(_, task)) = self.by_time.first() {
            self.make_ready(task);
        }
    }

    pub(crate) fn next_timer(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(due, _)| due)
    }

    fn make_ready(&mut self, task: Task) {
        self.clear_timer(task);
        let is_new = self.ready.insert(task);
        let Task::Decide(key) = task else { return };
        if self.expedited.contains(&key) {
            self.expedited_ready.insert(key);
        }
        self.newly_ready.iter_mut().filter(|_| is_new).for_each(|keys| _ = keys.insert(key));
    }

    fn set_timer(&mut self, task: Task, timer: Timer) {
        self.clear_timer(task);
        self.timers.insert(task, timer);
        self.by_time.insert((timer.due, task));
    }

    fn clear_timer(&mut self, task: Task) {
        if let Some(timer) = self.timers.remove(&task) {
            self.by_time.remove(&(timer.due, task));
        }
    }
}
