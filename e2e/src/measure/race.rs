//! Bare Bindings, kube-scheduler and Berth each drain the same backlog, from the same backup of etcd.

use std::num::NonZeroUsize;

use futures::{StreamExt, stream};
use kube::Api;
use serde_json::Value;

use super::bare::{IN_FLIGHT, post_binding};
use super::schedulers::{Comparison, Scheduler, row};
use super::stopwatch::{Stopwatch, events_written};
use super::usage::server_cpu_seconds;
use super::workload::{self, Workload};
use crate::{Cluster, table};

#[derive(clap::Args)]
pub struct Race {
    #[command(flatten)]
    comparison: Comparison,
    #[arg(long, default_value = "10000")]
    pods: NonZeroUsize,
    #[arg(long, value_enum, default_value = "plain")]
    workload: Workload,
}

impl Race {
    pub(super) async fn run(self) {
        let mut cluster = self.comparison.cluster().await;
        cluster.create_all((0..self.pods.get()).map(|index| self.workload.replica(index))).await;
        let backup = cluster.back_up().await;
        let bare = (!self.comparison.alone).then_some(None);
        let contenders: Vec<_> =
            bare.into_iter().chain(self.comparison.schedulers().into_iter().map(Some)).collect();
        let measure = async |contender| {
            cluster.restore(&backup).await;
            match contender {
                Some(scheduler) => self.measure(&cluster, scheduler).await,
                None => self.bare(&cluster).await,
            }
        };
        let laps = self.comparison.medians(&contenders, measure).await;

        println!("\n{} pods onto {} nodes\n", self.pods, self.comparison.nodes);
        let names = contenders.iter().map(|contender| contender.map_or("bare Bindings", Scheduler::name));
        let rows = names.zip(&laps).map(|(name, measure)| row(name, measure));
        table::print(
            ["CONTENDER", "PODS/S", "EVENTS", "CPU SECONDS", "PEAK MIB", "SERVER CPU SECONDS"],
            rows,
        );
        if let [[floor, ..], [their_rate, _, their_cpu, their_memory, _], [rate, _, cpu, memory, _]] =
            laps[..]
        {
            println!("\nBerth binds at {:.0}% of the rate of bare Bindings.", 100.0 * rate / floor);
            println!(
                "Against kube-scheduler: {:.1} times the rate, 1/{:.1} of the CPU, 1/{:.1} of the memory.",
                rate / their_rate,
                their_cpu / cpu,
                their_memory / memory,
            );
        }
    }

    /// The baseline: a client in this process that only posts Bindings. It decides nothing, reads nothing and
    /// writes no events.
    async fn bare(&self, cluster: &Cluster) -> [f64; 5] {
        let pods = Api::default_namespaced(cluster.client_as_berth().await);
        let (stopwatch, before) = (Stopwatch::start(cluster).await, server_cpu_seconds(cluster));
        let bind = async |index| {
            let (pod, node) = (workload::pod_name(index), workload::node_name(index % self.comparison.nodes));
            post_binding(&pods, &pod, &node, Value::Null).await;
        };
        let binds = stream::iter(0..self.pods.get()).for_each_concurrent(IN_FLIGHT, bind);
        let (time, ()) = tokio::join!(stopwatch.until_bound(self.pods.get()), binds);
        [
            self.pods.get() as f64 / time.as_secs_f64(),
            0.0,
            f64::NAN,
            f64::NAN,
            server_cpu_seconds(cluster) - before,
        ]
    }

    /// Measures one run. The rate and the server's CPU are from launch to the last Binding; the scheduler's CPU and
    /// memory, until the events are written too.
    async fn measure(&self, cluster: &Cluster, scheduler: Scheduler) -> [f64; 5] {
        let (stopwatch, before) = (Stopwatch::start(cluster).await, server_cpu_seconds(cluster));
        let scheduler = scheduler.launch(cluster).await;
        let time = stopwatch.until_bound(self.pods.get()).await;
        let server = server_cpu_seconds(cluster) - before;
        let events = events_written(cluster, self.pods.get()).await;
        let usage = scheduler.usage();
        [
            self.pods.get() as f64 / time.as_secs_f64(),
            events as f64,
            usage.cpu_seconds,
            usage.peak_mib,
            server,
        ]
    }
}
