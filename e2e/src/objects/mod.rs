//! Builders for nodes and pods. They make plain JSON, for a cluster or for a file.

mod node;
mod pod;

pub use node::{NodeBuilder, node};
pub use pod::{PodBuilder, pod};
use serde::Deserialize;
use serde_json::Value;

/// The objects in a YAML text of several documents.
pub fn documents(yaml: &str) -> Vec<Value> {
    serde_yaml::Deserializer::from_str(yaml)
        .map(|document| Value::deserialize(document).unwrap_or_else(|error| panic!("invalid YAML: {error}")))
        .filter(|object| !object.is_null())
        .collect()
}

/// Appends to a list that may not exist yet.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = Value::Array(vec![item]),
    }
}

/// Implements the methods that the node and pod builders share.
macro_rules! object_builder {
    ($builder:ident) => {
        impl $builder {
            pub fn label(self, key: &str, value: &str) -> Self {
                self.with(serde_json::json!({"metadata": {"labels": {key: value}}}))
            }

            pub fn annotation(self, key: &str, value: &str) -> Self {
                self.with(serde_json::json!({"metadata": {"annotations": {key: value}}}))
            }

            pub fn cpu(self, quantity: &str) -> Self {
                self.resource("cpu", quantity)
            }

            pub fn memory(self, quantity: &str) -> Self {
                self.resource("memory", quantity)
            }

            /// Applies a JSON merge patch to the whole object.
            pub fn with(mut self, patch: serde_json::Value) -> Self {
                json_patch::merge(&mut self.0, &patch);
                self
            }
        }

        impl From<$builder> for serde_json::Value {
            fn from(builder: $builder) -> Self {
                builder.0
            }
        }
    };
}
use object_builder;
