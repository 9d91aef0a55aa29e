//! A pod that is bound to a simulated node, and its devices.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;

use super::{Device, Grants};

/// Devices by the name of their container.
pub(super) type ContainerDevices = HashMap<String, Vec<Device>>;

pub(super) struct BoundPod {
    pub(super) pod: Arc<Pod>,
    /// What its annotations give each container.
    pub(super) booked: ContainerDevices,
    /// What its containers really have.
    pub(super) holds: ContainerDevices,
    /// True until the plugin is first called for the pod, or the kubelet rejects it.
    pub(super) awaits_plugin: bool,
    pub(super) verdict: Option<Result<Grants, String>>,
}
