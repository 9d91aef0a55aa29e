//! Admits a node's pods one at a time, in any order, and starts and stops them.

use berth_model::{Phase, Pod, Text};

use super::Hardware;
use crate::{
    storm::Fault,
    world::{Millis, World},
};

/// More would pause the node for longer than a run waits.
const MOST_FAILURES: u32 = 4;

#[derive(Default)]
pub(crate) struct Kubelet {
    queue: Vec<Pod>,
    /// A UID.
    admitting: Option<Text>,
    stalled_until: Millis,
    failures: u32,
    /// A stray Binding has put two gpushare pods of one size in flight, and some pod is still pending.
    pub(crate) is_confused: bool,
}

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
            self.conclude(machine, pod, false);
        } else {
            self.call_plugin(machine, pod, 0);
        }
    }

    pub(super) fn fails(&mut self, machine: usize, fault: Fault) -> bool {
        let fails = self.machines[machine].kubelet.failures < MOST_FAILURES && self.strikes(fault, 6);
        self.machines[machine].kubelet.failures += u32::from(fails);
        fails
    }

    /// Once for each container with cards, of which `served` have had their turn.
    pub(super) fn call_plugin(&mut self, machine: usize, pod: Pod, served: usize) {
        let shape = self.shapes[&pod.uid];
        if served == shape.containers {
            return self.conclude(machine, pod, true);
        }
        self.after(1..=40, move |world| match shape.hardware {
            _ if world.node_of(machine).is_none() => world.conclude(machine, pod, false),
            Hardware::GpuShare => world.allocate_by_size(machine, pod),
            _ => world.allocate_by_lock(machine, pod, served),
        });
    }

    /// An admitted pod stays `Pending` while its image is pulled.
    pub(super) fn conclude(&mut self, machine: usize, pod: Pod, is_admitted: bool) {
        self.after(1..=200, move |world| {
            let started = Some(world.stamp());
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
