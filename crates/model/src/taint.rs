//! Taints and the tolerations that match them.

use std::fmt;

use serde::Deserialize;

use crate::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    /// The empty effect, with which a toleration matches every effect.
    #[serde(rename = "")]
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Taint {
    pub key: Text,
    #[serde(default)]
    pub value: Text,
    pub effect: Effect,
}

/// Writes the taint in the syntax of `kubectl taint`.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect } = self;
        if value.is_empty() { write!(f, "{key}:{effect:?}") } else { write!(f, "{key}={value}:{effect:?}") }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: Text,
    operator: Operator,
    value: Text,
    effect: Option<Effect>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    Gt,
    Lt,
}

impl Toleration {
    /// Returns a toleration that matches this taint and no other.
    pub fn of(Taint { key, value, effect }: &Taint) -> Self {
        Self { key: key.clone(), operator: Operator::Equal, value: value.clone(), effect: Some(*effect) }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let ordering = || Some(integer(&taint.value)?.cmp(&integer(&self.value)?));
        self.effect.is_none_or(|effect| effect == Effect::Any || effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator {
                Operator::Equal => self.value == taint.value,
                Operator::Exists => true,
                Operator::Gt => ordering().is_some_and(|ordering| ordering.is_gt()),
                Operator::Lt => ordering().is_some_and(|ordering| ordering.is_lt()),
            }
    }
}

/// Parses a value for `Gt` and `Lt`. Unlike in a node selector, Kubernetes takes no plus sign or leading zero here.
fn integer(text: &str) -> Option<i64> {
    let is_canonical = text == "0" || !text.strip_prefix('-').unwrap_or(text).starts_with(['+', '0']);
    if is_canonical { text.parse().ok() } else { None }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_toleration_matches_by_key_value_and_effect() {
        let taint: Taint = from_value(json!({"key": "tier", "value": "5", "effect": "NoSchedule"})).unwrap();
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "tier", "value": "5"}), true),
            (json!({"key": "tier", "operator": "Exists", "effect": ""}), true),
            (json!({"key": "tier", "operator": "Gt", "value": "4"}), true),
            (json!({"key": "tier", "operator": "Lt", "value": "5"}), false),
            (json!({"key": "tier"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
            (json!({"key": "tier", "value": "5", "effect": "NoExecute"}), false),
        ] {
            let parsed: Toleration = from_value(toleration.clone()).unwrap();
            assert_eq!(parsed.tolerates(&taint), expected, "{toleration}");
        }
    }

    #[test]
    fn only_canonical_integers_are_compared() {
        for (bound, value, expected) in [
            ("900", "950", true),
            ("-1", "0", true),
            ("-10", "-9", true),
            ("900", "0950", false),
            ("0900", "950", false),
            ("900", "+950", false),
            ("-1", "-0", false),
            ("-1", "", false),
            ("900", "9223372036854775808", false),
        ] {
            let toleration: Toleration =
                from_value(json!({"key": "a", "operator": "Gt", "value": bound})).unwrap();
            let taint = Taint { key: "a".into(), value: value.into(), effect: Effect::NoSchedule };
            assert_eq!(toleration.tolerates(&taint), expected, "{value} > {bound}");
        }
    }
}
