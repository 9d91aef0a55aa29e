//! The engine alone: no server, and every write succeeds at once.

use std::num::NonZeroUsize;
use std::time::Instant;

use berth_engine::{Action, Engine, Event, Outcome, Request};
use berth_model::{Kind, Object};
use jiff::Timestamp;
use serde_json::Value;

use super::workload::{self, Workload};
use crate::table;

#[derive(clap::Args)]
pub struct EngineAlone {
    #[arg(long, default_value = "5000")]
    nodes: NonZeroUsize,
    #[arg(long, default_value = "10000")]
    pods: NonZeroUsize,
}

impl EngineAlone {
    pub(super) fn run(self) {
        let replicas = |workload: Workload| self.rate(|index| workload.replica(index).into());
        let unique = |index| workload::replica(index).memory(&format!("{}Ki", 262_144 + index)).into();
        let rows = [
            ("replicas, 100 of each", replicas(Workload::Plain)),
            ("with spreading", replicas(Workload::Spreading)),
            ("with anti-affinity", replicas(Workload::AntiAffinity)),
            ("every pod differs", self.rate(unique)),
        ];
        println!("\n{} pods onto {} nodes, the median of three runs\n", self.pods, self.nodes);
        table::print(
            ["PODS", "DECISIONS/S"],
            rows.map(|(name, rate)| [name.to_owned(), format!("{rate:.0}")]),
        );
    }

    fn rate(&self, pod: impl Fn(usize) -> Value) -> f64 {
        let decode = |kind, json: Value| Object::from_json(kind, &json.to_string());
        let nodes = (0..self.nodes.get()).map(|index| decode(Kind::NODE, workload::worker(index).into()));
        let pods = (0..self.pods.get()).map(|index| decode(Kind::POD, pod(index)));
        let objects: Vec<_> = nodes.chain(pods).collect();
        let mut rates = [(); 3].map(|()| self.pods.get() as f64 / self.seconds_to_drain(&objects));
        rates.sort_by(f64::total_cmp);
        rates[1]
    }

    /// Covers the queue, the cycle with the default plugins, the booking and the Binding's reply.
    fn seconds_to_drain(&self, objects: &[Object]) -> f64 {
        let planner = berth_plugins::assemble(&[], &|_| Ok(None)).expect("defaults").planner;
        let (mut engine, now) = (Engine::new(planner), Timestamp::now());
        for watch in engine.planner().watches() {
            engine.handle(Event::Listed(watch, Default::default()), now);
        }
        objects.iter().for_each(|object| engine.handle(Event::Applied(object.clone()), now));

        let (started, mut bound) = (Instant::now(), 0);
        while engine.step(now) {
            for action in engine.take_actions().collect::<Vec<_>>() {
                if let Action::Write(write) = action {
                    bound += usize::from(matches!(write.request, Request::Bind { .. }));
                    engine.handle(Event::Written(write, Outcome::Done), now);
                }
            }
        }
        assert_eq!(bound, self.pods.get(), "the nodes must have room for every pod");
        started.elapsed().as_secs_f64()
    }
}
