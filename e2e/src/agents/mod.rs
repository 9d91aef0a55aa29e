//! Simulated kubelets and device plugins, which work against the real API server.
//!
//! ```text
//! let agents = Agents::start(&cluster, [nvidia("n1", NvidiaVersion::V2_9).cards(8, 16000)]).await;
//! cluster.create(pod("a").resource("nvidia.com/gpu", "1")).await;
//! assert_eq!(agents.admitted("a").await["main"].devices[0].memory, 16000);
//! agents.assert_sound().await;
//! ```
//!
//! Like the real plugins, these hand out whatever the annotations say, to whichever container calls. A separate
//! audit, which knows the caller, records each [`Fault`]. None of this shares code with the scheduler, so the same
//! encoding mistake cannot be made on both sides.
//!
//! ```text
//! one pod watch ─► NodeAgent per node ─► kubelet ─Allocate─► plugin ─► API server
//!                     ▲ faults              └─► audit
//! ```

mod audit;
mod bound_pod;
mod grant;
mod grpc;
mod kubelet;
mod machine;
mod node_agent;
mod plugins;
mod socket;
mod spec;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use audit::{Fault, FaultKind};
use futures::StreamExt;
pub use grant::{Device, Failure, Grant, Grants};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
pub use machine::{Card, Machine, Order};
use node_agent::{NodeAgent, Work};
pub use plugins::gpushare::{GpuShareVersion, Unit, gpushare};
pub(crate) use plugins::hami::LOCK;
pub use plugins::hami::ascend::{AscendVersion, ascend};
pub use plugins::hami::chips::Chip;
pub use plugins::hami::mig::{mig, mig_device_config};
pub use plugins::hami::nvidia::{NvidiaVersion, nvidia};
pub use plugins::hami::vendors::Vendor;
pub(crate) use socket::serve_to_kubelet;
use tokio::task::JoinSet;

use crate::{Cluster, eventually};

type NodeAgents = HashMap<String, Arc<NodeAgent>>;

/// The agents of some nodes. They stop when this is dropped.
///
/// A pod that is already past `Pending` when they first see it keeps the devices that its annotations name.
/// They never end a pod: a terminating one keeps its devices until the test deletes it.
pub struct Agents {
    client: Client,
    agents: NodeAgents,
    _tasks: JoinSet<()>,
}

impl Agents {
    /// Creates the nodes, registered as their plugins would, and starts admitting the pods bound to them.
    pub async fn start(cluster: &Cluster, machines: impl IntoIterator<Item = Machine>) -> Self {
        let client = cluster.client();
        let agents: NodeAgents = machines
            .into_iter()
            .map(|machine| (machine.name.clone(), Arc::new(NodeAgent::new(machine))))
            .collect();
        cluster.create_all(agents.values().flat_map(|agent| agent.machine.extra_object())).await;
        cluster.create_all(agents.values().map(|agent| agent.machine.registered())).await;

        let mut tasks = JoinSet::new();
        tasks.spawn(follow_pods(client.clone(), agents.clone()));
        for agent in agents.values() {
            tasks.spawn(kubelet::run(agent.clone(), client.clone()));
        }
        Self { client, agents, _tasks: tasks }
    }

    /// Waits until the pod is admitted, and returns what its containers received.
    pub async fn admitted(&self, pod: &str) -> Grants {
        self.verdict(pod).await.unwrap_or_else(|message| panic!("pod {pod} was rejected: {message}"))
    }

    /// Waits until the pod fails admission, and returns the kubelet's message.
    pub async fn rejected(&self, pod: &str) -> String {
        self.verdict(pod).await.expect_err("the pod should have been rejected")
    }

    /// Admits nothing more on the node until [`release`](Self::release).
    pub fn hold(&self, node: &str) {
        self.agents[node].set_held(true);
    }

