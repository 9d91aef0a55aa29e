//! Admits a node's pods one at a time, as a kubelet does.
//!
//! A kubelet handles the changes to its pods in order. So it admits a pod as that was when it was bound, and calls
//! the device plugin for it, even if the pod has been deleted or has failed since.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::bound_pod::BoundPod;
use super::machine::Host;
use super::node_agent::NodeAgent;
use super::{Grants, Order, audit, spec};

struct Rejection {
    reason: String,
    message: String,
}

impl Rejection {
    fn unexpected(cause: impl std::fmt::Display) -> Self {
        let message = format!("Pod was rejected: Allocate failed due to {cause:#}, which is unexpected");
        Self { reason: "UnexpectedAdmissionError".to_owned(), message }
    }
}

struct Kubelet {
    agent: Arc<NodeAgent>,
    client: Client,
    /// The node's allocatable extended resources. A pod's request for any other is skipped.
    allocatable: Vec<(String, u64)>,
    /// The tasks that set admitted pods to `Running`.
    starting: JoinSet<()>,
}

pub(super) async fn run(agent: Arc<NodeAgent>, client: Client) {
    let node = agent.machine.registered();
    let allocatable = node["status"]["allocatable"].as_object().into_iter().flatten();
    let allocatable = allocatable
        .filter(|(name, _)| name.contains('/'))
        .map(|(name, amount)| (name.clone(), spec::whole_number(amount.as_str().unwrap_or_default())))
        .collect();
    let mut kubelet = Kubelet { agent, client, allocatable, starting: JoinSet::new() };
    loop {
        for pod in kubelet.next_batch().await {
            kubelet.until_released().await;
            kubelet.admit(pod).await;
        }
    }
}

