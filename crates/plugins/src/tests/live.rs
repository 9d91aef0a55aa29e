//! The live engine with no server. Every write succeeds at once, and no watch shows it.

use std::collections::BTreeMap;

use berth_engine::{Action, Engine, Event, Outcome, Request};
use jiff::Timestamp;

use super::testing::{Manifest, World};

pub(crate) struct Live {
    engine: Engine,
    now: Timestamp,
    /// The pods for which a Binding was sent, in order.
    pub(crate) bound: Vec<String>,
    /// How many times a pod or a gang was decided.
    pub(crate) decisions: usize,
    /// Each pod's latest message and nominated node.
    pub(crate) told: BTreeMap<String, (String, Option<String>)>,
}

impl Live {
    /// `world` must be empty.
    pub(crate) fn new(World { planner, now }: World) -> Self {
        let mut engine = Engine::new(planner);
        for watch in engine.planner().watches() {
            engine.handle(Event::Listed(watch, Default::default()), now);
        }
        Self { engine, now, bound: Vec::new(), decisions: 0, told: BTreeMap::new() }
    }

    /// Shows the engine these objects, and does all the work that is due.
    pub(crate) fn apply(&mut self, objects: impl IntoIterator<Item = Manifest>) {
        objects.into_iter().for_each(|object| self.engine.handle(Event::Applied(object.decode()), self.now));
        while self.engine.step(self.now) {
            for action in self.engine.take_actions().collect::<Vec<_>>() {
                self.decisions += usize::from(matches!(action, Action::Decided));
                let Action::Write(write) = action else { continue };
                match &write.request {
                    Request::Bind { pod, .. } => self.bound.push(pod.key.name.to_string()),
                    Request::Condition { pod, message, nominated, .. } => {
                        self.told.insert(
                            pod.key.name.to_string(),
                            (message.clone(), nominated.clone().map(Into::into)),
                        );
                    }
                    _ => {}
                }
                self.engine.handle(Event::Written(write, Outcome::Done), self.now);
            }
        }
    }

    /// Moves the clock on a second at a time.
    pub(crate) fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now += jiff::SignedDuration::from_secs(1);
            self.apply([]);
        }
    }
}
