//! Pods.

mod constraints;
mod requests;
mod volumes;
mod wire;

use std::sync::Arc;

pub use constraints::{
    Affinity, NodeAffinity, PodAffinity, PodAffinityTerm, ResourceClaim, SpreadConstraint,
};
use jiff::Timestamp;
use serde::Deserialize;
pub use volumes::{Disk, DiskKind, Volume, VolumeSource};

use crate::{ImageId, Key, Labels, Resources, Taint, Text, Toleration};

/// What tells one pod from another. What its replicas have in common is in `spec`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "wire::WirePod")]
pub struct Pod {
    pub key: Key,
    pub uid: Text,
    pub version: Text,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner: Option<Arc<Owner>>,
    pub created: Timestamp,
    /// When the grace period of a terminating pod ends.
    pub deletion: Option<Timestamp>,
    pub scheduler: Text,
    pub node: Option<Text>,
    pub gated: bool,
    pub spec: Arc<PodSpec>,
    /// Only those that tie it to nodes. They are outside `spec` because each replica has its own claims.
    pub volumes: Box<[Volume]>,
    pub phase: Phase,
    /// `status.reason`, where the kubelet says why it turned the pod away.
    pub reason: Text,
    /// The node on which room is being cleared for it.
    pub nominated: Option<Text>,
    /// Whether a scheduler has chosen it as a victim.
    pub preempted: bool,
    /// When the kubelet accepted the pod.
    pub started: Option<Timestamp>,
    /// The `PodScheduled` condition.
    pub scheduled: Option<Condition>,
    /// Why the object could not be decoded. Only its identity, node and phase are known then.
    pub unreadable: Option<Text>,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_owned_by(&self, kinds: &[&str]) -> bool {
        self.owner.as_ref().is_some_and(|owner| kinds.contains(&owner.kind.as_str()))
    }

    /// Whether it is there for as long as its node is.
    pub fn belongs_to_node(&self) -> bool {
        self.is_owned_by(&["DaemonSet", "Node"])
    }

    /// Its Deployment and revision, from which its ReplicaSet has its name.
    pub fn rollout(&self) -> Option<(&str, &str)> {
        let owner = self.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        let revision = self.labels.get("pod-template-hash")?;
        Some((owner.name.strip_suffix(revision)?.strip_suffix('-')?, revision))
    }

    /// Whether a scheduler may place it now.
    pub fn needs_node(&self) -> bool {
        self.node.is_none() && !self.gated && self.deletion.is_none() && !self.is_finished()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

/// The object that controls a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub kind: Text,
    pub name: Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub holds: bool,
    pub reason: Text,
    pub message: Text,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSpec {
    pub priority: i32,
    pub never_preempts: bool,
    /// Init containers, then app containers, each in the order of the manifest.
    pub containers: Vec<Container>,
    /// What the pod takes from its node: sidecars, overhead, pod-level resources and a resize included.
    pub requests: Resources,
    /// The same, but a container that names no CPU or memory counts a little of each. For scores only.
    pub scoring_requests: Resources,
    pub host_ports: Vec<HostPort>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub spread: Vec<SpreadConstraint>,
    pub resource_claims: Vec<ResourceClaim>,
    /// Whether it belongs to one of Kubernetes' own pod groups.
    pub in_scheduling_group: bool,
    /// Whether a restart rule restarts all containers, which only some kubelets can do.
    pub restarts_all_containers: bool,
    pub runtime_class: Text,
}

impl PodSpec {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Container {
    pub name: Text,
    pub role: Role,
    pub image: ImageId,
    /// A limit stands in for a missing request.
    pub requests: Resources,
    /// The names of its environment variables, if it asks for an extended resource. Values are never kept.
    pub env_names: Vec<Text>,
    /// Its `postStart` command, if it asks for an extended resource.
    pub post_start: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Runs to its end before the next container starts.
    Init,
    /// An init container that keeps running.
    Sidecar,
    App,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Text,
    /// `None` for every address.
    pub address: Option<Text>,
}
