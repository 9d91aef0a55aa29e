//! The device plugins. Like the real ones, they must infer which pod a call is for. The caller is passed in only to
//! check that they found the right one.

use berth_model::{Node, Phase, Pod};
use serde_json::{Value, json};

use crate::{
    state::{Fault, Hardware, Invariant, Machine, Millis, Robbery, Shape, server::merge},
    world::World,
};

pub(crate) const LOCK: &str = "hami.io/mutex.lock";
pub(super) const BARE_LOCK: &str = "cambricon.com/dsmlu.lock";
pub(super) const BARE_HOLDER: &str = "berth.scheduler/lock-holder";
pub(crate) const INTERRUPTED: &str = "berth.scheduler/interrupted-handover";
pub(crate) const PHASE: &str = "hami.io/bind-phase";
pub(crate) const ASSIGNED: &str = "ALIYUN_COM_GPU_MEM_ASSIGNED";
const CARD: &str = "ALIYUN_COM_GPU_MEM_IDX";

/// For this long after a pod is lost, its call must find no other pod.
const CLOSED_FOR: Millis = 3000;
/// How long the scheduler waits for the kubelet's verdict when it cannot tell whether a pod was lost.
const PRECAUTION: Millis = 5000;

fn list_key(hardware: Hardware, result: &str) -> String {
    let stem = match hardware {
        Hardware::Ascend => "Ascend310P",
        Hardware::Cambricon => "cambricon-mlu",
        Hardware::Enflame => "enflame-vgpu",
        _ => "vgpu",
    };
    format!("hami.io/{stem}-devices-{result}")
}

/// The annotation that is `false` until the plugin has served the pod.
fn flag(hardware: Hardware) -> &'static str {
    match hardware {
        Hardware::Cambricon => "CAMBRICON_DSMLU_ASSIGHED",
        Hardware::Enflame => "enflame.com/gcu-assigned",
        _ => ASSIGNED,
    }
}

pub(crate) fn lock_of(node: &Node) -> Option<&str> {
    node.annotations.get(LOCK).or(node.annotations.get(BARE_LOCK))
}

