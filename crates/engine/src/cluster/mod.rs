//! Which nodes and pods exist, and where each pod counts. Plugins read it; only `state` changes it.

mod gangs;
mod records;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use berth_model::{Key, LabelSelector, Node, Pod, Text};
use gangs::{GangIndex, Seniority};
use jiff::Timestamp;
pub use records::Placement;
pub(crate) use records::given_up_at;
use records::{Record, Records};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::nodes::{NodeId, NodeSet, PerNode};

#[derive(Debug, Default)]
pub struct Cluster {
    slots: PerNode<Slot>,
    name_hashes: PerNode<u64>,
    ids: FxHashMap<Text, NodeId>,
    unused_ids: Vec<NodeId>,
    present: NodeSet,
    pods: Records,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, usize>,
    pub(crate) gangs: GangIndex,
    pub(crate) scheduler_names: Vec<Text>,
    pub(crate) pool: LabelSelector,
    /// The nodes that `--node-selector` excludes. Their pods still count for affinity, spreading and quotas.
    pub(crate) outside_pool: NodeSet,
}

/// Pods can name a node before it is seen and after it is gone, so a slot can lack its node.
#[derive(Debug, Default)]
struct Slot {
    name: Text,
    node: Option<Box<Node>>,
    pods: Vec<Arc<Pod>>,
    /// Those of `pods` that are not bound yet.
    booked: Vec<Key>,
    terminating_pods: usize,
}

impl Cluster {
    /// The nodes that exist.
    pub fn nodes(&self) -> &NodeSet {
        &self.present
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.slots[id].node.as_deref()
    }

    pub fn node_name(&self, id: NodeId) -> &Text {
        &self.slots[id].name
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    /// The pods that are bound or booked there and have not finished. Every trial may change their order.
    pub fn pods_on(&self, id: NodeId) -> &[Arc<Pod>] {
        &self.slots[id].pods
    }

    pub(crate) fn booked_on(&self, id: NodeId) -> &[Key] {
        &self.slots[id].booked
    }

    pub(crate) fn has_terminating_pod(&self, id: NodeId) -> bool {
        self.slots[id].terminating_pods > 0
    }

    /// Any pod, as last observed.
    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.pods.get(key).map(|record| &record.pod)
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.iter().map(|record| &record.pod)
    }

    pub fn placement(&self, key: &Key) -> Option<&Placement> {
        self.pods.get(key)?.placement.as_ref()
    }

    pub fn gang_of(&self, pod: &Key) -> Option<&Key> {
        self.gangs.gang_of(pod)
    }

    pub(crate) fn in_same_gang(&self, a: &Key, b: &Key) -> bool {
        self.gang_of(a).is_some_and(|gang| Some(gang) == self.gang_of(b))
    }

    /// A gang's pods by name, whatever their phase.
    pub fn members(&self, gang: &Key) -> impl Iterator<Item = &Arc<Pod>> {
        self.gangs.get(gang).into_iter().flat_map(|entry| &entry.members).filter_map(|key| self.pod(key))
    }

    /// How long the pod has waited. A gang's member has the gang's seniority, and an unknown pod the least.
    pub(crate) fn seniority(&self, pod: &Key) -> Seniority {
        let of_gang = self.gang_of(pod).and_then(|gang| self.gangs.get(gang)).map(|entry| entry.seniority);
        let own = || self.pods.get(pod).map(|record| (record.pod.created, record.serial));
        of_gang.or_else(own).unwrap_or((Timestamp::MAX, 0))
    }

    /// Our profiles' names.
    pub fn scheduler_names(&self) -> &[Text] {
        &self.scheduler_names
    }

    /// Whether the pod names one of our profiles.
    pub fn serves(&self, pod: &Pod) -> bool {
        self.profile_of(pod).is_some()
    }

    pub(crate) fn profile_of(&self, pod: &Pod) -> Option<usize> {
        self.scheduler_names.iter().position(|name| *name == pod.scheduler)
    }

    pub(crate) fn name_hashes(&self) -> &PerNode<u64> {
        &self.name_hashes
    }

    /// Whether any placed pod has a lower priority than this.
    pub(crate) fn has_priority_below(&self, priority: i32) -> bool {
        self.priorities.keys().next().is_some_and(|&lowest| lowest < priority)
    }

    pub(crate) fn mark_sent(&mut self, key: &Key, now: Timestamp) {
        if let Some(Record { placement: Some(booking), .. }) = self.pods.get_mut(key) {
            booking.sent.get_or_insert(now.as_second().try_into().unwrap_or_default());
        }
    }

    pub(crate) fn claim_id(&mut self, name: &Text) -> NodeId {
        self.node_id(name).unwrap_or_else(|| {
            let id = self.unused_ids.pop().unwrap_or(NodeId(self.ids.len()));
            self.ids.insert(name.clone(), id);
            self.slots[id].name = name.clone();
            self.name_hashes[id] = mixed_hash(name);
            id
        })
    }

    pub(crate) fn release_id_if_unused(&mut self, id: NodeId) {
        let slot = &self.slots[id];
        if slot.node.is_none() && slot.pods.is_empty() && self.ids.remove(&slot.name).is_some() {
            self.slots[id] = Slot::default();
            self.unused_ids.push(id);
        }
    }

    pub(crate) fn replace_node(&mut self, id: NodeId, node: Option<Box<Node>>) -> Option<Box<Node>> {
        self.present.set(id, node.is_some());
        self.outside_pool.set(id, node.as_ref().is_some_and(|node| !self.pool.matches(&node.labels)));
        std::mem::replace(&mut self.slots[id].node, node)
    }

    /// Stores the pod as last observed, and leaves its placement as it is.
    pub(crate) fn record_pod(&mut self, pod: Arc<Pod>) {
        self.pods.put(pod);
    }

    pub(crate) fn forget_pod(&mut self, key: &Key) {
        self.pods.remove(key);
    }

    pub(crate) fn remove_placement(&mut self, key: &Key) -> Option<Placement> {
        let placement = self.pods.get_mut(key)?.placement.take()?;
        self.slots[placement.node].pods.retain(|pod| !Arc::ptr_eq(pod, &placement.pod));
        if placement.pod.node.is_none() {
            self.slots[placement.node].booked.retain(|booked| booked != key);
        }
        self.slots[placement.node].terminating_pods -= usize::from(placement.pod.deletion.is_some());
        let priority = placement.pod.spec.priority;
        if *self.priorities.entry(priority).and_modify(|count| *count -= 1).or_default() == 0 {
            self.priorities.remove(&priority);
        }
        Some(placement)
    }

    pub(crate) fn add_placement(&mut self, placement: Placement) {
        if let Some(record) = self.pods.get_mut(&placement.pod.key) {
            self.slots[placement.node].pods.push(placement.pod.clone());
            if placement.pod.node.is_none() {
                self.slots[placement.node].booked.push(placement.pod.key.clone());
            }
            self.slots[placement.node].terminating_pods += usize::from(placement.pod.deletion.is_some());
            *self.priorities.entry(placement.pod.spec.priority).or_default() += 1;
            record.placement = Some(placement);
        }
    }
}

/// Hashes a name so that similar names get unrelated values, which `FxHash` alone does not give.
pub(crate) fn mixed_hash(name: &impl Hash) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mix(mix(FxBuildHasher.hash_one(name))).rotate_left(32)
}
