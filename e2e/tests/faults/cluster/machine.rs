//! Changes to nodes: registration, heartbeats, cordons, and the loss of a card or of the node.

use berth_model::Node;

use super::plugins::{BARE_HOLDER, BARE_LOCK, INTERRUPTED, LOCK};
use crate::{
    state::{Hardware, Machine},
    world::World,
};

impl World {
    pub(crate) fn machine_named(&self, name: &str) -> usize {
        self.machines.iter().position(|machine| machine.name == name).expect("a node that once existed")
    }

    pub(crate) fn node_of(&self, machine: usize) -> Option<&Node> {
        self.server.nodes.get(&self.machines[machine].name)
    }

    /// Writes the machine's cards to its Node.
    pub(crate) fn register(&mut self, machine: usize) {
        let mut node = self.machines[machine].node();
        if let Some(old) = self.node_of(machine) {
            let kept = old
                .annotations
                .iter()
                .filter(|(key, _)| [LOCK, BARE_LOCK, BARE_HOLDER, INTERRUPTED].contains(key))
                .collect();
            (node.annotations, node.unschedulable) = (node.annotations.merged(&kept), old.unschedulable);
        }
        self.server.put_node(node);
    }

    pub(crate) fn heartbeat(&mut self, machine: usize) {
        if let Some(node) = self.node_of(machine).cloned() {
            self.server.put_node(node);
        }
    }

    pub(crate) fn cordon_or_uncordon(&mut self, machine: usize) {
        if let Some(node) = self.node_of(machine).cloned() {
            self.server.put_node(Node { unschedulable: !node.unschedulable, ..node });
        }
    }

    /// Removes a card, or puts it back. Where cards are only counted, a node can only lose the last.
    pub(crate) fn lose_or_regain_card(&mut self, machine: usize) {
        if self.node_of(machine).is_none() {
            return;
        }
        let Machine { hardware, cards, lost_a_card, .. } = &mut self.machines[machine];
        match (*hardware, *lost_a_card) {
            (Hardware::GpuShare | Hardware::Cambricon, true) => cards.end += 1,
            (Hardware::GpuShare | Hardware::Cambricon, false) if cards.end > 2 => cards.end -= 1,
            (Hardware::Nvidia | Hardware::Ascend | Hardware::Mig, true) => cards.start -= 1,
            (Hardware::Nvidia | Hardware::Ascend | Hardware::Mig, false) => cards.start += 1,
            _ => return,
        }
        *lost_a_card ^= true;
        self.register(machine);
    }

    /// Deletes the node. Its pods are garbage-collected later, and then it may return under the same name.
    /// A kubelet registers its node only when it starts, so it has forgotten those pods by then.
    pub(crate) fn lose_node(&mut self, machine: usize) {
        let Some(node) = self.node_of(machine).cloned() else { return };
        self.server.remove_node(&node);
        self.after(5000..=20_000, move |world| {
            let orphans: Vec<_> = world.server.pods_on(&node.name).cloned().collect();
            orphans.iter().for_each(|pod| world.server.remove_pod(pod));
            world.machines[machine].kubelet.queue.clear();
            world.machines[machine].kubelet.admitting = None;
            if !world.one_in(3) {
                world.register(machine);
            }
        });
    }
}
