//! The trace's pods come and go at 95% load, and those that do not fit wait.
//!
//! A pod arrives every five seconds. Whenever the running and waiting pods ask for more than 95% of the cards, running
//! pods that are chosen at random end. Every pod belongs to a ReplicaSet, and a move takes no time.

use std::{
    collections::{BTreeSet, VecDeque},
    path::PathBuf,
};

use anyhow::Result;
use berth_engine::{Decision, Plan, Preemption};
use berth_model::{Key, Kind, Object, tree};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    berth::{Berth, as_placement, submit},
    protocol::Workload,
    trace,
    world::{Host, Placement, Request},
};
use crate::{
    measure::schedulers::{quantile, row},
    table,
};

const LOAD: i64 = 95;
const SECONDS_PER_ARRIVAL: i64 = 5;
/// How often the waiting pods look for moves.
const ARRIVALS_PER_SEARCH: usize = 12;

#[derive(clap::Args)]
pub struct Defragment {
    /// The folder with the openb trace's CSV files.
    trace: PathBuf,
    #[arg(long, default_value = "24")]
    hours: usize,
    #[arg(long, default_value = "1")]
    seeds: u64,
    /// The values of maxMovesPerHour to compare with no moves.
    #[arg(long, default_value = "20", value_delimiter = ',')]
    moves_per_hour: Vec<usize>,
}

impl Defragment {
    pub(in crate::measure) fn run(self) -> Result<()> {
        let (name, workload) = trace::read(&self.trace)?.swap_remove(0);
        let measure = |most: usize| {
            let runs: Vec<_> =
                (0..self.seeds).map(|seed| Run::new(&workload, most).play(self.hours, seed)).collect();
            let medians: [_; 6] = std::array::from_fn(|at| quantile(runs.iter().map(|run| run[at]), 0.5));
            row(&most.to_string(), &medians)
        };
        let rows: Vec<_> = [0].iter().chain(&self.moves_per_hour).map(|&most| measure(most)).collect();
        println!("\n{} hours of {name} at {LOAD}% load, the median of {} seeds\n", self.hours, self.seeds);
        let header = [
            "MOVES AN HOUR",
            "ALLOCATED %",
            "8-CARD PODS",
            "STILL WAITING",
            "MEDIAN WAIT (MIN)",
            "MOVES",
            "MOVES PER POD LET IN",
        ];
        table::print(header, rows);
        Ok(())
    }
}

struct Pod<'a> {
    request: &'a Request,
    created: Timestamp,
    placed: Option<(Placement, Timestamp)>,
}

struct Run<'a> {
    workload: &'a Workload,
    berth: Berth,
    hosts: Vec<Host>,
    /// By arrival number, which is also a pod's name.
    pods: Vec<Pod<'a>>,
    running: Vec<usize>,
    waiting: BTreeSet<usize>,
    /// Only the live engine counts its moves, so this run keeps the allowance itself.
    moves_per_hour: usize,
    recent_moves: VecDeque<Timestamp>,
    moves: usize,
    let_in: usize,
}

impl<'a> Run<'a> {
    fn new(workload: &'a Workload, moves_per_hour: usize) -> Self {
        let plugins = Vec::from_iter(
            (moves_per_hour > 0)
                .then(|| json!({"name": "Defragment", "args": {"maxMovesPerHour": moves_per_hour}})),
        );
        let profile = tree::read_strictly(&json!({"pluginConfig": plugins})).expect("a valid profile");
        let (berth, hosts) = (Berth::configured(&workload.hosts, false, &[profile]), workload.hosts.clone());
        let (pods, running, waiting, recent_moves) = Default::default();
        Self {
            workload,
            berth,
            hosts,
            pods,
            running,
            waiting,
            moves_per_hour,
            recent_moves,
            moves: 0,
            let_in: 0,
        }
    }

    /// Fills the cluster in no time, and then measures. A pod that still waits at the end counts with its wait so far.
    fn play(mut self, hours: usize, seed: u64) -> [f64; 6] {
        let (mut rng, capacity) =
            (Rng::with_seed(seed), self.hosts.iter().map(Host::card_memory).sum::<i64>());
        // Departures draw their own numbers, so that the same pods arrive with and without moves.
        let mut departures = rng.fork();
        let (mut asked, arrivals, mut allocated) = (0, hours * 3600 / SECONDS_PER_ARRIVAL as usize, 0.0);
        while asked < capacity * LOAD / 100 {
            asked += self.arrive(&mut rng);
        }
        let first = self.pods.len();
        for arrival in 0..arrivals {
            self.berth.now += SignedDuration::from_secs(SECONDS_PER_ARRIVAL);
            asked += self.arrive(&mut rng);
            while asked > capacity * LOAD / 100 {
                asked -= self.depart(&mut departures);
            }
            if arrival % ARRIVALS_PER_SEARCH == 0 {
                self.defragment();
            }
            let waiting: i64 = self.waiting.iter().map(|&number| self.pods[number].request.demand()).sum();
            allocated += 100.0 * (asked - waiting) as f64 / capacity as f64 / arrivals as f64;
        }
        let large: Vec<_> = self.pods[first..].iter().filter(|pod| pod.request.cards == 8).collect();
        let wait =
            |pod: &&Pod| pod.placed.as_ref().map_or(self.berth.now, |it| it.1).duration_since(pod.created);
        let median = quantile(large.iter().map(|pod| wait(pod).as_secs_f64() / 60.0), 0.5);
        let left = large.iter().filter(|pod| pod.placed.is_none()).count();
        [
            allocated,
            large.len() as f64,
            left as f64,
            median,
            self.moves as f64,
            self.moves as f64 / self.let_in as f64,
        ]
    }

