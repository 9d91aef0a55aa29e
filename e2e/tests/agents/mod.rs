//! Tests the simulated node agents. The test acts as the scheduler: correctly, and then with each fault.

mod ascend;
mod gpushare;
mod nvidia;

use std::time::Duration;

use berth_e2e::agents::{Agents, FaultKind, Machine};
use berth_e2e::{Cluster, PodBuilder, eventually};
use serde_json::{Value, json};

const LOCK: &str = "hami.io/mutex.lock";
const FOR_EVER: Duration = Duration::from_secs(3600);

/// A cluster with one node, `n`, whose scheduler is the test.
struct ManualScheduler {
    agents: Agents,
    cluster: Cluster,
}

impl ManualScheduler {
    async fn on(machine: Machine) -> Self {
        let cluster = Cluster::lease().await;
        Self { agents: Agents::start(&cluster, [machine]).await, cluster }
    }

    async fn lock(&self, pod: &str) {
        let lock = format!("2024-12-07T08:24:26Z,default,{pod}");
        self.cluster.patch("Node", "n", json!({"metadata": {"annotations": {LOCK: lock}}})).await;
    }

    /// Creates and binds a pod, and leaves the lock alone.
    async fn bind(&self, pod: PodBuilder, annotations: Value) {
        let pod = self.cluster.create(pod).await;
        self.cluster.bind(pod["metadata"]["name"].as_str().unwrap(), "n", annotations).await;
    }

    async fn lock_and_bind(&self, pod: PodBuilder, annotations: Value) {
        self.lock(json!(pod)["metadata"]["name"].as_str().unwrap()).await;
        self.bind(pod, annotations).await;
    }

    async fn annotation(&self, kind: &str, name: &str, key: &str) -> Value {
        self.cluster.get(kind, name).await["metadata"]["annotations"][key].take()
    }

    /// The faults, once every bound pod has been through admission.
    async fn faults(&self) -> Vec<FaultKind> {
        eventually("the admissions", || async {
            let kinds: Vec<_> = self.agents.faults().await.iter().map(|fault| fault.kind).collect();
            (!kinds.contains(&FaultKind::AwaitsAdmission)).then_some(kinds)
        })
        .await
    }

    async fn catches(&self, kind: FaultKind) {
        assert!(self.faults().await.contains(&kind), "{kind:?} is not in {:#?}", self.agents.faults().await);
    }
}

fn hami(family: &str, list: &str) -> Value {
    json!({
        "hami.io/vgpu-node": "n",
        "hami.io/vgpu-time": "1733559866",
        "hami.io/bind-time": "1733559866",
        "hami.io/bind-phase": "allocating",
        format!("hami.io/{family}-devices-to-allocate"): list,
        format!("hami.io/{family}-devices-allocated"): list,
    })
}
