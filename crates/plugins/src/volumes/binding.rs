//! VolumeBinding: whether a pod's claims can be used at all, and on which nodes.

use berth_engine::{Candidates, Cluster, ClusterEvents, CycleContext, NodeSet, PerNode, Reason};
use berth_model::{LabelSelector, Pod, Text, Volume};
use jiff::{SignedDuration, Timestamp};

use super::{
    diagnosis,
    storage::{NamedVolume, Storage, Wanted},
};
use crate::words::some_of;

/// For this long a claim is not offered a node that its provisioner gave up on. Our choice of node is not
/// random, so we would otherwise offer the same one for ever.
const SHUN_FOR: SignedDuration = SignedDuration::from_mins(1);

pub(super) fn reason(summary: impl Into<String>) -> Reason {
    Reason::new(summary).retry_on(ClusterEvents::OBJECT)
}

/// Why the claim behind one of the pod's volumes cannot be used.
fn unusable(storage: &Storage, pod: &Pod, volume: &Volume) -> Option<String> {
    let key = volume.claim(&pod.key)?;
    let (name, is_ephemeral) = (&key.name, matches!(volume, Volume::Ephemeral(_)));
    Some(match storage.claim(&key) {
        None if is_ephemeral => {
            format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}")
        }
        None => format!("persistentvolumeclaim {name:?} not found"),
        Some(claim) if claim.is_lost => {
            format!(
                "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {:?}",
                claim.volume
            )
        }
        Some(claim) if claim.is_deleted => format!("persistentvolumeclaim {name:?} is being deleted"),
        Some(claim) if is_ephemeral && claim.controller.as_deref().unwrap_or_default() != pod.uid => {
            format!("PVC {key} was not created for pod {} (pod is not owner)", pod.key)
        }
        Some(_) => return None,
    })
}

/// Whether an unbound claim gets its volume along with the pod's node. A claim from a file does so whenever a
/// cluster would have found it one, which is how a simulation provisions at once.
fn binds_late(storage: &Storage, wanted: &Wanted) -> bool {
    let could_bind = || {
        wanted.class.is_some_and(|class| class.provisioner.is_some())
            || storage.earmarked(wanted).or_else(|| storage.candidates(wanted).next()).is_some()
    };
    wanted.claim.volume.is_empty()
        && (wanted.class.is_some_and(|class| class.waits_for_pod) || (wanted.claim.is_draft && could_bind()))
}

pub(super) fn prefilter(
    storage: &Storage,
    CycleContext { pod, now, .. }: &CycleContext,
    candidates: &mut Candidates,
) {
    // Upstream tells of a claim that does not exist before any other fault.
    let is_missing = |volume: &&Volume| {
        matches!(volume, Volume::Claim(_))
            && volume.claim(&pod.key).is_some_and(|key| storage.claim(&key).is_none())
    };
    let mut suspects = pod.volumes.iter().filter(is_missing).chain(&pod.volumes);
    if let Some(summary) = suspects.find_map(|volume| unusable(storage, pod, volume)) {
        return candidates.refuse_pod(reason(summary));
    }
    let mut stuck = storage.claims_of(pod);
    stuck.retain(|wanted| !wanted.claim.is_bound && !binds_late(storage, wanted));
    if !stuck.is_empty() {
        candidates.refuse_pod(diagnosis::unbound_immediate(storage, &stuck, *now));
    }
}

pub(super) fn filter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    // A node is given the reason of its first bound claim that fails, and that of its first unbound one.
    let plan = Plan::new(storage, cycle, candidates.nodes());
    let mut remaining = candidates.nodes().clone();
    for Wanted { key, claim, .. } in storage.claims_of(cycle.pod).iter().filter(|it| it.claim.is_bound) {
        let Some(volume) = storage.volume(&claim.volume) else {
            candidates.reject(remaining, |_| {
                reason("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")
                    .detail(format!("Claim {} is bound to volume {}", key.name, claim.volume))
            });
            break;
        };
        let unfit = narrow(storage, cycle.cluster, &mut remaining, volume.affinity.as_deref());
        candidates.reject(unfit, |_| {
            let (claim, volume, terms) =
                (&key.name, &claim.volume, some_of(volume.affinity.iter().flatten()));
            reason("node(s) didn't match PersistentVolume's node affinity")
                .detail(format!("Claim {claim} is bound to volume {volume}, which needs a node with {terms}"))
        });
    }
    for (wanted, obstacle, nodes) in plan.obstacles {
        candidates.reject(nodes, |nodes| {
            diagnosis::obstacle(storage, cycle, &plan.claims[wanted].0, obstacle, nodes)
        });
    }
}

