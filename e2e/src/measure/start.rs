//! How soon a scheduler binds its first pod in a large, full cluster, and in how much memory.

use std::time::Instant;

use super::rivals::{Arena, Rival, row};
use super::workload;
use crate::{pod, table};

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    arena: Arena,
    #[arg(long, default_value = "50000")]
    bound: usize,
}

impl Start {
    pub(super) async fn run(self) {
        let cluster = self.arena.cluster().await;
        cluster.create_all((0..self.bound).map(|index| workload::resident(index, self.arena.nodes))).await;
        let rivals = self.arena.rivals();
        let first_bind = async |rival: Rival| {
            cluster.create(pod("first").cpu("1")).await;
            let launched = Instant::now();
            let scheduler = rival.launch(&cluster).await;
            cluster.bound("first").await;
            let (seconds, usage) = (launched.elapsed().as_secs_f64(), scheduler.usage());
            cluster.delete("Pod", "first").await;
            [seconds, usage.cpu_seconds, usage.peak_mib]
        };
        let figures = self.arena.medians(&rivals, first_bind).await;

        println!("\n{} nodes and {} bound pods\n", self.arena.nodes, self.bound);
        let rows = rivals.iter().zip(&figures).map(|(rival, figures)| row(rival.name(), figures));
        table::print(["SCHEDULER", "SECONDS TO THE FIRST BIND", "CPU SECONDS", "PEAK MIB"], rows);
    }
}
