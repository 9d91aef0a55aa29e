//! A node, its cards and its kubelet's queue.

use std::{collections::BTreeMap, ops::Range};

use berth_e2e::node;
use berth_model::{Kind, Node, Object, Pod, Text};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Millis, mig};

pub(crate) const NODE_CPUS: u64 = 8;
/// How many devices each node has for claims, in a run that has those.
pub(crate) const NODE_DEVICES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hardware {
    Plain,
    Nvidia,
    Ascend,
    GpuShare,
    /// Geometries under an old plugin, and placements under a new one.
    Mig,
    /// It has a lock of its own that names no pod, and a flag.
    Cambricon,
    /// It has a flag and no lock.
    Enflame,
}

impl Hardware {
    /// The resource that the node lists, and for which the kubelet calls the plugin.
    pub(crate) fn resource(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Nvidia => "nvidia.com/gpu",
            Self::Ascend => "huawei.com/Ascend310P",
            Self::GpuShare => "aliyun.com/gpu-mem",
            // The other name of the count, which keeps these pods and those above to their own nodes.
            Self::Mig => "nvidia.com/vgpu",
            Self::Cambricon => "cambricon.com/mlu.smlu.vmemory",
            Self::Enflame => "enflame.com/drs-gcu",
        }
    }

    /// Whether a lock shows every hand-over to a process that starts during it.
    pub(crate) fn has_lock(self) -> bool {
        !matches!(self, Self::GpuShare | Self::Enflame)
    }

    pub(crate) fn units_per_card(self) -> u64 {
        match self {
            Self::Plain => 0,
            Self::Nvidia | Self::Mig => 10,
            Self::Cambricon => 64,
            Self::Enflame => 6,
            Self::Ascend => 7,
            Self::GpuShare => 15,
        }
    }

    pub(crate) fn card_memory(self) -> u64 {
        match self {
            Self::Plain => 0,
            Self::Nvidia => 16_000,
            Self::Mig | Self::Enflame => 40_960,
            Self::Cambricon => 16_384,
            Self::Ascend => 21_527,
            Self::GpuShare => 15,
        }
    }
}

pub(crate) struct Machine {
    pub(crate) name: Text,
    pub(crate) hardware: Hardware,
    /// HAMi 2.9 or Ascend's 1.4, rather than 2.4 or 1.0.
    pub(crate) has_new_plugin: bool,
    pub(crate) cards: Range<usize>,
    pub(crate) lost_a_card: bool,
    pub(crate) kubelet: Kubelet,
}

impl Machine {
    /// One to three random machines: few enough that pods compete for them.
    pub(crate) fn random(rng: &mut Rng, seed: u64) -> Vec<Self> {
        use Hardware::{Ascend, Cambricon, Enflame, GpuShare, Mig, Nvidia, Plain};
        // The two sets take turns, a thousand seeds each. In one set, the rarest events would be too rare.
        let kinds = match seed / 1000 % 2 {
            0 => [Plain, Nvidia, Nvidia, Ascend, GpuShare],
            _ => [Nvidia, Mig, Mig, Cambricon, Enflame],
        };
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
            Hardware::Cambricon => format!("{}-cambricon-mlu-{index}", self.name),
            Hardware::Enflame => format!("{}-enflame-drs-{index}", self.name),
            _ => format!("GPU-{}-{index}", self.name),
        })
    }

    pub(crate) fn node(&self) -> Node {
        let (slots, memory) = (self.hardware.units_per_card(), self.hardware.card_memory());
        let as_json = |model: &str, cores: u64| {
            let card = |(id, index)| {
                let mut card = json!({"id": id, "index": index, "count": slots, "devmem": memory, "devcore": cores, "type": model, "health": true});
                if self.hardware == Hardware::Mig {
                    (card["mode"], card["migProfiles"]) =
                        ("mig".into(), json!(self.has_new_plugin.then(mig::registered)));
                }
                card
            };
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
            Hardware::Mig => listed.annotation("hami.io/node-nvidia-register", &as_json("NVIDIA A100", 100)),
            Hardware::Cambricon => {
                listed.resource("cambricon.com/mlu.smlu.vcore", &(100 * self.cards.len()).to_string())
            }
            Hardware::Enflame => {
                let cards: Value = self
                    .cards
                    .clone()
                    .map(|index| json!({"index": index.to_string(), "capacity": slots}))
                    .collect();
                let capacity =
                    json!({"devices": cards, "profiles": {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}});
                listed.annotation("enflame.com/gcu-drs-capacity", &capacity.to_string())
            }
            Hardware::GpuShare => listed.resource("aliyun.com/gpu-count", &self.cards.len().to_string()),
        }
        .into();
        let Ok(Object::Node(node)) = Object::from_value(Kind::NODE, &manifest) else { panic!("{manifest}") };
        *node
    }
}

#[derive(Default)]
pub(crate) struct Kubelet {
    /// In the order of their Bindings.
    pub(crate) queue: Vec<Pod>,
    pub(crate) admitting: Option<Pod>,
    /// When each pod was deleted or failed while it was queued or being admitted, by UID.
    pub(crate) lost: BTreeMap<Text, Millis>,
    /// The pods whose record or lock was used by the call for a lost pod, by UID. They may fail admission.
    pub(crate) robbed: BTreeMap<Text, Robbery>,
    pub(crate) stalled_until: Millis,
    pub(crate) failures: u32,
    /// Whether two pods that a plugin without a lock cannot tell apart may be in flight in a way that no process could know of, and some pod
    /// is still pending.
    pub(crate) has_ambiguous_pods: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Robbery {
    pub(crate) at: Millis,
    /// Whether the node's annotation told of an interrupted hand-over then.
    pub(crate) was_recorded: bool,
}
