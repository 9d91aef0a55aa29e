//! Admits a node's pods one at a time, in any order, and starts and stops them.

use berth_model::{Phase, Pod};

use crate::{
    state::{Fault, Hardware},
    world::World,
};

/// How many admissions may fail on a node. More would make Berth pause the node for longer than a run waits.
const MAX_FAILURES: u32 = 4;

impl World {
    pub(super) fn send_to_kubelet(&mut self, machine: usize, pod: Pod) {
        self.after(2..=80, move |world| {
            world.machines[machine].kubelet.queue.push(pod);
            world.admit_next(machine);
        });
    }

    pub(crate) fn stall_kubelet(&mut self, machine: usize) {
        let until = self.now + self.rng.u64(500..25_000);
        self.machines[machine].kubelet.stalled_until = until;
        self.at(until, move |world| world.admit_next(machine));
    }

    pub(crate) fn is_being_admitted(&self, pod: &Pod) -> bool {
        self.machines.iter().any(|machine| machine.kubelet.admitting.as_ref() == Some(&pod.uid))
    }

    pub(crate) fn finish_pod(&mut self, pod: &Pod) {
        if pod.phase == Phase::Running {
            self.server.update_pod(pod, |pod| pod.phase = Phase::Succeeded);
        }
    }

    pub(super) fn stop_pod(&mut self, pod: Pod) {
        self.after(10..=4000, move |world| {
            if world.is_being_admitted(&pod) { world.stop_pod(pod) } else { world.server.remove_pod(&pod) }
        });
    }

    fn admit_next(&mut self, machine: usize) {
        let kubelet = &mut self.machines[machine].kubelet;
        kubelet.queue.retain(|pod| self.server.latest(pod).is_some());
        if kubelet.admitting.is_some() || kubelet.queue.is_empty() || self.now < kubelet.stalled_until {
            return;
        }
        let pod = kubelet.queue.swap_remove(self.rng.usize(..kubelet.queue.len()));
        kubelet.admitting = Some(pod.uid.clone());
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
        self.after(1..=40, move |world| match shape.hardware {
            _ if world.node_of(machine).is_none() => world.finish_admission(machine, pod, false),
            Hardware::GpuShare => world.allocate_by_size(machine, pod),
            _ => world.allocate_by_lock(machine, pod, served),
        });
    }

    /// Ends an admission. An admitted pod stays `Pending` for a while, as if pulling its image.
    pub(super) fn finish_admission(&mut self, machine: usize, pod: Pod, is_admitted: bool) {
        self.after(1..=200, move |world| {
            let started = Some(world.server_time());
            if is_admitted {
                world.server.update_pod(&pod, |pod| pod.started = started);
                let longest = if world.one_in(4) { 15_000 } else { 500 };
                world.after(0..=longest, move |world| {
                    world.server.update_pod(&pod, |pod| pod.phase = Phase::Running);
                });
            } else {
                let reason = "UnexpectedAdmissionError".into();
                world.server.update_pod(&pod, |pod| (pod.phase, pod.reason) = (Phase::Failed, reason));
            }
        });
        self.machines[machine].kubelet.admitting = None;
        self.admit_next(machine);
    }
}
