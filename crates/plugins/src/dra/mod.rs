//! DynamicResources: places a pod on a node that can reach its allocated ResourceClaims. It has no allocator, so a
//! pod with an unallocated claim is refused.

mod claim;

use berth_engine::{
    Affects, BindStep, Candidates, Cluster, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeId,
    Patch, Plugin, PreBind, Reason, Watch,
};
use berth_model::{Key, Kind, OtherObject, Pod, ResourceClaim};
use claim::{Claim, Consumer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::{
    config::{Args, Built, per_profile},
    index::decode,
};

const CLAIM: Kind =
    Kind::grouped("resource.k8s.io", "ResourceClaim", "resourceclaims").at(&["v1", "v1beta2", "v1beta1"]);

/// The API server's limit on `reservedFor`.
const MAX_CONSUMERS: usize = 256;

/// kube-scheduler's arguments, accepted and ignored: they only concern allocation.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    #[serde(rename = "filterTimeout")]
    _filter_timeout: Option<IgnoredAny>,
    #[serde(rename = "bindingTimeout")]
    _binding_timeout: Option<IgnoredAny>,
}

#[derive(Default)]
struct DynamicResources {
    claims: FxHashMap<Key, Claim>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    per_profile(args, |args| args.read::<Settings>("DynamicResources"))?;
    Ok(Box::new(DynamicResources::default()))
}

impl DynamicResources {
    /// Looks up the claim of an entry of `spec.resourceClaims`, or says why the pod cannot use it.
    fn usable_claim(&self, pod: &Pod, entry: &ResourceClaim) -> Result<(Key, &Claim), Reason> {
        let (name, is_generated) = match entry {
            ResourceClaim::Named(name) => (name, false),
            ResourceClaim::Generated(name) => (name, true),
            ResourceClaim::Awaited(entry) => {
                return Err(Reason::new(format!(
                    "the ResourceClaim for {entry:?} has not been created from its template"
                )));
            }
        };
        let key = Key::new(pod.key.namespace.clone(), name.clone());
        let Some(claim) = self.claims.get(&key) else {
            return Err(Reason::new(format!("resourceclaim {name:?} not found")));
        };
        if claim.is_deleted {
            Err(Reason::new(format!("resourceclaim {name:?} is being deleted")))
        } else if is_generated && claim.controller.as_ref() != Some(&pod.uid) {
            Err(Reason::new(format!(
                "ResourceClaim {key} was not created for pod {} (pod is not owner)",
                pod.key
            )))
        } else if !claim.is_allocated {
            Err(Reason::new(format!(
                "resourceclaim {name:?} is not allocated, and Berth allocates no claims"
            ))
            .detail("Leave this pod, or the first one that uses the claim, to kube-scheduler"))
        } else if let Some(condition) = &claim.failure_condition {
            Err(Reason::new(format!("a device of resourceclaim {name:?} failed to bind"))
                .detail(format!("It reports {condition}, and the claim must be allocated anew")))
        } else if claim.consumers.len() >= MAX_CONSUMERS && !claim.is_reserved_for(pod) {
            Err(Reason::new("resourceclaim in use")
                .detail(format!("Claim {name} is reserved for {MAX_CONSUMERS} pods, which is the limit")))
        } else {
            Ok((key, claim))
        }
    }

    fn claims_of(&self, pod: &Pod) -> impl Iterator<Item = Result<(Key, &Claim), Reason>> {
        pod.spec.resource_claims.iter().map(|entry| self.usable_claim(pod, entry))
    }
}

impl Plugin for DynamicResources {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), pre_bind: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch { kind: CLAIM, namespace: None }]
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind != CLAIM {
            return Ok(Affects::Nothing);
        }
        self.claims.remove(key);
        if let Some(claim) = decode(object)? {
            self.claims.insert(key.clone(), claim);
        }
        Ok(Affects::Pods)
    }
}

impl Filter for DynamicResources {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Some(reason) = self.claims_of(cycle.pod).find_map(Result::err) {
            candidates.refuse_pod(reason.retry_on(ClusterEvents::OBJECT));
        }
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        for (key, claim) in self.claims_of(cycle.pod).flatten() {
            if claim.skips_node_operations {
                const FEATURE: &str = "DRAOptionalNodeOperations";
                candidates.reject_if(
                    |node| !cycle.cluster.node(node).is_some_and(|node| node.declares(FEATURE)),
                    |_| {
                        Reason::new("resourceclaim not available on the node")
                            .detail(format!(
                                "The devices of claim {} need a node that declares {FEATURE}",
                                key.name
                            ))
                            .retry_on(ClusterEvents::OBJECT)
                    },
                );
            }
            let Some(nodes) = &claim.nodes else { continue };
            candidates.reject_if(
                |node| !cycle.cluster.node(node).is_some_and(|node| nodes.matches(node)),
                |_| {
                    Reason::new("resourceclaim not available on the node")
                        .detail(format!("The devices of claim {} need a node with {nodes}", key.name))
                        .retry_on(ClusterEvents::OBJECT)
                },
            );
        }
    }
}

