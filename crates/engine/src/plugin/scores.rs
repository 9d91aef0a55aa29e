//! Adding up scores.

use crate::{NodeId, PerNode};

/// What decides for a tiered pod before the weighted sum does, most important first.
///
/// Differences in packing are too small to survive being added to other scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// What the pod's own spec prefers.
    Stated,
    /// Being under the load limits.
    Load,
    Packing,
}

impl Tier {
    pub(crate) const ALL: [Self; 3] = [Self::Stated, Self::Load, Self::Packing];
}

/// Running totals, to which each scorer adds at its weight.
#[derive(Clone, Debug, Default)]
pub struct Scores {
    pub(crate) per_node: PerNode<f64>,
    pub(crate) common: f64,
    pub(crate) weight: f64,
}

impl Scores {
    #[inline]
    pub fn add(&mut self, node: NodeId, score: f64) {
        self.per_node[node] += self.weight * score;
    }

    /// Adds to every node at once.
    pub fn add_to_all(&mut self, score: f64) {
        self.common += self.weight * score;
    }

    #[inline]
    pub(crate) fn total(&self, node: NodeId) -> f64 {
        self.common + self.per_node[node]
    }
}