/// The name of the pod for which the node is locked.
pub(crate) fn lock_holder(node: &Node) -> Option<&str> {
    let bare = node.annotations.get(BARE_HOLDER).filter(|_| node.annotations.has(BARE_LOCK));
    node.annotations.get(LOCK).or(bare)?.rsplit(',').next()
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
        _ => {
            let list = pod.annotations.get(&list_key(hardware, "allocated")).unwrap_or_default();
            let devices = list.split([';', ':']).map(|device| device.split(',').collect::<Vec<_>>());
            devices
                .filter(|fields| fields.len() == 4)
                .map(|fields| (fields[0].split('[').next().unwrap(), number(fields[2])))
                .collect()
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

    fn is_lost(&self, machine: usize, pod: &Pod) -> bool {
        self.machines[machine].kubelet.lost.contains_key(&pod.uid)
    }

    /// Notes that the call for a lost pod has used the record or the lock of `victim`.
    fn rob(&mut self, machine: usize, caller: &Pod, victim: &Pod) {
        if victim.uid == caller.uid || victim.started.is_some() || self.shapes[&victim.uid].containers == 0 {
            return;
        }
        self.count("robbed");
        let was_recorded = self.node_of(machine).is_some_and(|node| node.annotations.has(INTERRUPTED));
        let has_lock = self.machines[machine].hardware.has_lock();
        let kubelet = &mut self.machines[machine].kubelet;
        kubelet.robbed.insert(victim.uid.clone(), Robbery { at: self.now, was_recorded });
        kubelet.failures += 1;

        // Without a lock, a later process may not know that a pod was lost.
        let may_be_unknown = !has_lock
            && (kubelet.has_ambiguous_pods || self.origins[&caller.uid].process < self.processes_started);
        // Any other victim has been admitted already, or is a new pod of the lost pod's name, which the old lock names too.
        let is_early = kubelet.queue.iter().any(|pod| pod.uid == victim.uid)
            && kubelet.lost.get(&caller.uid).is_some_and(|lost| self.now < lost + CLOSED_FOR);
        if is_early && !may_be_unknown && !self.plan.faults.contains(&Fault::ClockSetBack) {
            self.violate(
                Invariant::NoNeedlessRejection,
                format!("{} was taken for {}", caller.uid, victim.uid),
            );
        }
    }

    /// HAMi's plugins for NVIDIA, with or without MIG, and for Ascend.
    pub(super) fn allocate_by_lock(&mut self, machine: usize, caller: Pod, served: usize) {
        let (hardware, is_new) = (self.machines[machine].hardware, self.machines[machine].has_new_plugin);
        let found = self.find_by_lock(machine).cloned();
        let key = list_key(hardware, "to-allocate");
        let list = found.as_ref().and_then(|pod| pod.annotations.get(&key)).unwrap_or_default().to_owned();
        let mut segments: Vec<_> = list.split(';').collect();
        let writes_to_pod = hardware != Hardware::Ascend || is_new;
        let fits = |&at: &usize| {
            !writes_to_pod || segments[at].matches(':').count() == self.shapes[&caller.uid].cards
        };
        let next = segments.iter().position(|segment| !segment.is_empty()).filter(fits);

        let is_own = found.as_ref().is_some_and(|pod| pod.uid == caller.uid);
        let is_sound = if self.is_lost(machine, &caller) {
            self.count("call for a lost pod");
            if let Some(victim) = &found {
                self.rob(machine, &caller, victim);
            }
            true
        } else if self.machines[machine].kubelet.robbed.contains_key(&caller.uid) {
            is_own || next.is_none()
        } else {
            // The first container has no cards.
            is_own && next == Some(served + 1)
        };
        if !is_sound {
            let detail = format!("{} was taken for {:?}, list {list}", caller.uid, found.map(|pod| pod.uid));
            return self.violate(Invariant::OwnDevices, detail);
        }
        let Some(pod) = found else { return self.finish_admission(machine, caller, false) };

        let next = next.filter(|_| !self.fails(machine, Fault::FailedAllocate));
        if let Some(at) = next {
            segments[at] = "";
            if writes_to_pod {
                self.annotate(&pod, json!({key: segments.join(";")}));
            }
            if segments.iter().any(|segment| !segment.is_empty()) {
                return self.call_plugin(machine, caller, served + 1);
            }
        }
        let longest = if self.one_in(8) { 2000 } else { 30 };
        self.after(1..=longest, move |world| {
            if !world.is_admitting(machine, &caller) {
                return;
            }
            if writes_to_pod {
                world.annotate(&pod, json!({PHASE: if next.is_some() { "success" } else { "failed" }}));
            }
            if !world.injects(Fault::ForgottenLock, 4) {
                world.release_lock(machine, &caller, &pod);
            }
            match next {
                Some(_) => world.call_plugin(machine, caller, served + 1),
                None => world.finish_admission(machine, caller, false),
            }
        });
    }

    /// Removes the lock of the pod that the plugin found. Old plugins remove whichever lock there is.
    fn release_lock(&mut self, machine: usize, caller: &Pod, found: &Pod) {
        let Some(node) = self.node_of(machine).cloned() else { return };
        let Some(name) = lock_holder(&node) else { return };
        if found.key.name != name && self.machines[machine].has_new_plugin && node.annotations.has(LOCK) {
            return;
        }
        if let Some(holder) = self.server.pods.get(name).cloned()
            && self.is_lost(machine, caller)
        {
            self.rob(machine, caller, &holder);
        }
        self.server.put_node(Node {
            annotations: merge(&node.annotations, &json!({LOCK: null, BARE_LOCK: null})),
            ..node
        });
    }

    /// The pods that a plugin which goes by flags would match to a call for this shape. Only gpushare's heeds the size.
    pub(crate) fn unassigned(&self, node: &str, shape: Shape) -> impl Iterator<Item = &Pod> {
        self.server.pods_on(node).filter(move |pod| {
            pod.phase == Phase::Pending
                && pod.annotations.get(flag(shape.hardware)) == Some("false")
                && (shape.hardware != Hardware::GpuShare || self.shapes[&pod.uid].memory == shape.memory)
        })
    }

    /// Notes the exempt window: no process knows of a lost pod, and the call of the pod that it robbed comes very late.
    fn note_late_call(&mut self, machine: usize, caller: &Pod) -> Option<Robbery> {
        let Machine { kubelet, hardware, .. } = &mut self.machines[machine];
        let robbery = kubelet.robbed.get(&caller.uid).copied();
        kubelet.has_ambiguous_pods |= !hardware.has_lock()
            && robbery.is_some_and(|it| !it.was_recorded && self.now >= it.at + PRECAUTION);
        robbery
    }

    /// Enflame's plugin serves the first pod whose flag is `false`. Cambricon's fails if there are two, and removes
    /// whichever lock there is after setting the flag.
    pub(super) fn allocate_by_flag(&mut self, machine: usize, caller: Pod) {
        let (name, shape) = (self.machines[machine].name.clone(), self.shapes[&caller.uid]);
        let waiting: Vec<_> = self.unassigned(&name, shape).cloned().collect();
        let found = waiting.first().filter(|_| waiting.len() == 1 || !shape.hardware.has_lock()).cloned();
        let is_robbed = self.note_late_call(machine, &caller).is_some();
        if self.is_lost(machine, &caller) {
            self.count("call for a lost pod");
            found.iter().for_each(|victim| self.rob(machine, &caller, victim));
        } else if !found.as_ref().map_or(is_robbed, |pod| pod.uid == caller.uid)
            && !self.machines[machine].kubelet.has_ambiguous_pods
        {
            let waiting: Vec<_> = waiting.iter().map(|pod| &pod.uid).collect();
            return self
                .violate(Invariant::OwnDevices, format!("the call for {} found {waiting:?}", caller.uid));
        }
        let Some(pod) = found.filter(|_| !self.fails(machine, Fault::FailedAllocate)) else {
            return self.finish_admission(machine, caller, false);
        };
        self.annotate(&pod, json!({flag(shape.hardware): "true"}));
        let longest = if self.one_in(8) { 2000 } else { 30 };
        self.after(1..=longest, move |world| {
            if !world.is_admitting(machine, &caller) {
                return;
            }
            if shape.hardware.has_lock() && !world.injects(Fault::ForgottenLock, 4) {
                world.release_lock(machine, &caller, &pod);
            }
            world.finish_admission(machine, caller, true);
        });
    }

    /// gpushare's plugin takes the oldest pod of the call's size, or else the node's only card.
    pub(super) fn allocate_by_size(&mut self, machine: usize, caller: Pod) {
        let name = self.machines[machine].name.clone();
        let assumed = |pod: &&Pod| pod.annotations.get("ALIYUN_COM_GPU_MEM_ASSUME_TIME").map(String::from);
        let matched = self.unassigned(&name, self.shapes[&caller.uid]).min_by_key(assumed).cloned();
        let only_card = (self.machines[machine].cards.len() == 1).then_some("0");
        let received = matched.as_ref().map_or(only_card, |pod| pod.annotations.get(CARD));

        let robbery = self.note_late_call(machine, &caller);
        let may_differ =
            self.machines[machine].kubelet.has_ambiguous_pods || (robbery.is_some() && received.is_none());
        if self.is_lost(machine, &caller) {
            self.count("call for a lost pod");
            if let Some(victim) = matched.as_ref().filter(|_| only_card.is_none()) {
                self.rob(machine, &caller, victim);
            }
        } else if let Some(booked) = self.server.latest(&caller).map(|pod| pod.annotations.get(CARD))
            && booked != received
            && !may_differ
        {
            let detail = format!("{} received card {received:?}, not {booked:?}", caller.uid);
            self.violate(Invariant::OwnDevices, detail);
        }
        matched.iter().for_each(|pod| self.annotate(pod, json!({ASSIGNED: "true"})));
        self.finish_admission(machine, caller, true);
    }
}
