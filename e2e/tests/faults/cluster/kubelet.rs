//! Admits a node's pods one at a time, and starts and stops them.
//!
//! A pod is lost if it is deleted or fails before the kubelet is done with it. The kubelet still calls the plugin for
//! it, and does so before it admits any pod that was bound later. Other pods are admitted in any order.

use berth_model::{Phase, Pod};

use crate::{
    state::{Fault, Hardware, Machine},
    world::World,
};

/// How many admissions may fail on a node. More would make Berth pause the node for longer than a run waits.
const MAX_FAILURES: u32 = 4;

impl World {
    pub(super) fn send_to_kubelet(&mut self, machine: usize, pod: Pod) {
        self.interrupt_handover(&pod);
        self.machines[machine].kubelet.queue.push(pod);
        self.after(2..=80, move |world| world.admit_next(machine));
    }

    pub(crate) fn note_lost_pods(&mut self) {
        for Machine { kubelet, .. } in &mut self.machines {
            for pod in kubelet.queue.iter().chain(&kubelet.admitting) {
                if self.server.latest(pod).is_none_or(Pod::is_finished) {
                    kubelet.lost.entry(pod.uid.clone()).or_insert(self.now);
                }
            }
        }
    }

    pub(crate) fn stall_kubelet(&mut self, machine: usize) {
        let until = self.now + self.rng.u64(500..25_000);
        self.machines[machine].kubelet.stalled_until = until;
        self.at(until, move |world| world.admit_next(machine));
    }

    /// Whether the kubelet is still admitting the pod, and has not been restarted since it began.
    pub(super) fn is_admitting(&self, machine: usize, pod: &Pod) -> bool {
        self.machines[machine].kubelet.admitting.as_ref().is_some_and(|current| current.uid == pod.uid)
    }

    pub(crate) fn finish_pod(&mut self, pod: &Pod) {
        if pod.phase == Phase::Running {
            self.server.update_pod(pod, |pod| pod.phase = Phase::Succeeded);
        }
    }

    pub(super) fn stop_pod(&mut self, pod: Pod) {
        self.after(10..=4000, move |world| world.server.remove_pod(&pod));
    }

    fn admit_next(&mut self, machine: usize) {
        let kubelet = &mut self.machines[machine].kubelet;
        if kubelet.admitting.is_some() || kubelet.queue.is_empty() || self.now < kubelet.stalled_until {
            return;
        }
        let first_lost = kubelet.queue.iter().position(|pod| kubelet.lost.contains_key(&pod.uid));
        let pod = kubelet.queue.remove(self.rng.usize(..=first_lost.unwrap_or(kubelet.queue.len() - 1)));
        kubelet.admitting = Some(pod.clone());
        if self.node_of(machine).is_none() || self.fails(machine, Fault::RejectedPod) {
            self.finish_admission(machine, pod, false);
        } else {
            self.call_plugin(machine, pod, 0);
        }
    }

    pub(super) fn fails(&mut self, machine: usize, fault: Fault) -> bool {
        let fails = self.machines[machine].kubelet.failures < MAX_FAILURES && self.injects(fault, 6);
        self.machines[machine].kubelet.failures += u32::from(fails);
        fails
    }

    /// Calls the plugin for the pod's next container with cards. `served` containers have been called for already.
    pub(super) fn call_plugin(&mut self, machine: usize, pod: Pod, served: usize) {
        let shape = self.shapes[&pod.uid];
        if served == shape.containers {
            return self.finish_admission(machine, pod, true);
        }
        // In a burst, a real plugin reads the lock about 0.4 s after the call.
        let usual = if self.one_in(3) { 300..=500 } else { 1..=40 };
        let delay = if self.injects(Fault::StalledPlugin, 6) { 2000..=7000 } else { usual };
        self.after(delay, move |world| match shape.hardware {
            _ if !world.is_admitting(machine, &pod) => {}
            _ if world.node_of(machine).is_none() => world.finish_admission(machine, pod, false),
            Hardware::GpuShare => world.allocate_by_size(machine, pod),
            Hardware::Cambricon | Hardware::Enflame => world.allocate_by_flag(machine, pod),
            _ => world.allocate_by_lock(machine, pod, served),
        });
    }

    /// Ends an admission. An admitted pod stays `Pending` for a while, as if pulling its image.
    pub(super) fn finish_admission(&mut self, machine: usize, pod: Pod, is_admitted: bool) {
        self.after(1..=200, move |world| {
            let started = Some(world.server_time());
            if is_admitted {
                world.update_pending(&pod, |pod| pod.started = started);
                let longest = if world.one_in(4) { 15_000 } else { 500 };
                world.after(0..=longest, move |world| {
                    world.update_pending(&pod, |pod| pod.phase = Phase::Running)
                });
            } else {
                let rejected = (Phase::Failed, "UnexpectedAdmissionError".into(), started);
                world.update_pending(&pod, |pod| (pod.phase, pod.reason, pod.started) = rejected);
            }
        });
        self.machines[machine].kubelet.admitting = None;
        self.admit_next(machine);
    }

    fn update_pending(&mut self, pod: &Pod, change: impl FnOnce(&mut Pod)) {
        if self.server.latest(pod).is_some_and(|pod| pod.phase == Phase::Pending) {
            self.server.update_pod(pod, change);
        }
    }
}
