//! How much of a GPU cluster Berth can allocate, beside FGD, best fit and random placement.

mod baselines;
mod berth;
mod plot;
mod protocol;
mod synthetic;
mod trace;
mod world;

use std::{fs, path::PathBuf, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use baselines::{BestFit, Fgd, Random};
use berth::Berth;
pub(super) use berth::submit;
use fastrand::Rng;
use protocol::{Curve, FINAL_LOAD, Order, Workload};

use crate::table;

const CONTENDERS: [&str; 4] = ["Berth", "FGD", "Best fit", "Random"];
const FIRST_SEED: u64 = 42;
/// FGD's allocation ratio at 100% load, from its artifact.
const PUBLISHED: [(&str, f64); 5] = [
    ("default", 95.23),
    ("gpushare60", 91.25),
    ("multigpu40", 96.91),
    ("gpuspec33", 87.84),
    ("cpu200", 94.82),
];
/// With another generator of random numbers, a faithful FGD still lands this near.
const TOLERANCE: f64 = 0.4;

#[derive(clap::Args)]
pub struct Packing {
    /// The folder with the openb trace's CSV files.
    trace: PathBuf,
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// Draw the allocation curves into this SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

/// One workload's runs.
#[derive(Default)]
struct Outcome {
    name: String,
    /// For each seed, in the order of [`CONTENDERS`].
    curves: Vec<[Curve; 4]>,
    decisions: usize,
    spent: Duration,
}

impl Packing {
    pub(super) fn run(self) -> Result<()> {
        let variants = trace::read(&self.trace)?;
        let on_trace: Vec<_> = variants.iter().map(|(name, it)| self.measure(name, |_| it.clone())).collect();
        println!(
            "\nGPUs allocated at 100% load on the trace, in percent; the mean of {} seeds\n",
            self.seeds
        );
        print_trace(&on_trace);
        if let Some(path) = &self.plot {
            let svg = plot::draw(&on_trace, self.seeds);
            fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
        }

        let (name, first) = &variants[0];
        let in_percent = |_| Workload { in_percent: true, ..first.clone() };
        let departing = |_| Workload { order: Order::WithDepartures, ..first.clone() };
        let mut others = vec![
            self.measure(&format!("{name}, Deployments in percent"), in_percent),
            self.measure(&format!("{name}, departures"), departing),
        ];
        others.extend(synthetic::RECIPES.map(|it| self.measure(it.name, |seed| it.workload(seed, 1))));
        println!("\nThe same on other workloads; with departures, in the steady state\n");
        print_others(&others);

        for outcome in &on_trace {
            let gap = outcome.published().map_or(0.0, |published| (outcome.result(1) - published).abs());
            ensure!(gap <= TOLERANCE, "FGD is {gap:.2} from its published figure on {}", outcome.name);
        }
        Ok(())
    }

    fn measure(&self, name: &str, workload: impl Fn(u64) -> Workload) -> Outcome {
        eprintln!("{name}: running {} seeds", self.seeds);
        let mut outcome = Outcome { name: name.into(), ..Outcome::default() };
        (FIRST_SEED..FIRST_SEED + self.seeds).for_each(|seed| outcome.add_run(&workload(seed), seed));
        outcome
    }
}

impl Outcome {
    fn add_run(&mut self, workload: &Workload, seed: u64) {
        let run = workload.run(seed);
        let mut berth = Berth::new(&run.hosts, workload.in_percent);
        let baselines = || {
            let fgd = run.play(&mut Fgd::new(&run.hosts, &workload.pods));
            [fgd, run.play(&mut BestFit::new(&run.hosts)), run.play(&mut Random(Rng::with_seed(seed)))]
        };
        thread::scope(|scope| {
            let baselines = scope.spawn(baselines);
            let ours = run.play(&mut berth);
            let [fgd, best_fit, random] = baselines.join().expect("the baselines keep to the rules");
            self.curves.push([ours, fgd, best_fit, random]);
        });
        self.decisions += berth.decisions;
        self.spent += berth.spent;
    }

    fn mean(&self, contender: usize, value: impl Fn(&Curve) -> f64) -> f64 {
        self.curves.iter().map(|curves| value(&curves[contender])).sum::<f64>() / self.curves.len() as f64
    }

    fn result(&self, contender: usize) -> f64 {
        self.mean(contender, |curve| curve.result)
    }

    fn published(&self) -> Option<f64> {
        PUBLISHED.iter().find(|(name, _)| *name == self.name).map(|&(_, ratio)| ratio)
    }

    fn lead_over_published(&self) -> Option<f64> {
        Some(self.result(0) - self.published()?)
    }

    /// Of all seeds.
    fn least_lead_over_best_fit(&self) -> f64 {
        let leads = self.curves.iter().map(|[berth, _, best_fit, _]| berth.result - best_fit.result);
        leads.fold(f64::INFINITY, f64::min)
    }

    fn cells(&self) -> [String; 5] {
        let [berth, fgd, best_fit, random] = [0, 1, 2, 3].map(|at| format!("{:.2}", self.result(at)));
        [berth, fgd, best_fit, random, format!("{:.0}", self.decisions as f64 / self.spent.as_secs_f64())]
    }
}

fn print_trace(outcomes: &[Outcome]) {
    let row = |outcome: &Outcome| {
        let [berth, fgd, best_fit, random, rate] = outcome.cells();
        let published = outcome.published().map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
        let lead = outcome.lead_over_published().map(|lead| format!("{lead:+.2}")).unwrap_or_default();
        let [ours, theirs] = [0, 1].map(|at| outcome.mean(at, |curve| curve.by_load[FINAL_LOAD]));
        let overloaded = format!("{ours:.2}, {theirs:.2}");
        [outcome.name.clone(), berth, fgd, published, lead, best_fit, random, overloaded, rate]
    };
    table::print(
        [
            "VARIANT",
            "BERTH",
            "FGD",
            "PUBLISHED",
            "LEAD",
            "BEST FIT",
            "RANDOM",
            "BERTH, FGD AT 130%",
            "DECISIONS/S",
        ],
        outcomes.iter().map(row),
    );
    let leads: Vec<_> = outcomes.iter().filter_map(Outcome::lead_over_published).collect();
    if !leads.is_empty() {
        let mean = leads.iter().sum::<f64>() / leads.len() as f64;
        println!("\nBerth's mean lead over FGD's published figures is {mean:+.2} points.");
    }
}

fn print_others(outcomes: &[Outcome]) {
    let row = |outcome: &Outcome| {
        let [berth, fgd, best_fit, random, rate] = outcome.cells();
        let least = format!("{:+.2}", outcome.least_lead_over_best_fit());
        [outcome.name.clone(), berth, fgd, best_fit, random, least, rate]
    };
    table::print(
        ["WORKLOAD", "BERTH", "FGD", "BEST FIT", "RANDOM", "WORST SEED VS BEST FIT", "DECISIONS/S"],
        outcomes.iter().map(row),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every run also checks each contender's placements against the benchmark's own model.
    #[test]
    fn on_a_small_cluster_berth_allocates_more_than_best_fit_and_that_more_than_chance() {
        let mut outcome = Outcome::default();
        synthetic::RECIPES.iter().for_each(|recipe| outcome.add_run(&recipe.workload(1, 10), 1));
        let [berth, _, best_fit, random] = [0, 1, 2, 3].map(|contender| outcome.result(contender));
        assert!(berth > best_fit && best_fit > random, "{berth}, {best_fit}, {random}");
    }
}
