//! What one node's agents know: its pods, what they received, and the faults seen there.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use super::{Device, Failure, Fault, Grants, Machine, Work, audit, spec};

/// Devices by the name of their container.
pub(super) type Holdings = HashMap<String, Vec<Device>>;

pub(super) struct Station {
    pub(super) machine: Machine,
    state: Mutex<State>,
    pub(super) inbox: watch::Sender<Inbox>,
}

/// What wakes the kubelet.
#[derive(Default)]
pub(super) struct Inbox {
    /// Pods to admit, in the order in which they were bound.
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) held: bool,
}

#[derive(Default)]
pub(super) struct State {
    /// The pods bound here, by UID.
    pub(super) residents: HashMap<String, Resident>,
    pub(super) failure: Option<Failure>,
    pub(super) faults: Vec<Fault>,
    pub(super) work: Work,
}

pub(super) struct Resident {
    pub(super) pod: Arc<Pod>,
    /// What its annotations give each container.
    pub(super) booked: Holdings,
    /// What its containers really have.
    pub(super) holds: Holdings,
    /// True until the plugin starts to look for it, or the kubelet turns it away.
    pub(super) awaits_plugin: bool,
    pub(super) verdict: Option<Result<Grants, String>>,
}

impl Resident {
    /// Whether the pod still needs admitting. One that ended while it was queued passes with nothing.
    pub(super) fn take_turn(&mut self) -> bool {
        if spec::is_finished(&self.pod) {
            self.verdict = Some(Ok(Grants::new()));
        }
        self.verdict.is_none()
    }
}

impl Station {
    pub(super) fn new(machine: Machine) -> Self {
        Self { machine, state: Mutex::default(), inbox: watch::Sender::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn set_held(&self, held: bool) {
        self.inbox.send_modify(|inbox| inbox.held = held);
    }

    pub(super) fn verdict(&self, pod: &Pod) -> Option<Result<Grants, String>> {
        self.state().residents.get(spec::uid(pod))?.verdict.clone()
    }

    /// Takes in a version of a pod that is bound here.
    pub(super) fn observe(&self, pod: Pod) {
        let (pod, machine) = (Arc::new(pod), &self.machine);
        let callers = spec::callers(&pod, &machine.resource);
        let names = callers.iter().map(|container| container.name.clone());
        let booked: Holdings = names.zip(machine.plugin.booked(&pod)).collect();

        let state = &mut *self.state();
        if let Some(resident) = state.residents.get_mut(spec::uid(&pod)) {
            state.faults.extend(audit::update(&pod, &resident.booked, &booked));
            (resident.pod, resident.booked) = (pod.clone(), booked);
            return;
        }

        let mut resident = Resident {
            pod: pod.clone(),
            booked,
            holds: Holdings::new(),
            awaits_plugin: false,
            verdict: None,
        };
        if spec::is_pending(&pod) {
            if !callers.is_empty() {
                resident.awaits_plugin = true;
                state.faults.extend(audit::binding(machine, &pod, state.residents.values()));
            }
            self.inbox.send_modify(|inbox| inbox.pods.push(pod.clone()));
        } else {
            resident.holds = resident.booked.clone();
            resident.verdict = Some(Ok(Grants::new()));
        }
        state.residents.insert(spec::uid(&pod).to_owned(), resident);
    }
}