    fn arrive(&mut self, rng: &mut Rng) -> i64 {
        let request = &self.workload.pods[rng.usize(..self.workload.pods.len())];
        self.pods.push(Pod { request, created: self.berth.now, placed: None });
        self.waiting.insert(self.pods.len() - 1);
        self.decide(self.pods.len() - 1);
        request.demand()
    }

    /// Ends a pod, and gives its room to the oldest waiting pods that it lets in.
    fn depart(&mut self, rng: &mut Rng) -> i64 {
        let number = self.running.swap_remove(rng.usize(..self.running.len()));
        let host = self.remove(number);
        for waiting in self.waiting.clone() {
            if self.hosts[host].fits(self.pods[waiting].request) {
                self.decide(waiting);
            }
        }
        self.pods[number].request.demand()
    }

    /// Returns the pod's host.
    fn remove(&mut self, number: usize) -> usize {
        let Pod { request, placed: Some((placement, _)), .. } = &self.pods[number] else { panic!("it runs") };
        self.hosts[placement.host].book(request, &placement.cards, -1);
        self.berth.planner.delete(Kind::POD, &Key::new("default", number.to_string()), self.berth.now);
        placement.host
    }

    fn manifest(&mut self, number: usize) -> Object {
        let mut pod = self.berth.as_pod(number, self.pods[number].request);
        pod["metadata"]["creationTimestamp"] = json!(self.pods[number].created);
        pod["metadata"]["ownerReferences"] =
            json!([{"kind": "ReplicaSet", "name": number.to_string(), "controller": true}]);
        Object::from_json(Kind::POD, &pod.to_string())
    }

    /// Places the pod if it fits. Otherwise returns the moves that would let it in.
    fn decide(&mut self, number: usize) -> Option<Plan> {
        let manifest = self.manifest(number);
        match submit(&mut self.berth.planner, manifest, self.berth.now) {
            Decision::Place(plan) => self.record(number, as_placement(&plan.placements[0])),
            Decision::Refuse(refusal) => {
                let Some(Preemption::Possible(plan, _)) = refusal.preemption else { return None };
                return Some(plan);
            }
        }
        None
    }

    /// # Panics
    /// If the place does not hold the pod in the benchmark's own model.
    fn record(&mut self, number: usize, placement: Placement) {
        let Pod { request, placed, .. } = &mut self.pods[number];
        let host = &mut self.hosts[placement.host];
        let has_cards =
            host.cards_for(request).filter(|at| placement.cards.contains(at)).count() == request.cards;
        assert!(host.fits(request) && has_cards, "{request:?} was put on {host:?}");
        host.book(request, &placement.cards, 1);
        *placed = Some((placement, placed.as_ref().map_or(self.berth.now, |it| it.1)));
        self.running.extend(self.waiting.take(&number));
    }

    /// Of pods with equal requests, only the oldest is tried, until it finds no moves.
    fn defragment(&mut self) {
        let now = self.berth.now;
        self.recent_moves.retain(|&at| now.duration_since(at) < SignedDuration::from_hours(1));
        let mut hopeless = BTreeSet::new();
        for number in self.waiting.clone() {
            let (request, left) = (self.pods[number].request, self.moves_per_hour - self.recent_moves.len());
            if left == 0 || hopeless.contains(request) {
                continue;
            }
            let Some(plan) = self.decide(number).filter(|plan| plan.moves.len() <= left) else {
                hopeless.extend(self.waiting.contains(&number).then_some(request));
                continue;
            };
            let moved: Vec<usize> =
                plan.moves.iter().map(|it| it.pod.key.name.parse().expect("a number")).collect();
            moved.iter().for_each(|&other| _ = self.remove(other));
            self.berth.planner.assume(&plan, now);
            self.record(number, as_placement(&plan.placements[0]));
            for (&other, step) in moved.iter().zip(&plan.moves) {
                let Object::Pod(pod) = self.manifest(other) else { unreachable!() };
                let placed = berth_engine::Placed { pod: (*pod).into(), ..step.to.clone() };
                self.record(other, as_placement(&placed));
                self.berth.planner.assume(&placed.into(), now);
            }
            self.recent_moves.extend(moved.iter().map(|_| now));
            (self.moves, self.let_in) = (self.moves + moved.len(), self.let_in + 1);
        }
    }
}
