//! The engine alone: no server, and every write succeeds at once.

use std::num::NonZeroUsize;
use std::time::Instant;

use berth_engine::{Action, Decision, Engine, Event, Outcome, Planner, Request};
use berth_model::{Kind, Object};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::schedulers::{quantile, row};
use super::usage::Usage;
use super::workload::{self, REPLICAS, Workload};
use crate::agents::{NvidiaVersion, nvidia};
use crate::{PodBuilder, pod, table};

#[derive(clap::Args)]
pub struct EngineAlone {
    #[arg(long, default_value = "5000")]
    nodes: NonZeroUsize,
    /// The pods that are running already.
    #[arg(long, default_value = "150000")]
    bound: usize,
    #[arg(long, default_value = "5000")]
    pods: NonZeroUsize,
}

/// The sizes of the slices, in MiB.
const SLICES: [usize; 7] = [2000, 3000, 4000, 5000, 8000, 11000, 16000];

impl EngineAlone {
    pub(super) fn run(self) {
        let peak = || Usage::of_this_process().peak_mib;
        let rows = self.plain_rates().map(|(name, rate)| row(name, &[rate, peak()]));
        let rows = rows.into_iter().chain(self.slice_rates().map(|(name, rate)| row(name, &[rate, peak()])));
        println!(
            "\n{} pods onto {} nodes that run {}, the median of three runs\n",
            self.pods, self.nodes, self.bound
        );
        table::print(["PODS", "DECISIONS/S", "PEAK MIB"], rows);
    }

    fn plain_rates(&self) -> [(&'static str, f64); 4] {
        let (mut engine, now) = (Engine::new(planner()), Timestamp::now());
        for watch in engine.planner().watches() {
            engine.handle(Event::Listed(watch, Default::default()), now);
        }
        self.fill(
            |index| workload::worker(index).into(),
            |object| engine.handle(Event::Applied(object), now),
        );
        drain(&mut engine, now);
        let differing = |index| workload::replica(index).memory(&format!("{}Ki", 262_144 + index));
        [
            ("replicas, 100 of each", self.rate(&mut engine, workload::replica)),
            ("every pod differs", self.rate(&mut engine, differing)),
            ("replicas that spread", self.rate(&mut engine, |index| Workload::Spreading.replica(index))),
            (
                "replicas with anti-affinity",
                self.rate(&mut engine, |index| Workload::AntiAffinity.replica(index)),
            ),
        ]
    }

    /// Measures pods per second for GPU slices, on nodes with eight cards.
    fn slice_rates(&self) -> [(&'static str, f64); 4] {
        let (mut planner, now) = (planner(), Timestamp::now());
        let machine = |index| {
            let machine = nvidia(&workload::node_name(index), NvidiaVersion::V2_9).cards(8, 16000);
            machine.node(|_| workload::worker(index)).registered()
        };
        self.fill(machine, |object| planner.apply(object, now));
        let replica = |index| SLICES[index / REPLICAS % SLICES.len()];
        let alike = self.slice_rate(&mut planner, replica);
        let differing = |index| 1000 + index * 7919 % 15000;
        let unique = self.slice_rate(&mut planner, differing);
        for index in 0..self.nodes.get() {
            let oddity = pod(&format!("oddity-{index}")).cpu(&format!("{}m", 1 + index % 8000));
            planner.apply(decode(oddity.on(&workload::node_name(index))), now);
        }
        [
            ("GPU slices, 100 of each", alike),
            ("GPU slices, every pod differs", unique),
            ("GPU slices, every node differs", self.slice_rate(&mut planner, replica)),
            ("GPU slices, every node and pod differs", self.slice_rate(&mut planner, differing)),
        ]
    }

    /// Applies the nodes, and the pods that run on them.
    fn fill(&self, node: impl Fn(usize) -> Value, mut apply: impl FnMut(Object)) {
        (0..self.nodes.get())
            .for_each(|index| apply(Object::from_json(Kind::NODE, &node(index).to_string())));
        let mut template = String::new();
        for index in 0..self.bound {
            // Building each pod's JSON anew would take longer than all the rest.
            if index % REPLICAS == 0 {
                template = Value::from(running(workload::replica(index), Timestamp::now())).to_string();
            }
            let pod = (template
                .replace("<name>", &format!("{}-5d8f7c9b64-x7k2p", workload::pod_name(index))))
            .replace("<uid>", &format!("11111111-0000-0000-0000-{index:012}"))
            .replace("<node>", &workload::node_name(index % self.nodes));
            apply(Object::from_json(Kind::POD, &pod));
        }
    }

    fn pending_pods(&self, pod: impl Fn(usize) -> PodBuilder) -> Vec<Object> {
        (0..self.pods.get()).map(|index| decode(pod(self.bound + index))).collect()
    }

    /// Pods per second through the cycle with packing, and the booking. No hand-over is waited for.
    fn slice_rate(&self, planner: &mut Planner, size: impl Fn(usize) -> usize) -> f64 {
        let slice = |index| workload::replica(index).resource("nvidia.com/gpumem", &size(index).to_string());
        let (pods, now) =
            (self.pending_pods(|index| slice(index).resource("nvidia.com/gpu", "1")), Timestamp::now());
        let run = |_| {
            let started = Instant::now();
            for pod in &pods {
                let decision = super::packing::submit(planner, pod.clone(), now);
                assert!(matches!(decision, Decision::Place(_)), "the nodes must have room for every pod");
            }
            let rate = pods.len() as f64 / started.elapsed().as_secs_f64();
            pods.iter().for_each(|pod| planner.delete(Kind::POD, &pod.key(), now));
            rate
        };
        quantile((0..3).map(run), 0.5)
    }

    /// Pods per second through the queue, the cycle with the default plugins, the booking and the Binding's reply.
    fn rate(&self, engine: &mut Engine, pod: impl Fn(usize) -> PodBuilder) -> f64 {
        let (pods, now) = (self.pending_pods(pod), Timestamp::now());
        let run = |_| {
            pods.iter().for_each(|pod| engine.handle(Event::Applied(pod.clone()), now));
            let started = Instant::now();
            assert_eq!(drain(engine, now), pods.len(), "the nodes must have room for every pod");
            let rate = pods.len() as f64 / started.elapsed().as_secs_f64();
            pods.iter().for_each(|pod| engine.handle(Event::Deleted(Kind::POD, pod.key()), now));
            drain(engine, now);
            rate
        };
        quantile((0..3).map(run), 0.5)
    }
}

fn planner() -> Planner {
    berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner
}

pub(super) fn decode(pod: PodBuilder) -> Object {
    Object::from_json(Kind::POD, &Value::from(pod).to_string())
}

fn running(pod: PodBuilder, since: Timestamp) -> PodBuilder {
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": since}));
    let status = json!({"phase": "Running", "startTime": since, "conditions": conditions});
    let metadata = json!({"name": "<name>", "uid": "<uid>", "resourceVersion": "123456789"});
    pod.on("<node>").with(json!({"metadata": metadata, "status": status}))
}

/// Returns how many pods were bound.
pub(super) fn drain(engine: &mut Engine, now: Timestamp) -> usize {
    let mut bound = 0;
    while engine.step(now) {
        for action in engine.take_actions().collect::<Vec<_>>() {
            if let Action::Write(write) = action {
                bound += usize::from(matches!(write.request, Request::Bind { .. }));
                engine.handle(Event::Written(write, Outcome::Done), now);
            }
        }
    }
    bound
}
