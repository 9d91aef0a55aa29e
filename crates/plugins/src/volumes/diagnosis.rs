//! Why a claim has no volume, and what to do about it.

use berth_engine::{ClusterEvents, CycleContext, NodeSet, Reason};
use berth_model::{Amount, MEMORY, show_amount, tree};
use jiff::{SignedDuration, Timestamp};

use super::{
    binding::{Obstacle, reason, selected_node},
    storage::{Storage, Wanted},
};
use crate::words::some_of;

/// An event's note has room for about this many diagnoses.
const MOST_CLAIMS: usize = 3;

fn bytes(size: Amount) -> String {
    show_amount(MEMORY, size)
}

pub(super) fn unbound_immediate(storage: &Storage, stuck: &[Wanted], now: Timestamp) -> Reason {
    let sentence =
        |wanted: &Wanted| format!("Claim {} {}", wanted.key.name, cause_and_cure(storage, wanted, now));
    let mut sentences: Vec<_> = stuck.iter().take(MOST_CLAIMS).map(sentence).collect();
    if let Some(others) = stuck.get(MOST_CLAIMS..).filter(|others| !others.is_empty()) {
        sentences.push(format!("Also unbound: {}", some_of(others.iter().map(|wanted| &wanted.key.name))));
    }
    let reason = reason("pod has unbound immediate PersistentVolumeClaims").detail(sentences.join(". "));
    // A provisioner that is late by seconds is no news, so look again once it is late by a minute.
    let overdue = stuck
        .iter()
        .filter_map(|wanted| wanted.claim.created?.checked_add(SignedDuration::from_mins(1)).ok());
    overdue.filter(|&at| now < at).min().into_iter().fold(reason, Reason::expires)
}

fn cause_and_cure(storage: &Storage, wanted: &Wanted, now: Timestamp) -> String {
    let Wanted { key, claim, class_name, class, .. } = wanted;
    if !claim.volume.is_empty() {
        let name = &claim.volume;
        return match storage.volume(name).map(|volume| volume.claim.as_ref().map(|other| other.key())) {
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
    if let Some((name, _)) = storage.earmarked(wanted).or_else(|| storage.candidates(wanted).next()) {
        return format!(
            "fits the volume {name}, and has not been bound to it: check that kube-controller-manager is running"
        );
    }
    let has_volumes = storage.unclaimed(class_name, 0).next().is_some();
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
            let nearest = tree::nearest(name, storage.classes.keys().map(|name| name.as_str()));
            let other = nearest.map_or("another class".into(), |nearest| format!("the class {nearest}"));
            format!(
                "names the StorageClass {name}, which does not exist: create it, or recreate the claim with {other}"
            )
        }
        _ => no_volume(storage, wanted),
    }
}

/// Why no volume that exists will do, for a claim that no provisioner serves.
fn no_volume(storage: &Storage, wanted: &Wanted) -> String {
    let (size, class) = (wanted.claim.size, wanted.class_name);
    let of_class = if class.is_empty() { "without a class".into() } else { format!("of class {class}") };
    let cause = match storage.unclaimed(class, 0).next_back() {
        None => format!("no volume {of_class} is available"),
        Some((_, largest)) if largest.size < size => {
            format!(
                "no available volume {of_class} is large enough (the largest has {})",
                bytes(largest.size)
            )
        }
        Some(_) if storage.candidates(wanted).next().is_none() => {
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

pub(super) fn obstacle(
    storage: &Storage,
    cycle: &CycleContext,
    wanted: &Wanted,
    obstacle: Obstacle,
    nodes: &NodeSet,
) -> Reason {
    let (cluster, class) = (cycle.cluster, wanted.class_name);
    let unbindable = reason("node(s) didn't find available persistent volumes to bind");
    let (reason, cause) = match obstacle {
        Obstacle::Elsewhere => {
            let node = selected_node(storage, cluster, wanted).cloned().unwrap_or_default();
            (unbindable, format!("is being provisioned for the node {node}"))
        }
        Obstacle::NoVolume => match storage.earmarked(wanted) {
            Some((name, _)) => {
                (unbindable, format!("has the volume {name} set aside, which is for other nodes"))
            }
            None => (unbindable, no_volume(storage, wanted)),
        },
        Obstacle::NotAllowed => {
            let terms = some_of(wanted.class.iter().flat_map(|class| class.topologies.iter().flatten()));
            (unbindable, format!("is of class {class}, which provisions only for nodes with {terms}"))
        }
        Obstacle::Shunned { until } => {
            let nodes = some_of(nodes.iter().map(|node| cluster.node_name(node)));
            (
                unbindable.expires(until),
                format!("could not be provisioned for {nodes}, which is tried again within a minute"),
            )
        }
        Obstacle::NoCapacity => {
            let offers = storage.capacities.values().filter(|capacity| {
                capacity.storage_class_name == class
                    && !storage
                        .topologies
                        .select(cluster, capacity.node_topology.as_slice(), nodes)
                        .is_empty()
            });
            let most = offers.filter_map(|capacity| capacity.largest()).max().unwrap_or(0);
            let cause = format!(
                "asks for {}, and class {class} offers at most {} there",
                bytes(wanted.claim.size),
                bytes(most)
            );
            (reason("node(s) did not have enough free storage"), cause)
        }
    };
    // A booking that is given up frees what it chose, though no object changes. Evicting a pod frees nothing.
    reason
        .detail(format!("Claim {} {cause}", wanted.key.name))
        .retry_on(ClusterEvents::POD_REMOVED)
        .unpreemptable()
}
