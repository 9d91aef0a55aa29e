//! Label selectors and node selectors.

use std::fmt;

use serde::Deserialize;

use crate::{Labels, Node, Text};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Requirement {
    key: Text,
    operator: Operator,
    #[serde(default)]
    values: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Requirement {
    fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let ordering = || match self.values.as_slice() {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => ordering().is_some_and(|ordering| ordering.is_gt()),
            Operator::Lt => ordering().is_some_and(|ordering| ordering.is_lt()),
        }
    }

    fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }
}

/// In the syntax of `kubectl -l`.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
        }
    }
}

/// An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        labels.contains_all(&self.match_labels)
            && self.match_expressions.iter().all(|rule| rule.matches(labels))
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }
}

/// A node must match one of the terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms")]
    terms: Vec<NodeSelectorTerm>,
}

impl NodeSelector {
    pub fn matches(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.matches(node))
    }

    /// The only nodes that can match, if every term names some, as a DaemonSet's terms do.
    pub fn pinned_names(&self) -> Option<Vec<&Text>> {
        let names: Option<Vec<_>> = self.terms.iter().map(NodeSelectorTerm::pinned_names).collect();
        Some(names?.concat()).filter(|_| !self.terms.is_empty())
    }
}

impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.terms.iter().map(|term| {
            let rules = term.match_expressions.iter().chain(&term.match_fields);
            rules.map(Requirement::to_string).collect::<Vec<_>>().join(" and ")
        });
        f.write_str(&terms.collect::<Vec<_>>().join(", or "))
    }
}

/// An empty term matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

const NAME_FIELD: &str = "metadata.name";

impl NodeSelectorTerm {
    pub fn matches(&self, node: &Node) -> bool {
        let field = |rule: &Requirement| (rule.key == NAME_FIELD).then_some(node.name.as_str());
        self.match_expressions.len() + self.match_fields.len() > 0
            && self.match_expressions.iter().all(|rule| rule.matches(&node.labels))
            && self.match_fields.iter().all(|rule| rule.accepts(field(rule)))
    }

    fn pinned_names(&self) -> Option<Vec<&Text>> {
        let pins = |rule: &&Requirement| rule.key == NAME_FIELD && rule.operator == Operator::In;
        let names = self.match_fields.iter().find(pins)?.values.iter();
        Some(
            names
                .filter(|name| self.match_fields.iter().filter(pins).all(|r| r.accepts(Some(name))))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn matches(term: Value) -> bool {
        let node = json!({"metadata": {"name": "n1", "labels": {"zone": "a", "cores": "10"}}});
        from_value::<NodeSelectorTerm>(term).unwrap().matches(&from_value(node).unwrap())
    }

    #[test]
    fn each_operator_reads_as_upstream_does() {
        for (key, operator, values, expected) in [
            ("zone", "In", vec!["b", "a"], true),
            ("zone", "NotIn", vec!["a"], false),
            ("absent", "NotIn", vec!["a"], true),
            ("absent", "Exists", vec![], false),
            ("absent", "DoesNotExist", vec![], true),
            ("cores", "Gt", vec!["9"], true),
            ("cores", "Lt", vec!["10"], false),
            ("zone", "Gt", vec!["0"], false),
        ] {
            let rule = json!({"key": key, "operator": operator, "values": values});
            assert_eq!(matches(json!({"matchExpressions": [rule]})), expected, "{rule}");
        }
    }

    #[test]
    fn an_empty_term_matches_no_node_but_an_empty_label_selector_matches_all() {
        assert!(!matches(json!({})));
        assert!(LabelSelector::default().matches(&Labels::default()));
    }

    #[test]
    fn a_field_selects_by_name() {
        assert!(matches(json!({"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": ["n1"]}]})));
        assert!(!matches(json!({"matchFields": [{"key": NAME_FIELD, "operator": "In", "values": ["n2"]}]})));
    }
}
