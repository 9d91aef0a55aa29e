//! The parts of a pod's spec that say where it may go.

use serde::Deserialize;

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
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<PodPreference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct PodPreference {
    pub weight: u8,
    #[serde(rename = "podAffinityTerm")]
    pub term: PodAffinityTerm,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    /// `None` matches no pod.
    pub label_selector: Option<LabelSelector>,
    pub namespaces: Vec<Text>,
    pub namespace_selector: Option<LabelSelector>,
    pub topology_key: Text,
    pub match_label_keys: Vec<Text>,
    pub mismatch_label_keys: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub max_skew: u32,
    pub topology_key: Text,
    when_unsatisfiable: WhenUnsatisfiable,
    /// `None` matches no pod.
    pub label_selector: Option<LabelSelector>,
    #[serde(default)]
    pub match_label_keys: Vec<Text>,
    pub min_domains: Option<u32>,
    node_affinity_policy: Option<Policy>,
    node_taints_policy: Option<Policy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum Policy {
    Honor,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

impl SpreadConstraint {
    pub fn soft(topology_key: &str, max_skew: u32) -> Self {
        Self {
            max_skew,
            topology_key: topology_key.into(),
            when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
            label_selector: None,
            match_label_keys: Vec::new(),
            min_domains: None,
            node_affinity_policy: None,
            node_taints_policy: None,
        }
    }

    pub fn honors_node_affinity(&self) -> bool {
        self.node_affinity_policy != Some(Policy::Ignore)
    }

    pub fn honors_taints(&self) -> bool {
        self.node_taints_policy == Some(Policy::Honor)
    }

    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule
    }
}

/// An entry of `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ResourceClaim {
    /// The name of a ResourceClaim that pods may share.
    Named(Text),
    /// The name of a ResourceClaim that was made for this pod from a template.
    Generated(Text),
    /// The name of an entry whose claim has not been made yet.
    Awaited(Text),
    /// The name of the ResourceClaim that a scheduler makes for the pod's extended resources. Only the status has it.
    Extended(Text),
}
