//! The checks of each write. Only a Binding adds to what a node holds, so checking each applied Binding covers
//! every step. The device plugins check their own hand-overs.

use berth_engine::Request;
use berth_model::{Labels, Phase, Pod};

use crate::{
    cluster::charges,
    state::{Hardware, Invariant, NODE_CPUS, Origin, Sender, mig},
    world::World,
};

fn without_times(annotations: &Labels) -> Labels {
    annotations.iter().filter(|(key, _)| !key.to_lowercase().ends_with("time")).collect()
}

impl Sender {
    pub(crate) fn is_repeated_by(&self, request: &Request) -> bool {
        matches!(request, Request::Bind { node, annotations, .. } if *node == self.node && without_times(annotations) == self.cards)
    }
}

impl World {
    /// Checks a write as it is sent, against what the scheduler has seen.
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
                        Err(_) if let Some((_, index)) = card.rsplit_once("-mlu-") => {
                            index.parse::<i64>().unwrap() * 100
                                < node.capacity.amount("cambricon.com/mlu.smlu.vcore")
                        }
                        Err(_) if shape.hardware == Hardware::Enflame => card.starts_with(&*node.name),
                        Err(_) => {
                            node.annotations.iter().any(|(_, registration)| registration.contains(card))
                        }
                    };
                    !node.unschedulable && cards.iter().all(|(card, _)| is_listed(card))
                });
                let is_as_asked = cards.len() == shape.containers * shape.cards
                    && cards.iter().all(|&(_, memory)| {
                        memory == shape.memory || (shape.hardware == Hardware::Mig && memory > shape.memory)
                    });
                (!is_usable || !is_as_asked)
                    .then(|| format!("{} is sent to {node}, cards {cards:?}", pod.uid))
            }
            _ => None,
        };
        if let Some(fault) = fault {
            self.violate(Invariant::SoundDecisions, fault);
        }
        if splits_gang {
            self.violate(
                Invariant::GangsStartWhole,
                format!("{} is sent ahead of its gang", request.target().1),
            );
        }
        sender
    }

    /// Checks the node to which a Binding has just been applied.
    ///
    /// One case is exempt: after a restart without a Lease, a late Binding of the old process and one of the new
    /// may each have been decided without knowing of the other. Even then a card under a node lock must not be
    /// overbooked.
    pub(crate) fn check_binding(&mut self, name: &str, node: &str, sender: &Sender) {
        let uid = self.server.pods[name].uid.clone();
        let (shape, machine) = (self.shapes[&uid], self.machine_named(node));
        let origin = Origin { process: sender.process, is_stray: sender.process < self.processes_started };
        self.origins.insert(uid.clone(), origin);
        self.check_max(&self.server.pods[name].clone());
        self.count(format_args!("bound: {:?}", shape.hardware));
        if shape.gang.is_some() {
            self.count("bound in a gang");
        }
        if shape.claims > 0 {
            self.count("bound with claims");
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

        let cpus = self.usage_of(node, |pod| !is_exempt(pod)).cpus;
        let memory = self.usage_of(node, |pod| shape.hardware.has_lock() || !is_exempt(pod)).memory;
        let mut cards = charges(&self.server.pods[name], shape.hardware).into_iter();
        let fault = match cards.find(|(card, _)| memory[card] > shape.hardware.card_memory()) {
            Some((card, _)) => Some(format!("{uid} brings card {card} of {node} to {}", memory[card])),
            None => (cpus > NODE_CPUS).then(|| format!("{uid} brings {node} to {cpus} CPUs")),
        };
        let fault = fault.or_else(|| mig::clash(&self.usage_of(node, |_| true).instances));

        let others_pending =
            self.server.pods_on(node).any(|pod| pod.uid != uid && pod.phase == Phase::Pending);
        let has_ambiguous_pods = (self.machines[machine].kubelet.has_ambiguous_pods && others_pending)
            || (!shape.hardware.has_lock() && self.unassigned(node, shape).any(is_exempt));
        self.machines[machine].kubelet.has_ambiguous_pods = has_ambiguous_pods;
        if let Some(fault) = fault {
            self.violate(Invariant::NoOverbooking, fault);
        }
    }
}
