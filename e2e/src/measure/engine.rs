//! The engine alone: no server, and every write succeeds at once.

use std::num::NonZeroUsize;
use std::time::Instant;

use berth_engine::{Action, Engine, Event, Outcome, Request};
use berth_model::{Kind, Object};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::rivals::{quantile, row};
use super::usage::Usage;
use super::workload::{self, REPLICAS, Workload};
use crate::{PodBuilder, table};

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

impl EngineAlone {
    pub(super) fn run(self) {
        let mut engine = self.full_cluster();
        let differing = |index| workload::replica(index).memory(&format!("{}Ki", 262_144 + index));
        let rows = [
            ("replicas, 100 of each", self.rate(&mut engine, workload::replica)),
            ("every pod differs", self.rate(&mut engine, differing)),
            ("replicas that spread", self.rate(&mut engine, |index| Workload::Spreading.replica(index))),
            (
                "replicas with anti-affinity",
                self.rate(&mut engine, |index| Workload::AntiAffinity.replica(index)),
            ),
        ];
        println!(
            "\n{} pods onto {} nodes that run {}, the median of three runs\n",
            self.pods, self.nodes, self.bound
        );
        let rows = rows.into_iter().chain(super::engine_slices::rates(self.nodes.get(), self.pods.get()));
        table::print(["PODS", "DECISIONS/S"], rows.map(|(name, rate)| row(name, &[rate])));
        println!("\nThis process peaked at {:.0} MiB.", Usage::of_this_process().peak_mib);
    }

    fn full_cluster(&self) -> Engine {
        let planner = berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner;
        let (mut engine, now) = (Engine::new(planner), Timestamp::now());
        for watch in engine.planner().watches() {
            engine.handle(Event::Listed(watch, Default::default()), now);
        }
        for index in 0..self.nodes.get() {
            let node = Value::from(workload::worker(index)).to_string();
            engine.handle(Event::Applied(Object::from_json(Kind::NODE, &node)), now);
        }
        let mut template = String::new();
        for index in 0..self.bound {
            // Building each pod's JSON anew would take longer than all the rest.
            if index % REPLICAS == 0 {
                template = Value::from(running(workload::replica(index), now)).to_string();
            }
            let pod = (template
                .replace("<name>", &format!("{}-5d8f7c9b64-x7k2p", workload::pod_name(index))))
            .replace("<uid>", &format!("11111111-0000-0000-0000-{index:012}"))
            .replace("<node>", &workload::node_name(index % self.nodes));
            engine.handle(Event::Applied(Object::from_json(Kind::POD, &pod)), now);
        }
        drain(&mut engine, now);
        engine
    }

    /// Covers the queue, the cycle with the default plugins, the booking and the Binding's reply.
    fn rate(&self, engine: &mut Engine, pod: impl Fn(usize) -> PodBuilder) -> f64 {
        let decode = |index| Object::from_json(Kind::POD, &Value::from(pod(self.bound + index)).to_string());
        let (pods, now): (Vec<_>, _) = ((0..self.pods.get()).map(decode).collect(), Timestamp::now());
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

fn running(pod: PodBuilder, since: Timestamp) -> PodBuilder {
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": since}));
    let status = json!({"phase": "Running", "startTime": since, "conditions": conditions});
    let metadata = json!({"name": "<name>", "uid": "<uid>", "resourceVersion": "123456789"});
    pod.on("<node>").with(json!({"metadata": metadata, "status": status}))
}

/// Returns how many pods were bound.
fn drain(engine: &mut Engine, now: Timestamp) -> usize {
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
