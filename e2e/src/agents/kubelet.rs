//! Admits a node's pods one at a time, as a kubelet does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::plugins::Host;
use super::station::{Resident, Station};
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
    station: Arc<Station>,
    client: Client,
    /// The node's allocatable extended resources. A pod's request for any other is skipped.
    allocatable: Vec<(String, u64)>,
    /// Admitted pods on their way to `Running`.
    starting: JoinSet<bool>,
}

pub(super) async fn run(station: Arc<Station>, client: Client) {
    let node = station.machine.registered();
    let allocatable = node["status"]["allocatable"].as_object().into_iter().flatten();
    let allocatable = allocatable
        .filter(|(name, _)| name.contains('/'))
        .map(|(name, amount)| (name.clone(), spec::whole_number(amount.as_str().unwrap_or_default())))
        .collect();
    let mut kubelet = Kubelet { station, client, allocatable, starting: JoinSet::new() };
    loop {
        for pod in kubelet.next_batch().await {
            kubelet.unheld().await;
            if kubelet.resident(&pod, Resident::take_turn) == Some(true) {
                kubelet.admit(pod).await;
            }
        }
    }
}

impl Kubelet {
    async fn next_batch(&self) -> Vec<Arc<Pod>> {
        let Station { inbox, machine, .. } = &*self.station;
        drop(inbox.subscribe().wait_for(|inbox| !inbox.pods.is_empty()).await);
        pause(machine.batch_window).await;
        self.unheld().await;
        let mut batch = Vec::new();
        inbox.send_modify(|inbox| batch.append(&mut inbox.pods));
        match machine.order {
            Order::Bind => {}
            Order::Creation => batch.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any())),
            Order::Reverse => batch.reverse(),
        }
        batch
    }

    async fn unheld(&self) {
        drop(self.station.inbox.subscribe().wait_for(|inbox| !inbox.held).await);
    }

    async fn admit(&mut self, pod: Arc<Pod>) {
        let (station, started) = (self.station.clone(), Instant::now());
        let machine = &station.machine;
        // A test that breaks the plugin has itself to blame for the pod.
        let mut excused = false;
        let outcome = match self.check_room(&pod) {
            Ok(()) => self.allocate(&pod, &mut excused).await,
            Err(rejection) => Err(rejection),
        };
        let answered = Instant::now();
        self.resident(&pod, |resident| resident.awaits_plugin = false);

        let mut faults = Vec::new();
        match &outcome {
            Ok(grants) => {
                let holds =
                    grants.iter().map(|(name, grant)| (name.clone(), grant.devices.clone())).collect();
                self.resident(&pod, |resident| resident.holds = holds);
                if !excused {
                    faults = audit::admission(machine, &pod, grants, &station.state().residents);
                }
                // A container that was handed no device cannot start.
                if grants.values().all(|grant| !grant.devices.is_empty()) {
                    let status = json!({"phase": "Running"});
                    let running = set_status(self.client.clone(), pod.clone(), status, machine.pending_for);
                    self.starting.spawn(running);
                }
            }
            Err(Rejection { reason, message }) => {
                let status = json!({"phase": "Failed", "reason": reason, "message": message});
                if set_status(self.client.clone(), pod.clone(), status, Duration::ZERO).await && !excused {
                    faults.push(audit::rejection(&pod, message));
                }
            }
        }

        let state = &mut *station.state();
        state.faults.append(&mut faults);
        state.work.pods += 1;
        state.work.busy += answered - started;
        state.work.last_answer = Some(answered);
        if let Some(resident) = state.residents.get_mut(spec::uid(&pod)) {
            resident.verdict = Some(outcome.map_err(|rejection| rejection.message));
        }
    }

    fn check_room(&self, pod: &Pod) -> Result<(), Rejection> {
        let state = self.station.state();
        let admitted = state.residents.values().filter(|it| matches!(it.verdict, Some(Ok(_))));
        let active: Vec<&Pod> = admitted.map(|it| &*it.pod).filter(|pod| !spec::is_finished(pod)).collect();
        for (resource, allocatable) in &self.allocatable {
            let needs = |pod: &Pod| spec::peak(pod, |container| spec::limit(container, resource));
            let requested = needs(pod);
            let available = allocatable.saturating_sub(active.iter().copied().map(needs).sum());
            if requested > available {
                let numbers = format!("{resource}. Requested: {requested}, Available: {available}");
                return Err(if *resource == self.station.machine.resource {
                    Rejection::unexpected(format!("requested number of devices unavailable for {numbers}"))
                } else {
                    let message = format!("Pod was rejected: Node didn't have enough resource: {numbers}");
                    Rejection { reason: format!("OutOf{resource}"), message }
                });
            }
        }
        Ok(())
    }

    /// One call per container, which says how many devices and not for whom. The first error ends it.
    async fn allocate(&self, pod: &Pod, excused: &mut bool) -> Result<Grants, Rejection> {
        let machine = &self.station.machine;
        let mut grants = Grants::new();
        for container in spec::callers(pod, &machine.resource) {
            pause(machine.answer_delay).await;
            self.resident(pod, |resident| resident.awaits_plugin = false);
            let host = Host { machine, client: &self.client, failure: self.station.state().failure };
            *excused |= host.failure.is_some_and(|failure| failure.costs_the_pod());
            let grant = machine.plugin.allocate(&host, spec::limit(container, &machine.resource)).await;
            grants.insert(container.name.clone(), grant.map_err(Rejection::unexpected)?);
        }
        Ok(grants)
    }

    fn resident<T>(&self, pod: &Pod, visit: impl FnOnce(&mut Resident) -> T) -> Option<T> {
        self.station.state().residents.get_mut(spec::uid(pod)).map(visit)
    }
}

/// A timer of zero would still cost a tick.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

/// Moves a pod on from `Pending`. False if it was deleted, replaced or moved on by the test meanwhile.
async fn set_status(client: Client, pod: Arc<Pod>, status: Value, delay: Duration) -> bool {
    pause(delay).await;
    let pods = Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default());
    loop {
        let now = pods.get_opt(&pod.name_any()).await.expect("the kubelet reads its pod");
        let Some(now) = now.filter(|now| now.uid() == pod.uid() && spec::is_pending(now)) else {
            return false;
        };
        let patch = json!({"metadata": {"resourceVersion": now.resource_version()}, "status": status});
        match pods.patch_status(&pod.name_any(), &Default::default(), &Patch::Merge(patch)).await {
            Ok(_) => return true,
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 404 | 409) => {}
            Err(error) => panic!("the kubelet cannot write the status of {}: {error}", spec::title(&pod)),
        }
    }
}
