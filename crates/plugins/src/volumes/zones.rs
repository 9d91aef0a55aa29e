//! VolumeZone: the zone and region labels of a bound volume.

use berth_engine::{Candidates, CycleContext};
use berth_model::{Labels, Text};

use super::{
    binding::reason,
    storage::{Storage, Wanted},
};

/// Each key, and the one that stands in for it on a node.
const KEYS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// The values that a volume allows for some of [`KEYS`].
#[derive(PartialEq)]
pub(super) struct Zones(Vec<((&'static str, &'static str), Vec<Text>)>);

impl Zones {
    pub(super) fn of(labels: &Labels) -> Self {
        let allowed = |keys: (&'static str, &'static str)| {
            let values: Vec<Text> =
                labels.get(keys.0)?.split("__").map(|value| value.trim().into()).collect();
            values.iter().all(|value| !value.is_empty()).then_some((keys, values))
        };
        Self(KEYS.into_iter().filter_map(allowed).collect())
    }
}

/// Upstream leaves the claims of ephemeral volumes out of this rule.
fn claims<'a>(storage: &'a Storage, cycle: &CycleContext) -> impl Iterator<Item = Wanted<'a>> {
    let claims = storage.claims_of(cycle.pod).into_iter();
    claims.filter(|wanted| !wanted.is_ephemeral && !wanted.claim.volume.is_empty())
}

pub(super) fn prefilter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    if let Some(Wanted { key, claim, .. }) =
        claims(storage, cycle).find(|it| storage.volume(&it.claim.volume).is_none())
    {
        let reason = reason(format!("persistentvolume {:?} not found", claim.volume));
        candidates.refuse_pod(reason.detail(format!("Claim {} is bound to it", key.name)));
    }
}

pub(super) fn filter(storage: &Storage, cycle: &CycleContext, candidates: &mut Candidates) {
    for wanted in claims(storage, cycle) {
        for ((key, stand_in), values) in
            storage.volume(&wanted.claim.volume).iter().flat_map(|it| &it.zones.0)
        {
            // A node with none of the labels is taken to be in a cluster of one zone.
            let is_outside = |labels: &Labels| {
                let value = labels.get(key).or_else(|| labels.get(stand_in));
                !values.iter().any(|allowed| value == Some(allowed))
                    && KEYS.iter().any(|(key, _)| labels.has(key))
            };
            candidates.reject_if(
                |node| cycle.cluster.node(node).is_some_and(|node| is_outside(&node.labels)),
                |_| {
                    let (claim, values) = (&wanted.key.name, values.join(" or "));
                    reason("node(s) had no available volume zone")
                        .detail(format!("The volume of claim {claim} needs a node whose {key} is {values}"))
                },
            );
        }
    }
}
