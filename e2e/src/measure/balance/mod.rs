//! A simulation of DRS's three workloads, which have the same requests and different real usage.
//!
//! Every contender gets the same pods and the same noise. Only scoring is compared: the load filter is off.

mod contenders;
mod load;
mod telemetry;

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroUsize};

use contenders::{Contender, Scheduler};
use fastrand::Rng;
use load::{Job, Load, STEP, add, imbalance, noise};
use telemetry::Telemetry;

use crate::table;

/// DRS's pod vectors, in percent of a slot.
const WORKLOADS: [(&str, Load); 3] = [
    ("video", [100.0, 23.0, 11.25, 2.49, 0.0, 1.54]),
    ("net", [54.0, 46.2, 80.04, 71.4, 0.0, 1.58]),
    ("disk", [100.0, 22.96, 12.6, 2.73, 0.0, 86.26]),
];
/// How many pods fit on a node: each requests 500m of its 8 CPUs.
const SLOTS: f64 = 16.0;
/// Half of what requests allow, on average.
const PODS_PER_NODE: f64 = 8.0;
/// How far a pod's real use is from its workload's, either way.
const POD_NOISE: f64 = 0.2;
const LIFETIMES_OF_WARM_UP: i64 = 3;
const LIFETIMES_MEASURED: i64 = 5;
/// Small clusters are run with more seeds, so that each figure rests on this many nodes.
const NODES_SAMPLED: usize = 200;

#[derive(clap::Args)]
pub struct Balance {
    #[arg(long, value_delimiter = ',', default_value = "4,100")]
    nodes: Vec<NonZeroUsize>,
    /// How long a pod runs on average, in minutes.
    #[arg(long, value_delimiter = ',', default_value = "10,60")]
    lifetime: Vec<NonZeroU16>,
}

impl Balance {
    pub(super) fn run(self) {
        for (nodes, minutes) in
            self.nodes.iter().flat_map(|n| self.lifetime.iter().map(|m| (n.get(), m.get())))
        {
            let seeds = NODES_SAMPLED.div_ceil(nodes) as u64;
            let scenario = |seed| Scenario { nodes, lifetime: i64::from(minutes) * 60, seed };
            let mean =
                |contender| (0..seeds).map(|seed| scenario(seed).run(contender)).sum::<f64>() / seeds as f64;
            let results = Contender::ALL.map(|contender| (contender.name(), mean(contender)));
            println!("\n{nodes} nodes, pods that run {minutes} minutes, the mean of {seeds} seeds\n");
            let row = |(name, imbalance): (&str, f64)| {
                [name.into(), format!("{imbalance:.1}"), format!("{:.2}", results[0].1 / imbalance)]
            };
            table::print(["SCORING", "IMBALANCE", "TIMES LOWER"], results.map(row));
        }
    }
}

struct Scenario {
    nodes: usize,
    lifetime: i64,
    seed: u64,
}

impl Scenario {
    /// The mean imbalance of the true loads.
    fn run(&self, contender: Contender) -> f64 {
        let mut rng = Rng::with_seed(self.seed);
        let mut telemetry = Telemetry::new(self.nodes, rng.fork());
        let mut scheduler = Scheduler::new(contender, self.nodes);
        let mut loads = vec![Load::default(); self.nodes];
        let mut running = BTreeMap::<(i64, usize), (Job, usize)>::new();
        let (mut arrival, mut serial, mut samples) = (0.0, 0, Vec::new());
        for now in (0..(LIFETIMES_OF_WARM_UP + LIFETIMES_MEASURED) * self.lifetime).step_by(STEP as usize) {
            while let Some(entry) = running.first_entry().filter(|entry| entry.key().0 <= now) {
                let (job, node) = entry.remove();
                add(&mut loads[node], job.load, -1.0);
                scheduler.remove(&job, now);
            }
            if let Some(readings) = telemetry.observe(&loads, now) {
                scheduler.read(readings, now);
            }
            while arrival <= now as f64 {
                let job = self.job(&mut rng, serial, now);
                let node = scheduler.place(&job, &loads, now);
                add(&mut loads[node], job.load, 1.0);
                running.insert((job.ends, serial), (job, node));
                serial += 1;
                arrival += exponential(&mut rng, self.lifetime as f64 / (PODS_PER_NODE * self.nodes as f64));
            }
            samples.extend((now >= LIFETIMES_OF_WARM_UP * self.lifetime).then(|| imbalance(&loads)));
        }
        samples.iter().sum::<f64>() / samples.len() as f64
    }

    fn job(&self, rng: &mut Rng, serial: usize, now: i64) -> Job {
        let (workload, percents) = WORKLOADS[rng.usize(..WORKLOADS.len())];
        Job {
            name: format!("{workload}-{}-{serial}", self.seed),
            load: percents.map(|percent| percent / 100.0 / SLOTS * noise(rng, POD_NOISE)),
            ends: now + exponential(rng, self.lifetime as f64) as i64,
        }
    }
}

fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.f64()).ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_measure_gives_drss_own_example() {
        let mut loads = [Load::default(); 4];
        loads[0][0] = 1.0;
        assert_eq!(format!("{:.2}", imbalance(&loads)), "43.30");
    }

    #[test]
    fn load_balance_keeps_nodes_more_level_than_requests_and_than_crane() {
        let total = |contender| -> f64 {
            (0..3).map(|seed| Scenario { nodes: 4, lifetime: 1800, seed }.run(contender)).sum()
        };
        let [ours, requests, crane] =
            [Contender::LoadBalance, Contender::Requests, Contender::Crane].map(total);
        assert!(ours * 1.1 < requests.min(crane), "{ours} against {requests} and {crane}");
    }
}
