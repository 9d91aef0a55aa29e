//! Dynamic Resource Allocation: each node's slice, the claim controller, and another scheduler that allocates too.

use berth_e2e::claims::{DRIVER, claim, class, devices_of, gpu, slice, with};
use berth_model::{Kind, Object, Pod, ResourceClaim, Text};
use serde_json::{Value, json};

use crate::{
    state::{NODE_DEVICES, Shape},
    world::World,
};

const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// Starts the name of each claim that the other scheduler has allocated, for a pod that the model leaves out.
pub(crate) const RIVAL: &str = "rival-";

/// The names of a pod's claims. Each is for one device.
pub(crate) fn claims_of(uid: &str, shape: Shape) -> impl Iterator<Item = Text> {
    (0..shape.claims).map(move |at| format!("{uid}-{at}").into())
}

impl World {
    /// The objects of a kind that never changes in a run.
    pub(crate) fn fixed_objects(&self, kind: Kind) -> Vec<Object> {
        let objects = match kind.name {
            "Queue" => self.tamper_with_queues(crate::state::queues()),
            _ if !self.plan.has_claims => Vec::new(),
            "DeviceClass" => vec![class()],
            "ResourceSlice" => {
                self.machines.iter().map(|it| slice(&it.name, (0..NODE_DEVICES).map(gpu))).collect()
            }
            _ => Vec::new(),
        };
        objects.iter().map(|object| Object::from_json(kind, &object.to_string())).collect()
    }

    /// Has a new pod name its claims. Those that come from no template are created with it.
    pub(crate) fn add_claims(&mut self, pod: &mut Pod, shape: Shape) {
        for name in claims_of(&pod.uid, shape) {
            if !shape.has_templates {
                self.server.put_claim(claim(&name, 1));
            }
            let entry = if shape.has_templates { ResourceClaim::Awaited } else { ResourceClaim::Named };
            std::sync::Arc::make_mut(&mut pod.spec).resource_claims.push(entry(name));
        }
    }

    /// Runs the claim controller soon, as any change does.
    pub(crate) fn wake_claim_controller(&mut self) {
        if self.plan.has_claims && !std::mem::replace(&mut self.is_claim_controller_due, true) {
            let longest = if self.one_in(10) { 3000 } else { 100 };
            self.after(1..=longest, |world| {
                world.is_claim_controller_due = false;
                world.make_claims();
                world.free_claims();
            });
        }
    }

    fn make_claims(&mut self) {
        for pod in self.server.pods.values().cloned().collect::<Vec<_>>() {
            for (at, entry) in pod.spec.resource_claims.iter().enumerate() {
                let ResourceClaim::Awaited(name) = entry else { continue };
                let owner = json!({"metadata": {"ownerReferences": [{"uid": pod.uid, "controller": true}]}});
                self.server.put_claim(with(claim(name, 1), owner));
                self.server.update_pod(&pod, |pod| {
                    std::sync::Arc::make_mut(&mut pod.spec).resource_claims[at] =
                        ResourceClaim::Generated(name.clone());
                });
            }
        }
    }

    /// Drops the reservations of pods that are done, and with the last of them an allocation that has the finalizer.
    fn free_claims(&mut self) {
        for (name, claim) in self.server.claims.clone() {
            let is_done = |it: &Value| {
                !self.server.pods.values().any(|pod| it["uid"] == *pod.uid && !pod.is_finished())
            };
            let metadata = &claim["metadata"];
            if claim["status"]["reservedFor"].get(0).is_some_and(is_done) {
                let mut freed = json!({"status": {"reservedFor": null}});
                if metadata["finalizers"][0] == FINALIZER {
                    freed = json!({"status": null, "metadata": {"finalizers": null}});
                }
                self.server.put_claim(with(claim, freed));
            } else if metadata["ownerReferences"].get(0).is_some_and(is_done) {
                self.server.remove_claim(&name);
            }
        }
    }

    /// The other scheduler takes, for a while, a device that is free on the server. Berth may have chosen it already.
    pub(crate) fn allocate_as_rival(&mut self, machine: usize) {
        let (node, device) =
            (self.machines[machine].name.clone(), format!("gpu-{}", self.rng.usize(..NODE_DEVICES)));
        if self.server.claims.values().flat_map(devices_of).any(|it| it == format!("{node}/{device}")) {
            return;
        }
        self.count("rival allocation");
        let name = format!("{RIVAL}{}", self.server.revision);
        let results = json!([{"request": "gpu", "driver": DRIVER, "pool": node, "device": device}]);
        self.server.put_claim(with(
            claim(&name, 1),
            json!({"status": {"allocation": {"devices": {"results": results}}}}),
        ));
        self.after(500..=20_000, move |world| world.server.remove_claim(&name));
    }
}
