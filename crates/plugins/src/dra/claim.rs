//! A ResourceClaim, reduced to what scheduling reads.

use berth_model::{Metadata, NodeSelector, Pod, Text};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(from = "WireClaim")]
pub(super) struct Claim {
    pub(super) version: Text,
    pub(super) controller: Option<Text>,
    pub(super) is_deleted: bool,
    pub(super) is_allocated: bool,
    /// The nodes that can reach the allocated devices. `None` means all.
    pub(super) nodes: Option<NodeSelector>,
    /// Whether the kubelet must skip calls to the driver of one of its devices, which only some kubelets can do.
    pub(super) skips_node_operations: bool,
    /// A binding condition that one of its devices has yet to meet.
    pub(super) unmet_condition: Option<Text>,
    /// A binding failure condition that one of its devices reports.
    pub(super) failure_condition: Option<Text>,
    pub(super) consumers: Vec<Consumer>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Consumer {
    pub(super) api_group: Text,
    pub(super) resource: Text,
    pub(super) name: Text,
    pub(super) uid: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireClaim {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
    devices: Vec<Device>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    node_selector: Option<NodeSelector>,
    devices: Results,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<Device>,
}

/// A device in an allocation, which lists its binding conditions, or in the status, which reports on them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    driver: Text,
    pool: Text,
    device: Text,
    binding_conditions: Vec<Text>,
    binding_failure_conditions: Vec<Text>,
    skip_node_operations: Vec<Text>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
}

impl Device {
    fn meets(&self, allocated: &Self, condition: &Text) -> bool {
        (&self.driver, &self.pool, &self.device) == (&allocated.driver, &allocated.pool, &allocated.device)
            && self.conditions.iter().any(|shown| shown.r#type == *condition && shown.status == "True")
    }
}

impl From<WireClaim> for Claim {
    fn from(WireClaim { metadata, status }: WireClaim) -> Self {
        let first = |conditions: fn(&Device) -> &[Text], met: bool| {
            status.allocation.iter().flat_map(|it| &it.devices.results).find_map(|allocated| {
                let is_met =
                    |condition| status.devices.iter().any(|device| device.meets(allocated, condition));
                conditions(allocated).iter().find(|condition| is_met(condition) == met).cloned()
            })
        };
        let unmet_condition = first(|device| &device.binding_conditions, false);
        let failure_condition = first(|device| &device.binding_failure_conditions, true);
        let mut allocated = status.allocation.iter().flat_map(|it| &it.devices.results);
        Self {
            skips_node_operations: allocated.any(|device| !device.skip_node_operations.is_empty()),
            controller: metadata.controller(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            version: metadata.resource_version,
            is_allocated: status.allocation.is_some(),
            nodes: status.allocation.and_then(|allocation| allocation.node_selector),
            unmet_condition,
            failure_condition,
            consumers: status.reserved_for,
        }
    }
}

impl Claim {
    pub(super) fn is_reserved_for(&self, pod: &Pod) -> bool {
        self.consumers.iter().any(|consumer| consumer.uid == pod.uid)
    }
}
