//! The moves that are underway, and the places that are kept for the replacements of moved pods.

use std::sync::Arc;

use berth_model::{Key, Phase, Pod};
use jiff::Timestamp;

use super::{
    State,
    move_history::KEPT_FOR,
    nominations::{Nomination, Purpose},
};

/// No pod's name has a slash.
const REPLACEMENT: &str = "/replacement";

pub(crate) fn replacement_key(moved: &Key) -> Key {
    Key::new(moved.namespace.clone(), format!("{}{REPLACEMENT}", moved.name))
}

/// The pod that its controller is expected to create. It has its own key, since both may exist at once.
pub(crate) fn replacement_of(moved: &Pod) -> Pod {
    let (key, phase) = (replacement_key(&moved.key), Phase::Pending);
    Pod { key, phase, node: None, started: None, initialized: false, scheduled: None, ..moved.clone() }
}

impl State {
    /// The running pods that are about to be moved.
    pub(crate) fn moves_underway(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let victims =
            self.nominations.iter().filter(|it| it.purpose == Purpose::Move).flat_map(|it| &it.victims);
        victims.filter_map(|key| self.cluster.pod(key)).filter(|pod| pod.deletion.is_none())
    }

    /// `place` has the replacement as it would be counted there.
    pub(crate) fn keep_for_replacement(&mut self, place: Nomination) {
        let key = place.pod.key.clone();
        if !self.moves.kept.contains(&key) {
            self.moves.kept.push(key.clone());
        }
        self.nominate(&key, Some(place));
    }

    /// Ends one of the places that are kept for the owner of a pod that has just found a node.
    pub(crate) fn take_kept_place(&mut self, pod: &Pod, node: &str) {
        let kept = self.moves.kept.iter().filter_map(|key| self.nominations.get(key));
        if let Some(place) = kept.filter(|it| it.is_kept_for_owner_of(pod)).min_by_key(|it| it.node != node) {
            self.nominate(&place.pod.key.clone(), None);
        }
    }

    /// Ends the places whose time is up, and returns when the next one's is. A StatefulSet replaces a pod only once it
    /// is gone, so the time counts from the end of the grace period while the pod exists.
    pub(crate) fn expire_kept_places(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut next = None;
        for key in std::mem::take(&mut self.moves.kept) {
            let Some(Purpose::Replacement(until)) = self.nominations.get(&key).map(|it| it.purpose) else {
                continue;
            };
            let moved = Key::new(key.namespace.clone(), key.name.trim_end_matches(REPLACEMENT));
            let gone = self.cluster.pod(&moved).and_then(|pod| pod.deletion?.checked_add(KEPT_FOR).ok());
            let until = gone.map_or(until, |gone| gone.max(until));
            if now < until {
                next = next.into_iter().chain([until.min(now + KEPT_FOR / 4)]).min();
                self.moves.kept.push(key);
            } else {
                self.nominate(&key, None);
            }
        }
        next
    }

    /// For a clock that was set back, and for a new term as leader.
    pub(crate) fn end_move_waits(&mut self, now: Timestamp) {
        self.moves.end_waits(now);
        self.expire_kept_places(Timestamp::MAX);
    }
}
