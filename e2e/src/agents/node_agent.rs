//! The state of one simulated node: its pods, the devices that they received, and the faults seen there.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use super::bound_pod::{BoundPod, ContainerDevices};
use super::{Failure, Fault, Grants, Machine, audit, spec};

pub(super) struct NodeAgent {
    pub(super) machine: Machine,
    state: Mutex<State>,
    pub(super) queue: watch::Sender<AdmissionQueue>,
}

/// The kubelet's queue. A change to it wakes the kubelet.
#[derive(Default)]
pub(super) struct AdmissionQueue {
    /// Pods to admit, in the order in which they were bound.
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) held: bool,
}

#[derive(Default)]
pub(super) struct State {
    /// The pods bound here, by UID.
    pub(super) bound_pods: HashMap<String, BoundPod>,
    pub(super) failure: Option<Failure>,
    pub(super) faults: Vec<Fault>,
    pub(super) work: Work,
}

impl NodeAgent {
    pub(super) fn new(machine: Machine) -> Self {
        Self { machine, state: Mutex::default(), queue: watch::Sender::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn set_held(&self, held: bool) {
        self.queue.send_modify(|queue| queue.held = held);
    }

    pub(super) fn verdict(&self, pod: &Pod) -> Option<Result<Grants, String>> {
        self.state().bound_pods.get(spec::uid(pod))?.verdict.clone()
    }

    /// Records a new version of a pod that is bound here, and queues the pod if it is new and Pending.
    pub(super) fn observe(&self, pod: Pod) {
        let (pod, machine) = (Arc::new(pod), &self.machine);
        let callers = spec::callers(&pod, &machine.resource);
        let names = callers.iter().map(|container| container.name.clone());
        let booked: ContainerDevices = names.zip(machine.plugin.booked(&pod)).collect();

        let state = &mut *self.state();
        if let Some(bound_pod) = state.bound_pods.get_mut(spec::uid(&pod)) {
            state.faults.extend(audit::update(&pod, &bound_pod.booked, &booked));
            (bound_pod.pod, bound_pod.booked) = (pod.clone(), booked);
            return;
        }

        let mut bound_pod = BoundPod {
            pod: pod.clone(),
            booked,
            holds: ContainerDevices::new(),
            awaits_plugin: false,
            verdict: None,
        };
        if spec::is_pending(&pod) {
            if !callers.is_empty() {
                bound_pod.awaits_plugin = true;
                state.faults.extend(audit::binding(machine, &pod, state.bound_pods.values()));
            }
            self.queue.send_modify(|queue| queue.pods.push(pod.clone()));
        } else {
            bound_pod.holds = bound_pod.booked.clone();
            bound_pod.verdict = Some(Ok(Grants::new()));
        }
        state.bound_pods.insert(spec::uid(&pod).to_owned(), bound_pod);
    }
}

/// How many pods the kubelets have admitted, and how long that took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub(crate) pods: usize,
    /// The time spent inside admissions, answer delays included.
    pub(crate) busy: Duration,
    pub(crate) last_answer: Option<Instant>,
}
