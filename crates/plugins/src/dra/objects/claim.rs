//! ResourceClaims and their allocations.

use std::{collections::BTreeMap, fmt, rc::Rc};

use berth_model::{Metadata, NodeSelector, OtherObject, Pod, Quantity, Text};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{request::ClaimSpec, slice::PoolName};

/// A scheduler adds it before it allocates. The claim controller frees nothing without it.
pub(crate) const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

#[derive(Clone, PartialEq)]
pub(crate) struct Claim {
    pub(crate) uid: Text,
    pub(crate) version: Text,
    pub(crate) controller: Option<Text>,
    pub(crate) is_deleted: bool,
    pub(crate) finalizers: Vec<Text>,
    /// The error says what Berth cannot read in it.
    pub(crate) spec: Result<Rc<ClaimSpec>, String>,
    pub(crate) allocation: Option<Rc<Allocation>>,
    /// A binding condition that one of its devices has yet to meet.
    pub(crate) unmet_condition: Option<Text>,
    /// A binding failure condition that one of its devices reports.
    pub(crate) failure_condition: Option<Text>,
    pub(crate) consumers: Vec<Consumer>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Consumer {
    #[serde(skip_serializing_if = "str::is_empty")]
    api_group: Text,
    resource: Text,
    pub(crate) name: Text,
    pub(crate) uid: Text,
}

impl Consumer {
    pub(crate) fn of(pod: &Pod) -> Self {
        let (name, uid) = (pod.key.name.clone(), pod.uid.clone());
        Self { api_group: Text::default(), resource: "pods".into(), name, uid }
    }

    /// Pods from files have no UID.
    pub(crate) fn is(&self, pod: &Pod) -> bool {
        if pod.uid.is_empty() { self.name == pod.key.name } else { self.uid == pod.uid }
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Allocation {
    /// The nodes that can reach the devices. `None` means all.
    pub(crate) node_selector: Option<NodeSelector>,
    pub(crate) allocation_timestamp: Option<Timestamp>,
    devices: Results,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<DeviceResult>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceResult {
    pub(crate) request: Text,
    driver: Text,
    pool: Text,
    pub(crate) device: Text,
    admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    pub(crate) share_id: Option<Text>,
    pub(crate) consumed_capacity: BTreeMap<Text, Quantity>,
    binding_conditions: Vec<Text>,
    binding_failure_conditions: Vec<Text>,
    skip_node_operations: Vec<Text>,
}

impl DeviceResult {
    pub(crate) fn pool(&self) -> PoolName {
        PoolName { driver: self.driver.clone(), pool: self.pool.clone() }
    }
}

impl fmt::Display for DeviceResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.driver, self.pool, self.device)
    }
}

impl Allocation {
    pub(crate) fn results(&self) -> &[DeviceResult] {
        &self.devices.results
    }

    /// The results that take a device or a share of one, which admin access does not.
    pub(crate) fn taken(&self) -> impl Iterator<Item = &DeviceResult> {
        self.results().iter().filter(|result| result.admin_access != Some(true))
    }

    pub(crate) fn taken_in(&self, name: &PoolName) -> impl Iterator<Item = &DeviceResult> {
        self.taken().filter(move |result| (&result.driver, &result.pool) == (&name.driver, &name.pool))
    }

    pub(crate) fn pools(&self) -> Vec<PoolName> {
        let mut pools: Vec<_> = self.taken().map(DeviceResult::pool).collect();
        pools.sort();
        pools.dedup();
        pools
    }

    pub(crate) fn has_binding_conditions(&self) -> bool {
        self.results().iter().any(|result| !result.binding_conditions.is_empty())
    }

    /// Whether the kubelet must skip calls to the driver of one of its devices, which only some kubelets can do.
    pub(crate) fn skips_node_operations(&self) -> bool {
        self.results().iter().any(|result| !result.skip_node_operations.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireClaim<S: Default> {
    metadata: Metadata,
    spec: S,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    devices: ClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
    devices: Vec<DeviceStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceStatus {
    driver: Text,
    pool: Text,
    device: Text,
    #[serde(rename = "shareID")]
    share_id: Option<Text>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
}

impl DeviceStatus {
    fn meets(&self, result: &DeviceResult, condition: &Text) -> bool {
        (&self.driver, &self.pool, &self.device) == (&result.driver, &result.pool, &result.device)
            && (self.share_id.is_none() || self.share_id == result.share_id)
            && self.conditions.iter().any(|shown| shown.r#type == *condition && shown.status == "True")
    }
}

impl Claim {
    /// A spec that cannot be read does not hide the devices that the claim holds.
    pub(crate) fn decode(object: &OtherObject) -> Result<Self, String> {
        match object.decode::<WireClaim<Spec>>() {
            Ok(WireClaim { metadata, spec, status }) => {
                Ok(Self::new(metadata, Ok(spec.devices.into()), status))
            }
            Err(fault) => {
                let rest: WireClaim<IgnoredAny> = object.decode().map_err(|fault| fault.to_string())?;
                Ok(Self::new(rest.metadata, Err(fault.to_string()), rest.status))
            }
        }
    }

    fn new(metadata: Metadata, spec: Result<Rc<ClaimSpec>, String>, status: Status) -> Self {
        let first = |conditions: fn(&DeviceResult) -> &[Text], met: bool| {
            status.allocation.iter().flat_map(Allocation::results).find_map(|result| {
                let is_met = |condition| status.devices.iter().any(|device| device.meets(result, condition));
                conditions(result).iter().find(|condition| is_met(condition) == met).cloned()
            })
        };
        Self {
            unmet_condition: first(|result| &result.binding_conditions, false),
            failure_condition: first(|result| &result.binding_failure_conditions, true),
            controller: metadata.controller(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
            version: metadata.resource_version,
            finalizers: metadata.finalizers,
            spec,
            allocation: status.allocation.map(Rc::new),
            consumers: status.reserved_for,
        }
    }

    pub(crate) fn is_reserved_for(&self, pod: &Pod) -> bool {
        self.consumers.iter().any(|consumer| consumer.is(pod))
    }

    pub(crate) fn is_controlled_by(&self, pod: &Pod) -> bool {
        self.controller.as_ref() == Some(&pod.uid)
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }
}
