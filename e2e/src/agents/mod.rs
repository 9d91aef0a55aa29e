//! Simulated kubelets and device plugins, which work against the real API server.
//!
//! ```text
//! let agents = Agents::start(&cluster, [nvidia("n1", NvidiaVersion::V2_9).cards(8, 16000)]).await;
//! cluster.create(pod("a").resource("nvidia.com/gpu", "1")).await;
//! assert_eq!(agents.admitted("a").await["main"].devices[0].memory, 16000);
//! agents.assert_sound().await;
//! ```
//!
//! The plugins are as credulous as the real ones: they hand out whatever the annotations say, to whichever
//! container calls. A separate audit, which knows the caller, records each [`Fault`]. None of this shares
//! code with the scheduler, so a mistake in one of its codecs cannot cancel out.
//!
//! ```text
//! one pod watch ─► station (per node) ─► kubelet ─Allocate─► plugin ─► API server
//!                     ▲ faults              └─► audit
//! ```

mod audit;
mod grpc;
mod kubelet;
mod machine;
mod plugins;
mod socket;
mod spec;
mod station;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use audit::{Fault, FaultKind};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
pub use machine::{Card, Machine, Order};
pub use plugins::gpushare::{GpuShareVersion, Unit, gpushare};
pub(crate) use plugins::hami::LOCK;
pub use plugins::hami::ascend::{AscendVersion, ascend};
pub use plugins::hami::chips::Chip;
pub use plugins::hami::nvidia::{NvidiaVersion, nvidia};
pub use plugins::{Device, Failure, Grant};
pub(crate) use socket::serve_to_kubelet;
use station::Station;
use tokio::task::JoinSet;

use crate::{Cluster, eventually};

/// What each container that asked for devices received, by the container's name.
pub type Grants = BTreeMap<String, Grant>;

type Stations = HashMap<String, Arc<Station>>;

/// The agents of some nodes. They stop when this is dropped.
///
/// A pod that is already past `Pending` when they first see it keeps the devices that its annotations name.
/// They never end a pod: a terminating one keeps its devices until the test deletes it.
pub struct Agents {
    client: Client,
    stations: Stations,
    _tasks: JoinSet<()>,
}

impl Agents {
    /// Creates the nodes, registered as their plugins would, and starts admitting the pods bound to them.
    pub async fn start(cluster: &Cluster, machines: impl IntoIterator<Item = Machine>) -> Self {
        let client = cluster.client();
        let stations: Stations = machines
            .into_iter()
            .map(|machine| (machine.name.clone(), Arc::new(Station::new(machine))))
            .collect();
        cluster.create_all(stations.values().flat_map(|station| station.machine.companion())).await;
        cluster.create_all(stations.values().map(|station| station.machine.registered())).await;

        let mut tasks = JoinSet::new();
        tasks.spawn(follow_pods(client.clone(), stations.clone()));
        for station in stations.values() {
            tasks.spawn(kubelet::run(station.clone(), client.clone()));
        }
        Self { client, stations, _tasks: tasks }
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
        self.stations[node].set_held(true);
    }

    /// Waits until this many pods have reached a held node's kubelet, counting any deleted since.
    pub async fn queued(&self, node: &str, pods: usize) {
        let inbox = &self.stations[node].inbox;
        eventually(&format!("{pods} pods to queue on {node}"), || async {
            inbox.borrow().pods.len() >= pods
        })
        .await;
    }

    /// Admits the pods that queued up, as one batch.
    pub fn release(&self, node: &str) {
        self.stations[node].set_held(false);
    }

    /// Makes the node's plugin fail until [`recover`](Self::recover). The pods that it costs are no fault.
    pub fn fail(&self, node: &str, failure: Failure) {
        self.stations[node].state().failure = Some(failure);
    }

    pub fn recover(&self, node: &str) {
        self.stations[node].state().failure = None;
    }

    /// Every breach of the contracts so far, followed by what is unfinished at this instant.
    pub async fn faults(&self) -> Vec<Fault> {
        // In this order, an admission that counts as over has its release and its faults seen too.
        let pods = Api::<Pod>::all(self.client.clone()).list(&Default::default()).await;
        let unfinished = audit::unfinished(&self.stations, &pods.expect("pods are listed").items);
        let nodes = Api::<Node>::all(self.client.clone()).list(&Default::default()).await;
        let nodes = nodes.expect("nodes are listed");
        let locks =
            nodes.iter().filter(|node| self.stations.contains_key(&node.name_any())).filter_map(audit::lock);
        let breaches = self.stations.values().flat_map(|station| station.state().faults.clone());
        breaches.chain(locks).chain(unfinished).collect()
    }

    /// Waits until every bound pod has been through admission and no lock or hold remains.
    /// Panics at the first breach of the contracts.
    pub async fn assert_sound(&self) {
        eventually("every hand-over to finish", || async {
            let faults = self.faults().await;
            assert!(
                faults.iter().all(|fault| fault.kind.can_pass()),
                "the contracts are broken: {faults:#?}"
            );
            if faults.is_empty() { Ok(()) } else { Err(format!("{faults:#?}")) }
        })
        .await;
    }

    pub(crate) fn work(&self) -> Work {
        self.stations.values().map(|station| station.state().work).fold(Work::default(), |sum, work| Work {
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
            let verdict = self.stations.get(spec::node(&pod)).and_then(|station| station.verdict(&pod));
            verdict.ok_or_else(|| format!("node {:?}, {}", spec::node(&pod), serde_json::json!(pod.status)))
        })
        .await
    }
}

/// What the kubelets have got through.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub(crate) pods: usize,
    /// The time spent inside admissions, answer delays included.
    pub(crate) busy: Duration,
    pub(crate) last_answer: Option<Instant>,
}

/// One watch for all nodes, so that the API server's cost does not grow with their number.
async fn follow_pods(client: Client, stations: Stations) {
    let mut events =
        watcher(Api::<Pod>::all(client), watcher::Config::default().fields("spec.nodeName!=")).boxed();
    let mut listed = HashSet::new();
    let observe = |pod: Pod| {
        if let Some(station) = stations.get(spec::node(&pod)) {
            station.observe(pod);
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
                for station in stations.values() {
                    station.state().residents.retain(|uid, _| listed.contains(uid));
                }
            }
            Ok(Event::Apply(pod)) => observe(pod),
            Ok(Event::Delete(pod)) => {
                if let Some(station) = stations.get(spec::node(&pod)) {
                    station.state().residents.remove(spec::uid(&pod));
                }
            }
            // The watcher resumes when polled again.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
