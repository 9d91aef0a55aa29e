//! VolumeRestrictions: disks and claims that pods cannot share.

use std::collections::BTreeMap;

use berth_engine::{Candidates, ClusterEvents, CycleContext, NodeSet, Reason};
use berth_model::{Disk, DiskKind, Text, Volume};
use rustc_hash::FxHashSet;

use super::storage::Storage;
use crate::words::{abridged, some_of};

/// Whether two mounts of the same disk ID cannot share a node. `monitors` are those of `a`.
fn conflicts(a: &Disk, monitors: &FxHashSet<&Text>, b: &Disk) -> bool {
    let is_written = !(a.read_only && b.read_only);
    a.kind == b.kind
        && match a.kind {
            DiskKind::Aws => true,
            DiskKind::Gce | DiskKind::Iscsi => is_written,
            DiskKind::Rbd => is_written && b.monitors.iter().any(|monitor| monitors.contains(monitor)),
            DiskKind::Azure | DiskKind::Cinder | DiskKind::Portworx => false,
        }
}

pub(super) fn filter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    // Merges the pod's mounts that differ only in their monitors, so that the other pods' mounts are scanned once.
    let mut disks = BTreeMap::new();
    for volume in &cycle.pod.volumes {
        let Volume::Disk(disk) = volume else { continue };
        let merged =
            disks.entry((&disk.id, disk.kind as u8, disk.read_only)).or_insert((disk, FxHashSet::default()));
        merged.1.extend(&disk.monitors);
    }
    for (disk, monitors) in disks.values() {
        let holders = storage.mounts_of(&disk.id).filter(|(_, other)| conflicts(disk, monitors, other));
        candidates.reject(
            candidates.nodes().and(&holders.map(|&(node, _)| node).collect::<NodeSet>()),
            |_| {
                Reason::new("node(s) had no available disk")
                    .detail(format!("Another pod there has mounted the disk {}", abridged(&disk.id)))
                    .retry_on(ClusterEvents::POD_REMOVED)
            },
        );
    }
    for pvc in storage.claims_of(cycle.pod) {
        let is_exclusive = pvc.claim.attributes.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
        let users = || storage.users(&pvc.key).filter(|&(_, node)| cycle.cluster.nodes().contains(node));
        if is_exclusive && !pvc.is_ephemeral && users().next().is_some() {
            candidates.reject(candidates.nodes().clone(), |_| {
                Reason::new(
                    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already \
                     in-use by another pod",
                )
                .detail(format!("Pod {} uses claim {}", some_of(users().map(|(pod, _)| pod)), pvc.key.name))
                .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT)
            });
        }
    }
}
