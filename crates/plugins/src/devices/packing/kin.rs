//! Where a pod's kin are: the other members of its gang, or else the other replicas of its workload.

use berth_engine::{CycleContext, NodeId, NodeSet};
use berth_model::{Key, Pod};
use rustc_hash::FxHashMap;

use crate::devices::{
    cards::{
        Pool,
        demand::{Demand, Memory},
    },
    ledger::Ledger,
};

/// How many pods with cards each controller has on each node.
#[derive(Default)]
pub(super) struct Replicas(FxHashMap<Key, FxHashMap<NodeId, u32>>);

fn controller(pod: &Pod) -> Option<Key> {
    pod.owner.as_ref().map(|owner| Key::new(pod.key.namespace.clone(), owner.name.clone()))
}

impl Replicas {
    pub(super) fn add(&mut self, pod: &Pod, node: NodeId) {
        if let Some(controller) = controller(pod) {
            *self.0.entry(controller).or_default().entry(node).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, pod: &Pod, node: NodeId) {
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

pub(super) struct Kin<'a> {
    cycle: &'a CycleContext<'a>,
    pub(super) gang: Option<&'a Key>,
    /// Every node on which the pod might share a card with one of them.
    pub(super) nodes: NodeSet,
}

impl<'a> Kin<'a> {
    pub(super) fn of(cycle: &'a CycleContext<'a>, demand: &Demand, replicas: &Replicas) -> Self {
        let CycleContext { cluster, pod, .. } = *cycle;
        let gang = cluster.gang_of(&pod.key);
        let nodes = match gang {
            _ if demand.asks.iter().all(|ask| ask.memory == Memory::WHOLE) => NodeSet::default(),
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

    /// How many hold each of the pool's cards. Empty if none can.
    pub(super) fn on_cards(&self, node: NodeId, ledger: &Ledger, demand: &Demand, pool: &Pool) -> Vec<u32> {
        if !self.nodes.contains(node) {
            return Vec::new();
        }
        let CycleContext { cluster, pod, .. } = *self.cycle;
        let is_kin = |other: &Pod| match self.gang {
            Some(gang) => cluster.gang_of(&other.key) == Some(gang),
            None => other.owner == pod.owner && other.key.namespace == pod.key.namespace,
        };
        let mut counts = vec![0; pool.cards.len()];
        for other in cluster.pods_on(node).iter().filter(|other| is_kin(other)) {
            for id in ledger.cards_held_by(&other.key, &demand.family) {
                pool.cards.iter().position(|card| card.id == *id).into_iter().for_each(|at| counts[at] += 1);
            }
        }
        counts
    }
}
