use serde_json::{Value, json};

use super::{object_builder, push};

#[derive(Clone, Debug, serde::Serialize)]
pub struct NodeBuilder(Value);

object_builder!(NodeBuilder);

/// A ready node with 8 CPUs, 32 GiB and room for 110 pods.
pub fn node(name: &str) -> NodeBuilder {
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    NodeBuilder(node).cpu("8").memory("32Gi").resource("pods", "110")
}

impl NodeBuilder {
    /// Sets both capacity and allocatable.
    pub fn resource(self, name: &str, quantity: &str) -> Self {
        self.with(json!({"status": {"capacity": {name: quantity}, "allocatable": {name: quantity}}}))
    }

    /// Adds a taint, written as for `kubectl taint`: `key=value:Effect` or `key:Effect`.
    pub fn taint(mut self, taint: &str) -> Self {
        let (pair, effect) =
            taint.split_once(':').unwrap_or_else(|| panic!("the taint {taint} has no effect"));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        push(&mut self.0["spec"]["taints"], json!({"key": key, "value": value, "effect": effect}));
        self
    }
}
