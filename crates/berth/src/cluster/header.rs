//! The first item of a snapshot: a ConfigMap with the time and the scheduler's configuration.

use berth_model::Kind;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{config::PortableConfig, input::AdmissionRules, json::text};

const NAME: &str = "berth-snapshot";

pub(crate) struct SnapshotHeader {
    pub(crate) taken_at: Timestamp,
    pub(crate) configuration: PortableConfig,
    /// Those of admission's kinds that the snapshot holds in full. The first release's snapshots name none.
    pub(crate) admission_kinds: Vec<Kind>,
}

impl SnapshotHeader {
    /// Decodes the header. `None` if `item` is any other object.
    pub(super) fn read(item: &Value) -> Option<Result<Self, String>> {
        let fault = |key, cause: &dyn std::fmt::Display| format!("ConfigMap {NAME}: data.{key}: {cause}");
        let data = |key| text(&item["data"][key]);
        (item["kind"] == "ConfigMap" && item["metadata"]["name"] == NAME).then(|| {
            Ok(Self {
                taken_at: data("takenAt").parse().map_err(|error| fault("takenAt", &error))?,
                configuration: serde_json::from_str(data("configuration"))
                    .map_err(|error| fault("configuration", &error))?,
                admission_kinds: (AdmissionRules::KINDS.into_iter())
                    .filter(|kind| data("admissionKinds").split(',').any(|name| name == kind.name))
                    .collect(),
            })
        })
    }

    pub(crate) fn to_item(&self, kubernetes: &str) -> Value {
        let data = json!({
            "takenAt": self.taken_at,
            "configuration": json!(self.configuration).to_string(),
            "admissionKinds": Vec::from_iter(self.admission_kinds.iter().map(|kind| kind.name)).join(","),
            "berth": env!("CARGO_PKG_VERSION"),
            "kubernetes": kubernetes,
        });
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data})
    }
}