/// Keeps the nodes that match one of `terms`, and returns the others.
fn narrow(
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
pub(super) enum Obstacle {
    /// It is being provisioned for another node.
    Elsewhere,
    NoVolume,
    NotAllowed,
    NoCapacity,
    Shunned {
        until: Timestamp,
    },
}

/// What each unbound claim of a pod would get on each node.
pub(super) struct Plan<'a> {
    /// With the volume for each node; `None` if one is to be provisioned.
    pub(super) claims: Vec<(Wanted<'a>, PerNode<Option<NamedVolume<'a>>>)>,
    /// Each with the position of its claim. No node appears twice.
    pub(super) obstacles: Vec<(usize, Obstacle, NodeSet)>,
    open: NodeSet,
}

pub(super) fn selected_node<'a>(
    storage: &Storage,
    cluster: &'a Cluster,
    wanted: &Wanted<'a>,
) -> Option<&'a Text> {
    wanted.claim.selected_node.as_ref().or_else(|| Some(cluster.node_name(storage.booked_node(&wanted.key)?)))
}

impl<'a> Plan<'a> {
    pub(super) fn new(storage: &'a Storage, cycle: &CycleContext<'a>, nodes: &NodeSet) -> Self {
        let mut unbound = storage.claims_of(cycle.pod);
        unbound.retain(|wanted| !wanted.claim.is_bound);
        let selected = |wanted: &Wanted<'a>| selected_node(storage, cycle.cluster, wanted);
        // Small claims choose first, so that they do not take the volumes that only large ones can use.
        unbound.sort_by_key(|wanted| selected(wanted).is_none().then_some(wanted.claim.size));

        let mut plan = Self { claims: Vec::new(), obstacles: Vec::new(), open: nodes.clone() };
        for (position, node) in unbound.iter().map_while(selected).enumerate() {
            let id = cycle.cluster.node_id(node);
            plan.close(position, Obstacle::Elsewhere, plan.open.select(|other| Some(other) != id));
        }
        for wanted in unbound {
            let (mut unserved, mut volumes) = (plan.open.clone(), PerNode::default());
            if selected(&wanted).is_none() {
                volumes = plan.match_volumes(storage, cycle.cluster, &wanted, &mut unserved);
            }
            plan.provision(storage, cycle, &wanted, unserved);
            plan.claims.push((wanted, volumes));
        }
        plan
    }

    fn close(&mut self, claim: usize, obstacle: Obstacle, nodes: NodeSet) {
        if !nodes.is_empty() {
            self.open.remove_all(&nodes);
            self.obstacles.push((claim, obstacle, nodes));
        }
    }

    /// Gives each node the smallest volume that it can reach, and takes it out of `unserved`.
    fn match_volumes(
        &self,
        storage: &'a Storage,
        cluster: &Cluster,
        wanted: &Wanted<'a>,
        unserved: &mut NodeSet,
    ) -> PerNode<Option<NamedVolume<'a>>> {
        let earmarked = storage.earmarked(wanted);
        let others = earmarked.is_none().then(|| storage.candidates(wanted));
        let mut volumes = PerNode::default();
        for (name, volume) in earmarked.into_iter().chain(others.into_iter().flatten()) {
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

    /// Closes those of `nodes` for which no volume can be made.
    fn provision(&mut self, storage: &Storage, cycle: &CycleContext, wanted: &Wanted, mut nodes: NodeSet) {
        let (position, cluster) = (self.claims.len(), cycle.cluster);
        let Some((class, provisioner)) =
            wanted.class.and_then(|class| Some((class, class.provisioner.as_ref()?)))
        else {
            return self.close(position, Obstacle::NoVolume, nodes);
        };
        self.close(
            position,
            Obstacle::NotAllowed,
            narrow(storage, cluster, &mut nodes, class.topologies.as_deref()),
        );

        for (node, since) in &wanted.claim.given_up {
            if let Some(node) = cluster.node_id(node).filter(|&node| nodes.contains(node))
                && let Some(until) = since.get().map(|&since| since + SHUN_FOR).filter(|&it| cycle.now < it)
            {
                nodes.set(node, false);
                self.close(position, Obstacle::Shunned { until }, [node].into_iter().collect());
            }
        }

        if storage.driver(provisioner).is_some_and(|driver| driver.storage_capacity) {
            let ample = storage.capacities.values().filter(|capacity| {
                capacity.storage_class_name == wanted.class_name
                    && capacity.largest() >= Some(wanted.claim.size)
            });
            for capacity in ample {
                if nodes.is_empty() {
                    break;
                }
                let served = storage.topologies.select(cluster, capacity.node_topology.as_slice(), &nodes);
                served.into_iter().for_each(|node| nodes.set(node, false));
            }
            self.close(position, Obstacle::NoCapacity, nodes);
        }
    }
}
