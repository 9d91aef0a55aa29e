//! Adding up scores.

use crate::nodes::{NodeId, NodeSet, PerNode, STRIDE, vectorized};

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

    /// Adds a score that is a function of a node's entries in two columns. A function without branches is
    /// vectorised, so it may also be called for nodes outside the set; those results are dropped.
    pub fn add_from<T: Copy>(
        &mut self,
        nodes: &NodeSet,
        [first, second]: [&PerNode<T>; 2],
        score: impl Fn(T, T) -> f64,
    ) {
        vectorized(
            #[inline(always)]
            || {
                for stride in nodes.strides() {
                    let (Some(a), Some(b), true) =
                        (first.stride(stride), second.stride(stride), stride.is_dense())
                    else {
                        stride.members().for_each(|node| self.add(node, score(first[node], second[node])));
                        continue;
                    };
                    // In one loop, the test for members would turn every load into a gather.
                    let mut scores = [0.0; STRIDE];
                    for at in 0..STRIDE {
                        scores[at] = self.weight * score(a[at], b[at]);
                    }
                    for (at, total) in self.per_node.stride_mut(stride).iter_mut().enumerate() {
                        *total += f64::from_bits(scores[at].to_bits() & stride.mask(at));
                    }
                }
            },
        );
    }

    /// Adds to every node at once.
    pub fn add_to_all(&mut self, score: f64) {
        self.common += self.weight * score;
    }

    /// Sets these nodes' totals to zero, and the part that all nodes share.
    pub(crate) fn reset(&mut self, nodes: &NodeSet) {
        self.common = 0.0;
        if !self.per_node.written().is_empty() {
            nodes.iter().for_each(|node| self.per_node[node] = 0.0);
        }
    }

    #[inline]
    pub(crate) fn total(&self, node: NodeId) -> f64 {
        self.common + self.per_node[node]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scoring_by_strides_equals_scoring_each_member() {
        let (mut long, mut short) = (PerNode::<f64>::default(), PerNode::default());
        (0..400).for_each(|index| long[NodeId(index)] = index as f64);
        (0..300).for_each(|index| short[NodeId(index)] = (index % 7) as f64);
        // Strides that are full, dense, empty and sparse, and then some that a column does not reach.
        let members = (0..64).chain((64..128).step_by(2)).chain([200, 255]).chain(256..500);
        let nodes: NodeSet = members.map(NodeId).collect();
        let score = |a: f64, b: f64| 1.0 + a * b;

        let mut by_strides = Scores { weight: 3.0, ..Scores::default() };
        by_strides.add(NodeId(64), 1.0);
        let mut plainly = by_strides.clone();
        by_strides.add_from(&nodes, [&long, &short], score);
        nodes.iter().for_each(|node| plainly.add(node, score(long[node], short[node])));
        assert_eq!(by_strides.per_node.written(), plainly.per_node.written());
    }
}
