//! The checks of each write. Only a Binding adds to what a node holds, so checking each one that lands is
//! checking every step. The device plugins judge their own hand-overs.

use berth_engine::Request;
use berth_model::{Labels, Phase, Pod, Text};

use super::Invariant;
use crate::{
    cluster::{Gang, Hardware, NODE_CPUS, charges},
    world::World,
};

/// The process that sent a write, and for a Binding what it knew.
#[derive(Clone, Default)]
pub(crate) struct Sender {
    pub(crate) process: u32,
    node: Text,
    cards: Labels,
    gang: Option<Gang>,
    /// The UIDs of the pods that it had seen bound to the node.
    neighbours: Vec<Text>,
}

#[derive(Clone, Copy)]
pub(crate) struct Origin {
    process: u32,
    /// Its Binding landed after the next process had started.
    is_stray: bool,
}

fn without_times(annotations: &Labels) -> Labels {
    annotations.iter().filter(|(key, _)| !key.to_lowercase().ends_with("time")).collect()
}

impl Sender {
    pub(crate) fn is_repeated_by(&self, request: &Request) -> bool {
        matches!(request, Request::Bind { node, annotations, .. } if *node == self.node && without_times(annotations) == self.cards)
    }
}

impl World {
    /// Judges a write as it is sent, by what the scheduler has been shown.
    pub(crate) fn check_decision(&mut self, request: &Request) -> Sender {
        let process = self.process.as_ref().expect("only a living process writes");
        let shown = process.engine.planner().cluster();
        let mut sender = Sender { process: process.id, ..Sender::default() };
        let mut splits_gang = false;
        let fault = match request {
            Request::Bind { pod, node, annotations } => {
                let neighbours = shown.pods().filter(|pod| pod.node.as_ref() == Some(node));
                sender.neighbours = neighbours.map(|pod| pod.uid.clone()).collect();
                (sender.node, sender.cards) = (node.clone(), without_times(annotations));

                let shape = self.shapes[&pod.uid];
                sender.gang = shape.gang;
                let is_first = process.decisions.values().all(|earlier| earlier.gang != shape.gang);
                splits_gang = is_first && shape.gang.is_some_and(|gang| !self.may_start(gang, shown));

                let bound = Pod { annotations: annotations.clone(), ..Pod::default() };
                let cards = charges(&bound, shape.hardware);
                let is_usable = shown.node_id(node).and_then(|id| shown.node(id)).is_some_and(|node| {
                    let is_listed = |card: &str| match card.parse::<i64>() {
                        Ok(index) => index < node.capacity.amount("aliyun.com/gpu-count"),
                        Err(_) => {
                            node.annotations.iter().any(|(_, registration)| registration.contains(card))
                        }
                    };
                    !node.unschedulable && cards.iter().all(|(card, _)| is_listed(card))
                });
                let is_as_asked = cards.len() == shape.containers * shape.cards
                    && cards.iter().all(|&(_, memory)| memory == shape.memory);
                (!is_usable || !is_as_asked)
                    .then(|| format!("{} is sent to {node}, cards {cards:?}", pod.uid))
            }
            Request::Delete { pod: victim } => {
                let outranks = |pod: &Pod| pod.node.is_none() && pod.spec.priority > victim.spec.priority;
                (!shown.pods().any(|pod| outranks(pod)))
                    .then(|| format!("{} is evicted for nobody", victim.uid))
            }
            _ => None,
        };
        fault.into_iter().for_each(|fault| self.breach(Invariant::SoundDecisions, fault));
        if splits_gang {
            self.breach(
                Invariant::GangsStartWhole,
                format!("{} is sent ahead of its gang", request.target().1),
            );
        }
        sender
    }

    /// Judges the node on which a Binding has just landed.
    ///
    /// The one exempt window: after a restart without a lease, a stray Binding and one of the new process may
    /// each have been decided without knowing of the other. Even that must not overbook a card under a node lock.
    pub(crate) fn check_binding(&mut self, name: &str, node: &str, sender: &Sender) {
        let uid = self.server.pods[name].uid.clone();
        let (shape, machine) = (self.shapes[&uid], self.machine_named(node));
        let origin = Origin { process: sender.process, is_stray: sender.process < self.processes_started };
        self.origins.insert(uid.clone(), origin);
        self.count(format_args!("bound: {:?}", shape.hardware));
        if shape.gang.is_some() {
            self.count("bound in a gang");
        }
        if origin.is_stray {
            self.count("stray Binding");
        }
        let is_exempt = |pod: &Pod| {
            let other = self.origins[&pod.uid];
            other.process != origin.process
                && (if other.process < origin.process { other.is_stray } else { origin.is_stray })
                && !sender.neighbours.contains(&pod.uid)
        };

        let cpus = self.use_of(node, |pod| !is_exempt(pod)).cpus;
        let memory = self.use_of(node, |pod| shape.hardware != Hardware::GpuShare || !is_exempt(pod)).memory;
        let mut cards = charges(&self.server.pods[name], shape.hardware).into_iter();
        let fault = match cards.find(|(card, _)| memory[card] > shape.hardware.card_memory()) {
            Some((card, _)) => Some(format!("{uid} brings card {card} of {node} to {}", memory[card])),
            None => (cpus > NODE_CPUS).then(|| format!("{uid} brings {node} to {cpus} CPUs")),
        };

        let others_pending =
            self.server.pods_on(node).any(|pod| pod.uid != uid && pod.phase == Phase::Pending);
        let is_confused = (self.machines[machine].kubelet.is_confused && others_pending)
            || self.unassigned(node, shape.memory).any(is_exempt);
        self.machines[machine].kubelet.is_confused = is_confused;
        fault.into_iter().for_each(|fault| self.breach(Invariant::NoOverbooking, fault));
    }
}
