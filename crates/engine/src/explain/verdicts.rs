//! Every node's verdict on one pod. It does not rely on the replica cache, so tests also check `decide` against it.

use std::{cmp::Ordering, sync::Arc};

use berth_model::{Pod, Text};
use jiff::Timestamp;

use crate::{
    cycle::{Cycle, Plugins},
    framework::{Reason, Scores},
    nodes::{NodeId, NodeSet},
    plan::{Decision, Group, Refusal, decide_without_extenders},
    state::{State, Trial},
};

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
    pub result: Result<NodeScore, Vec<Reason>>,
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeScore {
    /// From 1.
    pub rank: usize,
    pub score: f64,
    /// Each scorer's share of `score`, weight included.
    pub shares: Vec<(&'static str, f64)>,
}

/// `refusal` is that of the pod's gang, if the gang cannot start.
pub(crate) fn explain(
    state: &mut State,
    pod: &Arc<Pod>,
    mut refusal: Option<Refusal>,
    now: Timestamp,
) -> Explanation {
    let cycle = Cycle::start(state, pod, now);
    let mut trial = Trial::new(state);
    trial.remove(&pod.key);

    let all = trial.cluster.nodes().clone();
    let overall = Refusal::among(&cycle, &mut trial, all.clone());
    let feasible = all.select(|node| overall.reasons_for(node).next().is_none());
    let mut unfit: Vec<_> = all.iter().filter(|&node| !feasible.contains(node)).collect();
    unfit.sort_by_key(|&node| trial.cluster.node_name(node));
    let reasons = |node: NodeId| {
        // Given one node, a filter reports that node's own numbers. Some filters reject a node only among others.
        let alone = Refusal::among(&cycle, &mut trial, node.into());
        let refusal = if alone.reasons_for(node).next().is_some() { &alone } else { &overall };
        (node, Err(refusal.reasons_for(node).cloned().collect()))
    };
    let unfit: Vec<_> = unfit.into_iter().map(reasons).collect();
    if refusal.is_none()
        && feasible.is_empty()
        && let Decision::Refuse(own) = decide_without_extenders(&mut trial, &Group::Pod(pod.clone()), now)
    {
        refusal = Some(own);
    }
    // Where many nodes have nominated pods, a cycle chooses among only some of them.
    let mut choices = feasible.clone();
    if !trial.nominations.is_empty() {
        choices = cycle.feasible(&mut trial).and(&feasible);
    }

    let verdict = |(node, result)| {
        let (name, mut remarks) = (trial.cluster.node_name(node).clone(), remarks(&cycle, &trial, node));
        remarks.extend(refusal.as_ref().and_then(|refusal| refusal.victims_on(node)));
        NodeVerdict { name, result, remarks }
    };
    let fitting = rank(&cycle, &trial, &choices).into_iter().chain(rank(
        &cycle,
        &trial,
        &feasible.select(|node| !choices.contains(node)),
    ));
    let fitting = fitting.zip(1..).map(|((node, score), rank)| (node, Ok(NodeScore { rank, ..score })));
    Explanation { nodes: fitting.chain(unfit).map(verdict).collect(), refusal }
}

/// What the profile's plugins, its scorers included, have to say about a node.
fn remarks(cycle: &Cycle, state: &State, node: NodeId) -> Vec<String> {
    let profile = &state.profiles[cycle.profile];
    let mut remarks = Vec::new();
    for (index, named) in state.plugins.iter().enumerate() {
        if (profile.enabled.contains(&index) || profile.scorers.iter().any(|&(scorer, _)| scorer == index))
            && let Some(plugin) = named.plugin.extension_points().describe
        {
            plugin.remark(&cycle.context(state), node, &mut remarks);
        }
    }
    remarks
}

/// Orders the feasible nodes as [`Cycle::select`] would choose them.
fn rank(cycle: &Cycle, state: &State, feasible: &NodeSet) -> Vec<(NodeId, NodeScore)> {
    if feasible.is_empty() {
        return Vec::new();
    }
    let mut shares = Vec::new();
    for (name, scorer, weight) in cycle.scorers(state) {
        let mut scores = Scores { weight, ..Scores::default() };
        scorer.score(&cycle.context(state), feasible, &mut scores);
        shares.push((name, scores));
    }
    // Summed in the same order as in `select`, so that rounding cannot make the two disagree.
    let [cached, fresh] = [Plugins::Cacheable, Plugins::NotCacheable].map(|plugins| {
        let mut scores = Scores::default();
        cycle.score(state, plugins, feasible, &mut scores);
        scores
    });
    let sum = |node| cached.per_node[node] + fresh.per_node[node];

    let (tiers, tie_break) = (cycle.tiers(state, feasible), cycle.tie_break(state));
    let chosen = cycle.nominated_or_advised_node(state, feasible);
    let sort_key = |node: NodeId| {
        let tiers: Vec<_> = tiers.iter().map(|scores| scores.per_node[node]).collect();
        ((Some(node) == chosen, tiers, sum(node), tie_break.of(node)), node)
    };
    let mut ranked: Vec<_> = feasible.iter().map(sort_key).collect();
    ranked.sort_by(|a, b| b.partial_cmp(a).unwrap_or(Ordering::Equal));
    let node_score = |((_, node), rank)| {
        let shares = shares.iter().map(|(name, scores)| (*name, scores.total(node))).collect();
        (node, NodeScore { rank, score: sum(node) + cached.common + fresh.common, shares })
    };
    ranked.into_iter().zip(1..).map(node_score).collect()
}
