//! The live scheduler, as a state machine: [`Event`]s go in and [`Action`]s come out.

mod agenda;
mod asking;
mod attempt;
mod booking;
mod eviction;
mod gang;
mod hold;
mod protocol;
mod queue;
mod reconcile;
mod report;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use agenda::{Agenda, Task};
use asking::Lines;
use berth_model::{Key, Kind, Object, Pod};
use jiff::{SignedDuration, Timestamp};
pub use protocol::{Action, AttemptResult, Backlog, Cause, Event, Inquiry, Notice, Outcome, Request, Write};
use queue::Queue;
use writes::Writes;

use crate::{Changes, NodeId, Planner, Problem, Watch, state::News};

const CLOCK_JITTER: SignedDuration = SignedDuration::from_secs(1);

/// The caller sets the pace. It calls [`Engine::step`] only while it can take another write, so a decision is
/// made as late as possible, and pods wait in priority order rather than in a queue of requests.
pub struct Engine {
    planner: Planner,
    is_shadow: bool,
    /// Nothing is decided until this is empty: a missing pod would look like free room.
    unlisted: BTreeSet<Watch>,
    queue: Queue,
    agenda: Agenda,
    writes: Writes,
    lines: Lines,
    problems: BTreeMap<NodeId, Vec<Problem>>,
    actions: Vec<Action>,
    /// The time of the last call.
    clock: Timestamp,
}

impl Engine {
    pub fn new(planner: Planner) -> Self {
        Self {
            unlisted: planner.watches().into_iter().collect(),
            planner,
            is_shadow: false,
            queue: Queue::default(),
            agenda: Agenda::default(),
            writes: Writes::default(),
            lines: Lines::default(),
            problems: BTreeMap::new(),
            actions: Vec::new(),
            clock: Timestamp::MIN,
        }
    }

    /// An engine that serves no pod and asks for no write. It only reviews what other schedulers bind.
    pub fn shadow(planner: Planner) -> Self {
        Self { is_shadow: true, ..Self::new(planner) }
    }

    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    pub fn handle(&mut self, event: Event, now: Timestamp) {
        self.read_clock(now);
        match event {
            Event::Applied(object) => self.apply(object, now),
            Event::Deleted(kind, key) => self.delete(kind, &key),
            Event::Interrupted(watch) => _ = self.unlisted.insert(watch),
            Event::Listed(watch, listed) => {
                for key in self.planner.state.keys(&watch).iter().filter(|key| !listed.contains(key)) {
                    self.delete(watch.kind, key);
                }
                self.unlisted.remove(&watch);
            }
            Event::Written(write, outcome) => self.written(write, outcome, now),
            Event::Answered(inquiry, advice) => self.answered(inquiry, advice, now),
        }
    }

    /// Another instance has been in charge. What was booked or planned before is void, and nothing is decided
    /// until every watch has listed again. No earlier write of this engine may still be on its way.
    pub fn take_over(&mut self) {
        self.queue.keys().iter().for_each(|pod| self.delete(Kind::POD, pod));
        self.unlisted.extend(self.planner.watches());
    }

    /// Does the most urgent piece of work. Returns false if there was none.
    pub fn step(&mut self, now: Timestamp) -> bool {
        if self.is_shadow {
            self.planner.state.take_news();
            return false;
        }
        self.read_clock(now);
        self.spread_news();
        let Some(task) = self.unlisted.is_empty().then(|| self.agenda.pop(now)).flatten() else {
            return false;
        };
        match task {
            Task::Wake => self.queue.wake(now, &mut self.agenda),
            Task::Advance(ticket) => self.advance(ticket, now),
            Task::Reconcile(node) => self.reconcile(node, now),
            Task::Evict(ticket) => self.evict(ticket, now),
            Task::NextInLine => self.next_in_line(now),
            Task::Decide(ticket) => self.decide(ticket, now),
            Task::Report(ticket) => self.report(ticket, now),
        }
        true
    }

