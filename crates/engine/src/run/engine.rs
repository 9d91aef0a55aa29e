//! The engine's entry points. The other files of `run` each add one kind of task.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_model::{Key, Kind, Object, Pod, Text};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::{
    protocol::{Action, Event, Outcome, Request, Write},
    writes::Writes,
};
use crate::{
    framework::{PodWarning, Problem, Watch},
    nodes::NodeId,
    planner::Planner,
    queue::{Backlog, Cause, ExtenderQueue, PodQueue, Shadow, Task, TeamQueue, Throttle, WorkQueue},
    usage::ReportedProblems,
};

const CLOCK_JITTER: SignedDuration = SignedDuration::from_secs(1);

/// The caller sets the pace. It calls [`Engine::step`] only while it can take another write, so a decision is
/// made as late as possible, and pods wait in priority order rather than in a queue of requests.
pub struct Engine {
    pub(super) planner: Planner,
    pub(super) is_shadow: bool,
    pub(super) shadow: Shadow,
    /// Nothing is decided until this is empty: a missing pod would look like free room.
    pub(super) unlisted: BTreeSet<Watch>,
    pub(super) queue: PodQueue,
    pub(super) work: WorkQueue,
    pub(super) teams: TeamQueue,
    pub(super) throttle: Throttle,
    pub(super) writes: Writes,
    /// By server.
    pub(super) extenders: FxHashMap<Text, ExtenderQueue>,
    pub(super) problems: BTreeMap<NodeId, Vec<Problem>>,
    pub(super) warnings: BTreeMap<NodeId, Vec<PodWarning>>,
    /// When each started gang was first seen below its minimum, if it is to be evicted for that.
    pub(super) incomplete_since: BTreeMap<Key, Timestamp>,
    pub(super) actions: Vec<Action>,
    /// What the log has last said of the plugins' configurations.
    configurations: Vec<String>,
    team_problems: ReportedProblems,
    /// The time of the last call.
    clock: Timestamp,
}

impl Engine {
    pub fn new(planner: Planner) -> Self {
        Self {
            work: WorkQueue::new(planner.state.has_teams()),
            unlisted: planner.watches().into_iter().collect(),
            planner,
            is_shadow: false,
            shadow: Shadow::default(),
            queue: PodQueue::default(),
            teams: TeamQueue::default(),
            throttle: Throttle::default(),
            writes: Writes::default(),
            extenders: FxHashMap::default(),
            problems: BTreeMap::new(),
            warnings: BTreeMap::new(),
            incomplete_since: BTreeMap::new(),
            actions: Vec::new(),
            configurations: Vec::new(),
            team_problems: ReportedProblems::default(),
            clock: Timestamp::MIN,
        }
    }

    /// An engine that serves no pod and asks for no write. It only reviews what other schedulers bind and refuse.
    pub fn shadow(planner: Planner) -> Self {
        Self { is_shadow: true, ..Self::new(planner) }
    }

    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    pub fn handle(&mut self, event: Event, now: Timestamp) {
        self.read_clock(now);
        let may_configure = matches!(event, Event::Listed(..) | Event::Applied(Object::Other(_)))
            || matches!(event, Event::Deleted(kind, _) if kind != Kind::POD);
        match event {
            Event::Applied(object) => self.apply(object, now),
            Event::Deleted(kind, key) => self.delete(kind, &key, now),
            Event::Interrupted(watch) => _ = self.unlisted.insert(watch),
            Event::Listed(watch, listed) => {
                for key in self.planner.keys(&watch).iter().filter(|key| !listed.contains(key)) {
                    self.delete(watch.kind, key, now);
                }
                if watch.kind == Kind::POD {
                    self.planner.state.pods_listed(now);
                }
                self.unlisted.remove(&watch);
            }
            Event::Written(write, outcome) => self.written(write, outcome, now),
            Event::Answered(asked, advice) => self.answered(asked, advice, now),
        }
        if may_configure && self.unlisted.is_empty() {
            let logged = std::mem::replace(&mut self.configurations, self.planner.configurations());
            let new = self.configurations.iter().filter(|it| !logged.contains(it));
            self.actions.extend(new.cloned().map(Action::Inform));
        }
    }

