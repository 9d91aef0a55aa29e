//! One run: a simulated clock, a seeded generator, and a queue of scheduled callbacks.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use berth_model::Text;
use fastrand::Rng;
use jiff::Timestamp;

use crate::state::{
    Bug, FaultPlan, Invariant, Machine, Millis, Origin, Process, Server, Shape, Violation, timestamp,
};

/// How often each fault and milestone occurred.
pub(crate) type Counts = BTreeMap<String, u64>;

/// Outcomes that must occur often, or the runs would prove nothing.
pub(crate) const MILESTONES: [&str; 24] = [
    "bound: Plain",
    "bound: Nvidia",
    "bound: Ascend",
    "bound: GpuShare",
    "bound: Mig",
    "bound: Cambricon",
    "bound: Enflame",
    "bound in a gang",
    "bound with claims",
    "claim given back",
    "device in two claims",
    "rival allocation",
    "refused in a gang",
    "holding room",
    "evicted",
    "evicting while a gang is nominated",
    "moved",
    "reclaimed",
    "refused at a max",
    "refused",
    "refused by a budget",
    "stray Binding",
    "call for a lost pod",
    "robbed",
];

/// The run is at rest once nothing has happened for this long. It is less than the five minutes after which the
/// engine retries a pod anyway, which would hide a missed wake-up.
const AT_REST_AFTER: Millis = 70_000;
const MAX_STEPS: u32 = 20_000;

type Callback = Box<dyn FnOnce(&mut World)>;

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) now: Millis,
    pub(crate) plan: FaultPlan,
    pub(crate) server: Server,
    pub(crate) machines: Vec<Machine>,
    /// What each pod really asks for, by UID.
    pub(crate) shapes: BTreeMap<Text, Shape>,
    /// How each bound pod got to its node, by UID.
    pub(crate) origins: BTreeMap<Text, Origin>,
    /// For pairs of ReplicaSets, how many pods of the first were evicted for one of the second.
    pub(crate) evicted_for: BTreeMap<(u32, u32), usize>,
    /// When each team was last seen over its guarantee.
    pub(crate) borrowed_at: BTreeMap<usize, Timestamp>,
    pub(crate) process: Option<Process>,
    pub(crate) processes_started: u32,
    pub(crate) is_claim_controller_due: bool,
    pub(crate) bug: Option<Bug>,
    future: BTreeMap<(Millis, u64), Callback>,
    scheduled: u64,
    keeps_log: bool,
    result: RunResult,
}

#[derive(Default)]
pub(crate) struct RunResult {
    pub(crate) violation: Option<Violation>,
    pub(crate) totals: Counts,
    pub(crate) log: Vec<String>,
}

impl World {
    pub(crate) fn new(seed: u64, bug: Option<Bug>, keeps_log: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            plan: FaultPlan::new(seed, &mut rng, bug),
            machines: Machine::random(&mut rng, seed),
            rng,
            now: 0,
            server: Server::default(),
            shapes: BTreeMap::new(),
            origins: BTreeMap::new(),
            evicted_for: BTreeMap::new(),
            borrowed_at: BTreeMap::new(),
            process: None,
            processes_started: 0,
            is_claim_controller_due: false,
            bug,
            future: BTreeMap::new(),
            scheduled: 0,
            keeps_log,
            result: RunResult::default(),
        }
    }

    pub(crate) fn run(mut self) -> RunResult {
        (0..self.machines.len()).for_each(|machine| self.register(machine));
        self.after(0..=0, Self::start_process);
        self.after(0..=300, Self::take_random_action);
        let mut last_callback = 0;
        for _ in 0..MAX_STEPS {
            self.note_lost_pods();
            self.publish_changes();
            if self.result.violation.is_some() {
                return self.result;
            }
            let wake = self.process.as_ref().and_then(|process| process.wakes).unwrap_or(Millis::MAX);
            if let Some(next) = self.future.first_entry().filter(|next| next.key().0 <= wake) {
                (self.now, last_callback) = (next.key().0, next.key().0);
                next.remove()(&mut self);
            } else if !self.future.is_empty() || wake < last_callback + AT_REST_AFTER {
                self.now = wake;
                self.step_engine();
            } else {
                self.check_at_rest();
                return self.result;
            }
        }
        self.violate(Invariant::ComesToRest, format!("still busy after {MAX_STEPS} steps"));
        self.result
    }

    /// Schedules a callback. Those due at the same time run in the order of these calls.
    pub(crate) fn at(&mut self, time: Millis, callback: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.future.insert((time, self.scheduled), Box::new(callback));
    }

    pub(crate) fn after(
        &mut self,
        delay: RangeInclusive<Millis>,
        callback: impl FnOnce(&mut Self) + 'static,
    ) {
        let time = self.now + self.rng.u64(delay);
        self.at(time, callback);
    }

    /// The time as the API server records it: in whole seconds.
    pub(crate) fn server_time(&self) -> Timestamp {
        timestamp(self.now / 1000 * 1000)
    }

    pub(crate) fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub(crate) fn count(&mut self, what: impl fmt::Display) {
        self.log(|| format!("* {what}"));
        *self.result.totals.entry(what.to_string()).or_default() += 1;
    }

    pub(crate) fn log(&mut self, line: impl FnOnce() -> String) {
        if self.keeps_log {
            self.result.log.push(format!("{:8.3} {}", self.now as f64 / 1000.0, line()));
        }
    }

    /// Records a violated invariant, which ends the run.
    pub(crate) fn violate(&mut self, invariant: Invariant, detail: String) {
        self.result.violation.get_or_insert(Violation { invariant, detail, at: self.now });
    }
}
