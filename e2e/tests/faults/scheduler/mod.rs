//! The scheduler's process: the real engine, driven as `berth run` drives it, over a network that fails.

mod watches;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Action, Engine, Event, Planner, Request};
use berth_model::tree;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use writes::SERVER_TIMEOUT;

use crate::{
    cluster::INTERRUPTED,
    state::{Bug, Fault, Millis, Process, mig},
    world::World,
};

impl World {
    /// A planner with the default plugins, and with holds, moves and teams if this run uses them.
    pub(crate) fn planner(&self) -> Planner {
        let holds = self.plan.holds_room && self.bug != Some(Bug::RoomIsNeverHeld);
        let args = json!({"holdAfterSeconds": holds.then_some(5)});
        let devices = json!({"name": "HAMi", "args": {"deviceConfigFile": "device-config.yaml"}});
        let mut plugins = vec![json!({"name": "Coscheduling", "args": args}), devices];
        plugins
            .extend(self.plan.moves_pods.then(|| json!({"name": "Defragment", "args": {"afterSeconds": 2}})));
        plugins.extend(self.plan.has_teams.then(|| json!({"name": "Teams"})));
        let profile = tree::read_strictly(&json!({"pluginConfig": plugins}));
        let read = |path: &str| Ok((path == "device-config.yaml").then(mig::device_config));
        berth_plugins::assemble(&[profile.unwrap()], &read).unwrap().planner
    }

    pub(crate) fn start_process(&mut self) {
        self.tamper_with_restart();
        self.processes_started += 1;
        let id = self.processes_started;
        let mut error = if self.injects(Fault::WrongClock, 4) { self.rng.i64(-15_000..15_000) } else { 0 };
        if self.injects(Fault::ClockSetBack, 10) {
            error += 200_000;
            self.after(0..=20_000, move |world| world.correct_clock(id));
        }
        self.log(|| format!("process {id} starts, its clock {error} ms ahead"));
        let engine = Engine::new(self.planner());
        self.process = Some(Process {
            id,
            unstarted: engine.planner().watches(),
            engine,
            wakes: None,
            clock_error: SignedDuration::from_millis(error),
            watch_streams: BTreeMap::new(),
            in_flight: BTreeSet::new(),
            most_in_flight: [2, 32, 32][self.rng.usize(..3)],
            decisions: BTreeMap::new(),
        });
        self.open_watches_after(None);
    }

    /// Corrects the process's clock. Its timer is monotonic, and so is not affected.
    fn correct_clock(&mut self, id: u32) {
        self.log(|| format!("the clock of process {id} is put right"));
        if let Some(process) = self.live_process(id) {
            process.clock_error = SignedDuration::ZERO;
        }
    }

    /// The process with this id, unless it has died.
    fn live_process(&mut self, id: u32) -> Option<&mut Process> {
        self.process.as_mut().filter(|process| process.id == id)
    }

    fn send_to_engine(&mut self, event: Event) {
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
        self.note_borrowers();
        let actions = self.process.iter_mut().flat_map(|process| process.engine.take_actions());
        let mut writes = Vec::new();
        for action in actions.collect::<Vec<_>>() {
            match action {
                Action::Write(write) => writes.push(write),
                Action::Evicted(eviction) => self.check_turns(eviction),
                _ => {}
            }
        }
        // Crashes are likeliest with a write in flight, above all a Binding, an eviction or the record of an interrupted hand-over,
        // since that is when they matter.
        let odds = match writes.first().map(|write| &write.request) {
            Some(Request::Bind { .. } | Request::Delete { .. } | Request::Evict { .. }) => 8,
            Some(Request::Patch(patch)) if patch.body["metadata"]["annotations"][INTERRUPTED].is_string() => {
                8
            }
            Some(_) => 40,
            None => 1000,
        };
        let downtime = if self.injects(Fault::Restart, odds) {
            Some(0..=300)
        } else {
            self.injects(Fault::Failover, 2 * odds).then_some(SERVER_TIMEOUT + 1..=SERVER_TIMEOUT + 5000)
        };
        writes.into_iter().for_each(|write| self.send(write, downtime.is_some()));
        if let Some(downtime) = downtime {
            self.process = None;
            self.after(downtime, Self::start_process);
        }
    }
}