    /// Drops all bookings and plans, because another instance has been the leader. Nothing is decided
    /// until every watch has listed again. No earlier write of this engine may still be on its way.
    pub fn take_over(&mut self) {
        self.queue.pod_keys().iter().for_each(|pod| self.delete(Kind::POD, pod, self.clock));
        self.planner.state.end_move_waits(self.clock);
        self.incomplete_since.clear();
        self.unlisted.extend(self.planner.watches());
    }

    /// Does the most urgent piece of work. Returns false if there was none.
    pub fn step(&mut self, now: Timestamp) -> bool {
        if self.is_shadow {
            return self.step_as_shadow(now);
        }
        self.read_clock(now);
        self.requeue_for_changes(now);
        let Some(task) = self.next_task(now) else { return false };
        match task {
            Task::Wake => {
                self.teams.woken();
                self.queue.wake(now, &mut self.work);
            }
            Task::Advance(key) => self.advance(key, now),
            Task::Unreserve(key) => self.unreserve(key, now),
            Task::Reconcile(node) => self.reconcile(node, now),
            Task::ReconcileGangs => self.reconcile_gangs(now),
            Task::ExpireKeptPlaces => self.expire_kept_places(now),
            Task::Evict(key) => self.evict(key, now),
            Task::NextQuestion => self.next_question(now),
            Task::Decide(key) => self.decide(key, now),
            Task::NextSearch => self.next_search(now),
            Task::UpdateStatus(key) => self.update_status(key, now),
        }
        true
    }

    fn next_task(&mut self, now: Timestamp) -> Option<Task> {
        if !self.unlisted.is_empty() {
            return None;
        }
        self.actions.extend(self.team_problems.take_new(&self.planner.state).into_iter().map(Action::Warn));
        let task = match self.work.next(now)? {
            Task::Decide(first) => Task::Decide(
                self.teams.pop(&mut self.planner.state, &self.queue, &mut self.work).unwrap_or(first),
            ),
            task => task,
        };
        self.work.take(task)
    }

    /// What to do after a call to `handle` or `step`.
    pub fn take_actions(&mut self) -> impl Iterator<Item = Action> {
        self.planner.take_warnings().into_iter().map(Action::Warn).chain(self.actions.drain(..))
    }

    /// When `step` will next have work even if no event arrives.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.work.next_timer().filter(|_| self.unlisted.is_empty())
    }

    pub fn backlog(&self) -> Backlog {
        self.queue.backlog(&self.work)
    }

    /// The pods that we serve and have not seen bound.
    pub fn pending(&self) -> impl Iterator<Item = (Cause, &Arc<Pod>)> {
        self.queue
            .iter()
            .map(|queued| (if queued.pod.gated { Cause::GATED } else { queued.status.cause() }, &queued.pod))
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.problems.values().flatten()
    }

    /// Ends every wait if the clock was set back, which would otherwise lengthen them all.
    fn read_clock(&mut self, now: Timestamp) {
        if std::mem::replace(&mut self.clock, now).duration_since(now) > CLOCK_JITTER {
            self.work.end_timers();
            self.queue.end_waits(now);
            self.writes.end_waits(now);
            self.throttle.end_waits(now);
            self.planner.state.end_move_waits(now);
            self.incomplete_since.values_mut().for_each(|since| *since = now.min(*since));
        }
    }

    /// Whether `task` may write to the object now. If not, it runs again when it may.
    pub(super) fn may_write(&mut self, kind: Kind, key: &Key, task: Task, now: Timestamp) -> bool {
        self.writes.is_free(kind, key, task, now, &mut self.work)
    }

    pub(super) fn send(&mut self, request: Request, sender: Task) {
        self.writes.begin(&request, sender);
        self.actions.push(Action::Write(Write { request, sender }));
    }

    fn written(&mut self, Write { request, sender }: Write, outcome: Outcome, now: Timestamp) {
        let outcome = self.writes.end(&request, outcome, now, &mut self.work);
        if let (Task::ReconcileGangs, Request::Delete { pod }, Outcome::Done) = (sender, &request, &outcome) {
            self.record_release(pod, now);
        }
        match sender {
            Task::Advance(key) => self.booking_written(key, &request, outcome, now),
            Task::Evict(key) => self.eviction_written(key, request, outcome, now),
            Task::UpdateStatus(key) => self.status_written(key, &outcome, now),
            _ if matches!(outcome, Outcome::Done | Outcome::Stale(_)) => self.work.succeeded(sender),
            _ => self.work.back_off(sender, now),
        }
    }
}
