//! The parts of a pod's spec that say where it may go.

use serde::{Deserialize, de::IgnoredAny};

use crate::{LabelSelector, NodeSelector, NodeSelectorTerm, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Affinity {
    #[serde(rename = "nodeAffinity")]
    pub node: NodeAffinity,
    #[serde(rename = "podAffinity")]
    pub near: PodAffinity,
    #[serde(rename = "podAntiAffinity")]
    pub apart: PodAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<NodePreference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct NodePreference {
    pub weight: u8,
    pub preference: NodeSelectorTerm,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodAffinityTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    /// `None` matches no pod.
    pub label_selector: Option<LabelSelector>,
    pub namespaces: Vec<Text>,
    pub namespace_selector: Option<LabelSelector>,
    pub topology_key: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    when_unsatisfiable: WhenUnsatisfiable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

impl SpreadConstraint {
    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    pub name: Text,
    /// The key of its source, such as `persistentVolumeClaim`.
    pub source: &'static str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireVolume {
    name: Text,
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    gce_persistent_disk: Option<IgnoredAny>,
    aws_elastic_block_store: Option<IgnoredAny>,
    azure_disk: Option<IgnoredAny>,
    cinder: Option<IgnoredAny>,
    vsphere_volume: Option<IgnoredAny>,
    portworx_volume: Option<IgnoredAny>,
    iscsi: Option<IgnoredAny>,
    rbd: Option<IgnoredAny>,
}

impl WireVolume {
    /// `None` for a volume that any node can supply, such as a ConfigMap.
    pub(super) fn constraining(self) -> Option<Volume> {
        let sources = [
            ("persistentVolumeClaim", self.persistent_volume_claim),
            ("ephemeral", self.ephemeral),
            ("gcePersistentDisk", self.gce_persistent_disk),
            ("awsElasticBlockStore", self.aws_elastic_block_store),
            ("azureDisk", self.azure_disk),
            ("cinder", self.cinder),
            ("vsphereVolume", self.vsphere_volume),
            ("portworxVolume", self.portworx_volume),
            ("iscsi", self.iscsi),
            ("rbd", self.rbd),
        ];
        let (source, _) = sources.into_iter().find(|(_, present)| present.is_some())?;
        Some(Volume { name: self.name, source })
    }
}
