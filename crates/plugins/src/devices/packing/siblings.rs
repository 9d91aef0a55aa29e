//! Where a pod's siblings are: the other members of its gang, or else the other replicas of its workload.

use berth_engine::{CycleContext, NodeId, NodeSet};
use berth_model::{Key, Pod};
use rustc_hash::FxHashMap;

use crate::devices::{
    cards::{CardRequest, Memory, Pool},
    ledger::Ledger,
};

/// How many pods with cards each controller has on each node.
#[derive(Default)]
pub(crate) struct Replicas(FxHashMap<Key, FxHashMap<NodeId, u32>>);

fn controller(pod: &Pod) -> Option<Key> {
    pod.owner.as_ref().map(|owner| Key::new(pod.key.namespace.clone(), owner.name.clone()))
}

impl Replicas {
    pub(crate) fn add(&mut self, pod: &Pod, node: NodeId) {
        if let Some(controller) = controller(pod) {
            *self.0.entry(controller).or_default().entry(node).or_default() += 1;
        }
    }

    pub(crate) fn remove(&mut self, pod: &Pod, node: NodeId) {
        let Some(controller) = controller(pod) else { return };
        let Some(nodes) = self.0.get_mut(&controller) else { return };
        if *nodes.entry(node).and_modify(|count| *count -= 1).or_default() == 0 {
            nodes.remove(&node);
        }
        if nodes.is_empty() {
            self.0.remove(&controller);
        }
    }
}

pub(super) struct Siblings<'a> {
    cycle: &'a CycleContext<'a>,
    pub(super) gang: Option<&'a Key>,
    /// Every node on which the pod might share a card with a sibling.
    pub(super) nodes: NodeSet,
}

impl<'a> Siblings<'a> {
    pub(super) fn of(cycle: &'a CycleContext<'a>, request: &CardRequest, replicas: &Replicas) -> Self {
        let CycleContext { cluster, pod, .. } = *cycle;
        let gang = cluster.gang_of(&pod.key);
        let nodes = match gang {
            _ if request.containers.iter().all(|container| container.memory == Memory::WHOLE) => {
                NodeSet::default()
            }
            Some(gang) => cluster
                .members(gang)
                .filter_map(|member| Some(cluster.placement(&member.key)?.node))
                .collect(),
            None => {
                let nodes = controller(pod).and_then(|controller| replicas.0.get(&controller));
                nodes.into_iter().flat_map(|nodes| nodes.keys().copied()).collect()
            }
        };
        Self { cycle, gang, nodes }
    }

    /// How many siblings hold each of the pool's cards. Empty if none is on the node.
    pub(super) fn on_cards(
        &self,
        node: NodeId,
        ledger: &Ledger,
        request: &CardRequest,
        pool: &Pool,
    ) -> Vec<u32> {
        if !self.nodes.contains(node) {
            return Vec::new();
        }
        let CycleContext { cluster, pod, .. } = *self.cycle;
        let is_sibling = |other: &Pod| match self.gang {
            Some(gang) => cluster.gang_of(&other.key) == Some(gang),
            None => other.owner == pod.owner && other.key.namespace == pod.key.namespace,
        };
        let mut counts = vec![0; pool.cards.len()];
        for other in cluster.pods_on(node).iter().filter(|other| is_sibling(other)) {
            for id in ledger.cards_held_by(&other.key, &request.family) {
                if let Some(at) = pool.cards.iter().position(|card| card.id == *id) {
                    counts[at] += 1;
                }
            }
        }
        counts
    }
}
