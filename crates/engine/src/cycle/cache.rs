//! Results that replicas share: after one replica is placed, the next looks again at one node, not at all.

use std::sync::Arc;

use berth_model::PodSpec;

use super::{Stages, Which};
use crate::{Custody, NodeSet, Scores, Sieve};

/// Enough for the workloads that are scaling at one time. An entry takes eight bytes a node.
const CAPACITY: usize = 32;

#[derive(Default)]
pub(super) struct Cache {
    /// The most recently used is last.
    entries: Vec<Entry>,
}

/// What the cacheable stages say of every node, for one spec.
pub(super) struct Entry {
    spec: Arc<PodSpec>,
    profile: usize,
    custody: Custody,
    stale: NodeSet,
    pub(super) passed: NodeSet,
    pub(super) scores: Scores,
}

impl Cache {
    pub(super) fn invalidate(&mut self, nodes: &NodeSet) {
        self.entries.iter_mut().for_each(|entry| entry.stale.add_all(nodes));
    }

    /// The entry that was refreshed last.
    pub(super) fn latest(&self) -> Option<&Entry> {
        self.entries.last()
    }

    /// The up-to-date entry for a pod. A new entry is simply one in which every node is stale.
    pub(super) fn refresh(&mut self, stages: &Stages) -> &Entry {
        let attempt = &stages.attempt;
        let known = self.entries.iter().rposition(|entry| {
            Arc::ptr_eq(&entry.spec, &attempt.pod.spec)
                && (entry.profile, &entry.custody) == (attempt.profile, &attempt.custody)
        });
        let mut entry = known.map(|at| self.entries.remove(at)).unwrap_or_else(|| Entry {
            spec: attempt.pod.spec.clone(),
            profile: attempt.profile,
            custody: attempt.custody.clone(),
            stale: attempt.cluster.nodes().clone(),
            passed: NodeSet::default(),
            scores: Scores::default(),
        });

        let stale = std::mem::take(&mut entry.stale);
        let mut sieve = Sieve::quiet(stale.and(attempt.cluster.nodes()));
        stages.filter(Which::Cacheable, &mut sieve);
        entry.passed.remove_all(&stale);
        entry.passed.add_all(&sieve.nodes);
        if known.is_some() {
            sieve.nodes.iter().for_each(|node| entry.scores.per_node[node] = 0.0);
        }
        entry.scores.common = 0.0;
        stages.score(Which::Cacheable, &sieve.nodes, &mut entry.scores);

        if self.entries.len() == CAPACITY {
            self.entries.remove(0);
        }
        self.entries.push_mut(entry)
    }
}
