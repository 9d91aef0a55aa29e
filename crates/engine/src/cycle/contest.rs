//! Picking the best node, in rounds over dense columns. Skipping the nodes that are out would cost more than
//! carrying them along: loops without a branch are several times faster.

use berth_model::Key;

use crate::{Cluster, NodeId, NodeSet, Scores, state::scramble};

const IN: f64 = 0.0;
const OUT: f64 = f64::NEG_INFINITY;
/// How many maxima are kept side by side, so that no comparison waits for the one before.
const LANES: usize = 8;

/// The nodes whose sum is the highest are still in.
pub(super) struct Contest {
    sums: Vec<f64>,
    /// `None` before the first round, when each sum is [`IN`] or [`OUT`].
    highest: Option<f64>,
}

impl Contest {
    pub(super) fn among(nodes: &NodeSet) -> Self {
        let mut sums = vec![IN; nodes.span().next_multiple_of(LANES)];
        nodes.absentees().for_each(|node| sums[node.0] = OUT);
        sums[nodes.span()..].fill(OUT);
        Self { sums, highest: None }
    }

    /// Keeps the nodes with the highest sum of these scores. Some node must be in.
    pub(super) fn round(&mut self, scores: &[&Scores]) {
        if let Some(highest) = self.highest {
            self.sums.iter_mut().for_each(|sum| *sum = if *sum == highest { IN } else { OUT });
        }
        for scores in scores {
            self.sums.iter_mut().zip(scores.per_node.written()).for_each(|(sum, score)| *sum += score);
        }
        let mut highest = [OUT; LANES];
        for sums in self.sums.as_chunks::<LANES>().0 {
            highest = std::array::from_fn(|at| if sums[at] > highest[at] { sums[at] } else { highest[at] });
        }
        self.highest = Some(highest.into_iter().fold(OUT, f64::max));
    }

    pub(super) fn winner(&self, lottery: &Lottery) -> Option<NodeId> {
        let (highest, mut winner, mut best) = (self.highest?, None, 0);
        for (index, (&sum, &name)) in self.sums.iter().zip(lottery.cluster.name_hashes()).enumerate() {
            let ticket = lottery.draw(name) & u64::from(sum == highest).wrapping_neg();
            if ticket > best {
                std::hint::cold_path();
                (winner, best) = (Some(NodeId(index)), ticket);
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
