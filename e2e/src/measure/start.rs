//! How soon a scheduler binds its first pod in a large, full cluster, and in how much memory.

use std::time::Instant;

use super::schedulers::{Comparison, Scheduler, row};
use super::workload;
use crate::{pod, table};

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    comparison: Comparison,
    #[arg(long, default_value = "50000")]
    bound: usize,
}

impl Start {
    pub(super) async fn run(self) {
        let cluster = self.comparison.cluster().await;
        cluster
            .create_all((0..self.bound).map(|index| workload::bound_replica(index, self.comparison.nodes)))
            .await;
        let schedulers = self.comparison.schedulers();
        let first_bind = async |scheduler: Scheduler| {
            cluster.create(pod("first").cpu("1")).await;
            let launched = Instant::now();
            let scheduler = scheduler.launch(&cluster).await;
            cluster.bound("first").await;
            let (seconds, usage) = (launched.elapsed().as_secs_f64(), scheduler.usage());
            cluster.delete("Pod", "first").await;
            [seconds, usage.cpu_seconds, usage.peak_mib]
        };
        let figures = self.comparison.medians(&schedulers, first_bind).await;

        println!("\n{} nodes and {} bound pods\n", self.comparison.nodes, self.bound);
        let rows = schedulers.iter().zip(&figures).map(|(scheduler, figures)| row(scheduler.name(), figures));
        table::print(["SCHEDULER", "SECONDS TO THE FIRST BIND", "CPU SECONDS", "PEAK MIB"], rows);
    }
}
