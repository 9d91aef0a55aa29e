//! Finding the node with the highest scores.

use berth_model::Key;

use crate::{
    cluster::{Cluster, mixed_hash},
    framework::Scores,
    nodes::{NodeId, NodeSet, STRIDE},
};

/// Those of `nodes` with the highest sum of these scores.
pub(super) fn highest(nodes: &NodeSet, scores: &[&Scores]) -> NodeSet {
    nodes.highest(
        #[inline(always)]
        |stride| {
            let (mut sums, mut keys) = ([0.0; STRIDE], [0; STRIDE]);
            for scores in scores.iter().filter_map(|scores| scores.per_node.stride(stride)) {
                for at in 0..STRIDE {
                    sums[at] += scores[at];
                }
            }
            for at in 0..STRIDE {
                keys[at] = in_order(sums[at]);
            }
            keys
        },
    )
}

/// An integer that is ordered as the numbers are. A search for the highest integer can be vectorised.
#[inline]
fn in_order(number: f64) -> u64 {
    let bits = number.to_bits();
    bits ^ ((bits >> 63).wrapping_neg() | 1 << 63)
}

/// Breaks ties by a hash of the pod's and the node's names. That spreads pods like a random choice, and yet `explain`
/// and `simulate` name the node that `run` chooses.
pub(crate) struct TieBreak<'a> {
    pod: u64,
    cluster: &'a Cluster,
}

impl<'a> TieBreak<'a> {
    pub(super) fn new(pod: &Key, cluster: &'a Cluster) -> Self {
        Self { pod: mixed_hash(pod), cluster }
    }

    /// The highest value wins.
    pub(crate) fn of(&self, node: NodeId) -> u64 {
        self.mix(self.cluster.name_hashes()[node])
    }

    pub(super) fn winner(&self, nodes: &NodeSet) -> Option<NodeId> {
        let winners = nodes.highest(
            #[inline(always)]
            |stride| {
                let mut values = *self.cluster.name_hashes().stride(stride).unwrap_or(&[0; STRIDE]);
                for value in &mut values {
                    *value = self.mix(*value);
                }
                values
            },
        );
        winners.iter().next()
    }

    /// Never zero.
    #[inline]
    fn mix(&self, name: u64) -> u64 {
        (self.pod ^ name).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_integers_keep_the_order_of_the_numbers_and_none_is_zero() {
        let keys = [f64::NEG_INFINITY, -1e11, -0.5, 0.0, 1e-9, 3.0, 1e11].map(in_order);
        assert!(keys[0] > 0 && keys.is_sorted_by(|a, b| a < b), "{keys:?}");
    }
}
