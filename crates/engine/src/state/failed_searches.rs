//! Remembers long searches for room that found none.
//!
//! Such a search may remove every pod in the cluster, one node at a time. If each replica of a large job repeated it
//! whenever a pod ended, nothing else would be scheduled. So replicas share the result for a moment.

use std::sync::Arc;

use berth_model::Pod;
use jiff::{SignedDuration, Timestamp};

use crate::framework::{ClusterEvents, RetryHint};

/// A search that removed fewer pods is cheap enough to repeat.
const WORTH_SHARING: usize = 1000;
/// About ten times what the search took: a second for 100,000 pods.
const LIFE_PER_REMOVED_POD: SignedDuration = SignedDuration::from_micros(10);

/// What a search for room is for. Each purpose may remove different pods, so their results are not shared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Preemption,
    Hold,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct FailedSearch {
    pub(crate) hint: RetryHint,
    /// The work that it took, counted in pods removed.
    pub(crate) effort: usize,
    /// Whether the pod had room on a node that a filter passed alone, but rejected among the others.
    pub(crate) failed_among_others: bool,
}

#[derive(Default)]
pub(crate) struct FailedSearches(Vec<Entry>);

struct Entry {
    purpose: Purpose,
    pod: Arc<Pod>,
    hint: RetryHint,
    until: Timestamp,
    /// What has happened since the search.
    missed: ClusterEvents,
}

/// The replicas of one controller may differ in labels, such as a Job's index.
fn are_replicas(a: &Pod, b: &Pod) -> bool {
    fn shape(pod: &Pod) -> impl PartialEq {
        (&pod.spec, &pod.key.namespace, &pod.scheduler, &pod.owner, &pod.annotations, &pod.volumes)
    }
    shape(a) == shape(b) && (a.owner.is_some() || a.labels == b.labels)
}

impl FailedSearches {
    pub(crate) fn record(&mut self, purpose: Purpose, pod: &Arc<Pod>, search: FailedSearch, now: Timestamp) {
        let FailedSearch { hint, effort, .. } = search;
        self.0.retain(|entry| now < entry.until);
        if effort >= WORTH_SHARING {
            let until = now + LIFE_PER_REMOVED_POD * i32::try_from(effort).unwrap_or(i32::MAX);
            self.0.push(Entry { purpose, pod: pod.clone(), hint, until, missed: ClusterEvents::empty() });
        }
    }

    pub(super) fn observe(&mut self, events: ClusterEvents) {
        self.0.iter_mut().for_each(|entry| entry.missed |= events);
    }

    /// A replica's result. If that may be out of date, the hint expires when the pod may search for itself.
    pub(crate) fn get(&self, purpose: Purpose, pod: &Pod, now: Timestamp) -> Option<RetryHint> {
        let applies = |it: &&Entry| it.purpose == purpose && now < it.until && are_replicas(&it.pod, pod);
        let &Entry { hint, until, missed, .. } = self.0.iter().find(applies)?;
        let is_stale = missed.intersects(hint.retry_on);
        let expires = if is_stale { Some(until) } else { hint.expires.map(|at| at.max(until)) };
        Some(RetryHint { expires, ..hint })
    }
}

#[cfg(test)]
mod tests {
    use super::{Purpose::*, *};

    #[test]
    fn replicas_share_a_long_search_and_repeat_it_only_after_an_event_that_could_help() {
        let (mut searches, pod, now) = (FailedSearches::default(), Arc::default(), Timestamp::UNIX_EPOCH);
        let hint = RetryHint::on(ClusterEvents::POD_REMOVED);
        let search = |effort| FailedSearch { hint, effort, ..FailedSearch::default() };
        searches.record(Preemption, &pod, search(WORTH_SHARING - 1), now);
        assert!(searches.get(Preemption, &pod, now).is_none());

        searches.record(Preemption, &pod, search(100_000), now);
        let later = now + SignedDuration::from_secs(1);
        searches.observe(ClusterEvents::POD_STATUS);
        assert_eq!(searches.get(Preemption, &pod, now).unwrap().expires, None);
        searches.observe(ClusterEvents::POD_REMOVED);
        assert_eq!(searches.get(Preemption, &pod, now).unwrap().expires, Some(later));
        assert!(searches.get(Preemption, &pod, later).is_none());
        assert!(searches.get(Hold, &pod, now).is_none());

        let stranger = Pod { labels: [("app", "other")].into_iter().collect(), ..Pod::default() };
        assert!(searches.get(Preemption, &stranger, now).is_none());
    }
}
