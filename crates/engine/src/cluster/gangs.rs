//! Which pods belong to which gang.

use std::collections::BTreeSet;

use berth_model::Key;
use jiff::Timestamp;
use rustc_hash::FxHashMap;

/// When a pod was created, and among pods of one second, when it was first seen. The lower value has waited longer.
pub(crate) type Seniority = (Timestamp, u64);

#[derive(Debug, Default)]
pub(crate) struct GangIndex {
    by_gang: FxHashMap<Key, GangEntry>,
    by_pod: FxHashMap<Key, Key>,
}

#[derive(Debug)]
pub(crate) struct GangEntry {
    pub(crate) members: BTreeSet<Key>,
    /// That of the oldest member. All members share it, so that any two gangs have a fixed order.
    pub(crate) seniority: Seniority,
}

impl GangIndex {
    pub(crate) fn gang_of(&self, pod: &Key) -> Option<&Key> {
        self.by_pod.get(pod)
    }

    pub(crate) fn get(&self, gang: &Key) -> Option<&GangEntry> {
        self.by_gang.get(gang)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Key> {
        self.by_gang.keys()
    }

    pub(crate) fn join(&mut self, pod: &Key, gang: Key, seniority: Seniority) {
        let new = || GangEntry { members: BTreeSet::new(), seniority };
        let entry = self.by_gang.entry(gang.clone()).or_insert_with(new);
        entry.seniority = entry.seniority.min(seniority);
        entry.members.insert(pod.clone());
        self.by_pod.insert(pod.clone(), gang);
    }

    /// Returns the gang that the pod was in.
    pub(crate) fn leave(&mut self, pod: &Key) -> Option<Key> {
        let gang = self.by_pod.remove(pod)?;
        let entry = self.by_gang.get_mut(&gang)?;
        entry.members.remove(pod);
        if entry.members.is_empty() {
            self.by_gang.remove(&gang);
        }
        Some(gang)
    }
}
