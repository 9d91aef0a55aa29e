//! Pods that come and go: beside a crowd that cannot fit, and for long enough to show a leak.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::future::join;
use futures::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::rivals::{Arena, Launched, Rival, row};
use super::stopwatch::{Stopwatch, events_written};
use super::{IN_FLIGHT, workload};
use crate::{Cluster, pod, table};

/// How many of the passing pods exist at one time.
const ALIVE: usize = 64;
/// Beside the crowd, a scheduler may bind next to nothing. Its rate is then that of this long.
const PATIENCE: Duration = Duration::from_secs(60);
const IDLE: Duration = Duration::from_secs(5);
const SOAK_SAMPLES: usize = 10;

#[derive(clap::Args)]
pub struct Crowd {
    #[command(flatten)]
    arena: Arena,
    /// Each asks for a different amount, which would fit an empty node. So any departure could help it.
    #[arg(long, default_value = "5000")]
    waiting: usize,
    #[arg(long, default_value = "2000")]
    pods: NonZeroUsize,
}

impl Crowd {
    pub(super) async fn run(self) {
        let (mut cluster, nodes, pods) = (self.arena.cluster().await, self.arena.nodes, self.pods.get());
        let tenant = |index| pod(&format!("tenant-{index}")).cpu("8").on(&workload::node_name(index));
        cluster.create_all((0..nodes.get()).map(tenant)).await;
        let (backup, rivals) = (cluster.back_up().await, self.arena.rivals());
        let rates = async |rival: Rival| {
            cluster.restore(&backup).await;
            let scheduler = rival.launch(&cluster).await;
            churn(&cluster, 0..1, Duration::MAX).await;
            let alone = churn(&cluster, 1..1 + pods, Duration::MAX).await;
            let giant = |index| pod(&format!("giant-{index}")).cpu(&format!("{}m", 25_000 + index % 7000));
            cluster.create_all((0..self.waiting).map(giant)).await;
            events_written(&cluster, 1 + pods + self.waiting).await;
            let beside = churn(&cluster, 1 + pods..1 + 2 * pods, PATIENCE).await;
            events_written(&cluster, 1 + 2 * pods + self.waiting).await;
            [alone, beside, 100.0 * beside / alone, idle_percent(&scheduler).await]
        };
        let figures = self.arena.medians(&rivals, rates).await;

        println!(
            "\n{pods} pods come and go on {nodes} nodes, without and with {} that cannot fit\n",
            self.waiting
        );
        let rows = rivals.iter().zip(&figures).map(|(rival, figures)| row(rival.name(), figures));
        table::print(
            ["SCHEDULER", "PODS/S WITHOUT", "PODS/S WITH", "% KEPT", "% OF A CORE AFTERWARDS"],
            rows,
        );
    }
}

async fn idle_percent(scheduler: &Launched) -> f64 {
    // The last departures still have pods to wake.
    sleep(IDLE).await;
    let before = scheduler.usage().cpu_seconds;
    sleep(IDLE).await;
    100.0 * (scheduler.usage().cpu_seconds - before) / IDLE.as_secs_f64()
}

#[derive(clap::Args)]
pub struct Soak {
    #[arg(long, default_value = "200000")]
    pods: usize,
}

impl Soak {
    pub(super) async fn run(self) {
        let cluster = Cluster::private().await;
        cluster.create_all((0..100).map(workload::worker)).await;
        let berth = Rival::Berth.launch(&cluster).await;
        let step = self.pods / SOAK_SAMPLES;
        for first in (0..SOAK_SAMPLES).map(|sample| sample * step) {
            let rate = churn(&cluster, first..first + step, Duration::MAX).await;
            println!("{} pods, {rate:.0} a second: peak {:.1} MiB", first + step, berth.usage().peak_mib);
        }
    }
}

/// Creates each pod, and deletes it once it is bound. No two share a name or their labels, and each app spreads
/// by a selector of its own. Returns pods per second.
async fn churn(cluster: &Cluster, pods: Range<usize>, limit: Duration) -> f64 {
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
