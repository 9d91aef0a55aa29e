//! The random actions of a run: users create and delete pods, and nodes and watches fail.

use berth_model::{Key, Phase, Pod};

use crate::{
    cluster::lock_holder,
    state::{Fault, Gang, Hardware, NODE_CPUS, Shape, TEAMS},
    world::World,
};

impl World {
    /// Whether the fault happens now.
    pub(crate) fn injects(&mut self, fault: Fault, odds: u32) -> bool {
        let injects = self.plan.actions_left > 0
            && self.plan.faults.contains(&fault)
            && self.rng.u32(..odds) < self.plan.intensity;
        if injects {
            self.count(format_args!("{fault:?}"));
        }
        injects
    }

    /// Takes one random action, and schedules the next.
    pub(crate) fn take_random_action(&mut self) {
        let machine = self.rng.usize(..self.machines.len());
        match self.rng.u8(..20) {
            0..8 => self.create_new_pod(),
            8..13 => {
                if let Some(pod) = self.rng.choice(self.server.pods.values()).cloned() {
                    self.disturb_pod(pod);
                }
            }
            13 | 14 => self.heartbeat(machine),
            16 if self.injects(Fault::VanishedCard, 1) => self.lose_or_regain_card(machine),
            17 if self.injects(Fault::VanishedNode, 5) => self.lose_node(machine),
            17 if self.injects(Fault::CordonedNode, 1) => self.cordon_or_uncordon(machine),
            18 if self.injects(Fault::StalledKubelet, 1) => self.stall_kubelet(machine),
            15 | 19 if self.injects(Fault::Relist, 1) => self.break_watch(),
            _ => self.create_new_pod(),
        }
        self.plan.actions_left -= 1;
        if self.plan.actions_left > 0 {
            let longest = [0, 30, 30, 300, 2000, 8000][self.rng.usize(..6)];
            self.after(0..=longest, Self::take_random_action);
        }
    }

    fn create_new_pod(&mut self) {
        self.plan.names += 1;
        let (number, shape) = (self.plan.names, self.random_shape());
        if !(self.plan.has_gangs && self.one_in(3)) {
            let owner = (self.plan.moves_pods && !self.one_in(4)).then_some(number);
            return self.create_pod(&format!("p{number}"), Shape { owner, ..shape });
        }
        let minimum = self.rng.usize(2..=3);
        let shape = shape.in_gang(Gang { number, minimum });
        // Some gangs have one member too few or too many. Members arrive slowly enough for two gangs to interleave.
        for member in 0..minimum - 1 + [0, 1, 1, 1, 2][self.rng.usize(..5)] {
            self.after(0..=500, move |world| world.create_pod(&format!("g{number}-{member}"), shape));
        }
    }

    fn random_shape(&mut self) -> Shape {
        let team =
            self.plan.has_teams.then(|| self.rng.usize(..=TEAMS.len())).filter(|&team| team < TEAMS.len());
        Shape { team, ..self.random_requests() }
    }

    fn random_requests(&mut self) -> Shape {
        let shape = if self.plan.fragments_nodes {
            let cpus = if self.plan.names.is_multiple_of(5) { NODE_CPUS } else { 1 };
            Shape { cpus, ..Shape::random(&mut self.rng, Hardware::Plain, false) }
        } else {
            let hardware = self.machines[self.rng.usize(..self.machines.len())].hardware;
            Shape::random(&mut self.rng, hardware, self.plan.has_priorities)
        };
        if self.plan.has_claims { shape.with_claims(&mut self.rng) } else { shape }
    }

    pub(crate) fn create_pod(&mut self, name: &str, shape: Shape) {
        let uid = format!("{name}#{}", self.shapes.len());
        self.log(|| format!("{uid} is {shape:?}"));
        let mut pod = Pod { uid: uid.as_str().into(), created: self.server_time(), ..shape.pod(name) };
        self.add_claims(&mut pod, shape);
        self.server.put_pod(pod);
        self.shapes.insert(uid.into(), shape);
    }

    /// Sometimes deletes, finishes or updates the pod that the scheduler is writing to, or that holds the node's
    /// lock. While it writes to a claim, another scheduler sometimes allocates.
    pub(crate) fn interfere_with(&mut self, target: &Key) {
        if self.plan.actions_left > 0 && self.server.claims.contains_key(&target.name) && self.one_in(6) {
            let machine = self.rng.usize(..self.machines.len());
            self.after(0..=20, move |world| world.allocate_as_rival(machine));
        }
        if self.plan.actions_left == 0 || !self.one_in(10) {
            return;
        }
        let name = target.name.clone();
        self.after(0..=300, move |world| {
            // A claim's name starts with its pod's UID.
            let name = world
                .server
                .nodes
                .get(&name)
                .and_then(lock_holder)
                .or(name.split('#').next())
                .unwrap_or(&name);
            if let Some(pod) = world.server.pods.get(name).cloned() {
                world.disturb_pod(pod);
            }
        });
    }

    /// Sometimes deletes a device pod that has just been bound, and creates more of its shape.
    pub(crate) fn interrupt_handover(&mut self, pod: &Pod) {
        let (shape, pod) = (self.shapes[&pod.uid], pod.clone());
        if shape.containers == 0 || shape.gang.is_some() || !self.injects(Fault::DeletedInBurst, 12) {
            return;
        }
        self.after(0..=30, move |world| world.server.remove_pod(&pod));
        for _ in 0..self.rng.u8(1..=3) {
            self.plan.names += 1;
            self.create_pod(&format!("p{}", self.plan.names), shape);
        }
    }

    fn disturb_pod(&mut self, pod: Pod) {
        match self.rng.u8(..6) {
            0 => self.delete_pod(&pod),
            1 => self.finish_pod(&pod),
            2 => self.server.put_pod(pod),
            3 if pod.node.is_some() && !pod.is_finished() && self.injects(Fault::FailedByController, 4) => {
                self.server.update_pod(&pod, |pod| pod.phase = Phase::Failed);
            }
            _ if self.injects(Fault::RecreatedPod, 1) => {
                self.server.remove_pod(&pod);
                let old = self.shapes[&pod.uid];
                let shape = if old.gang.is_some() { old } else { self.random_shape() };
                self.after(0..=40, move |world| world.create_pod(&pod.key.name, shape));
            }
            _ => self.server.remove_pod(&pod),
        }
    }
}
