//! Room that is kept for pods which cannot take it yet.

use std::{cmp::Ordering, sync::Arc};

use berth_model::{Pod, Text};

use crate::cluster::Cluster;

/// Starts the sentence that tells a pod of its hold. After a restart, it tells a hold from a preemption.
pub(crate) const HOLD_NOTICE: &str = "Room is held for it";

/// A pod's `nominatedNodeName`. The pod is counted there only in trials, against the pods that it has precedence over.
pub(crate) struct Nomination {
    /// With the annotations that it would get there, if we nominated it.
    pub(crate) pod: Arc<Pod>,
    pub(crate) node: Text,
    /// A hold evicts nobody: it waits for pods to end.
    pub(crate) is_hold: bool,
}

impl Nomination {
    /// The nomination that a pod's status shows.
    pub(super) fn read(pod: &Arc<Pod>) -> Option<Self> {
        let node = pod.nominated.clone()?;
        let is_hold = pod.scheduled.as_ref().is_some_and(|it| it.message.contains(HOLD_NOTICE));
        pod.needs_node().then(|| Self { pod: pod.clone(), node, is_hold })
    }

    /// Whether `other` must leave this room alone. A gang's members share their room, and a hold does not keep out
    /// a pod of equal priority that has waited longer.
    pub(crate) fn keeps_out(&self, other: &Pod, cluster: &Cluster) -> bool {
        let (own, theirs) = (&self.pod.key, &other.key);
        match self.pod.spec.priority.cmp(&other.spec.priority) {
            Ordering::Less => false,
            _ if own == theirs || cluster.in_same_gang(own, theirs) => false,
            Ordering::Equal if self.is_hold => cluster.seniority(own) < cluster.seniority(theirs),
            _ => true,
        }
    }
}
