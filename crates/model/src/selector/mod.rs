//! Label selectors and node selectors.

mod parse;
mod size;

use std::{collections::HashSet, fmt};

use serde::Deserialize;

use crate::{Labels, Node, Text, sorted::LONGEST_SCANNED};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Requirement {
    key: Text,
    operator: Operator,
    #[serde(default)]
    values: Values,
}

/// A requirement's values. A long list is sorted, so that a match does not scan it. A short one keeps its order, for
/// messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Vec<Text>")]
struct Values(Vec<Text>);

impl From<Vec<Text>> for Values {
    fn from(mut values: Vec<Text>) -> Self {
        if values.len() > LONGEST_SCANNED {
            values.sort_unstable();
        }
        Self(values)
    }
}

impl Values {
    fn contains(&self, value: &str) -> bool {
        if self.0.len() > LONGEST_SCANNED {
            self.0.binary_search_by(|listed| listed.as_str().cmp(value)).is_ok()
        } else {
            self.0.iter().any(|listed| listed == value)
        }
    }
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
    fn of_one(key: &Text, operator: Operator, value: &str) -> Self {
        Self { key: key.clone(), operator, values: vec![value.into()].into() }
    }

    fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let ordering = || match self.values.0.as_slice() {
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
        (self.operator == Operator::In).then_some((&self.key, &self.values.0))
    }
}

/// Uses the syntax of `kubectl -l`.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.0.join(","));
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

    /// Each key that a match must have, with any value.
    pub fn existing_keys(&self) -> impl Iterator<Item = &Text> {
        self.match_expressions.iter().filter(|rule| rule.operator == Operator::Exists).map(|rule| &rule.key)
    }

    /// Applies `matchLabelKeys` (`same`) and `mismatchLabelKeys` (`different`) with the values in `own`. A key that
    /// `own` lacks is ignored.
    #[must_use]
    pub fn relative_to(mut self, own: &Labels, same: &[Text], different: &[Text]) -> Self {
        for (keys, operator) in [(same, Operator::In), (different, Operator::NotIn)] {
            for (key, value) in keys.iter().filter_map(|key| Some((key, own.get(key)?))) {
                self.match_expressions.push(Requirement::of_one(key, operator, value));
            }
        }
        if same.is_empty() && different.is_empty() { self } else { self.without_repeats() }
    }

    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        if self.is_empty() {
            return other.clone();
        }
        for (key, value) in other.match_labels.0.iter() {
            if self.match_labels.get(key) != Some(value) {
                self.match_expressions.push(Requirement::of_one(key, Operator::In, value));
            }
        }
        self.match_expressions.extend_from_slice(&other.match_expressions);
        self.without_repeats()
    }

    fn without_repeats(mut self) -> Self {
        let mut seen = HashSet::new();
        self.match_expressions.retain(|rule| seen.insert(rule.clone()));
        self
    }
}

/// Builds a selector with an `In` requirement for each key and its values.
impl FromIterator<(Text, Vec<Text>)> for LabelSelector {
    fn from_iter<I: IntoIterator<Item = (Text, Vec<Text>)>>(choices: I) -> Self {
        let rule = |(key, values)| Requirement { key, operator: Operator::In, values: Values::from(values) };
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

    /// Rewrites the key and each value of every `In` requirement on labels. `new_value` gets the old key.
    pub fn rewrite(&mut self, new_key: impl Fn(&Text) -> Text, new_value: impl Fn(&Text, &Text) -> Text) {
        let rules = self.terms.iter_mut().flat_map(|term| &mut term.match_expressions);
        for Requirement { key, values, .. } in rules.filter(|rule| rule.operator == Operator::In) {
            *values = values.0.iter().map(|value| new_value(key, value)).collect::<Vec<_>>().into();
            *key = new_key(key);
        }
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
        let names = self.match_fields.iter().find(pins)?.values.0.iter();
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

    #[test]
    fn a_long_list_of_values_or_labels_matches_as_a_short_one_does() {
        let names = |count: usize| (0..count).rev().map(|n| Text::from(n.to_string()));
        for count in [LONGEST_SCANNED, LONGEST_SCANNED + 1, 1000] {
            let labels: Labels = names(count + 1).map(|name| (name.clone(), name)).collect();
            for (position, key) in names(count + 1).enumerate() {
                let selector = LabelSelector::from_iter([(key.clone(), names(count).collect())]);
                assert_eq!(selector.matches(&labels), position > 0, "{key} among {count}");
            }
        }
    }
}
