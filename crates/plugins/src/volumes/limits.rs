//! NodeVolumeLimits: how many volumes each CSI driver can attach to a node.

use std::collections::BTreeSet;

use berth_engine::{Candidates, Cluster, ClusterEvents, CycleContext, NodeId};
use berth_model::{Key, Pod, Text, Volume};

use super::{
    diagnosis::reason,
    objects::{InstalledDriver, driver_of},
    storage::{PodClaim, Storage},
};
use crate::words::some_of;

/// The CSI driver and volume handle of each of a pod's volumes. An unbound claim's own name serves as its handle.
fn handles(storage: &Storage, pod: &Pod) -> impl Iterator<Item = (Text, Key)> {
    let real = |(driver, name)| (driver, Key::cluster_wide(name));
    let of_claim = move |PodClaim { key, claim, class, .. }| match storage.volume(&claim.volume) {
        Some(volume) => volume.handle.clone().map(real),
        None => Some((class?.driver()?, key)),
    };
    let of_disk = move |volume: &Volume| match volume {
        Volume::Disk(disk) => Some(real((driver_of(disk.kind)?, disk.id.clone()))),
        _ => None,
    };
    storage.claims_of(pod).into_iter().filter_map(of_claim).chain(pod.volumes.iter().filter_map(of_disk))
}

/// The volumes that one driver would have to attach for a pod.
struct DriverVolumes<'a> {
    storage: &'a Storage,
    cluster: &'a Cluster,
    driver: &'a Text,
    /// Sorted.
    volumes: Vec<&'a Key>,
}

impl DriverVolumes<'_> {
    fn installed(&self, node: NodeId) -> Option<&InstalledDriver> {
        let drivers = &self.storage.csi_nodes.get(self.cluster.node_name(node))?.spec.drivers;
        drivers.iter().find(|installed| installed.name == *self.driver)
    }

    /// The node's count of attached volumes and its limit, if the pod would exceed that limit.
    fn excess(&self, node: NodeId) -> Option<(usize, usize)> {
        let Self { storage, cluster, driver, volumes } = self;
        let limit = self.installed(node)?.allocatable.count?;
        let attachments = storage.attached.get(cluster.node_name(node));
        // Most nodes are too far from the limit to need an exact count.
        if storage.mounts[node] + attachments.len() + volumes.len() <= limit {
            return None;
        }
        let mounted = cluster.pods_on(node).iter().flat_map(|pod| handles(storage, pod));
        let mut in_use: BTreeSet<_> =
            mounted.filter(|(other, _)| other == *driver).map(|(_, name)| name).collect();
        // As in kube-scheduler, a volume that is attached but unused counts twice if this pod uses it.
        let added = volumes.len() - in_use.iter().filter(|name| volumes.binary_search(name).is_ok()).count();
        for attachment in attachments.iter().filter(|attachment| attachment.attacher == **driver) {
            let volume =
                storage.volume(&attachment.source.persistent_volume_name).filter(|volume| volume.is_csi);
            in_use.extend(volume.and_then(|volume| Some(Key::cluster_wide(volume.handle.clone()?.1))));
        }
        (added > 0 && in_use.len() + added > limit).then_some((in_use.len(), limit))
    }
}

pub(super) fn filter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    let CycleContext { pod, cluster, .. } = cycle;
    let pod_handles: Vec<_> = handles(storage, pod).collect::<BTreeSet<_>>().into_iter().collect();
    for group in pod_handles.chunk_by(|a, b| a.0 == b.0) {
        let driver = &group[0].0;
        let volumes =
            DriverVolumes { storage, cluster, driver, volumes: group.iter().map(|(_, name)| name).collect() };
        if storage.driver(driver).is_some_and(|driver| driver.prevent_pod_scheduling_if_missing) {
            candidates.reject_if(
                |node| volumes.installed(node).is_none(),
                |_| reason(format!("{driver} CSI driver is not installed on the node")),
            );
        }
        candidates.reject_if(
            |node| volumes.excess(node).is_some(),
            |nodes| {
                let counts = nodes.iter().filter_map(|node| volumes.excess(node));
                let counts = some_of(counts.map(|(in_use, limit)| format!("{in_use} of {limit}")));
                reason("node(s) exceed max volume count")
                    .detail(format!(
                        "The pod needs {} of {driver}'s attachments, and {counts} are taken",
                        group.len()
                    ))
                    .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::POD_ADDED)
            },
        );
    }
}
