//! The time from creation to bound, for pods that arrive at a steady rate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::sleep;

use super::schedulers::{Comparison, Scheduler, quantile, row};
use super::stopwatch::Stopwatch;
use super::workload;
use crate::{Cluster, table};

#[derive(clap::Args)]
pub struct Steady {
    #[command(flatten)]
    comparison: Comparison,
    #[arg(long, default_value = "100")]
    per_second: NonZeroU32,
    #[arg(long, default_value = "1000")]
    pods: NonZeroUsize,
}

impl Steady {
    pub(super) async fn run(self) {
        let (cluster, schedulers, mut next) =
            (self.comparison.cluster().await, self.comparison.schedulers(), 0);
        let latencies = async |scheduler: Scheduler| {
            let _scheduler = scheduler.launch(&cluster).await;
            // The first pod waits for the scheduler to start.
            self.millis_to_bind(&cluster, next..next + 1).await;
            let millis = self.millis_to_bind(&cluster, next + 1..next + 1 + self.pods.get()).await;
            next += 1 + self.pods.get();
            [0.5, 0.99].map(|share| quantile(millis.iter().copied(), share))
        };
        let figures = self.comparison.medians(&schedulers, latencies).await;

        println!(
            "\n{} pods, {} a second, onto {} nodes\n",
            self.pods, self.per_second, self.comparison.nodes
        );
        let rows = schedulers.iter().zip(&figures).map(|(scheduler, figures)| row(scheduler.name(), figures));
        table::print(["SCHEDULER", "P50 MS", "P99 MS"], rows);
    }

    async fn millis_to_bind(&self, cluster: &Cluster, pods: Range<usize>) -> Vec<f64> {
        let (mut stopwatch, created) = (Stopwatch::start(cluster).await, RefCell::new(HashMap::new()));
        let arrivals = join_all(pods.clone().zip(0..).map(async |(index, turn)| {
            sleep(Duration::from_secs(turn) / self.per_second.get()).await;
            created.borrow_mut().insert(workload::pod_name(index), Instant::now());
            cluster.create(workload::replica(index)).await;
        }));
        let binds = async {
            let mut millis = Vec::new();
            while millis.len() < pods.len() {
                let name = stopwatch.next_bound().await;
                millis.extend(created.borrow_mut().remove(&name).map(|at| at.elapsed().as_secs_f64() * 1e3));
            }
            millis
        };
        tokio::join!(binds, arrivals).0
    }
}
