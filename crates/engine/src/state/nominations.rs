//! Room that is kept for pods which cannot take it yet.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_model::{Key, Pod, Text};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use crate::{
    cluster::Cluster,
    nodes::{NodeSet, PerNode},
};

/// Starts the sentence that tells a pod of its hold. After a restart, it tells a hold from a preemption.
pub(crate) const HOLD_NOTICE: &str = "Room is held for it";

/// A pod's `nominatedNodeName`. The pod is counted there only in trials, against the pods that it has precedence over.
pub(crate) struct Nomination {
    /// With the annotations that it would get there, if we nominated it.
    pub(crate) pod: Arc<Pod>,
    pub(crate) node: Text,
    pub(crate) purpose: Purpose,
    /// The pods that are being evicted for it. In a gang, one member has them all.
    pub(crate) victims: Vec<Key>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Preemption,
    Move,
    /// It evicts nobody, and waits for pods to end.
    Hold,
    /// The place that was found for a moved pod. It is kept until this time for the next new pod of the same owner.
    Replacement(Timestamp),
}

impl Nomination {
    /// The nomination that a pod's status shows.
    pub(super) fn read(pod: &Arc<Pod>) -> Option<Self> {
        let node = pod.nominated.clone()?;
        let is_hold = pod.scheduled.as_ref().is_some_and(|it| it.message.contains(HOLD_NOTICE));
        let purpose = if is_hold { Purpose::Hold } else { Purpose::Preemption };
        pod.needs_node().then(|| Self { pod: pod.clone(), node, purpose, victims: Vec::new() })
    }

    pub(crate) fn is_hold(&self) -> bool {
        self.purpose == Purpose::Hold
    }

    pub(crate) fn is_for_replacement(&self) -> bool {
        matches!(self.purpose, Purpose::Replacement(_))
    }

    /// The victims, if it is one for which pods are evicted.
    pub(crate) fn evictions(&self) -> Option<&[Key]> {
        (!self.is_hold() && !self.is_for_replacement()).then_some(&self.victims)
    }

    pub(crate) fn is_kept_for_owner_of(&self, pod: &Pod) -> bool {
        self.is_for_replacement()
            && (&self.pod.key.namespace, &self.pod.owner) == (&pod.key.namespace, &pod.owner)
    }

    /// Whether `other` must leave this room alone. A gang's members share their room, and a hold does not keep out
    /// a pod of equal priority that has waited longer.
    pub(super) fn keeps_out(&self, other: &Pod, cluster: &Cluster) -> bool {
        let (own, theirs) = (&self.pod.key, &other.key);
        match self.pod.spec.priority.cmp(&other.spec.priority) {
            Ordering::Less => false,
            _ if own == theirs || cluster.in_same_gang(own, theirs) || self.is_kept_for_owner_of(other) => {
                false
            }
            Ordering::Equal if self.is_hold() => cluster.seniority(own) < cluster.seniority(theirs),
            _ => true,
        }
    }
}

/// Every nomination, by pod and by node.
#[derive(Default)]
pub(crate) struct Nominations {
    by_pod: BTreeMap<Key, Nomination>,
    by_node: FxHashMap<Text, BTreeSet<Key>>,
    /// The nodes that exist and have a nomination, and the highest priority among each one's.
    nodes: NodeSet,
    top_priority: PerNode<i32>,
}

impl Nominations {
    pub(crate) fn get(&self, pod: &Key) -> Option<&Nomination> {
        self.by_pod.get(pod)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Nomination> {
        self.by_pod.values()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_pod.is_empty()
    }

    pub(crate) fn on(&self, node: &str) -> impl Iterator<Item = &Nomination> {
        self.by_node.get(node).into_iter().flatten().filter_map(|pod| self.get(pod))
    }

    /// Those of `nodes` that have a nomination of at least this priority.
    pub(crate) fn among(&self, nodes: &NodeSet, priority: i32) -> NodeSet {
        self.nodes.and(nodes).select(|node| self.top_priority[node] >= priority)
    }

    /// Returns the pod's old nomination.
    pub(super) fn set(
        &mut self,
        pod: &Key,
        new: Option<Nomination>,
        cluster: &Cluster,
    ) -> Option<Nomination> {
        let old = self.by_pod.remove(pod);
        if let Some(old) = &old {
            self.by_node.entry(old.node.clone()).or_default().remove(pod);
            self.index(&old.node, cluster);
        }
        if let Some(new) = new {
            let node = new.node.clone();
            self.by_node.entry(node.clone()).or_default().insert(pod.clone());
            self.by_pod.insert(pod.clone(), new);
            self.index(&node, cluster);
        }
        old
    }

    /// Call it whenever the node appears, goes, or gains or loses a nomination.
    pub(super) fn index(&mut self, name: &str, cluster: &Cluster) {
        let top_priority = self.on(name).map(|nomination| nomination.pod.spec.priority).max();
        if top_priority.is_none() {
            self.by_node.remove(name);
        }
        if let Some(node) = cluster.node_id(name) {
            self.nodes.set(node, top_priority.is_some() && cluster.nodes().contains(node));
            self.top_priority[node] = top_priority.unwrap_or_default();
        }
    }
}
