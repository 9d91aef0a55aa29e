//! Finds, for each unbound claim of a pod and each node, a volume to bind or a way to provision one.

use berth_engine::{Cluster, CycleContext, NodeSet, PerNode};
use berth_model::{LabelSelector, Text};
use jiff::{SignedDuration, Timestamp};

use super::storage::{NamedVolume, PodClaim, Storage};

/// How long a claim avoids a node for which provisioning failed. Berth's choice of node is not random, so it would
/// otherwise select the same node every time.
const PROVISIONING_BACKOFF: SignedDuration = SignedDuration::from_mins(1);

/// Keeps the nodes that match one of `terms`, and returns the others.
pub(super) fn retain_matching(
    storage: &Storage,
    cluster: &Cluster,
    nodes: &mut NodeSet,
    terms: Option<&[LabelSelector]>,
) -> NodeSet {
    let Some(terms) = terms else { return NodeSet::default() };
    let kept = storage.topologies.select(cluster, terms, nodes).into_iter().collect();
    let mut others = std::mem::replace(nodes, kept);
    others.remove_all(nodes);
    others
}

/// Why an unbound claim gets no volume on some nodes.
#[derive(Clone, Copy)]
pub(super) enum Conflict {
    /// The claim is being provisioned for another node.
    OtherNodeSelected,
    NoVolume,
    TopologyNotAllowed,
    NoCapacity,
    /// Provisioning for this node failed a moment ago.
    ProvisioningFailed {
        until: Timestamp,
    },
}

/// What each unbound claim of a pod would get on each node.
pub(super) struct PodVolumes<'a> {
    /// Each unbound claim, with its volume on each node. `None` means that one is to be provisioned.
    pub(super) claims: Vec<(PodClaim<'a>, PerNode<Option<NamedVolume<'a>>>)>,
    /// The rejected nodes, with the claim's position in `claims` and the cause. No node appears twice.
    pub(super) conflicts: Vec<(usize, Conflict, NodeSet)>,
    /// The nodes that no claim has rejected so far.
    feasible: NodeSet,
}

pub(super) fn selected_node<'a>(
    storage: &Storage,
    cluster: &'a Cluster,
    pvc: &PodClaim<'a>,
) -> Option<&'a Text> {
    pvc.claim.selected_node.as_ref().or_else(|| Some(cluster.node_name(storage.booked_node(&pvc.key)?)))
}

impl<'a> PodVolumes<'a> {
    pub(super) fn new(storage: &'a Storage, cycle: &CycleContext<'a>, nodes: &NodeSet) -> Self {
        let mut unbound = storage.claims_of(cycle.pod);
        unbound.retain(|pvc| !pvc.claim.is_bound);
        let selected = |pvc: &PodClaim<'a>| selected_node(storage, cycle.cluster, pvc);
        // Small claims choose first, so that they do not take the volumes that only large ones can use.
        unbound.sort_by_key(|pvc| selected(pvc).is_none().then_some(pvc.claim.size));

        let mut found = Self { claims: Vec::new(), conflicts: Vec::new(), feasible: nodes.clone() };
        for (position, node) in unbound.iter().map_while(selected).enumerate() {
            let id = cycle.cluster.node_id(node);
            found.reject(
                position,
                Conflict::OtherNodeSelected,
                found.feasible.select(|other| Some(other) != id),
            );
        }
        for pvc in unbound {
            let (mut unserved, mut volumes) = (found.feasible.clone(), PerNode::default());
            if selected(&pvc).is_none() {
                volumes = found.match_volumes(storage, cycle.cluster, &pvc, &mut unserved);
            }
            found.provision(storage, cycle, &pvc, unserved);
            found.claims.push((pvc, volumes));
        }
        found
    }

    fn reject(&mut self, claim: usize, conflict: Conflict, nodes: NodeSet) {
        if !nodes.is_empty() {
            self.feasible.remove_all(&nodes);
            self.conflicts.push((claim, conflict, nodes));
        }
    }

    /// Gives each node the smallest volume that it can reach, and takes it out of `unserved`.
    fn match_volumes(
        &self,
        storage: &'a Storage,
        cluster: &Cluster,
        pvc: &PodClaim<'a>,
        unserved: &mut NodeSet,
    ) -> PerNode<Option<NamedVolume<'a>>> {
        let reserved_volume = storage.reserved_volume(pvc);
        let others = reserved_volume.is_none().then(|| storage.matching_volumes(pvc));
        let mut volumes = PerNode::default();
        for (name, volume) in reserved_volume.into_iter().chain(others.into_iter().flatten()) {
            if unserved.is_empty() {
                break;
            }
            let reached = match &volume.affinity {
                Some(terms) => storage.topologies.select(cluster, terms, unserved),
                None => unserved.iter().collect(),
            };
            for node in reached {
                if !self
                    .claims
                    .iter()
                    .any(|(_, earlier)| earlier[node].is_some_and(|(taken, _)| taken == name))
                {
                    volumes[node] = Some((name, volume));
                    unserved.set(node, false);
                }
            }
        }
        volumes
    }

    /// Rejects those of `nodes` for which no volume can be provisioned.
    fn provision(&mut self, storage: &Storage, cycle: &CycleContext, pvc: &PodClaim, mut nodes: NodeSet) {
        let (position, cluster) = (self.claims.len(), cycle.cluster);
        let Some((class, provisioner)) =
            pvc.class.and_then(|class| Some((class, class.provisioner.as_ref()?)))
        else {
            return self.reject(position, Conflict::NoVolume, nodes);
        };
        self.reject(
            position,
            Conflict::TopologyNotAllowed,
            retain_matching(storage, cluster, &mut nodes, class.topologies.as_deref()),
        );

        for (node, since) in &pvc.claim.failed_nodes {
            if let Some(node) = cluster.node_id(node).filter(|&node| nodes.contains(node))
                && let Some(until) =
                    since.get().map(|&since| since + PROVISIONING_BACKOFF).filter(|&it| cycle.now < it)
            {
                nodes.set(node, false);
                self.reject(position, Conflict::ProvisioningFailed { until }, [node].into_iter().collect());
            }
        }

        if storage.driver(provisioner).is_some_and(|driver| driver.storage_capacity) {
            let large_enough = storage.capacities.values().filter(|capacity| {
                capacity.storage_class_name == pvc.class_name && capacity.largest() >= Some(pvc.claim.size)
            });
            for capacity in large_enough {
                if nodes.is_empty() {
                    break;
                }
                let served = storage.topologies.select(cluster, capacity.node_topology.as_slice(), &nodes);
                for node in served {
                    nodes.set(node, false);
                }
            }
            self.reject(position, Conflict::NoCapacity, nodes);
        }
    }
}
