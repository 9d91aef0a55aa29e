//! Every node's verdict on one pod. It takes no shortcut, so it also serves to check [`Planner::decide`].

use berth_model::{Pod, Text};
use jiff::Timestamp;

use super::{Planner, Refusal, Stages, Which};
use crate::{NodeId, NodeSet, Reason, Scores, Sieve};

#[derive(Clone, Debug)]
pub struct Explanation {
    /// Set if no node fits.
    pub refusal: Option<Refusal>,
    /// The nodes that fit, best first; then the others, by name.
    pub nodes: Vec<NodeVerdict>,
}

#[derive(Clone, Debug)]
pub struct NodeVerdict {
    pub name: Text,
    /// The reasons have this node's own numbers.
    pub standing: Result<Standing, Vec<Reason>>,
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    /// From 1.
    pub rank: usize,
    pub score: f64,
    /// Each scorer's share of `score`, weight included.
    pub shares: Vec<(&'static str, f64)>,
}

impl Planner {
    /// Judges a pod against the present state, less the room that a pod of its name already takes.
    pub fn explain(&mut self, mut pod: Pod, now: Timestamp) -> Explanation {
        self.state.reduce(&mut pod);
        self.without(&pod, |planner| {
            let stages = Stages::new(&planner.state, &planner.profiles, &pod, now);
            let all = planner.cluster().nodes();
            let mut sieve = Sieve::quiet(all.clone());
            stages.filter(Which::All, &mut sieve);
            let feasible = sieve.nodes;

            let name = |node| planner.cluster().node_name(node).clone();
            let mut unfit: Vec<_> = all.iter().filter(|&node| !feasible.contains(node)).collect();
            unfit.sort_by_key(|&node| name(node));
            let fitting =
                standings(&stages, &feasible).into_iter().map(|(node, standing)| (node, Ok(standing)));
            let unfit = unfit.into_iter().map(|node| (node, Err(reasons(&stages, node))));
            Explanation {
                refusal: feasible.is_empty().then(|| stages.refusal(all.clone())),
                nodes: fitting
                    .chain(unfit)
                    .map(|(node, standing)| NodeVerdict {
                        name: name(node),
                        standing,
                        remarks: stages.remarks(node),
                    })
                    .collect(),
            }
        })
    }
}

fn reasons(stages: &Stages, node: NodeId) -> Vec<Reason> {
    stages
        .refusal([node].into_iter().collect())
        .rejections
        .into_iter()
        .map(|rejection| rejection.reason)
        .collect()
}

fn standings(stages: &Stages, feasible: &NodeSet) -> Vec<(NodeId, Standing)> {
    let shares: Vec<_> = stages
        .scorers()
        .map(|(named, weight)| {
            let mut scores = Scores { weight, ..Scores::default() };
            named.plugin.score(&stages.attempt, feasible, &mut scores);
            (named.name, scores)
        })
        .collect();
    // Summed in the order that `decide` uses, so that rounding cannot make the two disagree.
    let mut sum = Scores::default();
    stages.score(Which::Cacheable, feasible, &mut sum);
    stages.score(Which::Uncached, feasible, &mut sum);

    let (tiers, lottery) = (stages.tiers(feasible), stages.lottery());
    let mut ranked: Vec<_> = feasible.iter().collect();
    ranked.sort_by(|a, b| {
        let mut orderings =
            tiers.iter().chain([&sum]).map(|scores| scores.total(*b).total_cmp(&scores.total(*a)));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or_else(|| lottery(b).cmp(&lottery(a)))
    });
    let standing = |(node, rank)| {
        let shares = shares.iter().map(|(name, scores)| (*name, scores.total(node))).collect();
        (node, Standing { rank, score: sum.total(node), shares })
    };
    ranked.into_iter().zip(1..).map(standing).collect()
}
