//! Checks hand-written manifests as the API server would, so that a mistyped key cannot silently drop a constraint.

use berth_model::tree::{self, Fault};
use k8s_openapi::api::{
    apps::v1 as apps, batch::v1 as batch, core::v1 as core, policy::v1 as policy, storage::v1 as storage,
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

/// Whether an API group is one of Kubernetes' own, and not a custom resource's.
pub(super) fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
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
    if was_stored(value) {
        return Ok(());
    }
    match kind {
        "Pod" => check_as::<core::Pod>(value),
        "Node" => check_as::<core::Node>(value),
        "Deployment" => check_as::<apps::Deployment>(value),
        "ReplicaSet" => check_as::<apps::ReplicaSet>(value),
        "StatefulSet" => check_as::<apps::StatefulSet>(value),
        "Job" => check_as::<batch::Job>(value),
        "PersistentVolume" => check_as::<core::PersistentVolume>(value),
        "PersistentVolumeClaim" => check_as::<core::PersistentVolumeClaim>(value),
        "StorageClass" => check_as::<storage::StorageClass>(value),
        "PodDisruptionBudget" => check_as::<policy::PodDisruptionBudget>(value),
        _ => Ok(()),
    }
}

pub(super) fn was_stored(value: &Value) -> bool {
    ["uid", "resourceVersion"]
        .iter()
        .any(|key| value["metadata"][key].as_str().is_some_and(|text| !text.is_empty()))
}

fn check_as<T: DeserializeOwned>(value: &Value) -> Result<(), Fault> {
    let mut value = value.clone();
    // Only Kubernetes 1.35 has this field. We read it, to refuse the pod by name.
    for spec in ["/spec", "/spec/template/spec"] {
        if let Some(Value::Object(spec)) = value.pointer_mut(spec) {
            spec.remove("workloadRef");
        }
    }
    tree::read_strictly::<T>(&value).map(drop)
}