impl Kubelet {
    async fn next_batch(&self) -> Vec<Arc<Pod>> {
        let NodeAgent { queue, machine, .. } = &*self.agent;
        drop(queue.subscribe().wait_for(|queue| !queue.pods.is_empty()).await);
        pause(machine.batch_window).await;
        self.until_released().await;
        let mut batch = Vec::new();
        queue.send_modify(|queue| batch.append(&mut queue.pods));
        match machine.order {
            Order::Bind => {}
            Order::Creation => batch.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any())),
            Order::Reverse => batch.reverse(),
        }
        batch
    }

    async fn until_released(&self) {
        drop(self.agent.queue.subscribe().wait_for(|queue| !queue.held).await);
    }

    async fn admit(&mut self, pod: Arc<Pod>) {
        let (agent, started) = (self.agent.clone(), Instant::now());
        let machine = &agent.machine;
        // Set if the test injected a plugin failure. The pod's rejection is then expected, and is no fault.
        let mut is_expected = false;
        let outcome = match self.check_room(&pod) {
            Ok(()) => self.allocate(&pod, &mut is_expected).await,
            Err(rejection) => Err(rejection),
        };
        let answered = Instant::now();
        self.bound_pod(&pod, |bound_pod| bound_pod.awaits_plugin = false);

        let mut faults = Vec::new();
        match &outcome {
            Ok(grants) => {
                let holds =
                    grants.iter().map(|(name, grant)| (name.clone(), grant.devices.clone())).collect();
                self.bound_pod(&pod, |bound_pod| bound_pod.holds = holds);
                if !is_expected {
                    faults = audit::admission(machine, &pod, grants, &agent.state().bound_pods);
                }
                // A container that was handed no device cannot start.
                let can_start = grants.values().all(|grant| !grant.devices.is_empty());
                let runs_after = can_start.then_some(machine.pending_for);
                self.starting.spawn(start(self.client.clone(), pod.clone(), runs_after));
            }
            Err(Rejection { reason, message }) => {
                let status = json!({"phase": "Failed", "reason": reason, "message": message});
                if set_status(&self.client, &pod, status).await && !is_expected {
                    faults.push(audit::rejection(&pod, message));
                }
            }
        }

        let state = &mut *agent.state();
        state.faults.append(&mut faults);
        state.work.pods += 1;
        state.work.busy += answered - started;
        state.work.last_answer = Some(answered);
        if let Some(bound_pod) = state.bound_pods.get_mut(spec::uid(&pod)) {
            bound_pod.verdict = Some(outcome.map_err(|rejection| rejection.message));
        }
    }

    fn check_room(&self, pod: &Pod) -> Result<(), Rejection> {
        let state = self.agent.state();
        let admitted = state.bound_pods.values().filter(|it| matches!(it.verdict, Some(Ok(_))));
        let active: Vec<&Pod> = admitted.map(|it| &*it.pod).filter(|pod| !spec::is_finished(pod)).collect();
        for (resource, allocatable) in &self.allocatable {
            let needs = |pod: &Pod| spec::peak(pod, |container| spec::limit(container, resource));
            let requested = needs(pod);
            let available = allocatable.saturating_sub(active.iter().copied().map(needs).sum());
            if requested > available {
                let numbers = format!("{resource}. Requested: {requested}, Available: {available}");
                return Err(if *resource == self.agent.machine.resource {
                    Rejection::unexpected(format!("requested number of devices unavailable for {numbers}"))
                } else {
                    let message = format!("Pod was rejected: Node didn't have enough resource: {numbers}");
                    Rejection { reason: format!("OutOf{resource}"), message }
                });
            }
        }
        Ok(())
    }

    /// Calls `Allocate` once per container, until the first error. A call gives a count of devices, and names no
    /// pod.
    async fn allocate(&self, pod: &Pod, is_expected: &mut bool) -> Result<Grants, Rejection> {
        let machine = &self.agent.machine;
        let mut grants = Grants::new();
        for container in spec::callers(pod, &machine.resource) {
            pause(machine.answer_delay).await;
            self.bound_pod(pod, |bound_pod| bound_pod.awaits_plugin = false);
            let host = Host { machine, client: &self.client, failure: self.agent.state().failure };
            *is_expected |= host.failure.is_some_and(|failure| failure.rejects_the_pod());
            let grant = machine.plugin.allocate(&host, spec::limit(container, &machine.resource)).await;
            grants.insert(container.name.clone(), grant.map_err(Rejection::unexpected)?);
        }
        Ok(grants)
    }

    fn bound_pod<T>(&self, pod: &Pod, visit: impl FnOnce(&mut BoundPod) -> T) -> Option<T> {
        self.agent.state().bound_pods.get_mut(spec::uid(pod)).map(visit)
    }
}

/// Sleeps, unless the duration is zero: even that would wait for a timer tick.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

/// Reports that the pod was admitted, and later that it runs.
async fn start(client: Client, pod: Arc<Pod>, runs_after: Option<Duration>) {
    if runs_after != Some(Duration::ZERO) {
        set_status(&client, &pod, json!({})).await;
    }
    if let Some(delay) = runs_after {
        pause(delay).await;
        set_status(&client, &pod, json!({"phase": "Running"})).await;
    }
}

/// Sets a `Pending` pod's status, which always has a start time. Returns false if the test deleted, replaced or
/// changed the pod meanwhile, or if the pod is too large to be written.
async fn set_status(client: &Client, pod: &Pod, mut status: Value) -> bool {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    loop {
        let now = pods.get_opt(&pod.name_any()).await.expect("the kubelet reads its pod");
        let Some(now) = now.filter(|now| now.uid() == pod.uid() && spec::is_pending(now)) else {
            return false;
        };
        if now.status.as_ref().is_none_or(|status| status.start_time.is_none()) {
            status["startTime"] = format!("{:.0}", Timestamp::now()).into();
        }
        let patch = json!({"metadata": {"resourceVersion": now.resource_version()}, "status": status});
        match pods.patch_status(&pod.name_any(), &Default::default(), &Patch::Merge(patch)).await {
            Ok(_) => return true,
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 404 | 409) => {}
            Err(kube::Error::Api(refusal)) if refusal.code == 422 => return false,
            Err(error) => panic!("the kubelet cannot write the status of {}: {error}", spec::title(pod)),
        }
    }
}
