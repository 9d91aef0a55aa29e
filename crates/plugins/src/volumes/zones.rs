//! VolumeZone: the zone and region labels of a bound volume.

use berth_engine::{Candidates, CycleContext};
use berth_model::Labels;
use rustc_hash::FxHashSet;

use super::{
    diagnosis::reason,
    objects::ZONE_LABELS,
    storage::{PodClaim, Storage},
};

/// The pod's claims that name a volume. As in kube-scheduler, ephemeral volumes are left out.
fn claims<'a>(storage: &'a Storage, cycle: &CycleContext) -> impl Iterator<Item = PodClaim<'a>> {
    let claims = storage.claims_of(cycle.pod).into_iter();
    claims.filter(|pvc| !pvc.is_ephemeral && !pvc.claim.volume.is_empty())
}

pub(super) fn prefilter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    if let Some(PodClaim { key, claim, .. }) =
        claims(storage, cycle).find(|it| storage.volume(&it.claim.volume).is_none())
    {
        let reason = reason(format!("persistentvolume {:?} not found", claim.volume));
        candidates.refuse_pod(reason.detail(format!("Claim {} is bound to it", key.name)));
    }
}

pub(super) fn filter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    let mut checked = FxHashSet::default();
    for pvc in claims(storage, cycle) {
        for ((key, fallback), values) in storage.volume(&pvc.claim.volume).iter().flat_map(|it| &it.zones.0) {
            if !checked.insert((key, values)) {
                continue;
            }
            // A node with no zone or region label passes: its cluster is assumed to have one zone.
            let is_outside = |labels: &Labels| {
                let value = labels.get(key).or_else(|| labels.get(fallback));
                !values.iter().any(|allowed| value == Some(allowed))
                    && ZONE_LABELS.iter().any(|(key, _)| labels.has(key))
            };
            candidates.reject_if(
                |node| cycle.cluster.node(node).is_some_and(|node| is_outside(&node.labels)),
                |_| {
                    let (claim, values) = (&pvc.key.name, values.join(" or "));
                    reason("node(s) had no available volume zone")
                        .detail(format!("The volume of claim {claim} needs a node whose {key} is {values}"))
                        .tied_by(format!("The volume of claim {claim}"))
                },
            );
        }
    }
}
