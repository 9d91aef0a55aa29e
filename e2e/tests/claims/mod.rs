//! Dynamic Resource Allocation, with the real claim controller. These tests need Kubernetes 1.34.

mod allocating;
mod giving_back;
mod operating;

use berth_e2e::claims::{self, BY_DRIVER, class, devices_of, gpu, slice};
use berth_e2e::{Cluster, Component, eventually, node, programs};
use serde_json::Value;

/// A cluster with the class, a node `n1`, `n2`, ... for each number of devices, and the claim controller.
/// `None` on an older Kubernetes.
async fn start(sizes: &[usize]) -> Option<(Cluster, Component)> {
    if !programs::has_since(34, "the stable API for claims") {
        return None;
    }
    let cluster = Cluster::lease_with_device_features().await;
    let machines = sizes.iter().enumerate().flat_map(|(at, &size)| {
        let name = format!("n{}", at + 1);
        [node(&name).into(), slice(&name, (0..size).map(gpu))]
    });
    cluster.create_all(machines.chain([class()])).await;
    let controller = cluster.controllers(claims::CONTROLLERS);
    Some((cluster, controller))
}

async fn devices(cluster: &Cluster, claim: &str) -> Vec<String> {
    devices_of(&cluster.get("ResourceClaim", claim).await)
}

/// Waits until a claim has these devices, and returns it.
async fn has_devices(cluster: &Cluster, claim: &str, expected: &[&str]) -> Value {
    eventually(&format!("claim {claim} to have {expected:?}"), || async {
        let claim = cluster.get("ResourceClaim", claim).await;
        if devices_of(&claim) == expected { Ok(claim) } else { Err(claim["status"].clone()) }
    })
    .await
}

/// Checks every allocation, and returns how many there are.
async fn audit(cluster: &Cluster) -> usize {
    claims::audit(cluster, BY_DRIVER).await
}
