//! Running a profile's plugins for one pod.

use std::hash::BuildHasher;

use berth_model::Pod;
use jiff::Timestamp;
use rustc_hash::FxBuildHasher;

use super::{Profile, Refusal};
use crate::{
    Assignment, Attempt, Cacheable, Custody, Move, NamedPlugin, NodeId, NodeSet, Plugin, Scores, Sieve, Tier,
    state::State,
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
            state.plugins[filter].plugin.take_custody(pod, &mut custody);
        }
        let attempt = Attempt { pod, profile: position, cluster: &state.cluster, custody, now };
        Self { attempt, plugins: &state.plugins, profile }
    }

    fn filters(&self) -> impl Iterator<Item = &dyn Plugin> {
        self.profile.filters.iter().map(|&filter| &*self.plugins[filter].plugin)
    }

    pub(super) fn scorers(&self) -> impl Iterator<Item = (&NamedPlugin, f64)> {
        self.profile.scorers.iter().map(|&(scorer, weight)| (&self.plugins[scorer], weight))
    }

    pub(super) fn filter(&self, which: Which, sieve: &mut Sieve) {
        if which != Which::Cacheable {
            for plugin in self.filters() {
                if !sieve.nodes.is_empty() {
                    plugin.prefilter(&self.attempt, sieve);
                }
            }
        }
        for plugin in self.filters().filter(|&plugin| which.includes(plugin, Cacheable::FILTER)) {
            if !sieve.nodes.is_empty() {
                plugin.filter(&self.attempt, sieve);
            }
        }
    }

    /// Why the pod does not fit on `nodes`.
    pub(super) fn refusal(&self, nodes: NodeSet) -> Refusal {
        let considered = nodes.len();
        let mut sieve = Sieve::recording(nodes);
        self.filter(Which::All, &mut sieve);
        Refusal { considered, rejections: sieve.rejections.unwrap_or_default() }
    }

    pub(super) fn score(&self, which: Which, nodes: &NodeSet, scores: &mut Scores) {
        for (NamedPlugin { plugin, .. }, weight) in self.scorers() {
            if which.includes(&**plugin, Cacheable::SCORE) {
                scores.weight = weight;
                plugin.score(&self.attempt, nodes, scores);
            }
        }
    }

    /// The scores that are compared in turn before the weighted sum. None for a pod that is not packed.
    pub(super) fn tiers(&self, nodes: &NodeSet) -> Vec<Scores> {
        let tiers = Tier::ALL.into_iter().filter(|_| self.attempt.custody.packed);
        tiers
            .map(|tier| {
                let mut scores = Scores::default();
                for (NamedPlugin { plugin, .. }, weight) in self.scorers() {
                    scores.weight = weight;
                    plugin.rank(tier, &self.attempt, nodes, &mut scores);
                }
                scores
            })
            .collect()
    }

    /// The winner among `feasible`, given their cached scores.
    pub(super) fn best(&self, feasible: NodeSet, cached: &Scores) -> Option<NodeId> {
        if feasible.is_empty() {
            return None;
        }
        let mut sum = cached.clone();
        self.score(Which::Uncached, &feasible, &mut sum);
        let tiers = self.tiers(&feasible);
        let winners = tiers.iter().chain([&sum]).fold(feasible, |nodes, scores| {
            let highest = nodes.iter().map(|node| scores.total(node)).fold(f64::NEG_INFINITY, f64::max);
            nodes.select(|node| scores.total(node) == highest)
        });
        winners.iter().max_by_key(self.lottery())
    }

    /// Breaks ties by a hash of the pod's and the node's names. That spreads pods as chance would, and yet
    /// `explain` and `simulate` name the node that `run` chooses.
    pub(super) fn lottery(&self) -> impl Fn(&NodeId) -> u64 {
        let pod = FxBuildHasher.hash_one(&self.attempt.pod.key);
        move |&node| {
            let mixed = (pod ^ self.attempt.cluster.name_hash(node)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
        }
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

    pub(super) fn assign(&self, node: NodeId) -> Assignment {
        let mut assignment = Assignment::default();
        self.filters().for_each(|plugin| plugin.assign(&self.attempt, node, &mut assignment));
        assignment
    }

    /// The move of the first plugin that is not ready.
    pub(super) fn next_move(&self, node: NodeId) -> Move {
        let mut moves = self.filters().map(|plugin| plugin.next_move(&self.attempt, node));
        moves.find(|next| *next != Move::Ready).unwrap_or(Move::Ready)
    }
}
