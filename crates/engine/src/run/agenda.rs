//! What the engine has to do, and when.

use std::{cmp::Reverse, collections::BTreeSet};

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use crate::NodeId;

/// A pod's place in line, which it keeps however often it is refused. A recreated pod gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Ticket {
    pub(super) priority: Reverse<i32>,
    pub(super) created: Timestamp,
    pub(super) serial: u64,
}

/// Most urgent first. A task looks at the present state and does what is next, so a needless run is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Task {
    /// Requeue the refused pods that recent changes could help.
    Wake,
    /// Move a booking towards its Binding.
    Advance(Ticket),
    Reconcile(NodeId),
    /// Remove the pods that are in a pod's way.
    Evict(Ticket),
    /// Let a pod ask an outside server that has become free.
    NextInLine,
    Decide(Ticket),
    /// Tell a pod why it waits.
    Report(Ticket),
}

/// Reports come last, but get one turn in this many, so that a backlog cannot silence them.
const REPORT_EVERY: u32 = 32;

const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(8);

#[derive(Default)]
pub(super) struct Agenda {
    ready: BTreeSet<Task>,
    by_time: BTreeSet<(Timestamp, Task)>,
    timers: FxHashMap<Task, Timer>,
    failures: FxHashMap<Task, u32>,
    turn: u32,
}

#[derive(Clone, Copy)]
struct Timer {
    due: Timestamp,
    /// Nothing makes the task run sooner.
    firm: bool,
}

impl Agenda {
    /// Runs a task as soon as its turn comes, unless it is being held.
    pub(super) fn push(&mut self, task: Task) {
        if !self.is_held(task) {
            self.clear_timer(task);
            self.ready.insert(task);
        }
    }

    /// Runs a task no later than `due`, unless it is being held.
    pub(super) fn push_by(&mut self, task: Task, due: Timestamp) {
        if !self.ready.contains(&task)
            && self.timers.get(&task).is_none_or(|timer| !timer.firm && due < timer.due)
        {
            self.set_timer(task, Timer { due, firm: false });
        }
    }

    /// Runs a task at `due` and not before.
    pub(super) fn hold_until(&mut self, task: Task, due: Timestamp) {
        self.ready.remove(&task);
        self.set_timer(task, Timer { due, firm: true });
    }

    /// Holds a task for twice as long as after its last failure.
    pub(super) fn back_off(&mut self, task: Task, now: Timestamp) {
        let failures = self.failures.entry(task).or_default();
        let delay = (FIRST_BACKOFF * (1 << (*failures).min(8))).min(LONGEST_BACKOFF);
        *failures = failures.saturating_add(1);
        self.hold_until(task, now + delay);
    }

    pub(super) fn succeeded(&mut self, task: Task) {
        self.failures.remove(&task);
    }

    pub(super) fn is_held(&self, task: Task) -> bool {
        self.timers.get(&task).is_some_and(|timer| timer.firm)
    }

    /// Takes a task off the agenda, and remembers its failures.
    pub(super) fn withdraw(&mut self, task: Task) {
        self.ready.remove(&task);
        self.clear_timer(task);
    }

    pub(super) fn cancel(&mut self, task: Task) {
        self.withdraw(task);
        self.failures.remove(&task);
    }

    pub(super) fn pop(&mut self, now: Timestamp) -> Option<Task> {
        while let Some(&(_, task)) = self.by_time.first().filter(|(due, _)| *due <= now) {
            self.clear_timer(task);
            self.ready.insert(task);
        }
        self.turn = (self.turn + 1) % REPORT_EVERY;
        let front = Ticket { priority: Reverse(i32::MAX), created: Timestamp::MIN, serial: 0 };
        let report = self.ready.range(Task::Report(front)..).next().filter(|_| self.turn == 0);
        let task = *report.or(self.ready.first())?;
        self.ready.take(&task)
    }

    pub(super) fn end_timers(&mut self) {
        self.by_time.clear();
        self.ready.extend(self.timers.drain().map(|(task, _)| task));
    }

    pub(super) fn next_timer(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(due, _)| due)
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
