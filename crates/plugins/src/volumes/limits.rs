//! NodeVolumeLimits: how many volumes each CSI driver can attach to a node.

use std::collections::BTreeSet;

use berth_engine::{Candidates, Cluster, ClusterEvents, CycleContext, NodeId};
use berth_model::{Key, Pod, Text, Volume};

use super::{
    binding::reason,
    objects::{InstalledDriver, driver_of},
    storage::{Storage, Wanted},
};
use crate::words::some_of;

/// Each volume of a pod: its driver, and its name there. A claim's own name stands in until it has a volume.
fn handles(storage: &Storage, pod: &Pod) -> impl Iterator<Item = (Text, Key)> {
    let real = |(driver, name)| (driver, Key::cluster_wide(name));
    let of_claim = move |Wanted { key, claim, class, .. }| match storage.volume(&claim.volume) {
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
struct Demand<'a> {
    storage: &'a Storage,
    cluster: &'a Cluster,
    driver: &'a Text,
    volumes: Vec<&'a Key>,
}

impl Demand<'_> {
    fn installed(&self, node: NodeId) -> Option<&InstalledDriver> {
        let drivers = &self.storage.csi_nodes.get(self.cluster.node_name(node))?.spec.drivers;
        drivers.iter().find(|installed| installed.name == *self.driver)
    }

    /// If the pod would take the node over its limit: how many volumes it has, and that limit.
    fn excess(&self, node: NodeId) -> Option<(usize, usize)> {
        let Self { storage, cluster, driver, volumes } = self;
        let limit = self.installed(node)?.allocatable.count?;
        let attachments = storage.attached.get(cluster.node_name(node));
        // Most nodes are too far from the limit to need an exact count.
        if storage.mounts[node] + attachments.len() + volumes.len() <= limit {
            return None;
        }
        let mounted = cluster.pods_on(node).iter().flat_map(|pod| handles(storage, pod));
        let mut held: BTreeSet<_> =
            mounted.filter(|(other, _)| other == *driver).map(|(_, name)| name).collect();
        // As upstream has it, a volume that is only still attached counts again for a pod that asks for it.
        let added = volumes.iter().filter(|name| !held.contains(name)).count();
        for attachment in attachments.iter().filter(|attachment| attachment.attacher == **driver) {
            let volume =
                storage.volume(&attachment.source.persistent_volume_name).filter(|volume| volume.is_csi);
            held.extend(volume.and_then(|volume| Some(Key::cluster_wide(volume.handle.clone()?.1))));
        }
        (added > 0 && held.len() + added > limit).then_some((held.len(), limit))
    }
}

pub(super) fn filter(
    storage: &Storage,
    CycleContext { pod, cluster, .. }: &CycleContext,
    candidates: &mut Candidates,
) {
    let wanted: Vec<_> = handles(storage, pod).collect::<BTreeSet<_>>().into_iter().collect();
    for group in wanted.chunk_by(|a, b| a.0 == b.0) {
        let driver = &group[0].0;
        let demand =
            Demand { storage, cluster, driver, volumes: group.iter().map(|(_, name)| name).collect() };
        if storage.driver(driver).is_some_and(|driver| driver.prevent_pod_scheduling_if_missing) {
            candidates.reject_if(
                |node| demand.installed(node).is_none(),
                |_| reason(format!("{driver} CSI driver is not installed on the node")),
            );
        }
        candidates.reject_if(
            |node| demand.excess(node).is_some(),
            |nodes| {
                let counts = nodes.iter().filter_map(|node| demand.excess(node));
                let counts = some_of(counts.map(|(held, limit)| format!("{held} of {limit}")));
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
