//! How much of a GPU cluster Berth can allocate, beside FGD, best fit and random placement.

mod baselines;
mod berth;
mod defragment;
mod handovers;
mod outcome;
mod plot;
mod protocol;
mod synthetic;
mod teams;
mod trace;
mod world;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

pub(super) use berth::submit;
pub(super) use defragment::Defragment;
use outcome::Outcome;
use protocol::{FINAL_LOAD, Order, Workload};
pub(super) use teams::Teams;

use crate::table;

const FIRST_SEED: u64 = 42;
/// How far our FGD may be from the published figure, since it uses another random number generator.
const TOLERANCE: f64 = 0.4;

#[derive(clap::Args)]
pub struct Packing {
    /// The folder with the openb trace's CSV files.
    trace: PathBuf,
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// Let the pods arrive in one burst, a millisecond apart, at nodes whose plugins take this many for each pod.
    #[arg(long, default_value_t = 0)]
    handover_ms: usize,
    /// Draw the allocation curves into this SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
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
        if self.handover_ms > 0 {
            let longest = on_trace.iter().map(|outcome| outcome.longest_queue).max().unwrap_or(0);
            println!("The longest queue on a node had {longest} pods.");
        }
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
        let mut outcome = Outcome { name: name.into(), handover_ms: self.handover_ms, ..Outcome::default() };
        (FIRST_SEED..FIRST_SEED + self.seeds).for_each(|seed| outcome.add_run(&workload(seed), seed));
        outcome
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
