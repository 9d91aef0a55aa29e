//! The scheduler's process: the real engine, driven as `berth run` drives it, over a network that fails.

mod watches;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Action, Engine, Event, Planner, Request, Watch};
use berth_model::{Key, Kind, Text, tree};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use watches::Feed;
use writes::SERVER_TIMEOUT;

use crate::{
    invariants::Sender,
    planted::Bug,
    storm::Fault,
    world::{Millis, World, timestamp},
};

pub(crate) struct Process {
    pub(crate) id: u32,
    pub(crate) engine: Engine,
    /// When the engine takes its next step.
    pub(crate) wakes: Option<Millis>,
    clock_error: SignedDuration,
    unstarted: Vec<Watch>,
    feeds: BTreeMap<Kind, Feed>,
    in_flight: BTreeSet<(Kind, Key)>,
    most_in_flight: usize,
    /// What it knew when it first sent a Binding for a pod's version. Any repeat may be the one that lands.
    pub(crate) decisions: BTreeMap<Text, Sender>,
}

impl Process {
    pub(crate) fn clock(&self, now: Millis) -> Timestamp {
        timestamp(now) + self.clock_error
    }
}

impl World {
    /// With the default plugins.
    pub(crate) fn planner(&self) -> Planner {
        let holds = self.storm.holds_room && self.bug != Some(Bug::RoomIsNeverHeld);
        let args = json!({"holdAfterSeconds": holds.then_some(5)});
        let profile = tree::read_strictly(&json!({"pluginConfig": [{"name": "Coscheduling", "args": args}]}));
        berth_plugins::assemble(&[profile.unwrap()], &|_| Ok(None)).unwrap().planner
    }

    pub(crate) fn start_process(&mut self) {
        self.processes_started += 1;
        let id = self.processes_started;
        let mut error = if self.strikes(Fault::WrongClock, 4) { self.rng.i64(-15_000..15_000) } else { 0 };
        if self.strikes(Fault::ClockSetBack, 10) {
            error += 200_000;
            self.after(0..=20_000, move |world| world.put_clock_right(id));
        }
        self.narrate(|| format!("process {id} starts, its clock {error} ms ahead"));
        let engine = Engine::new(self.planner());
        self.process = Some(Process {
            id,
            unstarted: engine.planner().watches(),
            engine,
            wakes: None,
            clock_error: SignedDuration::from_millis(error),
            feeds: BTreeMap::new(),
            in_flight: BTreeSet::new(),
            most_in_flight: [2, 32, 32][self.rng.usize(..3)],
            decisions: BTreeMap::new(),
        });
        self.open_watches_after(None);
    }

    /// Its timer runs on, as a sleep does.
    fn put_clock_right(&mut self, id: u32) {
        self.narrate(|| format!("the clock of process {id} is put right"));
        self.living(id).into_iter().for_each(|process| process.clock_error = SignedDuration::ZERO);
    }

    /// The process with this id, unless it has died.
    fn living(&mut self, id: u32) -> Option<&mut Process> {
        self.process.as_mut().filter(|process| process.id == id)
    }

    fn tell_engine(&mut self, event: Event) {
        let event = self.tamper_with_event(event);
        let Some(process) = &mut self.process else { return };
        process.engine.handle(event, process.clock(self.now));
        process.wakes = Some(self.now + self.rng.u64(..2));
        self.carry_out_actions();
    }

    pub(crate) fn step_engine(&mut self) {
        let Some(process) = &mut self.process else { return };
        let clock = process.clock(self.now);
        if process.in_flight.len() >= process.most_in_flight {
            process.wakes = None;
        } else if process.engine.step(clock) {
            process.wakes = Some(self.now + self.rng.u64(..2));
            self.carry_out_actions();
        } else {
            let wait = |timer: Timestamp| timer.duration_since(clock).as_millis().max(0) as Millis + 1;
            process.wakes = process.engine.next_timer().map(|timer| self.now + wait(timer));
        }
    }

    fn carry_out_actions(&mut self) {
        let actions = self.process.iter_mut().flat_map(|process| process.engine.take_actions());
        let write = |action| if let Action::Write(write) = action { Some(write) } else { None };
        let writes: Vec<_> = actions.filter_map(write).collect();
        // A crash matters most with a write on its way, and above all a Binding.
        let odds = match writes.first().map(|write| &write.request) {
            Some(Request::Bind { .. }) => 8,
            Some(_) => 40,
            None => 1000,
        };
        let downtime = if self.strikes(Fault::Restart, odds) {
            Some(0..=300)
        } else {
            self.strikes(Fault::Failover, 2 * odds).then_some(SERVER_TIMEOUT + 1..=SERVER_TIMEOUT + 5000)
        };
        writes.into_iter().for_each(|write| self.send(write, downtime.is_some()));
        if let Some(downtime) = downtime {
            self.process = None;
            self.after(downtime, Self::start_process);
        }
    }
}
