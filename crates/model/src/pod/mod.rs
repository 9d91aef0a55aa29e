//! Pods.

mod constraints;
mod limits;
mod requests;
mod volumes;
mod wire;

use std::sync::Arc;

pub use constraints::{
    Affinity, NodeAffinity, PodAffinity, PodAffinityTerm, ResourceClaim, SpreadConstraint,
};
use jiff::Timestamp;
pub use requests::peak;
use serde::Deserialize;
pub use volumes::{Disk, DiskKind, Volume, VolumeSource};
pub use wire::CONDITION_TYPES;

use crate::{ImageId, Key, Labels, Resources, Taint, Text, Toleration};

/// A pod. The fields that replicas have in common are in `spec`, which they share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub key: Key,
    pub uid: Text,
    pub version: Text,
    /// `metadata.generation`, which counts changes to the spec. It is 0 before Kubernetes 1.33.
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Labels,
    /// The size of all its annotations as the API server counts it, also after some were dropped here.
    pub annotation_bytes: u32,
    pub owner: Option<Arc<Owner>>,
    pub created: Timestamp,
    /// When the grace period of a terminating pod ends.
    pub deletion: Option<Timestamp>,
    pub scheduler: Text,
    pub node: Option<Text>,
    pub gated: bool,
    pub spec: Arc<PodSpec>,
    /// The volumes that restrict its choice of node. They are outside `spec` because each replica has its own
    /// claims.
    pub volumes: Box<[Volume]>,
    pub phase: Phase,
    /// `status.reason`, where the kubelet says why it rejected the pod.
    pub reason: Text,
    /// `status.nominatedNodeName`: the node on which room is being made for the pod.
    pub nominated: Option<Text>,
    /// Whether a scheduler has marked it as a preemption victim.
    pub preempted: bool,
    /// Whether its `Ready` condition is false.
    pub unready: bool,
    /// When the kubelet accepted the pod.
    pub started: Option<Timestamp>,
    /// Whether its status shows that the latest run of each plain init container has succeeded.
    pub initialized: bool,
    /// The `PodScheduled` condition.
    pub scheduled: Option<Condition>,
    /// Why the object could not be decoded. Only its identity, node and phase are known then.
    pub unreadable: Option<Text>,
}

impl Pod {
    /// The API server's limit on the keys and values of one object's annotations.
    pub const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

    /// Whether the API server would accept the pod with this many more bytes of annotations.
    pub fn takes_annotations(&self, bytes: usize) -> bool {
        (self.annotation_bytes as usize).saturating_add(bytes) <= Self::MAX_ANNOTATION_BYTES
    }

    /// Whether the kubelet has admitted or rejected it. A controller that fails a pod sets no start time or reason.
    pub fn has_kubelet_verdict(&self) -> bool {
        self.started.is_some()
            || matches!(self.phase, Phase::Running | Phase::Succeeded)
            || (self.phase == Phase::Failed && !self.reason.is_empty())
    }

    /// Whether the kubelet's verdict is still to come. None can be written to a pod whose Binding took its
    /// annotations past the limit.
    pub fn awaits_kubelet(&self) -> bool {
        self.phase == Phase::Pending && self.started.is_none() && self.takes_annotations(0)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether it has neither finished nor begun to terminate.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && self.deletion.is_none()
    }

    /// Whether its containers of this role run now or are expected to. Init containers that have finished run again
    /// if a restart rule restarts all containers, and otherwise only if the pod's sandbox is lost.
    pub fn may_still_run(&self, role: Role) -> bool {
        role != Role::Init
            || !self.initialized
            || self.spec.node_features.contains(&NodeFeature::RestartAllContainers)
    }

    pub fn is_owned_by(&self, kinds: &[&str]) -> bool {
        self.owner.as_ref().is_some_and(|owner| kinds.contains(&owner.kind.as_str()))
    }

    /// Whether it is a DaemonSet's pod or a static pod, which runs for as long as its node exists.
    pub fn belongs_to_node(&self) -> bool {
        self.is_owned_by(&["DaemonSet", "Node"])
    }

    /// The name of its Deployment and its `pod-template-hash`. The two make up its ReplicaSet's name.
    pub fn rollout(&self) -> Option<(&str, &str)> {
        let owner = self.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        let revision = self.labels.get("pod-template-hash")?;
        Some((owner.name.strip_suffix(revision)?.strip_suffix('-')?, revision))
    }

    /// Whether a scheduler may place it now.
    pub fn needs_node(&self) -> bool {
        self.node.is_none() && !self.gated && self.is_active()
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
    pub priority_class: Text,
    pub never_preempts: bool,
    /// Init containers, then app containers, each in the order of the manifest.
    pub containers: Vec<Container>,
    /// The pod's total requests, including sidecars, overhead, pod-level resources, what its claims take from
    /// the node, and a resize in progress.
    pub requests: Resources,
    /// The total requests for scoring, where a container without a request counts as 100m of CPU or 200Mi of
    /// memory.
    pub scoring_requests: Resources,
    /// The pod's total limits, without extended resources, whose limits equal their requests.
    pub limits: Resources,
    /// Whether its QoS class is `BestEffort`.
    pub is_best_effort: bool,
    /// Whether it sets `activeDeadlineSeconds`.
    pub has_deadline: bool,
    pub host_ports: Vec<HostPort>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub spread: Vec<SpreadConstraint>,
    pub resource_claims: Vec<ResourceClaim>,
    /// The one of Kubernetes' own pod groups that it belongs to.
    pub scheduling_group: Option<Box<SchedulingGroup>>,
    /// Whether it has a `hostPath`, or an `emptyDir` on disk. Their data stays behind if the pod moves.
    pub has_local_storage: bool,
    /// What a node must declare in order to run it.
    pub node_features: Vec<NodeFeature>,
    pub runtime_class: Text,
}

impl PodSpec {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SchedulingGroup {
    /// `spec.schedulingGroup`, from Kubernetes 1.36.
    PodGroup(Text),
    /// `spec.workloadRef`, in Kubernetes 1.35.
    Workload(WorkloadReference),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadReference {
    pub name: Text,
    pub pod_group: Text,
    pub pod_group_replica_key: Text,
}

/// An optional feature of the kubelet that a pod's spec needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeFeature {
    RestartAllContainers,
    UserNamespaceOnHostNetwork,
    BindMountOptions,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Container {
    pub name: Text,
    pub role: Role,
    pub image: ImageId,
    /// The requests in its spec. A resource with a limit and no request is requested at its limit.
    pub requests: Resources,
    /// The names of its environment variables, if it asks for an extended resource. Values are never kept.
    pub env_names: Vec<Text>,
    /// Its `postStart` command, if it asks for an extended resource.
    pub post_start: Vec<Text>,
    pub is_privileged: bool,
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
    /// The `hostIP`, or `None` for every address.
    pub address: Option<Text>,
}
