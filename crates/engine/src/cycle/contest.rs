//! Picking the best node, in rounds over dense columns. Skipping the nodes that are out would cost more than
//! carrying them along: loops without a branch are several times faster.

use berth_model::Key;

use crate::{Cluster, NodeId, NodeSet, Scores, state::scramble};

const IN: f64 = 0.0;
const OUT: f64 = f64::NEG_INFINITY;
/// How many maxima are kept side by side, so that no comparison waits for the one before.
const LANES: usize = 8;

/// [`IN`] or [`OUT`] for each node.
pub(super) struct Contest(Vec<f64>);

impl Contest {
    pub(super) fn among(nodes: &NodeSet) -> Self {
        let mut standing = vec![IN; nodes.span()];
        nodes.absentees().for_each(|node| standing[node.0] = OUT);
        standing.resize(standing.len().next_multiple_of(LANES), OUT);
        Self(standing)
    }

    /// Keeps the nodes with the highest sum of these scores. Some node must be in.
    pub(super) fn round(&mut self, scores: &[&Scores]) {
        for scores in scores {
            self.0.iter_mut().zip(scores.per_node.written()).for_each(|(sum, score)| *sum += score);
        }
        let mut highest = [OUT; LANES];
        for sums in self.0.as_chunks::<LANES>().0 {
            highest = std::array::from_fn(|at| if sums[at] > highest[at] { sums[at] } else { highest[at] });
        }
        let highest = highest.into_iter().fold(OUT, f64::max);
        self.0.iter_mut().for_each(|sum| *sum = if *sum == highest { IN } else { OUT });
    }

    pub(super) fn winner(&self, lottery: &Lottery) -> Option<NodeId> {
        let (mut winner, mut highest) = (None, 0);
        for (index, (&standing, &name)) in self.0.iter().zip(lottery.cluster.name_hashes()).enumerate() {
            let ticket = lottery.draw(name) & u64::from(standing == IN).wrapping_neg();
            if ticket > highest {
                std::hint::cold_path();
                (winner, highest) = (Some(NodeId(index)), ticket);
            }
        }
        winner
    }
}

/// Breaks ties by a hash of the pod's and the node's names. That spreads pods as chance would, and yet `explain`
/// and `simulate` name the node that `run` chooses.
pub(super) struct Lottery<'a> {
    pod: u64,
    cluster: &'a Cluster,
}

impl<'a> Lottery<'a> {
    pub(super) fn new(pod: &Key, cluster: &'a Cluster) -> Self {
        Self { pod: scramble(pod), cluster }
    }

    pub(super) fn ticket(&self, node: NodeId) -> u64 {
        self.draw(self.cluster.name_hashes()[node.0])
    }

    /// Never zero.
    fn draw(&self, name: u64) -> u64 {
        (self.pod ^ name).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
    }
}
