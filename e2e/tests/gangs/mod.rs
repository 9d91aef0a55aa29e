//! Gangs and holds, with the real `berth` against a real API server and simulated device plugins.

mod dialects;
mod holds;
mod starting;

use berth_e2e::agents::{Agents, NvidiaVersion, nvidia};
use berth_e2e::{Cluster, PodBuilder, pod};
use serde_json::Value;

/// A pod that asks for this many MiB of one card.
fn slice(name: &str, memory: u32) -> PodBuilder {
    pod(name).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &memory.to_string())
}

/// A whole gang, named `gang-0` and so on.
fn gang(gang: &str, size: usize, member: impl Fn(&str) -> PodBuilder) -> Vec<PodBuilder> {
    (0..size).map(|rank| member(&format!("{gang}-{rank}")).in_gang(gang, size)).collect()
}

/// One node, `n1`, with cards of 16000 MiB.
async fn cards(cluster: &Cluster, count: usize) -> Agents {
    Agents::start(cluster, [nvidia("n1", NvidiaVersion::V2_9).cards(count, 16000)]).await
}

/// The reason of the pod's `PodScheduled` condition.
async fn reason(cluster: &Cluster, pod: &str) -> Value {
    cluster.get("Pod", pod).await["status"]["conditions"][0]["reason"].take()
}
