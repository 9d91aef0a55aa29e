//! The two schedulers, started and measured in the same way.

use std::num::NonZeroUsize;

use serde_json::json;

use super::usage::Usage;
use super::workload;
use crate::binary;
use crate::cluster::Component;
use crate::{Berth, Cluster};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheduler {
    KubeScheduler,
    Berth,
}

pub(super) enum Launched {
    KubeScheduler(Component),
    Berth(Berth),
}

impl Scheduler {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::KubeScheduler => "kube-scheduler",
            Self::Berth => "berth",
        }
    }

    pub(super) async fn launch(self, cluster: &Cluster) -> Launched {
        match self {
            Self::KubeScheduler => Launched::KubeScheduler(cluster.kube_scheduler(&json!({}), &[])),
            Self::Berth => Launched::Berth(cluster.berth().spawn().await),
        }
    }
}

impl Launched {
    pub(super) fn usage(&self) -> Usage {
        Usage::of(match self {
            Self::KubeScheduler(component) => &component.0,
            Self::Berth(berth) => &berth.process,
        })
    }
}

/// The arguments that every comparison shares.
#[derive(clap::Args)]
pub(super) struct Comparison {
    #[arg(long, default_value = "5000")]
    pub(super) nodes: NonZeroUsize,
    /// Each figure is the median of this many.
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// Measure only Berth.
    #[arg(long)]
    pub(super) alone: bool,
}

impl Comparison {
    pub(super) fn schedulers(&self) -> Vec<Scheduler> {
        let both = [Scheduler::KubeScheduler, Scheduler::Berth];
        both.into_iter().filter(|&scheduler| !self.alone || scheduler == Scheduler::Berth).collect()
    }

    /// A fresh control plane with the nodes.
    pub(super) async fn cluster(&self) -> Cluster {
        binary::path().await;
        eprintln!("Creating {} nodes", self.nodes);
        let cluster = Cluster::private().await;
        cluster.create_all((0..self.nodes.get()).map(workload::worker)).await;
        cluster
    }

    /// The median of each figure, for each contender. Their runs alternate, so that a slow period of the machine
    /// affects all alike.
    pub(super) async fn medians<C: Copy, const N: usize>(
        &self,
        contenders: &[C],
        mut measure: impl AsyncFnMut(C) -> [f64; N],
    ) -> Vec<[f64; N]> {
        let mut runs = vec![Vec::new(); contenders.len()];
        for run in 1..=self.runs.get() {
            for ((&contender, runs), row) in contenders.iter().zip(&mut runs).zip(1..) {
                let figures = measure(contender).await;
                eprintln!("Run {run}, for row {row} of the table: {}", figures.map(cell).join(", "));
                runs.push(figures);
            }
        }
        let medians =
            |runs: &Vec<[f64; N]>| std::array::from_fn(|at| quantile(runs.iter().map(|run| run[at]), 0.5));
        runs.iter().map(medians).collect()
    }
}

pub(super) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// A name, and then figures.
pub(super) fn row<const N: usize>(name: &str, figures: &[f64]) -> [String; N] {
    std::array::from_fn(|at| if at == 0 { name.into() } else { cell(figures[at - 1]) })
}

/// To three significant digits or more.
fn cell(figure: f64) -> String {
    match figure {
        _ if figure.is_nan() => "-".into(),
        100.0.. => format!("{figure:.0}"),
        10.0.. => format!("{figure:.1}"),
        _ => format!("{figure:.2}"),
    }
}
