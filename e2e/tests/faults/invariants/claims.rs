//! No device serves two pods, a bound pod keeps its devices, and no other pod is left with any.

use std::collections::BTreeSet;

use berth_e2e::claims::devices_of;
use berth_engine::Patch;
use berth_model::Text;
use serde_json::Value;

use crate::{
    cluster::{RIVAL, claims_of},
    state::Invariant,
    world::World,
};

impl World {
    /// The claims of the pods that are bound and have not finished, each with its pod's UID and node.
    fn claims_in_use(&self) -> Vec<(Text, &Text, &Text)> {
        let pods = self.server.pods.values().filter(|pod| !pod.is_finished());
        let bound = pods.filter_map(|pod| Some((&pod.uid, pod.node.as_ref()?)));
        bound
            .flat_map(|(uid, node)| claims_of(uid, self.shapes[uid]).map(move |name| (name, uid, node)))
            .collect()
    }

    /// Checks the claims after any write. A claim whose pod is not bound may share a device until it is given back.
    pub(crate) fn check_claims(&mut self) {
        let rivals = self.server.claims.iter().filter(|(name, _)| name.starts_with(RIVAL));
        let mut taken: BTreeSet<_> = rivals.flat_map(|(_, claim)| devices_of(claim)).collect();
        let violation = self.claims_in_use().into_iter().find_map(|(name, uid, node)| {
            let claim = self.server.claims.get(&name).cloned().unwrap_or_default();
            let is_reserved = claim["status"]["reservedFor"][0]["uid"] == **uid;
            match &devices_of(&claim)[..] {
                [device] if is_reserved && device.starts_with(&format!("{node}/")) => (!taken
                    .insert(device.clone()))
                .then(|| (Invariant::NoOverbooking, format!("{uid} shares {device}"))),
                _ => Some((Invariant::OwnDevices, format!("{uid} is on {node} with {claim}"))),
            }
        });
        if let Some((invariant, detail)) = violation {
            self.violate(invariant, detail);
        }
    }

    /// Counts the milestones of a write that has been applied.
    pub(crate) fn count_claim_write(&mut self, patch: &Patch) {
        let holders =
            |device| self.server.claims.values().filter(|it| devices_of(it).contains(device)).count();
        if devices_of(&patch.body).iter().any(|device| holders(device) > 1) {
            self.count("device in two claims");
        } else if patch.body["status"].get("allocation").is_some_and(Value::is_null) {
            self.count("claim given back");
        }
    }

    pub(super) fn check_claims_at_rest(&mut self) {
        let in_use: Vec<_> = self.claims_in_use().into_iter().map(|(name, ..)| name).collect();
        let mut claims = self.server.claims.iter();
        let leaked = claims.find(|(name, claim)| !in_use.contains(name) && !devices_of(claim).is_empty());
        let marked = self.server.pods.values().find(|pod| pod.annotations.has("berth.scheduler/withdrawing"));
        let detail =
            leaked.map(|(_, claim)| claim.to_string()).or(marked.map(|pod| format!("{} is marked", pod.uid)));
        if let Some(detail) = detail {
            self.violate(Invariant::NoDeviceLeaked, detail);
        }
    }
}
