//! Creates and deletes pods, without and with many pods that cannot fit.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::future::join;
use futures::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::bare::IN_FLIGHT;
use super::schedulers::{Comparison, Launched, Scheduler, row};
use super::stopwatch::{Stopwatch, events_written};
use super::workload;
use crate::{Cluster, pod, table};

/// How many of the short-lived pods exist at one time.
const ALIVE: usize = 64;
/// The time limit of a run. Beside many unschedulable pods a scheduler may bind almost nothing, and its rate is
/// then measured over this time.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const IDLE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Crowd {
    #[command(flatten)]
    comparison: Comparison,
    /// How many pods cannot fit. Each requests a different amount that would fit an empty node, so any deletion
    /// retries it.
    #[arg(long, default_value = "5000")]
    waiting: usize,
    /// The crowd's priority. Above 0 it outranks the passing pods, and searches for victims in vain.
    #[arg(long, default_value = "0")]
    priority: i32,
    #[arg(long, default_value = "2000")]
    pods: NonZeroUsize,
}

impl Crowd {
    pub(super) async fn run(self) {
        let (mut cluster, nodes, pods) =
            (self.comparison.cluster().await, self.comparison.nodes, self.pods.get());
        let tenant = |index| {
            pod(&format!("tenant-{index}")).cpu("8").priority(self.priority).on(&workload::node_name(index))
        };
        cluster.create_all((0..nodes.get()).map(tenant)).await;
        let (backup, schedulers) = (cluster.back_up().await, self.comparison.schedulers());
        let rates = async |scheduler: Scheduler| {
            cluster.restore(&backup).await;
            let scheduler = scheduler.launch(&cluster).await;
            churn(&cluster, 0..1, Duration::MAX).await;
            let alone = churn(&cluster, 1..1 + pods, Duration::MAX).await;
            let giant = |index| {
                pod(&format!("giant-{index}"))
                    .cpu(&format!("{}m", 25_000 + index % 7000))
                    .priority(self.priority)
            };
            cluster.create_all((0..self.waiting).map(giant)).await;
            events_written(&cluster, 1 + pods + self.waiting).await;
            let beside = churn(&cluster, 1 + pods..1 + 2 * pods, TIME_LIMIT).await;
            events_written(&cluster, 1 + 2 * pods + self.waiting).await;
            [alone, beside, 100.0 * beside / alone, idle_percent(&scheduler).await]
        };
        let figures = self.comparison.medians(&schedulers, rates).await;

        println!(
            "\n{pods} pods come and go on {nodes} nodes, without and with {} that cannot fit\n",
            self.waiting
        );
        let rows = schedulers.iter().zip(&figures).map(|(scheduler, figures)| row(scheduler.name(), figures));
        table::print(
            ["SCHEDULER", "PODS/S WITHOUT", "PODS/S WITH", "% KEPT", "% OF A CORE AFTERWARDS"],
            rows,
        );
    }
}

async fn idle_percent(scheduler: &Launched) -> f64 {
    // Lets the scheduler finish the retries that the last deletions caused.
    sleep(IDLE).await;
    let before = scheduler.usage().cpu_seconds;
    sleep(IDLE).await;
    100.0 * (scheduler.usage().cpu_seconds - before) / IDLE.as_secs_f64()
}

/// Creates each pod, and deletes it once it is bound. No two share a name or their labels, and each app spreads
/// by a selector of its own. Returns pods per second.
pub(super) async fn churn(cluster: &Cluster, pods: Range<usize>, limit: Duration) -> f64 {
    let departed = Cell::new(0u32);
    let (stopwatch, room, began) = (Stopwatch::start(cluster).await, Semaphore::new(ALIVE), Instant::now());
    let arrivals = stream::iter(pods.clone()).for_each_concurrent(IN_FLIGHT, async |index| {
        room.acquire().await.expect("it is never closed").forget();
        cluster.create(workload::Workload::Spreading.replica(index).label("run", &index.to_string())).await;
    });
    let bound = stream::unfold(stopwatch, async |mut watch| Some((watch.next_bound().await, watch)));
    let departures = bound.take(pods.len()).for_each_concurrent(IN_FLIGHT, async |name| {
        cluster.delete("Pod", &name).await;
        departed.update(|count| count + 1);
        room.add_permits(1);
    });
    _ = timeout(limit, join(arrivals, departures)).await;
    f64::from(departed.get()) / began.elapsed().as_secs_f64()
}
