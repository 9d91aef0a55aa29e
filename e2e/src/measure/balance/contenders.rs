//! The ways of choosing a node. All but the last run the real engine with upstream's default scores.

use std::sync::Arc;

use berth_engine::{Assignment, Decision, Placed, Planner};
use berth_model::{Key, Kind, Object, Pod, tree};
use berth_plugins::ProfileConfig;
use berth_plugins::load::{DISK_READ, DISK_WRITE, NETWORK_IN, NETWORK_OUT, format_reading};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use super::load::{Job, Load, add, imbalance};
use super::telemetry::Readings;
use crate::{NodeBuilder, documents, node, pod, repository};

const CONFIG: &str = "config/load-balance.yaml";
/// The network and disk capacity in that file.
const BYTES_A_SECOND: f64 = 160e6;
const START: Timestamp = Timestamp::constant(1_900_000_000, 0);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contender {
    Requests,
    Crane,
    LoadAware,
    LoadBalanceWithoutFootprints,
    LoadBalance,
    /// LoadBalance's rule on the true loads: no noise, no delay and no other score.
    Ideal,
}

impl Contender {
    pub(super) const ALL: [Self; 6] = [
        Self::Requests,
        Self::Crane,
        Self::LoadAware,
        Self::LoadBalanceWithoutFootprints,
        Self::LoadBalance,
        Self::Ideal,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Crane => "crane's formula",
            Self::LoadAware => "LoadAware",
            Self::LoadBalanceWithoutFootprints => "LoadBalance, no footprints",
            Self::LoadBalance => "LoadBalance",
            Self::Ideal => "true loads known",
        }
    }

    fn profile(self) -> Value {
        let off = json!({"disabled": [{"name": "LoadAware"}]});
        let config = std::fs::read_to_string(repository().join(CONFIG)).expect("the example is there");
        let configured = documents(&config)[0]["profiles"][0]["pluginConfig"].take();
        match self {
            Self::Requests | Self::Crane | Self::Ideal => json!({"plugins": {"multiPoint": off}}),
            Self::LoadAware => json!({"plugins": {"filter": off}}),
            Self::LoadBalanceWithoutFootprints => {
                json!({"plugins": {"filter": off}, "pluginConfig": [configured[0]]})
            }
            Self::LoadBalance => json!({"plugins": {"filter": off}, "pluginConfig": configured}),
        }
    }
}

pub(super) struct Scheduler {
    contender: Contender,
    planner: Planner,
    /// For each node: when pods were bound to it, and crane's score at the last reading.
    bindings: Vec<Vec<i64>>,
    crane_scores: Vec<f64>,
}

impl Scheduler {
    pub(super) fn new(contender: Contender, nodes: usize) -> Self {
        let profile: ProfileConfig = tree::read_strictly(&contender.profile()).expect("a valid profile");
        let mut planner =
            berth_plugins::assemble(&[profile], &|_| Ok(None)).expect("valid arguments").planner;
        (0..nodes).for_each(|index| planner.apply(decode(Kind::NODE, machine(index)), START));
        Self { contender, planner, bindings: vec![Vec::new(); nodes], crane_scores: vec![0.0; nodes] }
    }

    pub(super) fn read(&mut self, readings: &[Readings], now: i64) {
        for (index, readings) in readings.iter().enumerate() {
            match self.contender {
                Contender::Requests | Contender::Ideal => {}
                Contender::Crane => {
                    self.crane_scores[index] = crane_score(readings, &self.bindings[index], now)
                }
                _ => self.planner.apply(decode(Kind::NODE, annotated(machine(index), readings)), at(now)),
            }
        }
    }

    pub(super) fn place(&mut self, job: &Job, loads: &[Load], now: i64) -> usize {
        let Object::Pod(pod) = decode(Kind::POD, pod(&job.name).cpu("500m")) else { unreachable!() };
        let pod = Arc::<Pod>::from(pod);
        let index = match self.contender {
            Contender::Crane => self.best_with_crane(&pod, now),
            Contender::Ideal => return best_by_truth(job, loads),
            _ => match self.planner.decide(&self.planner.group_of(&pod), at(now)) {
                Decision::Place(plan) => index_of(&plan.placements[0].node_name),
                _ => panic!("no room for {}", job.name),
            },
        };
        let node = self.planner.cluster().node_id(&index.to_string()).expect("the node exists");
        let placed =
            Placed { pod, node, node_name: index.to_string().into(), assignment: Assignment::default() };
        self.planner.assume(&placed.into(), at(now));
        self.bindings[index].push(now);
        index
    }

    pub(super) fn remove(&mut self, job: &Job, now: i64) {
        self.planner.delete(Kind::POD, &Key::new("default", &*job.name), at(now));
    }

    /// The best node when crane's score is added to the default scores at weight 3.
    fn best_with_crane(&mut self, pod: &Pod, now: i64) -> usize {
        let verdicts = self.planner.explain(pod.clone(), at(now)).nodes.into_iter();
        let totals = verdicts.filter_map(|verdict| {
            let index = index_of(&verdict.name);
            Some((index, verdict.result.ok()?.score + 3.0 * self.crane_scores[index]))
        });
        totals.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a node has room").0
    }
}

fn crane_score(readings: &Readings, bindings: &[i64], now: i64) -> f64 {
    let windows = [(readings.mean.0, 0.2), (readings.peaks[0].0, 0.3), (readings.peaks[1].0, 0.5)];
    let free: f64 = windows.iter().map(|(load, weight)| (2.0 - load[0] - load[1]) * weight * 100.0).sum();
    let within = |range: i64| bindings.iter().filter(|&&bound| now - bound <= range).count();
    let hot = within(300) / 5 + within(60) / 2;
    ((free / 2.0).trunc() - 10.0 * hot as f64).clamp(0.0, 100.0)
}

fn best_by_truth(job: &Job, loads: &[Load]) -> usize {
    let mut trial = loads.to_vec();
    let outcomes = (0..loads.len()).map(|node| {
        add(&mut trial[node], job.load, 1.0);
        let outcome = imbalance(&trial);
        trial[node] = loads[node];
        (node, outcome)
    });
    outcomes.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a node").0
}

fn machine(index: usize) -> NodeBuilder {
    node(&index.to_string()).cpu("8").memory("16G")
}

fn index_of(name: &str) -> usize {
    name.parse().expect("a node is named by its index")
}

fn annotated(mut node: NodeBuilder, Readings { mean, peaks, .. }: &Readings) -> NodeBuilder {
    let stamp = |value, written| format_reading(value, at(written), &TimeZone::UTC);
    for (window, &(load, written)) in [("avg_5m", mean), ("max_avg_1h", &peaks[0]), ("max_avg_1d", &peaks[1])]
    {
        node = node.annotation(&format!("cpu_usage_{window}"), &stamp(load[0], written));
        node = node.annotation(&format!("mem_usage_{window}"), &stamp(load[1], written));
    }
    let rates = [NETWORK_IN, NETWORK_OUT, DISK_READ, DISK_WRITE].into_iter().zip(&mean.0[2..]);
    rates.fold(node, |node, (key, share)| node.annotation(key, &stamp(share * BYTES_A_SECOND, mean.1)))
}

fn at(seconds: i64) -> Timestamp {
    START + SignedDuration::from_secs(seconds)
}

fn decode(kind: Kind, object: impl Into<Value>) -> Object {
    Object::from_json(kind, &object.into().to_string())
}
