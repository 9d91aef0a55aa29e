//! Shared cards, against simulated kubelets and device plugins whose audit checks every hand-over.

mod annotation_room;
mod ascend;
mod gpushare;
mod handover;
mod mig;
mod nvidia;
mod recovery;
mod vendors;

use berth_e2e::agents::{Agents, Machine};
use berth_e2e::{Berth, Cluster, PodBuilder, pod};

const LOCK: &str = "hami.io/mutex.lock";

/// Berth, and the agents of these nodes.
async fn start(machines: impl IntoIterator<Item = Machine>) -> (Cluster, Agents, Berth) {
    let cluster = Cluster::lease().await;
    let agents = Agents::start(&cluster, machines).await;
    let berth = cluster.berth().start().await;
    (cluster, agents, berth)
}

fn gpu(mib: &str) -> [(&str, &str); 2] {
    [("nvidia.com/gpu", "1"), ("nvidia.com/gpumem", mib)]
}

fn slice(name: &str, mib: &str) -> PodBuilder {
    pod(name).container("app", &gpu(mib))
}
