//! VolumeRestrictions: disks and claims that pods cannot share.

use berth_engine::{Candidates, ClusterEvents, CycleContext, NodeSet, Reason};
use berth_model::{Disk, DiskKind, Volume};

use super::storage::Storage;
use crate::words::some_of;

/// Whether two mounts of the same disk ID cannot share a node.
fn conflicts(a: &Disk, b: &Disk) -> bool {
    let is_written = !(a.read_only && b.read_only);
    a.kind == b.kind
        && match a.kind {
            DiskKind::Aws => true,
            DiskKind::Gce | DiskKind::Iscsi => is_written,
            DiskKind::Rbd => is_written && a.monitors.iter().any(|monitor| b.monitors.contains(monitor)),
            DiskKind::Azure | DiskKind::Cinder | DiskKind::Portworx => false,
        }
}

pub(super) fn filter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    for volume in &cycle.pod.volumes {
        let Volume::Disk(disk) = volume else { continue };
        let holders = storage.disks.get(&disk.id).iter().filter(|(_, other)| conflicts(disk, other));
        candidates.reject(
            candidates.nodes().and(&holders.map(|&(node, _)| node).collect::<NodeSet>()),
            |_| {
                Reason::new("node(s) had no available disk")
                    .detail(format!("Another pod there has mounted the disk {}", disk.id))
                    .retry_on(ClusterEvents::POD_REMOVED)
            },
        );
    }
    for pvc in storage.claims_of(cycle.pod) {
        let is_exclusive = pvc.claim.attributes.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
        let users =
            || storage.users.get(&pvc.key).iter().filter(|(node, _)| cycle.cluster.nodes().contains(*node));
        if is_exclusive && !pvc.is_ephemeral && users().next().is_some() {
            candidates.reject(candidates.nodes().clone(), |_| {
                Reason::new(
                    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already \
                     in-use by another pod",
                )
                .detail(format!("Pod {} uses claim {}", some_of(users().map(|(_, pod)| pod)), pvc.key.name))
                .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT)
            });
        }
    }
}
