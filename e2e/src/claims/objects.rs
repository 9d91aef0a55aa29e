//! Builders for classes, slices and claims.

use serde_json::{Value, json};

/// The driver of [`slice`], whose devices the [`class`] `gpu` selects.
pub const DRIVER: &str = "gpu.example.com";

/// What to pass to [`Cluster::controllers`](crate::Cluster::controllers) for claims to be made and freed.
pub const CONTROLLERS: &str = "resourceclaim-controller";

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Applies a JSON merge patch.
pub fn with(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

pub fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

pub fn class() -> Value {
    object("DeviceClass", "gpu", json!({"selectors": selectors(&format!("device.driver == '{DRIVER}'"))}))
}

/// A device with the attributes and the capacity that NVIDIA's driver gives a GPU.
pub fn gpu(index: usize) -> Value {
    let attributes = json!({
        "architecture": {"string": "Hopper"},
        "brand": {"string": "Nvidia"},
        "cudaComputeCapability": {"version": "9.0.0"},
        "driverVersion": {"version": "580.65.6"},
        "index": {"int": index},
        "productName": {"string": "NVIDIA H100 80GB HBM3"},
        "type": {"string": "gpu"},
        "uuid": {"string": format!("GPU-{index:08x}-0000-0000-0000-000000000000")},
    });
    json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}})
}

/// The one slice of a node's pool, which has the node's name.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec =
        json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": Value::from_iter(devices)});
    object("ResourceSlice", node, spec)
}

/// A claim's `spec`, with one request, `gpu`.
pub fn asking(count: usize) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]}})
}

pub fn claim(name: &str, count: usize) -> Value {
    object("ResourceClaim", name, asking(count))
}

pub fn template(name: &str, count: usize) -> Value {
    object("ResourceClaimTemplate", name, json!({"spec": asking(count)}))
}

/// The devices of a claim, each as `<pool>/<device>`.
pub fn devices_of(claim: &Value) -> Vec<String> {
    let results = items(&claim["status"]["allocation"]["devices"]["results"]);
    results.map(|result| format!("{}/{}", text(&result["pool"]), text(&result["device"]))).collect()
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
