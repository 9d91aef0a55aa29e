//! VolumeBinding: whether a pod's claims can be used at all, and on which nodes.

use berth_engine::{Candidates, ClusterEvents, CycleContext};
use berth_model::{Pod, Volume};

use super::{
    diagnosis::{self, MAX_CLAIMS, reason},
    pod_volumes::{PodVolumes, retain_matching},
    storage::{PodClaim, Storage},
};
use crate::{limits, words::some_of};

/// How many requirements the selectors of a pod's unbound claims may have in all. Each may be tested on every volume.
const MAX_REQUIREMENTS: usize = 2_000;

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

/// Whether an unbound claim is bound once its pod has a node, as with `WaitForFirstConsumer`. Also true for a claim
/// from a file that a cluster could bind, so that `simulate` need not wait for a controller.
fn has_delayed_binding(storage: &Storage, pvc: &PodClaim) -> bool {
    let could_bind = || {
        pvc.class.is_some_and(|class| class.provisioner.is_some())
            || storage.reserved_volume(pvc).or_else(|| storage.matching_volumes(pvc).next()).is_some()
    };
    pvc.claim.volume.is_empty()
        && (pvc.class.is_some_and(|class| class.waits_for_first_consumer)
            || (pvc.claim.is_unstored && could_bind()))
}

/// Whether a claim from a file, which otherwise counts as bound to the volume that it names, cannot have that volume.
fn names_anothers_volume(storage: &Storage, PodClaim { key, claim, .. }: &PodClaim) -> bool {
    claim.is_unstored && storage.owner(&claim.volume).is_some_and(|owner| owner != *key)
}

pub(super) fn prefilter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    let pod = cycle.pod;
    // kube-scheduler reports a missing claim before any other problem, so missing claims are checked first.
    let is_missing = |volume: &&Volume| {
        matches!(volume, Volume::Claim(_))
            && volume.claim(&pod.key).is_some_and(|key| storage.claim(&key).is_none())
    };
    let mut volumes = pod.volumes.iter().filter(is_missing).chain(&pod.volumes);
    if let Some(summary) = volumes.find_map(|volume| unusable(storage, pod, volume)) {
        return candidates.refuse_pod(reason(summary));
    }
    let mut unbound = storage.claims_of(pod);
    unbound.retain(|pvc| !pvc.claim.is_bound || names_anothers_volume(storage, pvc));
    let selectors = unbound.iter().filter_map(|pvc| pvc.claim.selector.as_ref());
    let requirements = selectors.flat_map(|selector| selector.value_counts()).count();
    if let Err(reason) = limits::check("claim selector requirements", requirements, MAX_REQUIREMENTS) {
        return candidates.refuse_pod(reason.retry_on(ClusterEvents::OBJECT));
    }
    unbound.retain(|pvc| !has_delayed_binding(storage, pvc));
    if !unbound.is_empty() {
        candidates.refuse_pod(diagnosis::unbound_immediate(storage, &unbound, cycle.now));
    }
}

pub(super) fn filter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    // A node reports the first bound claim and the first unbound claim that fail on it.
    let pod_volumes = PodVolumes::new(storage, cycle, candidates.nodes());
    let mut remaining = candidates.nodes().clone();
    for PodClaim { key, claim, .. } in storage.claims_of(cycle.pod).iter().filter(|it| it.claim.is_bound) {
        let Some(volume) = storage.volume(&claim.volume) else {
            candidates.reject(remaining, |_| {
                reason("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")
                    .detail(format!("Claim {} is bound to volume {}", key.name, claim.volume))
            });
            break;
        };
        let unfit = retain_matching(storage, cycle.cluster, &mut remaining, volume.affinity.as_deref());
        candidates.reject(unfit, |_| {
            let (claim, volume, terms) =
                (&key.name, &claim.volume, some_of(volume.affinity.iter().flatten()));
            reason("node(s) didn't match PersistentVolume's node affinity")
                .detail(format!("Claim {claim} is bound to volume {volume}, which needs a node with {terms}"))
                .tied_by(format!("The volume of claim {claim}"))
        });
    }
    for (count, (position, conflict, nodes)) in pod_volumes.conflicts.into_iter().enumerate() {
        candidates.reject(nodes, |nodes| {
            let (reason, pvc) = (diagnosis::conflict_reason(conflict), &pod_volumes.claims[position].0);
            match count {
                ..MAX_CLAIMS => {
                    reason.detail(diagnosis::conflict_detail(storage, cycle, pvc, conflict, nodes))
                }
                _ => reason,
            }
        });
    }
}
