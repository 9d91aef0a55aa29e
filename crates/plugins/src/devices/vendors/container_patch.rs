//! The edits that the webhook makes to one container.

use berth_model::{Amount, Container};
use serde_json::{Value, json};

pub(crate) struct ContainerPatch<'a> {
    pub(crate) json: &'a mut Value,
    /// The container as it was before any edit.
    pub(crate) original: &'a Container,
}

impl ContainerPatch<'_> {
    pub(super) fn asks(&self, resource: &str) -> bool {
        self.original.requests.amount(resource) > 0
    }

    /// Sets a variable that hides devices, unless the container is privileged. A privileged one sees every device
    /// anyway, and usually manages them.
    pub(super) fn hide_devices(&mut self, variable: &str, value: &str) {
        if self.json["securityContext"]["privileged"] != true {
            self.set_variable(variable, value);
        }
    }

    pub(super) fn set_limit(&mut self, resource: &str, amount: Amount) {
        if self.original.requests.amount(resource) != amount {
            for list in ["limits", "requests"] {
                if let Some(resources) = entry(self.json, "resources").and_then(|it| entry(it, list)) {
                    resources[resource] = amount.to_string().into();
                }
            }
        }
    }

    /// Sets an environment variable. It replaces any other value, so that a second call changes nothing.
    pub(super) fn set_variable(&mut self, name: &str, value: &str) {
        let mut variables = self.json["env"].as_array().cloned().unwrap_or_default();
        let is_set =
            |it: &Value| it["value"].as_str().unwrap_or_default() == value && it["valueFrom"].is_null();
        if !variables.iter().rfind(|it| it["name"] == name).is_some_and(is_set)
            && let Some(container) = self.json.as_object_mut()
        {
            variables.retain(|it| it["name"] != name);
            variables.push(json!({"name": name, "value": value}));
            container.insert("env".into(), variables.into());
        }
    }
}

/// The object under `key`, which is created if it is missing.
fn entry<'a>(parent: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    let child = parent.as_object_mut()?.entry(key).or_insert(Value::Null);
    if !child.is_object() {
        *child = json!({});
    }
    Some(child)
}
