//! What users and bad luck do to the cluster, until it stops.

use berth_model::{Key, Pod};
use fastrand::Rng;

use crate::{
    cluster::{Gang, LOCK, Shape},
    planted::Bug,
    world::World,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    SlowWrite,
    RefusedWrite,
    /// An error that does not say that nothing was written.
    DroppedWrite,
    DroppedReply,
    /// The connection breaks, and the write lands later all the same.
    StragglingWrite,
    /// A proxy sends the write twice, and passes on the second reply.
    DuplicatedWrite,
    LateEvents,
    DuplicatedEvent,
    Relist,
    /// The next process starts at once, while the last one's writes can still land.
    Restart,
    /// The next process starts once they cannot.
    Failover,
    WrongClock,
    /// A process starts with its clock minutes ahead, which is then put right.
    ClockSetBack,
    RecreatedPod,
    VanishedCard,
    VanishedNode,
    CordonedNode,
    StalledKubelet,
    /// The kubelet turns a pod away without calling the plugin, which leaves the lock.
    RejectedPod,
    FailedAllocate,
    ForgottenLock,
}

impl Fault {
    pub(crate) const ALL: [Self; 21] = [
        Self::SlowWrite,
        Self::RefusedWrite,
        Self::DroppedWrite,
        Self::DroppedReply,
        Self::StragglingWrite,
        Self::DuplicatedWrite,
        Self::LateEvents,
        Self::DuplicatedEvent,
        Self::Relist,
        Self::Restart,
        Self::Failover,
        Self::WrongClock,
        Self::ClockSetBack,
        Self::RecreatedPod,
        Self::VanishedCard,
        Self::VanishedNode,
        Self::CordonedNode,
        Self::StalledKubelet,
        Self::RejectedPod,
        Self::FailedAllocate,
        Self::ForgottenLock,
    ];
}

/// Each run has only some of the faults: with all at once, few pods would get far enough to meet a rare one.
pub(crate) struct Storm {
    faults: Vec<Fault>,
    /// How many times likelier than usual they are.
    force: u32,
    acts_left: u32,
    has_priorities: bool,
    has_gangs: bool,
    /// Whether the scheduler is set to hold room for pods that have waited.
    pub(crate) holds_room: bool,
    names: u32,
}

impl Storm {
    pub(crate) fn new(rng: &mut Rng, bug: Option<Bug>) -> Self {
        let some = Fault::ALL.into_iter().filter(|_| rng.bool()).collect();
        Self {
            faults: bug.map_or(some, |bug| bug.shows_under().to_vec()),
            force: if bug.is_some() { 3 } else { rng.u32(1..=3) },
            acts_left: rng.u32(12..36),
            has_priorities: rng.bool(),
            has_gangs: rng.u8(..3) == 0,
            holds_room: rng.u8(..4) == 0,
            names: 0,
        }
    }
}

impl World {
    /// Whether the fault happens now.
    pub(crate) fn strikes(&mut self, fault: Fault, odds: u32) -> bool {
        let strikes = self.storm.acts_left > 0
            && self.storm.faults.contains(&fault)
            && self.rng.u32(..odds) < self.storm.force;
        if strikes {
            self.count(format_args!("{fault:?}"));
        }
        strikes
    }

    /// Does one thing, and comes back for the next.
    pub(crate) fn blow(&mut self) {
        let machine = self.rng.usize(..self.machines.len());
        match self.rng.u8(..20) {
            0..8 => self.create_new_pod(),
            8..13 => {
                let pod = self.rng.choice(self.server.pods.values()).cloned();
                pod.into_iter().for_each(|pod| self.disturb_pod(pod));
            }
            13 | 14 => self.heartbeat(machine),
            16 if self.strikes(Fault::VanishedCard, 1) => self.lose_or_regain_card(machine),
            17 if self.strikes(Fault::VanishedNode, 5) => self.lose_node(machine),
            17 if self.strikes(Fault::CordonedNode, 1) => self.cordon_or_uncordon(machine),
            18 if self.strikes(Fault::StalledKubelet, 1) => self.stall_kubelet(machine),
            15 | 19 if self.strikes(Fault::Relist, 1) => self.break_watch(),
            _ => self.create_new_pod(),
        }
        self.storm.acts_left -= 1;
        if self.storm.acts_left > 0 {
            let longest = [0, 30, 30, 300, 2000, 8000][self.rng.usize(..6)];
            self.after(0..=longest, Self::blow);
        }
    }

    fn create_new_pod(&mut self) {
        self.storm.names += 1;
        let (number, shape) = (self.storm.names, self.random_shape());
        if !(self.storm.has_gangs && self.one_in(3)) {
            return self.create_pod(&format!("p{number}"), shape);
        }
        let minimum = self.rng.usize(2..=3);
        let shape = shape.in_gang(Gang { number, minimum });
        // Now and then one is missing, or to spare. They come slowly enough for two gangs to interleave.
        for member in 0..minimum - 1 + [0, 1, 1, 1, 2][self.rng.usize(..5)] {
            self.after(0..=500, move |world| world.create_pod(&format!("g{number}-{member}"), shape));
        }
    }

    fn random_shape(&mut self) -> Shape {
        let hardware = self.machines[self.rng.usize(..self.machines.len())].hardware;
        Shape::random(&mut self.rng, hardware, self.storm.has_priorities)
    }

    fn create_pod(&mut self, name: &str, shape: Shape) {
        let uid = format!("{name}#{}", self.shapes.len());
        self.narrate(|| format!("{uid} is {shape:?}"));
        self.server.put_pod(Pod { uid: uid.as_str().into(), created: self.stamp(), ..shape.pod(name) });
        self.shapes.insert(uid.into(), shape);
    }

    /// Now and then, disturbs what the scheduler is writing to at this moment.
    pub(crate) fn interfere_with(&mut self, target: &Key) {
        if self.storm.acts_left == 0 || !self.one_in(10) {
            return;
        }
        let name = target.name.clone();
        self.after(0..=300, move |world| {
            let lock = world.server.nodes.get(&name).and_then(|node| node.annotations.get(LOCK));
            let name = lock.and_then(|lock| lock.rsplit(',').next()).unwrap_or(&name);
            world.server.pods.get(name).cloned().into_iter().for_each(|pod| world.disturb_pod(pod));
        });
    }

    fn disturb_pod(&mut self, pod: Pod) {
        match self.rng.u8(..6) {
            0 => self.delete_pod(&pod),
            1 => self.finish_pod(&pod),
            2 => self.server.put_pod(pod),
            _ if self.is_being_admitted(&pod) => {}
            _ if self.strikes(Fault::RecreatedPod, 1) => {
                self.server.remove_pod(&pod);
                let old = self.shapes[&pod.uid];
                let shape = if old.gang.is_some() { old } else { self.random_shape() };
                self.after(0..=40, move |world| world.create_pod(&pod.key.name, shape));
            }
            _ => self.server.remove_pod(&pod),
        }
    }
}
