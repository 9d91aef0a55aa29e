//! Nodes, their cards, and what befalls them.

use std::ops::Range;

use berth_e2e::node;
use berth_model::{Kind, Node, Object, Text};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{LOCK, kubelet::Kubelet};
use crate::world::World;

pub(crate) const NODE_CPUS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hardware {
    Plain,
    Nvidia,
    Ascend,
    GpuShare,
}

impl Hardware {
    /// The resource that the node lists, and for which the kubelet calls the plugin.
    pub(crate) fn resource(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Nvidia => "nvidia.com/gpu",
            Self::Ascend => "huawei.com/Ascend310P",
            Self::GpuShare => "aliyun.com/gpu-mem",
        }
    }

    pub(crate) fn units_per_card(self) -> u64 {
        match self {
            Self::Plain => 0,
            Self::Nvidia => 10,
            Self::Ascend => 7,
            Self::GpuShare => 15,
        }
    }

    pub(crate) fn card_memory(self) -> u64 {
        match self {
            Self::Plain => 0,
            Self::Nvidia => 16_000,
            Self::Ascend => 21_527,
            Self::GpuShare => 15,
        }
    }
}

pub(crate) struct Machine {
    pub(crate) name: Text,
    pub(crate) hardware: Hardware,
    /// HAMi 2.9 or Ascend's 1.4, rather than 2.4 or 1.0.
    pub(super) has_new_plugin: bool,
    pub(super) cards: Range<usize>,
    lost_a_card: bool,
    pub(crate) kubelet: Kubelet,
}

impl Machine {
    /// So few that pods contend for them.
    pub(crate) fn some(rng: &mut Rng) -> Vec<Self> {
        let kinds =
            [Hardware::Plain, Hardware::Nvidia, Hardware::Nvidia, Hardware::Ascend, Hardware::GpuShare];
        let usual = kinds[rng.usize(..kinds.len())];
        let count = rng.usize(1..=3);
        let machine = |index| {
            let hardware = if rng.u8(..4) == 0 { kinds[rng.usize(..kinds.len())] } else { usual };
            Self {
                name: format!("n{index}").into(),
                hardware,
                has_new_plugin: rng.bool(),
                cards: 0..if hardware == Hardware::Plain { 0 } else { rng.usize(1..=3) },
                lost_a_card: false,
                kubelet: Kubelet::default(),
            }
        };
        (0..count).map(machine).collect()
    }

    pub(crate) fn card_ids(&self) -> impl Iterator<Item = String> {
        self.cards.clone().map(|index| match self.hardware {
            Hardware::GpuShare => index.to_string(),
            _ => format!("GPU-{}-{index}", self.name),
        })
    }

    fn node(&self) -> Node {
        let (slots, memory) = (self.hardware.units_per_card(), self.hardware.card_memory());
        let as_json = |model: &str, cores: u64| {
            let card = |(id, index)| json!({"id": id, "index": index, "count": slots, "devmem": memory, "devcore": cores, "type": model, "health": true});
            self.card_ids().zip(self.cards.clone()).map(card).collect::<Value>().to_string()
        };
        let as_list =
            || self.card_ids().map(|id| format!("{id},{slots},{memory},100,NVIDIA-T4,0,true:")).collect();
        let plain = node(&self.name).cpu(&NODE_CPUS.to_string());
        let units = (slots * self.cards.len() as u64).to_string();
        let listed = plain.clone().resource(self.hardware.resource(), &units);
        let manifest: Value = match self.hardware {
            Hardware::Plain => plain,
            Hardware::Nvidia => {
                let cards = if self.has_new_plugin { as_json("NVIDIA-T4", 100) } else { as_list() };
                listed.annotation("hami.io/node-nvidia-register", &cards)
            }
            Hardware::Ascend => {
                listed.annotation("hami.io/node-register-Ascend310P", &as_json("Ascend310P", 8))
            }
            Hardware::GpuShare => listed.resource("aliyun.com/gpu-count", &self.cards.len().to_string()),
        }
        .into();
        let Ok(Object::Node(node)) = Object::from_value(Kind::NODE, &manifest) else { panic!("{manifest}") };
        *node
    }
}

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
            let lock = old.annotations.iter().filter(|(key, _)| *key == LOCK).collect();
            (node.annotations, node.unschedulable) = (node.annotations.merged(&lock), old.unschedulable);
        }
        self.server.put_node(node);
    }

    pub(crate) fn heartbeat(&mut self, machine: usize) {
        self.node_of(machine).cloned().into_iter().for_each(|node| self.server.put_node(node));
    }

    pub(crate) fn cordon_or_uncordon(&mut self, machine: usize) {
        if let Some(node) = self.node_of(machine).cloned() {
            self.server.put_node(Node { unschedulable: !node.unschedulable, ..node });
        }
    }

    /// gpushare numbers its cards from 0, so it can only lose the last.
    pub(crate) fn lose_or_regain_card(&mut self, machine: usize) {
        if self.node_of(machine).is_none() {
            return;
        }
        let Machine { hardware, cards, lost_a_card, .. } = &mut self.machines[machine];
        match (*hardware, *lost_a_card) {
            (Hardware::GpuShare, true) => cards.end += 1,
            (Hardware::GpuShare, false) if cards.end > 2 => cards.end -= 1,
            (Hardware::Nvidia | Hardware::Ascend, true) => cards.start -= 1,
            (Hardware::Nvidia | Hardware::Ascend, false) => cards.start += 1,
            _ => return,
        }
        *lost_a_card ^= true;
        self.register(machine);
    }

    /// Its pods are collected later, and then it may come back under the same name.
    pub(crate) fn lose_node(&mut self, machine: usize) {
        let Some(node) = self.node_of(machine).cloned() else { return };
        self.server.remove_node(&node);
        self.after(5000..=20_000, move |world| {
            let orphans: Vec<_> = world.server.pods_on(&node.name).cloned().collect();
            orphans.iter().for_each(|pod| world.server.remove_pod(pod));
            if !world.one_in(3) {
                world.register(machine);
            }
        });
    }
}
