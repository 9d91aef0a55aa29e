//! Device taints. They differ from a node's in that any effect can be stored.

use std::fmt;

use berth_model::Text;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    key: Text,
    value: Text,
    effect: Text,
}

impl Taint {
    /// Whether it keeps a request without a toleration off the device.
    pub(crate) fn repels(&self) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute")
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect } = self;
        if value.is_empty() { write!(f, "{key}:{effect}") } else { write!(f, "{key}={value}:{effect}") }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Toleration {
    #[serde(skip_serializing_if = "str::is_empty")]
    key: Text,
    operator: Operator,
    #[serde(skip_serializing_if = "str::is_empty")]
    value: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    effect: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    toleration_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
enum Operator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
}

impl Toleration {
    pub(super) fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == Operator::Exists || self.value == taint.value)
    }
}
