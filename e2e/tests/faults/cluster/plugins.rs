//! The device plugins. Like the real ones, they must infer which pod a call is for. The caller is passed in only to
//! check that they found the right one.

use berth_model::{Node, Phase, Pod};
use serde_json::{Value, json};

use crate::{
    state::{Fault, Hardware, Invariant, server::merge},
    world::World,
};

pub(crate) const LOCK: &str = "hami.io/mutex.lock";
const PHASE: &str = "hami.io/bind-phase";
pub(crate) const ASSIGNED: &str = "ALIYUN_COM_GPU_MEM_ASSIGNED";
const CARD: &str = "ALIYUN_COM_GPU_MEM_IDX";

fn list_key(hardware: Hardware, result: &str) -> String {
    format!("hami.io/{}-devices-{result}", if hardware == Hardware::Nvidia { "vgpu" } else { "Ascend310P" })
}

/// Each card that the pod's annotations give it, with the memory, once for each container that has it.
pub(crate) fn charges(pod: &Pod, hardware: Hardware) -> Vec<(&str, u64)> {
    let number = |text: &str| text.parse().expect("an amount of memory");
    match hardware {
        Hardware::Plain => Vec::new(),
        Hardware::GpuShare => {
            let size = pod.annotations.get("ALIYUN_COM_GPU_MEM_POD").map(number);
            pod.annotations.get(CARD).zip(size).into_iter().collect()
        }
        Hardware::Nvidia | Hardware::Ascend => {
            let list = pod.annotations.get(&list_key(hardware, "allocated")).unwrap_or_default();
            let devices = list.split([';', ':']).map(|device| device.split(',').collect::<Vec<_>>());
            devices.filter(|fields| fields.len() == 4).map(|fields| (fields[0], number(fields[2]))).collect()
        }
    }
}

impl World {
    fn annotate(&mut self, pod: &Pod, annotations: Value) {
        self.server.update_pod(pod, |pod| pod.annotations = merge(&pod.annotations, &annotations));
    }

    /// The pod that the lock names; without a lock, the first that looks as if it were being bound.
    fn find_by_lock(&self, machine: usize) -> Option<&Pod> {
        let node = self.node_of(machine)?;
        if let Some(lock) = node.annotations.get(LOCK) {
            return self.server.pods.get(lock.rsplit(',').next()?);
        }
        self.server.pods_on(&node.name).filter(|pod| pod.phase == Phase::Pending).find(|pod| {
            let phase = pod.annotations.get(PHASE);
            phase == Some("allocating") || (phase == Some("success") && self.machines[machine].has_new_plugin)
        })
    }

    /// HAMi's plugins for NVIDIA and Ascend.
    pub(super) fn allocate_by_lock(&mut self, machine: usize, caller: Pod, served: usize) {
        let (hardware, is_new) = (self.machines[machine].hardware, self.machines[machine].has_new_plugin);
        let found = self.find_by_lock(machine);
        let Some(pod) = found.filter(|found| found.uid == caller.uid).cloned() else {
            let detail = format!("{} was taken for {:?}", caller.uid, found.map(|pod| &pod.uid));
            return self.violate(Invariant::OwnDevices, detail);
        };
        let key = list_key(hardware, "to-allocate");
        let mut segments: Vec<_> = pod.annotations.get(&key).unwrap_or_default().split(';').collect();
        // The first container has no cards.
        if segments.iter().position(|segment| !segment.is_empty()) != Some(served + 1) {
            return self.violate(Invariant::OwnDevices, format!("{} has the list {segments:?}", pod.uid));
        }
        segments[served + 1] = "";
        let succeeds = !self.fails(machine, Fault::FailedAllocate);
        let writes_to_pod = hardware == Hardware::Nvidia || is_new;
        if succeeds && writes_to_pod {
            self.annotate(&pod, json!({key: segments.join(";")}));
        }
        if succeeds && segments.iter().any(|segment| !segment.is_empty()) {
            return self.call_plugin(machine, caller, served + 1);
        }
        let longest = if self.one_in(8) { 2000 } else { 30 };
        self.after(1..=longest, move |world| {
            if writes_to_pod {
                world.annotate(&caller, json!({PHASE: if succeeds { "success" } else { "failed" }}));
            }
            if !world.injects(Fault::ForgottenLock, 4) {
                world.release_lock(machine, &caller);
            }
            world.finish_admission(machine, caller, succeeds);
        });
    }

    /// Old plugins remove whichever lock they find.
    fn release_lock(&mut self, machine: usize, pod: &Pod) {
        let Some(node) = self.node_of(machine).cloned() else { return };
        let own = format!(",{},{}", pod.key.namespace, pod.key.name);
        let may_remove = |lock: &str| lock.ends_with(&own) || !self.machines[machine].has_new_plugin;
        if node.annotations.get(LOCK).is_some_and(may_remove) {
            self.server
                .put_node(Node { annotations: merge(&node.annotations, &json!({LOCK: null})), ..node });
        }
    }

    /// The pods that gpushare's plugin would match to a call of this size.
    pub(crate) fn unassigned(&self, node: &str, size: u64) -> impl Iterator<Item = &Pod> {
        self.server.pods_on(node).filter(move |pod| {
            pod.phase == Phase::Pending
                && pod.annotations.get(ASSIGNED) == Some("false")
                && self.shapes[&pod.uid].memory == size
        })
    }

    /// gpushare's plugin takes the oldest pod of the call's size, or else the node's only card.
    pub(super) fn allocate_by_size(&mut self, machine: usize, caller: Pod) {
        let name = self.machines[machine].name.clone();
        let assumed = |pod: &&Pod| pod.annotations.get("ALIYUN_COM_GPU_MEM_ASSUME_TIME").map(String::from);
        let matched = self.unassigned(&name, self.shapes[&caller.uid].memory).min_by_key(assumed).cloned();
        let only_card = (self.machines[machine].cards.len() == 1).then_some("0");
        let received = matched.as_ref().map_or(only_card, |pod| pod.annotations.get(CARD));
        let booked = self.server.latest(&caller).map(|pod| pod.annotations.get(CARD));
        if booked.is_some_and(|booked| booked != received)
            && !self.machines[machine].kubelet.has_ambiguous_pods
        {
            let detail = format!("{} received card {received:?}, not {booked:?}", caller.uid);
            self.violate(Invariant::OwnDevices, detail);
        }
        matched.iter().for_each(|pod| self.annotate(pod, json!({ASSIGNED: "true"})));
        self.finish_admission(machine, caller, true);
    }
}
