//! One run: a clock, a seeded generator, and the things that are yet to happen.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use berth_model::Text;
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use crate::{
    cluster::{Machine, Server, Shape},
    invariants::{Breach, Invariant, Origin},
    planted::Bug,
    scheduler::Process,
    storm::Storm,
};

/// Milliseconds since the run began.
pub(crate) type Millis = u64;

/// How often each fault and milestone occurred.
pub(crate) type Tally = BTreeMap<String, u64>;

/// What must happen often if the runs are to prove anything.
pub(crate) const MILESTONES: [&str; 10] = [
    "bound: Plain",
    "bound: Nvidia",
    "bound: Ascend",
    "bound: GpuShare",
    "bound in a gang",
    "refused in a gang",
    "holding room",
    "evicted",
    "refused",
    "stray Binding",
];

const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// The run is at rest once nothing has happened for this long. It is less than the five minutes after which the
/// engine retries a pod anyway, which would hide a missed wake-up.
const AT_REST_AFTER: Millis = 70_000;
const MOST_STEPS: u32 = 20_000;

type Happening = Box<dyn FnOnce(&mut World)>;

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) now: Millis,
    pub(crate) storm: Storm,
    pub(crate) server: Server,
    pub(crate) machines: Vec<Machine>,
    /// What each pod really asks for, by UID.
    pub(crate) shapes: BTreeMap<Text, Shape>,
    /// How each bound pod got to its node, by UID.
    pub(crate) origins: BTreeMap<Text, Origin>,
    pub(crate) process: Option<Process>,
    pub(crate) processes_started: u32,
    pub(crate) bug: Option<Bug>,
    future: BTreeMap<(Millis, u64), Happening>,
    scheduled: u64,
    narrates: bool,
    ending: Ending,
}

#[derive(Default)]
pub(crate) struct Ending {
    pub(crate) breach: Option<Breach>,
    pub(crate) tally: Tally,
    pub(crate) story: Vec<String>,
}

pub(crate) fn timestamp(at: Millis) -> Timestamp {
    START + SignedDuration::from_millis(at as i64)
}

impl World {
    pub(crate) fn new(seed: u64, bug: Option<Bug>, narrates: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            storm: Storm::new(&mut rng, bug),
            machines: Machine::some(&mut rng),
            rng,
            now: 0,
            server: Server::default(),
            shapes: BTreeMap::new(),
            origins: BTreeMap::new(),
            process: None,
            processes_started: 0,
            bug,
            future: BTreeMap::new(),
            scheduled: 0,
            narrates,
            ending: Ending::default(),
        }
    }

    pub(crate) fn run(mut self) -> Ending {
        (0..self.machines.len()).for_each(|machine| self.register(machine));
        self.after(0..=0, Self::start_process);
        self.after(0..=300, Self::blow);
        let mut last_happening = 0;
        for _ in 0..MOST_STEPS {
            self.publish_changes();
            if self.ending.breach.is_some() {
                return self.ending;
            }
            let wake = self.process.as_ref().and_then(|process| process.wakes).unwrap_or(Millis::MAX);
            if let Some(next) = self.future.first_entry().filter(|next| next.key().0 <= wake) {
                (self.now, last_happening) = (next.key().0, next.key().0);
                next.remove()(&mut self);
            } else if !self.future.is_empty() || wake < last_happening + AT_REST_AFTER {
                self.now = wake;
                self.step_engine();
            } else {
                self.check_at_rest();
                return self.ending;
            }
        }
        self.breach(Invariant::ComesToRest, format!("still busy after {MOST_STEPS} steps"));
        self.ending
    }

    /// Things that are due at the same time happen in the order of these calls.
    pub(crate) fn at(&mut self, time: Millis, happening: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.future.insert((time, self.scheduled), Box::new(happening));
    }

    pub(crate) fn after(
        &mut self,
        delay: RangeInclusive<Millis>,
        happening: impl FnOnce(&mut Self) + 'static,
    ) {
        let time = self.now + self.rng.u64(delay);
        self.at(time, happening);
    }

    /// The time as the API server records it: in whole seconds.
    pub(crate) fn stamp(&self) -> Timestamp {
        timestamp(self.now / 1000 * 1000)
    }

    pub(crate) fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub(crate) fn count(&mut self, what: impl fmt::Display) {
        self.narrate(|| format!("* {what}"));
        *self.ending.tally.entry(what.to_string()).or_default() += 1;
    }

    pub(crate) fn narrate(&mut self, line: impl FnOnce() -> String) {
        if self.narrates {
            self.ending.story.push(format!("{:8.3} {}", self.now as f64 / 1000.0, line()));
        }
    }

    /// Ends the run.
    pub(crate) fn breach(&mut self, invariant: Invariant, detail: String) {
        self.ending.breach.get_or_insert(Breach { invariant, detail, at: self.now });
    }
}
