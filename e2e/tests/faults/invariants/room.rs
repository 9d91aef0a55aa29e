//! The usage of a node, computed independently of the engine.

use std::collections::BTreeMap;

use berth_model::Pod;

use crate::{
    cluster::charges,
    state::{Hardware, Machine, NODE_CPUS, NODE_DEVICES, Shape, mig},
    world::World,
};

#[derive(Default)]
pub(super) struct Usage<'a> {
    pub(super) cpus: u64,
    /// The devices of claims.
    devices: usize,
    /// The amount in use of the resource that the node lists for its cards.
    units: u64,
    /// The memory in use, by card.
    pub(super) memory: BTreeMap<&'a str, u64>,
    pub(super) instances: Vec<mig::Instance>,
}

impl World {
    /// Sums what the pods that `counts` use on a node. Terminating pods count, and finished ones do not.
    pub(super) fn usage_of<'a>(&'a self, node: &'a str, counts: impl Fn(&Pod) -> bool) -> Usage<'a> {
        let mut used = Usage::default();
        for pod in self.server.pods_on(node).filter(|pod| !pod.is_finished() && counts(pod)) {
            let shape = self.shapes[&pod.uid];
            used.cpus += shape.cpus;
            used.devices += shape.claims;
            used.units += shape.units() * shape.containers as u64;
            if shape.hardware == Hardware::Mig {
                used.instances.extend(mig::instances(pod));
            }
            for (card, memory) in charges(pod, shape.hardware) {
                *used.memory.entry(card).or_default() += memory;
            }
        }
        used
    }
}

impl Usage<'_> {
    /// How many pods of this shape would fit. Exact for one card each, and otherwise as to whether any does.
    pub(super) fn room_for(&self, shape: Shape, machine: &Machine) -> usize {
        let by_cpu = NODE_CPUS.saturating_sub(self.cpus) / shape.cpus;
        let by_claims = NODE_DEVICES.saturating_sub(self.devices).checked_div(shape.claims);
        let without_cards = by_claims.map_or(by_cpu, |most| by_cpu.min(most as u64));
        if shape.containers == 0 {
            return without_cards as usize;
        } else if shape.hardware != machine.hardware {
            return 0;
        }
        let used = |card: String| self.memory.get(card.as_str()).copied().unwrap_or(0);
        let mut free: Vec<_> = machine
            .card_ids()
            .map(|card| machine.hardware.card_memory().saturating_sub(used(card)))
            .collect();
        let units = (machine.hardware.units_per_card() * free.len() as u64).saturating_sub(self.units);
        let by_units = units / (shape.units() * shape.containers as u64);
        if shape.hardware == Hardware::Mig {
            let instances = mig::room(
                &self.instances,
                &Vec::from_iter(machine.card_ids()),
                machine.has_new_plugin,
                shape.memory,
            );
            return (without_cards.min(by_units) as usize).min(instances / (shape.containers * shape.cards));
        }
        let mut take_cards = || {
            let cards = free.iter_mut().filter(|free| **free >= shape.memory).take(shape.cards);
            cards.map(|free| *free -= shape.memory).count() == shape.cards
        };
        (0..without_cards.min(by_units)).take_while(|_| (0..shape.containers).all(|_| take_cards())).count()
    }
}
