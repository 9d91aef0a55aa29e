//! Runs every contender on a workload, and keeps the results.

use std::{thread, time::Duration};

use fastrand::Rng;

use super::{
    baselines::{BestFit, Fgd, Random},
    berth::Berth,
    handovers::Handovers,
    protocol::{Curve, Workload},
};

pub(super) const CONTENDERS: [&str; 4] = ["Berth", "FGD", "Best fit", "Random"];

/// FGD's allocation ratio at 100% load, from its artifact.
pub(super) const PUBLISHED: [(&str, f64); 5] = [
    ("default", 95.23),
    ("gpushare60", 91.25),
    ("multigpu40", 96.91),
    ("gpuspec33", 87.84),
    ("cpu200", 94.82),
];

/// One workload's runs.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) name: String,
    pub(super) handover_ms: usize,
    pub(super) longest_queue: usize,
    /// For each seed, in the order of [`CONTENDERS`].
    pub(super) curves: Vec<[Curve; 4]>,
    pub(super) decisions: usize,
    pub(super) spent: Duration,
}

impl Outcome {
    pub(super) fn add_run(&mut self, workload: &Workload, seed: u64) {
        let run = workload.run(seed);
        let mut berth = Berth::new(&run.hosts, workload.in_percent);
        berth.handovers = (self.handover_ms > 0).then(|| Handovers::taking(self.handover_ms));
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
        self.longest_queue = self.longest_queue.max(berth.handovers.map_or(0, |it| it.longest_queue));
    }

    pub(super) fn mean(&self, contender: usize, value: impl Fn(&Curve) -> f64) -> f64 {
        self.curves.iter().map(|curves| value(&curves[contender])).sum::<f64>() / self.curves.len() as f64
    }

    pub(super) fn result(&self, contender: usize) -> f64 {
        self.mean(contender, |curve| curve.result)
    }

    pub(super) fn published(&self) -> Option<f64> {
        PUBLISHED.iter().find(|(name, _)| *name == self.name).map(|&(_, ratio)| ratio)
    }

    pub(super) fn lead_over_published(&self) -> Option<f64> {
        Some(self.result(0) - self.published()?)
    }

    /// Berth's smallest lead over best fit on any seed.
    pub(super) fn least_lead_over_best_fit(&self) -> f64 {
        let leads = self.curves.iter().map(|[berth, _, best_fit, _]| berth.result - best_fit.result);
        leads.fold(f64::INFINITY, f64::min)
    }

    pub(super) fn cells(&self) -> [String; 5] {
        let [berth, fgd, best_fit, random] = [0, 1, 2, 3].map(|at| format!("{:.2}", self.result(at)));
        [berth, fgd, best_fit, random, format!("{:.0}", self.decisions as f64 / self.spent.as_secs_f64())]
    }
}
