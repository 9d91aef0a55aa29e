//! Finding the node with the highest scores. The loops run over all nodes, rejected ones too, because a loop without a
//! branch is several times faster.

use berth_model::Key;

use crate::{
    cluster::{Cluster, mixed_hash},
    framework::Scores,
    nodes::{NodeId, NodeSet},
};

const IN: f64 = 0.0;
const OUT: f64 = f64::NEG_INFINITY;
/// How many maxima are kept side by side, so that no comparison waits for the one before.
const LANES: usize = 8;

/// A sum for each node. The nodes whose sum is the highest remain candidates.
pub(super) struct Ranking {
    sums: Vec<f64>,
    /// `None` until scores are added, while each sum is [`IN`] or [`OUT`].
    highest: Option<f64>,
}

impl Ranking {
    pub(super) fn among(nodes: &NodeSet) -> Self {
        let mut sums = vec![IN; nodes.span().next_multiple_of(LANES)];
        nodes.complement().for_each(|node| sums[node.0] = OUT);
        sums[nodes.span()..].fill(OUT);
        Self { sums, highest: None }
    }

    /// Keeps the nodes with the highest sum of these scores. There must be a candidate.
    pub(super) fn keep_highest(&mut self, scores: &[&Scores]) {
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

    /// Those of `nodes` that are still candidates. They must all have been at first.
    pub(super) fn leading(&self, nodes: NodeSet) -> NodeSet {
        match self.highest {
            Some(highest) => nodes.select(|node| self.sums[node.0] == highest),
            None => nodes,
        }
    }

    pub(super) fn best(&self, tie_break: &TieBreak) -> Option<NodeId> {
        let (highest, mut best_node, mut best_value) = (self.highest?, None, 0);
        for (index, (&sum, &name)) in self.sums.iter().zip(tie_break.cluster.name_hashes()).enumerate() {
            let value = tie_break.mix(name) & u64::from(sum == highest).wrapping_neg();
            if value > best_value {
                std::hint::cold_path();
                (best_node, best_value) = (Some(NodeId(index)), value);
            }
        }
        best_node
    }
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
        self.mix(self.cluster.name_hashes()[node.0])
    }

    /// Never zero.
    fn mix(&self, name: u64) -> u64 {
        (self.pod ^ name).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
    }
}
