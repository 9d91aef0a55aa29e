//! Production conditions: rotated credentials, outages, failover and other schedulers.

mod credentials;
mod election;
mod forward_proxy;
mod kubeconfig;
mod other_servers;
mod outages;
mod sharing;
mod stalls;

use berth_e2e::agents::{Agents, NvidiaVersion, nvidia};
use berth_e2e::{Cluster, PodBuilder, pod};

/// A node `n1` with one card of 16000 MiB.
async fn one_card(cluster: &Cluster) -> Agents {
    Agents::start(cluster, [nvidia("n1", NvidiaVersion::V2_9)]).await
}

fn slice(name: &str, mib: &str) -> PodBuilder {
    pod(name).container("app", &[("nvidia.com/gpu", "1"), ("nvidia.com/gpumem", mib)])
}
