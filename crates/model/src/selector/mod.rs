//! Label selectors and node selectors.

mod parse;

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

    /// The key and values of an `In` requirement. `None` for any other operator.
    fn choices(&self) -> Option<(&Text, &[Text])> {
        (self.operator == Operator::In).then_some((&self.key, &self.values))
    }
}

/// Uses the syntax of `kubectl -l`.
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

/// A label selector. An empty one matches everything.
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

    /// Each key that a match must have, with the values of which it must have one.
    pub fn choices(&self) -> impl Iterator<Item = (&Text, &[Text])> {
        let exact = self.match_labels.0.iter().map(|(key, value)| (key, std::slice::from_ref(value)));
        exact.chain(self.match_expressions.iter().filter_map(Requirement::choices))
    }

    /// Applies `matchLabelKeys` (`same`) and `mismatchLabelKeys` (`different`) with the values in `own`. A key that
    /// `own` lacks is ignored.
    #[must_use]
    pub fn relative_to(mut self, own: &Labels, same: &[Text], different: &[Text]) -> Self {
        for (keys, operator) in [(same, Operator::In), (different, Operator::NotIn)] {
            for (key, value) in keys.iter().filter_map(|key| Some((key, own.get(key)?))) {
                self.require(Requirement { key: key.clone(), operator, values: vec![value.into()] });
            }
        }
        self
    }

    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        if self.is_empty() {
            return other.clone();
        }
        for (key, value) in other.match_labels.0.iter() {
            if self.match_labels.get(key) != Some(value) {
                self.require(Requirement {
                    key: key.clone(),
                    operator: Operator::In,
                    values: vec![value.clone()],
                });
            }
        }
        other.match_expressions.iter().for_each(|rule| self.require(rule.clone()));
        self
    }

    fn require(&mut self, rule: Requirement) {
        if !self.match_expressions.contains(&rule) {
            self.match_expressions.push(rule);
        }
    }
}

/// Builds a selector with an `In` requirement for each key and its values.
impl FromIterator<(Text, Vec<Text>)> for LabelSelector {
    fn from_iter<I: IntoIterator<Item = (Text, Vec<Text>)>>(choices: I) -> Self {
        let rule = |(key, values)| Requirement { key, operator: Operator::In, values };
        Self { match_expressions: choices.into_iter().map(rule).collect(), ..Self::default() }
    }
}

impl From<Labels> for LabelSelector {
    fn from(match_labels: Labels) -> Self {
        Self { match_labels, match_expressions: Vec::new() }
    }
}

/// Uses the syntax of `kubectl -l`.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = (!self.match_labels.is_empty()).then(|| self.match_labels.to_string());
        let rules: Vec<_> =
            exact.into_iter().chain(self.match_expressions.iter().map(ToString::to_string)).collect();
        f.write_str(&rules.join(","))
    }
}

/// A node selector, which matches a node if any of its terms does.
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

    /// Its terms as label selectors, for a volume's node affinity, which ignores `matchFields`.
    pub fn label_terms(&self) -> impl Iterator<Item = LabelSelector> {
        let terms = self.terms.iter().filter(|term| !term.is_empty());
        terms.map(|term| LabelSelector {
            match_expressions: term.match_expressions.clone(),
            ..Default::default()
        })
    }

    /// The only nodes that can match, if every term names some, as a DaemonSet's terms do.
    pub fn pinned_names(&self) -> Option<Vec<&Text>> {
        let names: Option<Vec<_>> = self.terms.iter().map(NodeSelectorTerm::pinned_names).collect();
        if self.terms.is_empty() { None } else { Some(names?.concat()) }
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

/// One term of a node selector. An empty one matches nothing.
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
        !self.is_empty()
            && self.match_expressions.iter().all(|rule| rule.matches(&node.labels))
            && self.match_fields.iter().all(|rule| rule.accepts(field(rule)))
    }

    fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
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
