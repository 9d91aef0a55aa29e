//! The engine alone, with many teams and a long queue, beside the same pods with no teams.

use std::time::Instant;

use berth_engine::{Engine, Event};
use berth_model::{Kind, Object, tree};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    engine::{decode, drain},
    schedulers::{quantile, row},
    workload::{self, REPLICAS},
};
use crate::table;

#[derive(clap::Args)]
pub struct TeamRate {
    #[arg(long, default_value = "5000")]
    nodes: usize,
    #[arg(long, default_value = "1000")]
    teams: usize,
    #[arg(long, default_value = "50000")]
    pods: usize,
}

impl TeamRate {
    pub(super) fn run(self) {
        let measure = |(name, apps): (&str, usize)| {
            let pods = self.pods(apps);
            let runs: Vec<_> =
                (0..3).map(|_| [false, true].map(|has_teams| self.rate(&pods, has_teams))).collect();
            let [without, with] = [0, 1].map(|at| quantile(runs.iter().map(|run| run[at]), 0.5));
            row(name, &[without, with, 100.0 * with / without])
        };
        let rows = [("10 apps in all", 10), ("its own app in each team", self.teams)].map(measure);
        println!(
            "\n{} pods of {} teams onto {} nodes, the median of three runs\n",
            self.pods, self.teams, self.nodes
        );
        table::print(["PODS", "DECISIONS/S", "WITH TEAMS", "KEPT %"], rows);
    }

    /// Each team's pods come in one run, and are replicas of one app.
    fn pods(&self, apps: usize) -> Vec<Object> {
        let pod = |index: usize| {
            let team = index * self.teams / self.pods;
            let metadata = json!({"namespace": format!("t{team}"), "name": format!("p{index}")});
            decode(workload::replica(team % apps * REPLICAS).with(json!({"metadata": metadata})))
        };
        (0..self.pods).map(pod).collect()
    }

    fn rate(&self, pods: &[Object], has_teams: bool) -> f64 {
        let team = |number: usize| {
            let (name, guarantee, max) = (format!("t{number}"), json!({"cpu": 10}), json!({"cpu": 10_000}));
            json!({"name": name, "namespaces": [name], "guarantee": guarantee, "max": max, "weight": 1 + number % 3})
        };
        let plugin = json!({"name": "Teams", "args": {"teams": Value::from_iter((0..self.teams).map(team))}});
        let profile = json!({"pluginConfig": Vec::from_iter(has_teams.then_some(plugin))});
        let profile = tree::read_strictly(&profile).expect("a valid profile");
        let planner = berth_plugins::assemble(&[profile], &|_| Ok(None)).expect("valid teams").planner;
        let (mut engine, now) = (Engine::new(planner), Timestamp::now());
        for watch in engine.planner().watches() {
            engine.handle(Event::Listed(watch, Default::default()), now);
        }
        for index in 0..self.nodes {
            let node = Value::from(workload::worker(index)).to_string();
            engine.handle(Event::Applied(Object::from_json(Kind::NODE, &node)), now);
        }
        drain(&mut engine, now);
        pods.iter().for_each(|pod| engine.handle(Event::Applied(pod.clone()), now));
        let started = Instant::now();
        assert_eq!(drain(&mut engine, now), pods.len(), "the nodes must have room for every pod");
        pods.len() as f64 / started.elapsed().as_secs_f64()
    }
}