    /// What to do after a call to `handle` or `step`.
    pub fn take_actions(&mut self) -> impl Iterator<Item = Action> {
        self.planner.take_warnings().into_iter().map(Action::Warn).chain(self.actions.drain(..))
    }

    /// When `step` will next have work even if no event arrives.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.agenda.next_timer().filter(|_| self.unlisted.is_empty())
    }

    pub fn backlog(&self) -> Backlog {
        self.queue.backlog(&self.agenda)
    }

    /// The pods that we serve and have not seen bound.
    pub fn pending(&self) -> impl Iterator<Item = (Cause, &Pod)> {
        self.queue.iter().map(|pending| {
            (if pending.pod.gated { Cause::GATED } else { pending.status.cause() }, &*pending.pod)
        })
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.problems.values().flatten()
    }

    /// A clock that is set back would lengthen every wait by as much, so they all end.
    fn read_clock(&mut self, now: Timestamp) {
        if std::mem::replace(&mut self.clock, now).duration_since(now) > CLOCK_JITTER {
            self.agenda.end_timers();
            self.queue.end_waits(now);
            self.writes.end_waits(now);
            self.planner.state.futility = Default::default();
        }
    }

    fn apply(&mut self, object: Object, now: Timestamp) {
        let (kind, key) = (object.kind(), object.key());
        self.writes.observe(kind, &key, Some(object.version()), &mut self.agenda);
        match object {
            Object::Pod(pod) if self.is_shadow && self.unlisted.is_empty() => {
                self.actions.extend(self.planner.apply_and_review(pod, now).map(Action::Reviewed));
            }
            _ => self.planner.apply(object, now),
        }
        if kind == Kind::POD && !self.is_shadow {
            self.track(&key, now);
        }
    }

    fn delete(&mut self, kind: Kind, key: &Key) {
        self.writes.observe(kind, key, None, &mut self.agenda);
        self.planner.delete(kind, key);
        if kind == Kind::POD {
            self.queue.remove(key, &mut self.agenda);
        }
    }

    /// Puts on the agenda whatever the latest changes concern.
    fn spread_news(&mut self) {
        let state = &mut self.planner.state;
        let News { changes, nodes, gangs } = state.take_news();
        if changes.contains(Changes::OBJECT) {
            self.queue.booked.iter().for_each(|&ticket| self.agenda.push(Task::Advance(ticket)));
        }
        for node in nodes.iter() {
            self.agenda.push(Task::Reconcile(node));
            let booked = state.cluster.pods_on(node).iter().filter(|pod| pod.node.is_none());
            for ticket in booked.filter_map(|pod| self.queue.ticket(&pod.key)) {
                self.agenda.push(Task::Advance(ticket));
            }
        }
        self.queue.note(changes, &mut self.agenda);
        gangs.iter().for_each(|gang| self.regroup(gang));
    }

    /// Whether `task` may write to the object now. If not, it runs again when it may.
    fn may_write(&mut self, kind: Kind, key: &Key, task: Task, now: Timestamp) -> bool {
        self.writes.is_free(kind, key, task, now, &mut self.agenda)
    }

    fn send(&mut self, request: Request, sender: Task) {
        self.writes.begin(&request, sender);
        self.actions.push(Action::Write(Write { request, sender }));
    }

    fn written(&mut self, Write { request, sender }: Write, outcome: Outcome, now: Timestamp) {
        let outcome = self.writes.end(&request, outcome, now, &mut self.agenda);
        match sender {
            Task::Advance(ticket) => self.booking_written(ticket, &request, outcome, now),
            Task::Evict(ticket) => self.eviction_written(ticket, request, outcome, now),
            Task::Report(ticket) => self.report_written(ticket, &outcome, now),
            _ if matches!(outcome, Outcome::Done | Outcome::Stale(_)) => self.agenda.succeeded(sender),
            _ => self.agenda.back_off(sender, now),
        }
    }
}
