//! Choosing among the nodes on which a pod fits.

use super::{
    Cycle, Plugins,
    ranking::{TieBreak, highest},
};
use crate::{
    framework::{NamedPlugin, Score, Scores, Tier},
    nodes::{NodeId, NodeSet},
    state::State,
};

impl Cycle<'_> {
    /// The node to take.
    pub(crate) fn select(&self, state: &mut State, feasible: &NodeSet) -> Option<NodeId> {
        if feasible.len() < 2 {
            return feasible.iter().next();
        }
        if let Some(node) = self.nominated_or_advised_node(state, feasible) {
            return Some(node);
        }
        let mut fresh = Scores::default();
        self.score(state, Plugins::NotCacheable, feasible, &mut fresh);
        for (name, score) in self.answers.iter().flat_map(|(_, advice)| &advice.scores) {
            if let Some(node) = state.cluster.node_id(name) {
                fresh.per_node[node] += score;
            }
        }
        let tiers = self.tiers(state, feasible);
        let leading = tiers.iter().fold(feasible.clone(), |leading, tier| highest(&leading, &[tier]));

        // A cacheable score does not depend on the other nodes, so only those that the tiers have left need one.
        let mut entry = state.cache.take(&self.pod.spec, self.profile, &self.class, state.cluster.nodes());
        let mut unscored = leading.clone();
        unscored.remove_all(&entry.scored);
        entry.scores.reset(&unscored);
        self.score(state, Plugins::Cacheable, &unscored, &mut entry.scores);
        entry.scored.add_all(&unscored);
        let best = highest(&leading, &[&entry.scores, &fresh]);
        state.cache.put(entry);
        self.tie_break(state).winner(&best)
    }

    pub(crate) fn nominated_or_advised_node(&self, state: &State, feasible: &NodeSet) -> Option<NodeId> {
        let nominated = state.nominations.get(&self.pod.key).map(|nomination| &nomination.node);
        let advised = self.answers.iter().filter_map(|(_, advice)| advice.choice.as_ref());
        let mut nodes = nominated.into_iter().chain(advised).filter_map(|name| state.cluster.node_id(name));
        nodes.find(|&node| feasible.contains(node))
    }

    /// The profile's scorers, each with its name and weight.
    pub(crate) fn scorers<'s>(
        &self,
        state: &'s State,
    ) -> impl Iterator<Item = (&'static str, &'s dyn Score, f64)> {
        state.profiles[self.profile].scorers.iter().filter_map(|&(index, weight)| {
            let NamedPlugin { name, plugin } = &state.plugins[index];
            Some((*name, plugin.extension_points().score?, weight))
        })
    }

    pub(crate) fn score(&self, state: &State, plugins: Plugins, nodes: &NodeSet, scores: &mut Scores) {
        for (_, scorer, weight) in self.scorers(state).filter(|(_, it, _)| plugins.include(it.is_cacheable()))
        {
            scores.weight = weight;
            scorer.score(&self.context(state), nodes, scores);
        }
    }

    /// The scores that are compared in turn before the weighted sum. Empty for a pod that is not tiered.
    pub(crate) fn tiers(&self, state: &State, nodes: &NodeSet) -> Vec<Scores> {
        let rank = |&tier: &Tier| {
            let mut scores = Scores::default();
            for (_, scorer, weight) in self.scorers(state) {
                scores.weight = weight;
                scorer.rank(tier, &self.context(state), nodes, &mut scores);
            }
            scores
        };
        let tiers = if self.class.tiered { &Tier::ALL[..] } else { &[] };
        tiers.iter().map(rank).filter(|scores| !scores.per_node.written().is_empty()).collect()
    }

    pub(crate) fn tie_break<'s>(&self, state: &'s State) -> TieBreak<'s> {
        TieBreak::new(&self.pod.key, &state.cluster)
    }
}
