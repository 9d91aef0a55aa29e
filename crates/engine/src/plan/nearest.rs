//! The nearest nodes: those that fail the fewest rules. Only their figures belong in a message.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    cycle::Cycle,
    framework::{Distance, Reason, Rejection},
    nodes::{NodeId, NodeSet, PerNode},
    state::State,
};

/// How many groups of equally near nodes are described.
const MOST_MISSES: usize = 3;
/// If more nodes than this seem as near but for a tie, one of them is taken to be.
const MOST_RECHECKED: usize = 8;

/// Nodes that fail the same rules.
#[derive(Clone, Debug)]
pub(crate) struct Miss {
    pub(crate) nodes: NodeSet,
    /// With the figures of these nodes alone. The hardest to end comes first.
    pub(crate) reasons: Vec<Reason>,
}

/// A reason, with every node that it applies to.
struct Rule<'a> {
    reason: &'a Reason,
    nodes: NodeSet,
    /// Whether the reason's figures were taken from all of `nodes`.
    is_whole: bool,
}

pub(super) struct Nearest {
    /// Those where the pod need only wait come first.
    pub(super) misses: Vec<Miss>,
    /// Whether another node would be as near, but for what ties the pod to some nodes.
    pub(super) tie_matters: bool,
}

pub(super) fn nearest<'a>(
    cycle: &Cycle,
    state: &State,
    rejections: impl Iterator<Item = &'a Rejection>,
) -> Nearest {
    let rules = rules(rejections);
    let (mut rejected, mut distances) = (NodeSet::default(), PerNode::<u64>::default());
    for Rule { reason, nodes, .. } in &rules {
        nodes.iter().for_each(|node| distances[node] += weight(reason.distance));
        rejected.add_all(nodes);
    }
    let least = rejected.iter().map(|node| distances[node]).min();
    let (mut remaining, mut misses) = (rejected.select(|node| Some(distances[node]) == least), Vec::new());
    while !remaining.is_empty() && misses.len() < MOST_MISSES {
        // The nodes fail equally many rules, so those that share all of one node's rules fail no other.
        let (mut nodes, mut failed) = (remaining.clone(), Vec::new());
        for rule in &rules {
            let both = nodes.and(&rule.nodes);
            if !both.is_empty() {
                nodes = both;
                failed.push(rule);
            }
        }
        remaining.remove_all(&nodes);
        misses.push(Miss { reasons: with_own_figures(cycle, state, &failed, &nodes), nodes });
    }
    misses.sort_by_key(|miss| (miss.reasons.iter().map(hardness).max(), Reverse(miss.nodes.len())));
    let (mut outside, mut tying) = (NodeSet::default(), Vec::new());
    for Rule { reason, nodes, .. } in rules.iter().filter(|it| it.reason.tie.is_some()) {
        nodes.iter().for_each(|node| distances[node] -= weight(reason.distance));
        outside.add_all(nodes);
        tying.push(reason.plugin);
    }
    // The filters after a tie have not seen these nodes, which may be further than they seem. A plugin that ties
    // the pod may give the same rule again in other words, so it is left out.
    let is_as_near = |node| {
        let reasons = cycle.all_rejections_on(state, node).into_iter().map(|it| it.reason);
        Some(
            reasons
                .filter(|it| !it.is_wait && it.tie.is_none() && !tying.contains(&it.plugin))
                .map(|it| weight(it.distance))
                .sum::<u64>(),
        ) <= least
    };
    let mut close = outside.iter().filter(|&node| Some(distances[node]) <= least);
    let tie_matters = close.by_ref().take(MOST_RECHECKED).any(is_as_near) || close.next().is_some();
    Nearest { misses, tie_matters }
}

fn weight(distance: Distance) -> u64 {
    1 << (20 * distance as u32)
}

/// Every rule that one node fails, with that node's figures.
pub(crate) fn reasons_on(cycle: &Cycle, state: &mut State, node: NodeId) -> Vec<Reason> {
    let first = cycle.rejections(state, node.into());
    let later = cycle.later_rejections(state, &first);
    first.into_iter().chain(later).map(|rejection| rejection.reason).collect()
}

/// Merges the rejections that give the same reason. The order does not depend on which nodes there are.
fn rules<'a>(rejections: impl Iterator<Item = &'a Rejection>) -> Vec<Rule<'a>> {
    let mut merged = FxHashMap::<(&str, Distance), Rule>::default();
    for Rejection { reason, nodes } in rejections {
        let Some(nodes) = nodes else { continue };
        let rule = merged.entry((&reason.summary, reason.distance));
        rule.and_modify(|rule| {
            rule.nodes.add_all(nodes);
            rule.is_whole = false;
        })
        .or_insert_with(|| Rule { reason, nodes: nodes.clone(), is_whole: true });
    }
    let mut rules: Vec<_> = merged.into_values().collect();
    rules.sort_by_key(|&Rule { reason, .. }| {
        (!reason.is_wait, !reason.is_shortage, &reason.summary, reason.distance)
    });
    rules
}

fn with_own_figures(cycle: &Cycle, state: &State, failed: &[&Rule], nodes: &NodeSet) -> Vec<Reason> {
    let mut by_plugin = FxHashMap::default();
    let own = |rule: &&Rule| {
        let Reason { plugin, summary, distance, .. } = rule.reason;
        if rule.is_whole && rule.nodes.len() == nodes.len() {
            return rule.reason.clone();
        }
        let again = by_plugin.entry(*plugin).or_insert_with(|| cycle.rejections_by(state, plugin, nodes));
        let same =
            again.iter().map(|it| &it.reason).filter(|it| (&it.summary, &it.distance) == (summary, distance));
        // A prefilter's reason is not found again, and neither is one that holds only among other nodes.
        same.max_by_key(|it| it.detail.is_some()).unwrap_or(rule.reason).clone()
    };
    let mut reasons: Vec<_> = failed.iter().map(own).collect();
    // Where a node is excluded, what else it lacks does not matter.
    if reasons.iter().any(|it| it.distance == Distance::Excluded) {
        reasons.retain(|it| it.distance == Distance::Excluded);
    }
    // Devices come before CPU and memory, since they are what such a pod is waiting for.
    reasons.sort_by_key(|it| Reverse((it.distance, hardness(it), it.is_hidden_from_autoscalers)));
    reasons
}

/// 0 for what ends by itself, 1 for what a departure may end, and 2 for what takes a change.
fn hardness(reason: &Reason) -> u8 {
    match reason {
        _ if reason.is_wait || reason.ends_by_itself() => 0,
        _ if reason.may_end_by_departure() => 1,
        _ => 2,
    }
}
