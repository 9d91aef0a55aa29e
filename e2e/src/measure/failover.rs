//! How long a pod waits when the leader stops, the leader is killed, or the API server restarts.

use std::time::Instant;

use serde_json::json;

use super::schedulers::row;
use super::workload;
use crate::{Cluster, pod, table};

#[derive(clap::Args)]
pub struct Failover {
    #[arg(long, default_value = "500")]
    nodes: std::num::NonZeroUsize,
    #[arg(long, default_value = "5000")]
    bound: usize,
}

impl Failover {
    pub(super) async fn run(self) {
        let mut cluster = Cluster::private().await;
        cluster.create_all((0..self.nodes.get()).map(workload::worker)).await;
        cluster.create_all((0..self.bound).map(|index| workload::bound_replica(index, self.nodes))).await;
        let election = json!({"leaderElection": {"leaderElect": true, "resourceNamespace": "berth"}});
        let candidate = cluster.berth().settings(election);

        let (first, second) = (candidate.clone().start().await, candidate.clone().start().await);
        let stopped = Instant::now();
        first.terminate().await;
        let after_stop = row("the leader stops", &[seconds_to_bind(&cluster, "a", stopped).await]);

        let _third = candidate.start().await;
        let killed = Instant::now();
        second.kill().await;
        let after_kill = row("the leader is killed", &[seconds_to_bind(&cluster, "b", killed).await]);

        cluster.restart(|_| ()).await;
        let after_outage =
            row("the API server is back", &[seconds_to_bind(&cluster, "c", Instant::now()).await]);
        println!("\n{} nodes and {} bound pods\n", self.nodes, self.bound);
        table::print(["AFTER", "SECONDS TO THE NEXT BIND"], [after_stop, after_kill, after_outage]);
    }
}

async fn seconds_to_bind(cluster: &Cluster, name: &str, since: Instant) -> f64 {
    cluster.create(pod(name)).await;
    cluster.bound(name).await;
    since.elapsed().as_secs_f64()
}
