//! What a case is, and the engine on which most of them run.

use std::time::{Duration, Instant};

use berth_engine::{Action, Engine, Event, Outcome, Request};
use berth_model::{Key, Kind, Object};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub(super) struct Case {
    /// Says what `size` counts.
    pub(super) name: &'static str,
    pub(super) size: usize,
    pub(super) run: fn(size: usize, input: Input) -> Run,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    Costly,
    /// The same amount of ordinary work, without what makes the case costly.
    Like,
}

pub(super) struct Run {
    pub(super) took: Duration,
    /// Shows that the work was done, or by which limit it was refused.
    pub(super) outcome: String,
}

/// The live engine with the default plugins and no server. Every write succeeds at once, and no watch shows it.
pub(super) struct Scheduler {
    engine: Engine,
    now: Timestamp,
}

impl Scheduler {
    /// Loads a cluster and decides its unbound pods. That is not timed.
    pub(super) fn with(cluster: impl IntoIterator<Item = Value>) -> Self {
        let planner = berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner;
        let mut scheduler = Self { engine: Engine::new(planner), now: Timestamp::now() };
        for watch in scheduler.engine.planner().watches() {
            scheduler.engine.handle(Event::Listed(watch, Default::default()), scheduler.now);
        }
        scheduler.create(cluster);
        scheduler
    }

    /// Times taking in these objects, once decoded, and all the work that they cause.
    pub(super) fn create(&mut self, objects: impl IntoIterator<Item = Value>) -> Run {
        let watches = self.engine.planner().watches();
        let decode = |object: Value| {
            let watch =
                watches.iter().find(|watch| object["kind"] == watch.kind.name).expect("a watched kind");
            Event::Applied(Object::from_json(watch.kind, &object.to_string()))
        };
        self.time(vec![objects.into_iter().map(decode).collect()])
    }

    /// Times deleting these pods of the namespace `default`, one each second.
    pub(super) fn delete(&mut self, pods: impl IntoIterator<Item = String>) -> Run {
        let deletion = |name: String| vec![Event::Deleted(Kind::POD, Key::new("default", name))];
        self.time(pods.into_iter().map(deletion).collect())
    }

    fn time(&mut self, rounds: Vec<Vec<Event>>) -> Run {
        let (started, mut bound, mut last_message) = (Instant::now(), 0, None);
        for events in rounds {
            self.now += SignedDuration::from_secs(1);
            events.into_iter().for_each(|event| self.engine.handle(event, self.now));
            while self.engine.step(self.now) {
                for action in self.engine.take_actions().collect::<Vec<_>>() {
                    let Action::Write(write) = action else { continue };
                    match &write.request {
                        Request::Bind { .. } => bound += 1,
                        Request::Condition { message, .. } => last_message = Some(message.clone()),
                        _ => {}
                    }
                    self.engine.handle(Event::Written(write, Outcome::Done), self.now);
                }
            }
        }
        let (took, refused) = (started.elapsed(), self.engine.backlog().unschedulable);
        let message = last_message.map(|message| format!(": {message:.100}")).unwrap_or_default();
        // A pod with cards gets no further than its booking, since no watch shows its node's lock.
        let cluster = self.engine.planner().cluster();
        let placements = cluster.pods().filter_map(|pod| cluster.placement(&pod.key));
        let booked = placements.filter(|it| it.pod.node.is_none() && it.sent().is_none()).count();
        Run { took, outcome: format!("{bound} bound, {booked} booked, {refused} refused{message}") }
    }
}