    /// Waits until this many pods have reached a held node's kubelet, counting any deleted since.
    pub async fn queued(&self, node: &str, pods: usize) {
        let queue = &self.agents[node].queue;
        eventually(&format!("{pods} pods to queue on {node}"), || async {
            queue.borrow().pods.len() >= pods
        })
        .await;
    }

    /// Admits the pods that queued up, as one batch.
    pub fn release(&self, node: &str) {
        self.agents[node].set_held(false);
    }

    /// Makes the node's plugin fail until [`recover`](Self::recover). Pods rejected because of it are not faults.
    pub fn fail(&self, node: &str, failure: Failure) {
        self.agents[node].state().failure = Some(failure);
    }

    pub fn recover(&self, node: &str) {
        self.agents[node].state().failure = None;
    }

    /// Every fault so far, followed by the hand-overs that are unfinished now.
    pub async fn faults(&self) -> Vec<Fault> {
        // Reads pods first, so that a finished admission's lock release and faults are seen too.
        let pods = Api::<Pod>::all(self.client.clone()).list(&Default::default()).await;
        let awaits_admission =
            |pod: &Pod| self.agents.get(spec::node(pod)).is_some_and(|agent| agent.verdict(pod).is_none());
        let unfinished = audit::unfinished(&pods.expect("pods are listed").items, awaits_admission);
        let nodes = Api::<Node>::all(self.client.clone()).list(&Default::default()).await;
        let nodes = nodes.expect("nodes are listed");
        let locks =
            nodes.iter().filter(|node| self.agents.contains_key(&node.name_any())).filter_map(audit::lock);
        let faults = self.agents.values().flat_map(|agent| agent.state().faults.clone());
        faults.chain(locks).chain(unfinished).collect()
    }

    /// Waits until every bound pod has been through admission, no node is locked and no pod waits without cause.
    /// Panics at the first fault.
    pub async fn assert_sound(&self) {
        eventually("every hand-over to finish", || async {
            let faults = self.faults().await;
            assert!(
                faults.iter().all(|fault| fault.kind.is_transient()),
                "the contracts are broken: {faults:#?}"
            );
            if faults.is_empty() { Ok(()) } else { Err(format!("{faults:#?}")) }
        })
        .await;
    }

    pub(crate) fn work(&self) -> Work {
        self.agents.values().map(|agent| agent.state().work).fold(Work::default(), |sum, work| Work {
            pods: sum.pods + work.pods,
            busy: sum.busy + work.busy,
            last_answer: sum.last_answer.max(work.last_answer),
        })
    }

    async fn verdict(&self, pod: &str) -> Result<Grants, String> {
        let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        eventually(&format!("pod {pod} to go through admission"), || async {
            let pod = pods.get(name).await.map_err(|error| error.to_string())?;
            let verdict = self.agents.get(spec::node(&pod)).and_then(|agent| agent.verdict(&pod));
            verdict.ok_or_else(|| format!("node {:?}, {}", spec::node(&pod), serde_json::json!(pod.status)))
        })
        .await
    }
}

/// Passes bound pods to their node's agent. One watch serves all nodes, to keep the API server's load constant.
async fn follow_pods(client: Client, agents: NodeAgents) {
    let mut events =
        watcher(Api::<Pod>::all(client), watcher::Config::default().fields("spec.nodeName!=")).boxed();
    let mut listed = HashSet::new();
    let observe = |pod: Pod| {
        if let Some(agent) = agents.get(spec::node(&pod)) {
            agent.observe(pod);
        }
    };
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => {
                listed.extend(pod.uid());
                observe(pod);
            }
            Ok(Event::InitDone) => {
                for agent in agents.values() {
                    agent.state().bound_pods.retain(|uid, _| listed.contains(uid));
                }
            }
            Ok(Event::Apply(pod)) => observe(pod),
            Ok(Event::Delete(pod)) => {
                if let Some(agent) = agents.get(spec::node(&pod)) {
                    agent.state().bound_pods.remove(spec::uid(&pod));
                }
            }
            // The watcher resumes when polled again.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
