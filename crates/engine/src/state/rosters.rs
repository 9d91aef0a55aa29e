//! Which pods belong to which gang.

use std::collections::BTreeSet;

use berth_model::Key;
use jiff::Timestamp;
use rustc_hash::FxHashMap;

/// When a pod was created, and among pods of one second, when it was first seen. Less has waited longer.
pub(crate) type Seniority = (Timestamp, u64);

#[derive(Debug, Default)]
pub(super) struct Rosters {
    by_gang: FxHashMap<Key, Roster>,
    by_pod: FxHashMap<Key, Key>,
}

#[derive(Debug)]
pub(super) struct Roster {
    pub(super) members: BTreeSet<Key>,
    /// Its first member's. All share it, so that two gangs are never each ahead of the other.
    pub(super) seniority: Seniority,
}

impl Rosters {
    pub(super) fn gang_of(&self, pod: &Key) -> Option<&Key> {
        self.by_pod.get(pod)
    }

    pub(super) fn get(&self, gang: &Key) -> Option<&Roster> {
        self.by_gang.get(gang)
    }

    pub(super) fn join(&mut self, pod: &Key, gang: Key, seniority: Seniority) {
        let new = || Roster { members: BTreeSet::new(), seniority };
        let roster = self.by_gang.entry(gang.clone()).or_insert_with(new);
        roster.seniority = roster.seniority.min(seniority);
        roster.members.insert(pod.clone());
        self.by_pod.insert(pod.clone(), gang);
    }

    /// Returns the gang that the pod was in.
    pub(super) fn leave(&mut self, pod: &Key) -> Option<Key> {
        let gang = self.by_pod.remove(pod)?;
        let roster = self.by_gang.get_mut(&gang)?;
        roster.members.remove(pod);
        if roster.members.is_empty() {
            self.by_gang.remove(&gang);
        }
        Some(gang)
    }
}
