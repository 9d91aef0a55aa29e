//! Running a profile's plugins for one pod.

use std::ops::RangeBounds;

use berth_model::Pod;
use jiff::Timestamp;

use super::{
    Profile,
    contest::{Contest, Lottery},
};
use crate::{
    Advice, Assignment, Attempt, Cacheable, Cluster, Custody, Move, NamedPlugin, NodeId, NodeSet, Plugin,
    Proposal, Question, Reason, Scores, Sieve, Tier, state::State,
};

/// Which stages to run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Which {
    All,
    Cacheable,
    Uncached,
}

impl Which {
    fn includes(self, plugin: &dyn Plugin, stage: Cacheable) -> bool {
        self == Self::All || (self == Self::Cacheable) == plugin.cacheable().contains(stage)
    }
}

pub(super) struct Stages<'a> {
    pub(super) attempt: Attempt<'a>,
    plugins: &'a [NamedPlugin],
    profile: &'a Profile,
}

impl<'a> Stages<'a> {
    pub(super) fn new(state: &'a State, profiles: &'a [Profile], pod: &'a Pod, now: Timestamp) -> Self {
        let position = state.cluster.profile_of(pod).unwrap_or(0);
        let profile = &profiles[position];
        let mut custody = Custody::default();
        for &filter in &profile.filters {
            state.plugins[filter].plugin.take_custody(pod, position, &mut custody);
        }
        let attempt = Attempt { pod, profile: position, cluster: &state.cluster, custody, now };
        Self { attempt, plugins: &state.plugins, profile }
    }

    fn filters(&self) -> impl Iterator<Item = &NamedPlugin> {
        self.profile.filters.iter().map(|&filter| &self.plugins[filter])
    }

    pub(super) fn scorers(&self) -> impl Iterator<Item = (&NamedPlugin, f64)> {
        self.profile.scorers.iter().map(|&(scorer, weight)| (&self.plugins[scorer], weight))
    }

    pub(super) fn filter(&self, which: Which, sieve: &mut Sieve) {
        if which != Which::Cacheable {
            let Cluster { pool, outside_pool, .. } = self.attempt.cluster;
            sieve.reject(sieve.nodes.and(outside_pool), |_| {
                Reason::new("node(s) were outside the scheduler's pool")
                    .detail(format!("The pool is the nodes with {pool}"))
            });
            for NamedPlugin { name, plugin } in self.filters() {
                if !sieve.nodes.is_empty() {
                    plugin.prefilter(&self.attempt, sieve);
                    sieve.sign(name);
                }
            }
        }
        for NamedPlugin { name, plugin } in
            self.filters().filter(|it| which.includes(&*it.plugin, Cacheable::FILTER))
        {
            if !sieve.nodes.is_empty() {
                plugin.filter(&self.attempt, sieve);
                sieve.sign(name);
            }
        }
    }

    /// The first plugin that still has a question about `feasible`, and that question. One whose server filters
    /// is asked about the `wider` nodes, if there are any.
    pub(super) fn next_question(
        &self,
        feasible: &NodeSet,
        wider: Option<&NodeSet>,
        advice: &[(usize, Advice)],
    ) -> Option<(usize, Question)> {
        self.profile.filters.iter().filter(|_| !feasible.is_empty()).find_map(|&at| {
            let answered = advice.iter().filter(|(asker, _)| *asker == at).count();
            let plugin = &self.plugins[at].plugin;
            let nodes = wider.filter(|_| {
                let mut own = Custody::default();
                plugin.take_custody(self.attempt.pod, self.attempt.profile, &mut own);
                own.filtered_outside
            });
            Some((at, plugin.ask(&self.attempt, nodes.unwrap_or(feasible), answered)?))
        })
    }

    pub(super) fn score(&self, which: Which, nodes: &NodeSet, scores: &mut Scores) {
        for (NamedPlugin { plugin, .. }, weight) in self.scorers() {
            if which.includes(&**plugin, Cacheable::SCORE) {
                scores.weight = weight;
                plugin.score(&self.attempt, nodes, scores);
            }
        }
    }

    /// The scores that are compared in turn before the weighted sum. None for a pod that is not tiered.
    pub(super) fn tiers(&self, nodes: &NodeSet) -> Vec<Scores> {
        let tiers = Tier::ALL.into_iter().filter(|_| self.attempt.custody.tiered);
        tiers
            .map(|tier| {
                let mut scores = Scores::default();
                for (NamedPlugin { plugin, .. }, weight) in self.scorers() {
                    scores.weight = weight;
                    plugin.rank(tier, &self.attempt, nodes, &mut scores);
                }
                scores
            })
            .filter(|scores| !scores.per_node.written().is_empty())
            .collect()
    }

    /// The winner among `feasible`, given their cached scores.
    pub(super) fn best(
        &self,
        feasible: &NodeSet,
        cached: &Scores,
        advice: &[(usize, Advice)],
    ) -> Option<NodeId> {
        if feasible.len() < 2 {
            return feasible.iter().next();
        }
        let mut fresh = Scores::default();
        self.score(Which::Uncached, feasible, &mut fresh);
        for (name, score) in advice.iter().flat_map(|(_, advice)| &advice.scores) {
            self.attempt.cluster.node_id(name).into_iter().for_each(|node| fresh.per_node[node] += score);
        }

        let mut contest = Contest::among(feasible);
        self.tiers(feasible).iter().for_each(|tier| contest.round(&[tier]));
        contest.round(&[cached, &fresh]);
        contest.winner(&self.lottery())
    }

    pub(super) fn lottery(&self) -> Lottery<'a> {
        Lottery::new(&self.attempt.pod.key, self.attempt.cluster)
    }

    pub(super) fn remarks(&self, node: NodeId) -> Vec<String> {
        let Profile { filters, scorers, .. } = self.profile;
        let in_use = |at: &usize| filters.contains(at) || scorers.iter().any(|(scorer, _)| scorer == at);
        let mut remarks = Vec::new();
        for at in (0..self.plugins.len()).filter(in_use) {
            self.plugins[at].plugin.remark(&self.attempt, node, &mut remarks);
        }
        remarks
    }

    pub(super) fn proposals(&self) -> Vec<Proposal> {
        let mut proposals = Vec::new();
        self.filters().for_each(|named| named.plugin.propose(&self.attempt, &mut proposals));
        proposals
    }

    pub(super) fn assign(&self, node: NodeId) -> Assignment {
        let mut assignment = Assignment::default();
        self.filters().for_each(|named| named.plugin.assign(&self.attempt, node, &mut assignment));
        assignment
    }

    /// The move of the first plugin that is not ready, `among` these positions in the profile's filters.
    pub(super) fn next_move(&self, node: NodeId, among: impl RangeBounds<usize>) -> Move {
        let plugins = self.filters().enumerate().filter(|(at, _)| among.contains(at));
        let mut moves = plugins.map(|(_, named)| named.plugin.next_move(&self.attempt, node));
        moves.find(|next| *next != Move::Ready).unwrap_or(Move::Ready)
    }
}
