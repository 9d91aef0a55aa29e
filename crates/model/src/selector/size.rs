//! How large a selector is, which is what matching it costs.

use super::{LabelSelector, NodeSelector, NodeSelectorTerm, Requirement};

fn value_count(requirement: &Requirement) -> usize {
    requirement.values.0.len()
}

impl LabelSelector {
    /// The number of values in each requirement.
    pub fn value_counts(&self) -> impl Iterator<Item = usize> {
        self.match_labels.iter().map(|_| 1).chain(self.match_expressions.iter().map(value_count))
    }
}

impl NodeSelector {
    pub fn terms(&self) -> &[NodeSelectorTerm] {
        &self.terms
    }
}

impl NodeSelectorTerm {
    /// The number of values in each requirement. An empty term is tested too, so it counts as one requirement.
    pub fn value_counts(&self) -> impl Iterator<Item = usize> {
        let requirements = self.match_expressions.iter().chain(&self.match_fields);
        requirements.map(value_count).chain(self.is_empty().then_some(0))
    }
}
