//! Finds, for each unbound claim of a pod and each node, a volume to bind or a way to provision one.

use std::borrow::Cow;

use berth_engine::{Cluster, CycleContext, NodeId, NodeSet, PerNode};
use berth_model::{Amount, LabelSelector, Text};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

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
    /// Each unbound claim, with its volume on the first of the nodes. `None` means that one is to be provisioned.
    pub(super) claims: Vec<(PodClaim<'a>, Option<NamedVolume<'a>>)>,
    /// The rejected nodes, with the claim's position in `claims` and the cause. No node appears twice.
    pub(super) conflicts: Vec<(usize, Conflict, NodeSet)>,
    /// The nodes that no claim has rejected so far.
    feasible: NodeSet,
    /// For each volume, the nodes on which an earlier claim has it.
    taken: FxHashMap<&'a Text, NodeSet>,
    /// For each class, the largest volume that each node is known to be able to provision.
    offers: FxHashMap<&'a str, PerNode<Option<Amount>>>,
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
        unbound.sort_by_key(|pvc| selected(pvc).is_none().then_some((pvc.claim.size, pvc.class_name)));

        let (claims, conflicts, taken, offers) = Default::default();
        let mut found = Self { claims, conflicts, feasible: nodes.clone(), taken, offers };
        for (position, node) in unbound.iter().map_while(selected).enumerate() {
            let id = cycle.cluster.node_id(node);
            found.reject(
                position,
                Conflict::OtherNodeSelected,
                found.feasible.select(|other| Some(other) != id),
            );
        }
        // Claims that differ only in size and have nothing set aside share one pass over the volumes.
        let is_open = |pvc: &PodClaim<'a>| selected(pvc).is_none() && storage.reserved_volume(pvc).is_none();
        let wants = |pvc: &PodClaim<'a>| (pvc.class_name, &pvc.claim.attributes, &pvc.claim.selector);
        let (mut volumes, mut position) = (vec![None; unbound.len()], 0);
        for alike in unbound.chunk_by(|a, b| wants(a) == wants(b) && is_open(a) && is_open(b)) {
            let mut served = PerNode::default();
            if selected(&alike[0]).is_none() {
                let is_last = position + alike.len() == unbound.len();
                let first_node = nodes.iter().next();
                served =
                    found.match_volumes(storage, cycle.cluster, alike, is_last, |claim, node, volume| {
                        if Some(node) == first_node {
                            volumes[position + claim] = Some(volume);
                        }
                    });
            }
            for claim in 0..alike.len() {
                let unserved = found.feasible.select(|node| served[node] <= claim);
                found.provision(storage, cycle, &unbound, position, unserved);
                position += 1;
            }
        }
        found.claims = unbound.into_iter().zip(volumes).collect();
        found
    }

    fn reject(&mut self, claim: usize, conflict: Conflict, nodes: NodeSet) {
        if !nodes.is_empty() {
            self.feasible.remove_all(&nodes);
            self.conflicts.push((claim, conflict, nodes));
        }
    }

    /// On each feasible node, gives each of the `alike` claims in turn the smallest volume that the node can reach,
    /// and reports that to `give`. Returns how many claims each node serves. The claims are in order of size, so the
    /// ones that it serves come first.
    fn match_volumes(
        &mut self,
        storage: &'a Storage,
        cluster: &Cluster,
        alike: &[PodClaim<'a>],
        is_last: bool,
        mut give: impl FnMut(usize, NodeId, NamedVolume<'a>),
    ) -> PerNode<usize> {
        let reserved_volume = storage.reserved_volume(&alike[0]);
        let others = reserved_volume.is_none().then(|| storage.matching_volumes(&alike[0]));
        let (mut served, mut unserved) = (PerNode::<usize>::default(), self.feasible.clone());
        for (name, volume) in reserved_volume.into_iter().chain(others.into_iter().flatten()) {
            if unserved.is_empty() {
                break;
            }
            let mut open = Cow::Borrowed(&unserved);
            if let Some(taken) = self.taken.get(name) {
                open.to_mut().remove_all(taken);
            }
            let mut reached = match &volume.affinity {
                Some(terms) if !open.is_empty() => storage.topologies.select(cluster, terms, &open),
                _ => open.iter().collect(),
            };
            reached.sort_unstable();
            reached.dedup();
            reached.retain(|&node| alike[served[node]].claim.size <= volume.size);
            for &node in &reached {
                give(served[node], node, (name, volume));
                served[node] += 1;
                unserved.set(node, served[node] < alike.len());
            }
            if !is_last && !reached.is_empty() {
                self.taken.entry(name).or_default().add_all(&reached.into_iter().collect());
            }
        }
        served
    }

    /// Rejects those of `nodes` for which no volume can be provisioned for the claim at `position`.
    fn provision(
        &mut self,
        storage: &Storage,
        cycle: &CycleContext,
        claims: &[PodClaim<'a>],
        position: usize,
        mut nodes: NodeSet,
    ) {
        if nodes.is_empty() {
            return;
        }
        let (pvc, cluster) = (&claims[position], cycle.cluster);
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
            let offers = self.offers.entry(pvc.class_name).or_insert_with(|| {
                let of_class = claims[position..].iter().filter(|other| other.class_name == pvc.class_name);
                let sizes = of_class.map(|other| other.claim.size);
                offers(
                    storage,
                    cluster,
                    pvc.class_name,
                    [sizes.clone().min(), sizes.max()],
                    self.feasible.clone(),
                )
            });
            let short = nodes.select(|node| offers[node] < Some(pvc.claim.size));
            self.reject(position, Conflict::NoCapacity, short);
        }
    }
}

/// The largest volume of a class that can be provisioned for each of `nodes`. It ignores offers below `least`, and
/// looks no further for a node that has `enough`.
fn offers(
    storage: &Storage,
    cluster: &Cluster,
    class: &str,
    [least, enough]: [Option<Amount>; 2],
    mut nodes: NodeSet,
) -> PerNode<Option<Amount>> {
    let mut offers = PerNode::<Option<Amount>>::default();
    for capacity in
        storage.capacities.values().filter(|it| it.storage_class_name == class && it.largest() >= least)
    {
        if nodes.is_empty() {
            break;
        }
        for node in storage.topologies.select(cluster, capacity.node_topology.as_slice(), &nodes) {
            offers[node] = offers[node].max(capacity.largest());
            nodes.set(node, offers[node] < enough);
        }
    }
    offers
}
