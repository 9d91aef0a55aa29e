//! What a pod asks for.

use berth_e2e::pod;
use berth_model::{Kind, Object, Pod};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Hardware;

/// A pod's requests. Every container asks for the same, so that greedily taking cards with room finds a fit if
/// there is one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) hardware: Hardware,
    pub(crate) priority: i32,
    pub(crate) cpus: u64,
    /// The containers that ask for cards.
    pub(crate) containers: usize,
    /// The cards that each container asks for.
    pub(crate) cards: usize,
    /// The memory on each card.
    pub(crate) memory: u64,
    /// Its ResourceClaims, each for one device, and whether the claim controller makes them.
    pub(crate) claims: usize,
    pub(crate) has_templates: bool,
    pub(crate) gang: Option<Gang>,
    /// The number of the ReplicaSet that replaces it once it is evicted.
    pub(crate) owner: Option<u32>,
    /// An index into [`TEAMS`](super::TEAMS).
    pub(crate) team: Option<usize>,
}

/// A gang, whose members all have the same shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gang {
    pub(crate) number: u32,
    pub(crate) minimum: usize,
}

impl Shape {
    pub(crate) fn random(rng: &mut Rng, hardware: Hardware, has_priority: bool) -> Self {
        let hardware = if rng.u8(..6) == 0 { Hardware::Plain } else { hardware };
        let priority = if has_priority { rng.i32(0..3) } else { 0 };
        let mut any = |amounts: &[u64]| amounts[rng.usize(..amounts.len())];
        let (cpus, memory) = match hardware {
            Hardware::Plain => (any(&[2, 3, 5]), 0),
            Hardware::Nvidia => (1, any(&[4000, 7000, 10_000])),
            Hardware::Ascend => (1, any(&[6144, 12_288])),
            Hardware::GpuShare => (1, any(&[4, 8, 8])),
            Hardware::Mig => (1, any(&[5120, 10_240, 20_480])),
            Hardware::Cambricon => (1, any(&[4096, 7168, 10_240])),
            Hardware::Enflame => (1, any(&[6144, 20_480, 20_480])),
        };
        let (containers, cards) = match (hardware, rng.u8(..6)) {
            (Hardware::Plain, _) => (0, 0),
            (Hardware::Nvidia | Hardware::Mig, 0) => (2, 1),
            (Hardware::Nvidia | Hardware::Mig, 1) => (1, 2),
            _ => (1, 1),
        };
        Self {
            hardware,
            priority,
            cpus,
            containers,
            cards,
            memory,
            claims: 0,
            has_templates: false,
            gang: None,
            owner: None,
            team: None,
        }
    }

    /// Gives most pods claims, and leaves some of those their cards too.
    pub(crate) fn with_claims(self, rng: &mut Rng) -> Self {
        let plain = Self { hardware: Hardware::Plain, cpus: rng.u64(1..=3), containers: 0, cards: 0, ..self };
        let (claims, has_templates) = ([0, 1, 1, 1, 2][rng.usize(..5)], rng.bool());
        Self { claims, has_templates, ..if rng.u8(..4) == 0 { self } else { plain } }
    }

    /// Makes it a gang member with at most one card, so that how many fit does not depend on the order of
    /// placement.
    pub(crate) fn in_gang(self, gang: Gang) -> Self {
        Self { containers: self.containers.min(1), cards: self.cards.min(1), gang: Some(gang), ..self }
    }

    /// What each container asks of the resource that the node lists.
    pub(crate) fn units(&self) -> u64 {
        match self.hardware {
            Hardware::GpuShare => self.memory,
            Hardware::Cambricon => self.memory / 256,
            Hardware::Enflame => self.memory / 6144,
            _ => self.cards as u64,
        }
    }

    /// Builds the pod. Its first container has no cards, like a sidecar.
    pub(crate) fn pod(&self, name: &str) -> Pod {
        let (units, memory) = (self.units().to_string(), self.memory.to_string());
        let mut limits = vec![(self.hardware.resource(), units.as_str())];
        match self.hardware {
            Hardware::Nvidia | Hardware::Mig => limits.push(("nvidia.com/gpumem", &memory)),
            Hardware::Ascend => limits.push(("huawei.com/Ascend310P-memory", &memory)),
            Hardware::Cambricon => {
                limits.extend([("cambricon.com/vmlu", "1"), ("cambricon.com/mlu.smlu.vcore", "1")])
            }
            Hardware::Plain | Hardware::GpuShare | Hardware::Enflame => {}
        }
        let mut base = pod(name).priority(self.priority).resource("cpu", &self.cpus.to_string());
        if let Some(Gang { number, minimum }) = self.gang {
            base = base.in_gang(&format!("g{number}"), minimum);
        }
        if let Some(team) = self.team {
            base = base.annotation("scheduling.volcano.sh/queue-name", &format!("q{team}"));
        }
        if let Some(number) = self.owner {
            let owner = json!({"kind": "ReplicaSet", "name": format!("rs{number}"), "controller": true});
            base = base.with(json!({"metadata": {"ownerReferences": [owner]}}));
        }
        let manifest: Value =
            (0..self.containers).fold(base, |pod, index| pod.container(&format!("c{index}"), &limits)).into();
        let Ok(Object::Pod(pod)) = Object::from_value(Kind::POD, &manifest) else { panic!("{manifest}") };
        *pod
    }
}
