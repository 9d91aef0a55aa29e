//! Checks hand-written manifests as the API server would, so that a mistyped key cannot silently drop a constraint.

use berth_model::tree::{self, Fault};
use k8s_openapi::api::{
    apps::v1 as apps, batch::v1 as batch, core::v1 as core, node::v1 as node, policy::v1 as policy,
    resource::v1 as resource, scheduling::v1 as scheduling, storage::v1 as storage,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Every kind in the API groups that we read. Any other kind in these groups is reported as a typo.
const KINDS: [(&str, &[&str]); 3] = [
    (
        "v1",
        &[
            "Binding",
            "ComponentStatus",
            "ConfigMap",
            "Endpoints",
            "Event",
            "LimitRange",
            "Namespace",
            "Node",
            "PersistentVolume",
            "PersistentVolumeClaim",
            "Pod",
            "PodTemplate",
            "ReplicationController",
            "ResourceQuota",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps/v1", &["ControllerRevision", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch/v1", &["CronJob", "Job"]),
];

/// Fields that only releases before our schema's have. `*` stands for each item of a list.
const FORMER_FIELDS: [&str; 6] = [
    "metadata/clusterName",
    "spec/resourceClaims/*/source",
    "spec/volumes/*/ephemeral/readOnly",
    "spec/workloadRef",
    "status/nodeAllocatableResourceClaimStatuses/*/resources",
    "status/resizeStatus",
];

/// Older versions, each with the version that has the same fields.
const FORMER_VERSIONS: [(&str, &str); 6] = [
    ("resource.k8s.io/v1beta2", "resource.k8s.io/v1"),
    ("batch/v1beta1", "batch/v1"),
    ("node.k8s.io/v1beta1", "node.k8s.io/v1"),
    ("scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1"),
    ("policy/v1beta1", "policy/v1"),
    ("storage.k8s.io/v1beta1", "storage.k8s.io/v1"),
];

/// Whether an API group is one of Kubernetes' own, and not a custom resource's.
pub(super) fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// Whether an object of `group` is of a kind in `expected`. A custom kind must match exactly, since several projects
/// have a `PodGroup` or a `Job`.
pub(super) fn is_same_group(expected: &str, group: &str) -> bool {
    expected == group || (is_built_in(expected) && is_built_in(group))
}

/// An object's API group. Empty for the core group, and if there is no `apiVersion`.
pub(super) fn group(value: &Value) -> &str {
    value["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
}

pub(super) fn check(kind: &str, value: &Value) -> Result<(), Fault> {
    let all_kinds = || KINDS.iter().flat_map(|(_, kinds)| kinds.iter().copied());
    if KINDS.iter().any(|(version, _)| value["apiVersion"] == *version)
        && all_kinds().all(|known| known != kind)
    {
        return Err(Fault::unknown("kind", kind, all_kinds()).under("kind"));
    }
    // A server has checked what it stored, and may be newer than our schema.
    if was_stored(value) || !is_built_in(group(value)) {
        return Ok(());
    }
    match kind {
        "Pod" => check_as::<core::Pod>(value),
        "Node" => check_as::<core::Node>(value),
        "Deployment" => check_as::<apps::Deployment>(value),
        "ReplicaSet" => check_as::<apps::ReplicaSet>(value),
        "StatefulSet" => check_as::<apps::StatefulSet>(value),
        "DaemonSet" => check_as::<apps::DaemonSet>(value),
        "ReplicationController" => check_as::<core::ReplicationController>(value),
        "CronJob" => check_as::<batch::CronJob>(value),
        "LimitRange" => check_as::<core::LimitRange>(value),
        "ResourceQuota" => check_as::<core::ResourceQuota>(value),
        "PriorityClass" => check_as::<scheduling::PriorityClass>(value),
        "RuntimeClass" => check_as::<node::RuntimeClass>(value),
        "Job" => check_as::<batch::Job>(value),
        "PersistentVolume" => check_as::<core::PersistentVolume>(value),
        "PersistentVolumeClaim" => check_as::<core::PersistentVolumeClaim>(value),
        "StorageClass" => check_as::<storage::StorageClass>(value),
        "PodDisruptionBudget" => check_as::<policy::PodDisruptionBudget>(value),
        // Its first version has other fields.
        _ if value["apiVersion"] == "resource.k8s.io/v1beta1" => Ok(()),
        "ResourceClaim" => check_as::<resource::ResourceClaim>(value),
        "ResourceClaimTemplate" => check_as::<resource::ResourceClaimTemplate>(value),
        "ResourceSlice" => check_as::<resource::ResourceSlice>(value),
        "DeviceClass" => check_as::<resource::DeviceClass>(value),
        _ => Ok(()),
    }
}

pub(super) fn check_template(template: &Value) -> Result<(), Fault> {
    check_as::<core::PodTemplateSpec>(template)
}

pub(super) fn was_stored(value: &Value) -> bool {
    ["uid", "resourceVersion"]
        .iter()
        .any(|key| value["metadata"][key].as_str().is_some_and(|text| !text.is_empty()))
}

fn check_as<T: DeserializeOwned>(value: &Value) -> Result<(), Fault> {
    let mut value = value.clone();
    if let Some((_, version)) = FORMER_VERSIONS.iter().find(|(former, _)| value["apiVersion"] == *former) {
        value["apiVersion"] = (*version).into();
    }
    for object in ["", "/spec/template", "/spec/jobTemplate/spec/template"] {
        if let Some(object) = value.pointer_mut(object) {
            FORMER_FIELDS.iter().for_each(|path| remove(object, path));
        }
    }
    tree::read_strictly::<T>(&value).map(drop)
}

fn remove(value: &mut Value, path: &str) {
    match (value, path.split_once('/')) {
        (Value::Array(items), Some(("*", rest))) => items.iter_mut().for_each(|item| remove(item, rest)),
        (Value::Object(entries), Some((key, rest))) => {
            if let Some(child) = entries.get_mut(key) {
                remove(child, rest);
            }
        }
        (Value::Object(entries), None) => _ = entries.remove(path),
        _ => {}
    }
}
