//! Filter and score results that replicas share. After one replica is placed, the next rechecks only that node.

use std::sync::Arc;

use berth_model::PodSpec;

use crate::{
    framework::{PodClass, Scores},
    nodes::{NodeId, NodeSet},
};

/// Enough for the workloads that are scaling at one time. An entry takes eight bytes a node.
const CAPACITY: usize = 32;

#[derive(Default)]
pub(crate) struct ReplicaCache {
    /// The most recently used is last.
    entries: Vec<CacheEntry>,
    /// The nodes that have changed since the last `take`, in a trial or for good.
    changed: NodeSet,
}

/// What the cacheable plugins say of every node, for one spec.
pub(crate) struct CacheEntry {
    spec: Arc<PodSpec>,
    profile: usize,
    class: PodClass,
    /// The nodes for which `passed` is out of date.
    pub(crate) stale: NodeSet,
    pub(crate) passed: NodeSet,
    /// The nodes for which `scores` is up to date.
    pub(crate) scored: NodeSet,
    pub(crate) scores: Scores,
}

impl ReplicaCache {
    pub(super) fn invalidate(&mut self, node: NodeId) {
        self.changed.insert(node);
    }

    /// Takes a spec's entry out, to be refreshed and put back. In a new entry, `all` nodes are stale.
    pub(crate) fn take(
        &mut self,
        spec: &Arc<PodSpec>,
        profile: usize,
        class: &PodClass,
        all: &NodeSet,
    ) -> CacheEntry {
        for node in std::mem::take(&mut self.changed).iter() {
            self.entries.iter_mut().for_each(|entry| entry.stale.insert(node));
        }
        let is_same =
            |it: &CacheEntry| Arc::ptr_eq(&it.spec, spec) && (it.profile, &it.class) == (profile, class);
        match self.entries.iter().rposition(is_same) {
            Some(at) => {
                let mut entry = self.entries.remove(at);
                entry.scored.remove_all(&entry.stale);
                entry
            }
            None => CacheEntry {
                spec: spec.clone(),
                profile,
                class: class.clone(),
                stale: all.clone(),
                passed: NodeSet::default(),
                scored: NodeSet::default(),
                scores: Scores::default(),
            },
        }
    }

    pub(crate) fn put(&mut self, entry: CacheEntry) {
        if self.entries.len() == CAPACITY {
            self.entries.remove(0);
        }
        self.entries.push(entry);
    }

    /// The entry that was put back last.
    pub(crate) fn latest(&self) -> Option<&CacheEntry> {
        self.entries.last()
    }
}
