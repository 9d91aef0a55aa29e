//! Remembers the nodes on which preemption cannot make room for a pod, so that its next search skips them.
//!
//! If a node lacks room even without its pods of lower priority, that stays so until the node changes or loses a pod
//! of at least the same priority. The result depends only on what the pod asks for, so replicas share it.

use std::{collections::VecDeque, sync::Arc};

use berth_model::Pod;
use rustc_hash::FxHashMap;

use crate::{
    framework::{Reason, RetryHint},
    nodes::{NodeId, NodeSet},
};

/// How many changes are kept. A search that has not been looked up for this many is forgotten.
const MOST_CHANGES: usize = 1 << 14;

#[derive(Clone, Default)]
pub(crate) struct FailedSearch {
    pub(crate) hint: RetryHint,
    /// The nodes that lack room even without the pods that may leave.
    pub(crate) too_small: NodeSet,
    /// Whether some node failed for another reason, which a change anywhere in the cluster might end.
    pub(crate) may_succeed_later: bool,
    /// Whether the pod had room on a node that a filter passed alone, but rejected among the others.
    pub(crate) failed_among_others: bool,
    /// Whether the search reached its limit of work before it had tried every node.
    pub(crate) was_stopped: bool,
}

impl FailedSearch {
    /// Records why the pod does not fit on a node even without the pods that may leave.
    pub(crate) fn add<'a>(&mut self, node: NodeId, reasons: impl Iterator<Item = &'a Reason>) {
        let mut is_too_small = false;
        for reason in reasons {
            self.hint = self.hint.or(reason.retry_hint());
            is_too_small |= reason.is_node_local;
        }
        self.too_small.set(node, is_too_small);
        self.may_succeed_later |= !is_too_small;
    }
}

#[derive(Default)]
pub(crate) struct FailedSearches {
    /// By the address of the pod's spec, which the entry keeps alive.
    by_spec: FxHashMap<usize, Entry>,
    /// Each node that changed or lost a pod, with that pod's priority. Searches of that priority or lower must try the
    /// node again.
    changes: VecDeque<(NodeId, i32)>,
    /// How many changes have been dropped from the front.
    dropped: usize,
}

struct Entry {
    pod: Arc<Pod>,
    search: FailedSearch,
    /// How many changes it has taken in, dropped ones included.
    seen: usize,
}

fn address(pod: &Pod) -> usize {
    Arc::as_ptr(&pod.spec).addr()
}

impl FailedSearches {
    pub(crate) fn record(&mut self, pod: &Arc<Pod>, search: FailedSearch) {
        let seen = self.dropped + self.changes.len();
        self.by_spec.insert(address(pod), Entry { pod: pod.clone(), search, seen });
    }

    /// What still holds of the last search for this pod or one of its replicas.
    pub(crate) fn get(&mut self, pod: &Pod) -> Option<&FailedSearch> {
        let entry = self.by_spec.get_mut(&address(pod))?;
        if (&entry.pod.scheduler, &entry.pod.annotations) != (&pod.scheduler, &pod.annotations) {
            return None;
        }
        for &(node, priority) in self.changes.range(entry.seen - self.dropped..) {
            if priority >= pod.spec.priority {
                entry.search.too_small.set(node, false);
                entry.search.may_succeed_later = true;
            }
        }
        entry.seen = self.dropped + self.changes.len();
        Some(&entry.search)
    }

    pub(super) fn pod_left(&mut self, node: NodeId, priority: i32) {
        if self.by_spec.is_empty() {
            return;
        }
        if self.changes.len() == MOST_CHANGES {
            self.dropped += self.changes.drain(..MOST_CHANGES / 2).len();
            self.by_spec.retain(|_, entry| entry.seen >= self.dropped);
        }
        self.changes.push_back((node, priority));
    }

    pub(super) fn node_changed(&mut self, node: NodeId) {
        self.pod_left(node, i32::MAX);
    }

    /// Drops the search that a deleted pod made.
    pub(super) fn forget(&mut self, pod: &Pod) {
        if self.by_spec.get(&address(pod)).is_some_and(|entry| entry.pod.key == pod.key) {
            self.by_spec.remove(&address(pod));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_searched_again_only_after_it_loses_a_pod_that_could_not_have_been_evicted() {
        let (mut searches, pod, node) = (FailedSearches::default(), Arc::<Pod>::default(), NodeId(3));
        searches.record(&pod, FailedSearch { too_small: node.into(), ..FailedSearch::default() });
        let mut is_skipped_after = |priority| {
            searches.pod_left(node, priority);
            searches.get(&pod).unwrap().too_small.contains(node)
        };
        assert!((0..2 * MOST_CHANGES).all(|_| is_skipped_after(-1)));
        assert!(!is_skipped_after(0));

        (0..=MOST_CHANGES).for_each(|_| searches.pod_left(node, -1));
        assert!(searches.get(&pod).is_none() && searches.changes.len() <= MOST_CHANGES);
    }
}
