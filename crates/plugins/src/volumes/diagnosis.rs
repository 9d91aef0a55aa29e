//! Why a claim has no volume, and what to do about it.

use berth_engine::{ClusterEvents, CycleContext, NodeSet, Reason};
use berth_model::{Amount, MEMORY, show_amount};
use jiff::{SignedDuration, Timestamp};

use super::{
    pod_volumes::{Conflict, selected_node},
    storage::{PodClaim, Storage},
};
use crate::words::some_of;

/// How many claims a message explains. An Event's note has room for about this many.
pub(super) const MAX_CLAIMS: usize = 3;

/// A rejection that a change to a storage object may lift.
pub(super) fn reason(summary: impl Into<String>) -> Reason {
    Reason::new(summary).retry_on(ClusterEvents::OBJECT)
}

fn bytes(size: Amount) -> String {
    show_amount(MEMORY, size)
}

pub(super) fn unbound_immediate(storage: &Storage, unbound: &[PodClaim], now: Timestamp) -> Reason {
    let sentence = |pvc: &PodClaim| format!("Claim {} {}", pvc.key.name, cause_and_fix(storage, pvc, now));
    let mut sentences: Vec<_> = unbound.iter().take(MAX_CLAIMS).map(sentence).collect();
    if let Some(others) = unbound.get(MAX_CLAIMS..).filter(|others| !others.is_empty()) {
        sentences.push(format!("Also unbound: {}", some_of(others.iter().map(|pvc| &pvc.key.name))));
    }
    let reason = reason("pod has unbound immediate PersistentVolumeClaims").detail(sentences.join(". "));
    // Rebuilds the message once a claim is a minute old, since a delay of seconds is normal for a provisioner.
    let overdue =
        unbound.iter().filter_map(|pvc| pvc.claim.created?.checked_add(SignedDuration::from_mins(1)).ok());
    match overdue.filter(|&at| now < at).min() {
        Some(at) => reason.expires(at),
        None => reason,
    }
}

fn cause_and_fix(storage: &Storage, pvc: &PodClaim, now: Timestamp) -> String {
    let PodClaim { key, claim, class_name, class, .. } = pvc;
    if !claim.volume.is_empty() {
        let name = &claim.volume;
        return match storage.volume(name).map(|_| storage.owner(name)) {
            None => format!(
                "names the volume {name}, which does not exist: create it, or recreate the claim without volumeName"
            ),
            Some(Some(other)) if other != *key => {
                format!(
                    "names the volume {name}, which belongs to claim {other}: recreate the claim with another volume"
                )
            }
            Some(_) => format!(
                "names the volume {name}, and has not been bound to it: check that their class, size and modes agree"
            ),
        };
    }
    if let Some(provisioner) = class.and_then(|class| class.provisioner.as_ref()) {
        let waited = claim.created.map(|created| format!(" for {}", age(now.duration_since(created))));
        return format!(
            "has had no answer from the provisioner {provisioner} of StorageClass {class_name}{}: check that it \
             is running, and see kubectl describe pvc -n {} {}",
            waited.unwrap_or_default(),
            key.namespace,
            key.name,
        );
    }
    if let Some((name, _)) = storage.reserved_volume(pvc).or_else(|| storage.matching_volumes(pvc).next()) {
        return format!(
            "fits the volume {name}, and has not been bound to it: check that kube-controller-manager is running"
        );
    }
    let has_volumes = storage.largest_unclaimed(class_name).is_some();
    match (&claim.class, class, storage.default_class()) {
        (None, None, Some(default)) => format!(
            "names no StorageClass and was created before the default, {default}, existed: set its \
             storageClassName to {default}, or recreate it"
        ),
        (None, None, None) if !has_volumes => {
            "names no StorageClass and the cluster has no default: annotate one with \
             storageclass.kubernetes.io/is-default-class=true, or recreate the claim with a storageClassName"
                .into()
        }
        (Some(name), None, _) if !name.is_empty() && !has_volumes => {
            let nearest = berth_model::nearest(name, storage.classes.keys().map(|name| name.as_str()));
            let other = nearest.map_or("another class".into(), |nearest| format!("the class {nearest}"));
            format!(
                "names the StorageClass {name}, which does not exist: create it, or recreate the claim with {other}"
            )
        }
        _ => no_volume(storage, pvc),
    }
}

/// Says why no existing volume matches a claim that has no provisioner.
fn no_volume(storage: &Storage, pvc: &PodClaim) -> String {
    let (size, class) = (pvc.claim.size, pvc.class_name);
    let of_class = if class.is_empty() { "without a class".into() } else { format!("of class {class}") };
    let cause = match storage.largest_unclaimed(class) {
        None => format!("no volume {of_class} is available"),
        Some(largest) if largest.size < size => {
            format!(
                "no available volume {of_class} is large enough (the largest has {})",
                bytes(largest.size)
            )
        }
        Some(_) if storage.matching_volumes(pvc).next().is_none() => {
            format!(
                "no available volume {of_class} of that size matches its access modes, volume mode and selector"
            )
        }
        Some(_) => format!("the volumes {of_class} that would do are for other nodes or other claims"),
    };
    format!("asks for {}, but {cause}: create a PersistentVolume for it", bytes(size))
}

fn age(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

pub(super) fn conflict_reason(conflict: Conflict) -> Reason {
    let unbindable = reason("node(s) didn't find available persistent volumes to bind");
    let reason = match conflict {
        Conflict::NoCapacity => reason("node(s) did not have enough free storage"),
        Conflict::ProvisioningFailed { until } => unbindable.expires(until),
        Conflict::OtherNodeSelected | Conflict::NoVolume | Conflict::TopologyNotAllowed => unbindable,
    };
    // Retries when a pod is removed, since a cancelled booking frees its volumes with no object event. Evicting a
    // pod frees no volume.
    reason.retry_on(ClusterEvents::POD_REMOVED).unpreemptable()
}

pub(super) fn conflict_detail(
    storage: &Storage,
    cycle: &CycleContext,
    pvc: &PodClaim,
    conflict: Conflict,
    nodes: &NodeSet,
) -> String {
    let (cluster, class) = (cycle.cluster, pvc.class_name);
    let cause = match conflict {
        Conflict::OtherNodeSelected => {
            let node = selected_node(storage, cluster, pvc).cloned().unwrap_or_default();
            format!("is being provisioned for the node {node}")
        }
        Conflict::NoVolume => match storage.reserved_volume(pvc) {
            Some((name, _)) => format!("has the volume {name} set aside, which is for other nodes"),
            None => no_volume(storage, pvc),
        },
        Conflict::TopologyNotAllowed => {
            let terms = some_of(pvc.class.iter().flat_map(|class| class.topologies.iter().flatten()));
            format!("is of class {class}, which provisions only for nodes with {terms}")
        }
        Conflict::ProvisioningFailed { .. } => {
            let nodes = some_of(nodes.iter().map(|node| cluster.node_name(node)));
            format!("could not be provisioned for {nodes}, which is tried again within a minute")
        }
        Conflict::NoCapacity => {
            let offers = storage.capacities.values().filter(|capacity| {
                capacity.storage_class_name == class
                    && !storage
                        .topologies
                        .select(cluster, capacity.node_topology.as_slice(), nodes)
                        .is_empty()
            });
            let most = offers.filter_map(|capacity| capacity.largest()).max().unwrap_or(0);
            format!(
                "asks for {}, and class {class} offers at most {} there",
                bytes(pvc.claim.size),
                bytes(most)
            )
        }
    };
    format!("Claim {} {cause}", pvc.key.name)
}
