//! What a plugin is told about the pod that is being scheduled.

use berth_model::{Pod, Text};
use jiff::Timestamp;

use crate::cluster::Cluster;

/// One scheduling cycle, as a plugin sees it.
pub struct CycleContext<'a> {
    pub pod: &'a Pod,
    /// The index of the pod's profile. A plugin finds its settings by it.
    pub profile: usize,
    pub cluster: &'a Cluster,
    pub class: &'a PodClass,
    pub now: Timestamp,
}

/// Facts about a pod that one plugin knows and others need. They are worked out once per cycle.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodClass {
    /// Resources that a node need not list as allocatable, because a plugin accounts for them.
    pub managed_resources: Vec<Text>,
    /// Resources that a plugin supplies on the nodes that have none allocatable.
    pub supplied_resources: Vec<Text>,
    /// Resources that are not counted at all, because an extender counts them.
    pub ignored_resources: Vec<Text>,
    /// Whether a plugin chooses which of a node's devices the pod gets.
    pub picks_devices: bool,
    /// Whether the pod's nodes are compared by [`Tier`](crate::Tier) before the weighted sum.
    pub tiered: bool,
}