impl PreBind for DynamicResources {
    /// Adds the pod to each claim's `reservedFor`, without which the kubelet does not start it. Then waits for the
    /// devices' binding conditions.
    fn pre_bind(&self, CycleContext { pod, .. }: &CycleContext, _: NodeId) -> BindStep {
        for (key, claim) in self.claims_of(pod).flatten() {
            if !claim.is_reserved_for(pod) {
                let (name, uid) = (pod.key.name.clone(), pod.uid.clone());
                let consumer = Consumer { resource: "pods".into(), name, uid, ..Consumer::default() };
                let consumers: Vec<_> = claim.consumers.iter().chain([&consumer]).collect();
                let body = json!({"metadata": {"resourceVersion": claim.version}, "status": {"reservedFor": consumers}});
                return BindStep::Write(Patch {
                    kind: CLAIM,
                    key,
                    subresource: "/status",
                    seen: claim.version.clone(),
                    body,
                });
            }
            if let Some(condition) = &claim.unmet_condition {
                return BindStep::Wait {
                    why: format!("a device of resourceclaim {} to be {condition}", key.name),
                    until: None,
                };
            }
        }
        BindStep::Ready
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::{Manifest, World, node, pod};

    fn claim(status: Value) -> Manifest {
        Manifest {
            kind: CLAIM,
            json: json!({"metadata": {"namespace": "default", "name": "gpu"}, "status": status}),
        }
    }

    fn user() -> Manifest {
        pod("a").spec("resourceClaims", json!([{"name": "device", "resourceClaimName": "gpu"}]))
    }

    #[test]
    fn a_pod_is_refused_until_its_claim_is_allocated_and_then_follows_it() {
        let mut world = World::new([node("n1"), node("n2")]);
        assert!(world.refusal(user()).contains(r#"resourceclaim "gpu" not found"#));
        world.apply(claim(json!({})));
        assert!(world.refusal(user()).contains(r#"resourceclaim "gpu" is not allocated"#));
        let on_n2 = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]}]);
        world.apply(claim(json!({"allocation": {"nodeSelector": {"nodeSelectorTerms": on_n2}}})));
        assert_eq!(world.feasible(user()), ["n2"]);
    }

    #[test]
    fn a_claim_that_is_full_takes_only_the_pods_that_it_is_reserved_for() {
        let consumers: Vec<_> = (0..MAX_CONSUMERS).map(|uid| json!({"uid": uid.to_string()})).collect();
        let mut world = World::new([node("n1"), claim(json!({"allocation": {}, "reservedFor": consumers}))]);
        assert!(world.refusal(user()).contains("resourceclaim in use"));
        let mut reserved = user();
        reserved.json["metadata"]["uid"] = "7".into();
        assert!(world.fits(reserved));
    }

    #[test]
    fn a_template_is_resolved_through_the_status_to_a_claim_of_the_pods_own() {
        let from_template =
            pod("a").spec("resourceClaims", json!([{"name": "device", "resourceClaimTemplateName": "t"}]));
        let made = |entry| from_template.clone().status("resourceClaimStatuses", json!([entry]));
        let mut world = World::new([node("n1"), claim(json!({"allocation": {}}))]);
        assert!(world.refusal(from_template.clone()).contains("has not been created from its template"));
        assert!(
            world
                .refusal(made(json!({"name": "device", "resourceClaimName": "gpu"})))
                .contains("is not owner")
        );
        assert!(world.fits(made(json!({"name": "device"}))));
    }

    #[test]
    fn a_device_that_failed_to_bind_refuses_the_pod_rather_than_hold_its_room() {
        let allocation = json!({"devices": {"results": [{"bindingFailureConditions": ["Lost"]}]}});
        let devices = json!([{"conditions": [{"type": "Lost", "status": "True"}]}]);
        let mut world = World::new([node("n1"), claim(json!({"allocation": allocation}))]);
        assert!(world.fits(user()));
        world.apply(claim(json!({"allocation": allocation, "devices": devices})));
        assert!(world.refusal(user()).contains(r#"resourceclaim "gpu" failed to bind: it reports Lost"#));
    }

    #[test]
    fn a_binding_condition_is_met_only_by_its_own_device() {
        let unmet_condition = |device: &str| {
            let allocation =
                json!({"devices": {"results": [{"device": "a", "bindingConditions": ["Attached"]}]}});
            let devices = json!([{"device": device, "conditions": [{"type": "Attached", "status": "True"}]}]);
            serde_json::from_value::<Claim>(claim(json!({"allocation": allocation, "devices": devices})).json)
                .unwrap()
                .unmet_condition
        };
        assert_eq!((unmet_condition("a"), unmet_condition("b")), (None, Some("Attached".into())));
    }

    #[test]
    fn a_device_that_skips_node_operations_needs_a_node_that_declares_the_feature() {
        let allocation = json!({"devices": {"results": [{"skipNodeOperations": ["NodePrepareResources"]}]}});
        let able = node("n2").status("declaredFeatures", json!(["DRAOptionalNodeOperations"]));
        let mut world = World::new([node("n1"), able, claim(json!({"allocation": allocation}))]);
        assert_eq!(world.feasible(user()), ["n2"]);
    }
}
