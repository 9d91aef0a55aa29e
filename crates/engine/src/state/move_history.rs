//! What is remembered of moved pods. A restart loses it, which costs at most some kept places and one hour's allowance.

use std::collections::VecDeque;

use berth_model::{Key, Pod, Text};
use jiff::{SignedDuration, Timestamp};

const HOUR: SignedDuration = SignedDuration::from_hours(1);
/// How long a moved pod's new place is kept, and how long a pod is left alone after the server refused to evict it.
pub(crate) const KEPT_FOR: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub(crate) struct Moves {
    /// When each move of the last hour was made, oldest first.
    made: VecDeque<Timestamp>,
    /// The UIDs of the pods whose eviction was refused, each with the time from which it may be tried again.
    refused: Vec<(Text, Timestamp)>,
    /// The keys of the nominations that keep a place for a replacement. Some may have ended.
    pub(super) kept: Vec<Key>,
}

impl Moves {
    pub(crate) fn record(&mut self, now: Timestamp) {
        self.made.retain(|&at| now < at + HOUR);
        self.made.push_back(now);
    }

    pub(crate) fn record_refusal(&mut self, pod: &Pod, now: Timestamp) {
        self.refused.retain(|&(_, until)| now < until);
        self.refused.push((pod.uid.clone(), now + KEPT_FOR));
    }

    pub(super) fn end_waits(&mut self, now: Timestamp) {
        self.made.iter_mut().for_each(|at| *at = now.min(*at));
        self.refused.clear();
    }

    /// For each move of the last hour, when it stops counting.
    pub(crate) fn counted_until(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.made.iter().map(|&at| at + HOUR).filter(move |&until| now < until)
    }

    pub(crate) fn refused_until(&self, pod: &Pod, now: Timestamp) -> Option<Timestamp> {
        self.refused.iter().find(|(uid, until)| *uid == pod.uid && now < *until).map(|&(_, until)| until)
    }
}
