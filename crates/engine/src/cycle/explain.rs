//! Every node's verdict on one pod. It takes no shortcut, so it also serves to check [`Planner::decide`].

use berth_model::{Pod, Text};
use jiff::Timestamp;

use super::{Case, Planner, Refusal, Stages, Which};
use crate::{NodeId, NodeSet, Reason, Scores, state::Trial};

#[derive(Clone, Debug)]
pub struct Explanation {
    /// Set if no node fits, or if the pod's gang cannot start.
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
        let of_gang = self.gang_refusal(&pod, now);
        let case = Case::open(&mut self.state, &self.profiles, &pod, now);
        let mut trial = Trial::new(&mut self.state);
        trial.remove(&pod.key);

        let all = trial.cluster.nodes().clone();
        let overall = case.refusal(&mut trial, all.clone());
        let feasible = all.select(|node| overall.reasons_for(node).next().is_none());
        let mut unfit: Vec<_> = all.iter().filter(|&node| !feasible.contains(node)).collect();
        unfit.sort_by_key(|&node| trial.cluster.node_name(node));
        let reasons = |node| {
            // Asked about one node, a filter gives that node's own numbers. Some only judge nodes together.
            let alone = case.refusal(&mut trial, [node].into_iter().collect());
            let refusal = if alone.reasons_for(node).next().is_some() { &alone } else { &overall };
            (node, Err(refusal.reasons_for(node).cloned().collect()))
        };
        let unfit: Vec<_> = unfit.into_iter().map(reasons).collect();
        let refusal =
            of_gang.or_else(|| feasible.is_empty().then(|| case.refusal_with_preemption(&mut trial)));

        let stages = case.stages(&trial);
        let fitting = standings(&stages, &feasible, case.foregone_choice(&trial, &feasible));
        let verdict = |(node, standing)| {
            let (name, mut remarks) = (trial.cluster.node_name(node).clone(), stages.remarks(node));
            remarks.extend(refusal.as_ref().and_then(|refusal| refusal.victims_on(&name)));
            NodeVerdict { name, standing, remarks }
        };
        let verdicts = fitting.into_iter().map(|(node, standing)| (node, Ok(standing))).chain(unfit);
        Explanation { nodes: verdicts.map(verdict).collect(), refusal }
    }
}

fn standings(stages: &Stages, feasible: &NodeSet, foregone: Option<NodeId>) -> Vec<(NodeId, Standing)> {
    let shares: Vec<_> = stages
        .scorers()
        .map(|(named, weight)| {
            let mut scores = Scores { weight, ..Scores::default() };
            named.plugin.score(&stages.attempt, feasible, &mut scores);
            (named.name, scores)
        })
        .collect();
    // Summed as `decide` sums them, so that rounding cannot make the two disagree.
    let [cached, fresh] = [Which::Cacheable, Which::Uncached].map(|which| {
        let mut scores = Scores::default();
        stages.score(which, feasible, &mut scores);
        scores
    });
    let sum = |node| cached.per_node[node] + fresh.per_node[node];

    let (tiers, lottery) = (stages.tiers(feasible), stages.lottery());
    let merit = |&node: &NodeId| {
        let tiers: Vec<_> = tiers.iter().map(|scores| scores.per_node[node]).collect();
        ((Some(node) == foregone, tiers, sum(node), lottery.ticket(node)), node)
    };
    let mut ranked: Vec<_> = feasible.iter().map(|node| merit(&node)).collect();
    ranked.sort_by(|a, b| b.partial_cmp(a).unwrap_or(std::cmp::Ordering::Equal));
    let standing = |((_, node), rank)| {
        let shares = shares.iter().map(|(name, scores)| (*name, scores.total(node))).collect();
        (node, Standing { rank, score: sum(node) + cached.common + fresh.common, shares })
    };
    ranked.into_iter().zip(1..).map(standing).collect()
}
