//! Bare Bindings, kube-scheduler and Berth each drain the same backlog, on a fresh control plane.

use std::num::NonZeroUsize;

use futures::{StreamExt, stream};
use kube::Api;
use serde_json::{Value, json};

use super::stopwatch::{Stopwatch, events_written};
use super::usage::Usage;
use super::workload::{self, Workload};
use super::{IN_FLIGHT, post_binding};
use crate::berth::binary;
use crate::process::Process;
use crate::{Cluster, table};

#[derive(clap::Args)]
pub struct Race {
    #[arg(long, default_value = "5000")]
    nodes: NonZeroUsize,
    #[arg(long, default_value = "10000")]
    pods: NonZeroUsize,
    #[arg(long, value_enum, default_value = "plain")]
    workload: Workload,
    /// Leave out bare Bindings and kube-scheduler.
    #[arg(long)]
    alone: bool,
}

struct Lap {
    /// From launch to the last bind.
    seconds: f64,
    events: usize,
    /// Until its events were written. The bare client runs inside this process, and has none.
    usage: Option<Usage>,
}

impl Race {
    pub(super) async fn run(self) {
        binary::path().await;
        let header = ["CONTENDER", "SECONDS", "PODS/S", "EVENTS", "CPU SECONDS", "PEAK MIB"];
        if self.alone {
            return table::print(header, [self.row("berth", &self.berth().await)]);
        }
        let (bare, upstream, berth) = (self.bare().await, self.kube_scheduler().await, self.berth().await);

        println!("\n{} pods onto {} nodes\n", self.pods, self.nodes);
        let laps = [("bare Bindings", &bare), ("kube-scheduler", &upstream), ("berth", &berth)];
        table::print(header, laps.map(|(name, lap)| self.row(name, lap)));

        let [theirs, ours] = [&upstream, &berth].map(|lap| lap.usage.expect("a scheduler is a process"));
        println!(
            "\nBerth binds at {:.0}% of the rate of bare Bindings.",
            100.0 * bare.seconds / berth.seconds
        );
        println!(
            "Against kube-scheduler: {:.1} times the rate, 1/{:.1} of the CPU, 1/{:.1} of the memory.",
            upstream.seconds / berth.seconds,
            theirs.cpu_seconds / ours.cpu_seconds,
            theirs.peak_mib / ours.peak_mib,
        );
    }

    /// The floor: decides nothing, reads nothing and writes no events.
    async fn bare(&self) -> Lap {
        let cluster = self.backlog("bare Bindings").await;
        let pods = Api::default_namespaced(cluster.client_as_berth().await);
        let stopwatch = Stopwatch::start(&cluster).await;
        let bind = async |index| {
            let (pod, node) = (workload::pod_name(index), workload::node_name(index % self.nodes));
            post_binding(&pods, &pod, &node, Value::Null).await;
        };
        let binds = stream::iter(0..self.pods.get()).for_each_concurrent(IN_FLIGHT, bind);
        let (time, ()) = tokio::join!(stopwatch.until_bound(self.pods.get()), binds);
        Lap { seconds: time.as_secs_f64(), events: 0, usage: None }
    }

    async fn kube_scheduler(&self) -> Lap {
        let cluster = self.backlog("kube-scheduler").await;
        let stopwatch = Stopwatch::start(&cluster).await;
        let scheduler = cluster.kube_scheduler(&json!({}), &[]);
        self.lap(&cluster, stopwatch, &scheduler.0).await
    }

    async fn berth(&self) -> Lap {
        let cluster = self.backlog("berth").await;
        let stopwatch = Stopwatch::start(&cluster).await;
        let berth = cluster.berth().spawn().await;
        self.lap(&cluster, stopwatch, &berth.process).await
    }

    async fn backlog(&self, contender: &str) -> Cluster {
        eprintln!("{contender}: creating {} nodes and {} pods", self.nodes, self.pods);
        let cluster = Cluster::private().await;
        cluster.create_all((0..self.nodes.get()).map(workload::worker)).await;
        cluster.create_all((0..self.pods.get()).map(|index| self.workload.replica(index))).await;
        eprintln!("{contender}: binding");
        cluster
    }

    async fn lap(&self, cluster: &Cluster, stopwatch: Stopwatch, scheduler: &Process) -> Lap {
        let seconds = stopwatch.until_bound(self.pods.get()).await.as_secs_f64();
        let events = events_written(cluster, self.pods.get()).await;
        Lap { seconds, events, usage: Some(Usage::of(scheduler)) }
    }

    fn row(&self, name: &str, lap: &Lap) -> [String; 6] {
        [
            name.to_owned(),
            format!("{:.2}", lap.seconds),
            format!("{:.0}", self.pods.get() as f64 / lap.seconds),
            lap.events.to_string(),
            lap.usage.map_or("-".into(), |usage| format!("{:.2}", usage.cpu_seconds)),
            lap.usage.map_or("-".into(), |usage| format!("{:.0}", usage.peak_mib)),
        ]
    }
}
