//! NodeDeclaredFeatures: a pod that needs a kubelet feature goes only to a node that declares it.

use berth_engine::{Candidates, CycleContext, ExtensionPoints, Filter, Plugin, Reason};
use berth_model::NodeFeature;

/// The name by which a node declares a feature, and the part of a pod's spec that needs it.
fn describe(feature: NodeFeature) -> (&'static str, &'static str) {
    match feature {
        NodeFeature::RestartAllContainers => {
            ("RestartAllContainersOnContainerExits", "The restart action RestartAllContainers")
        }
        NodeFeature::UserNamespaceOnHostNetwork => {
            ("UserNamespacesHostNetworkSupport", "A pod with hostNetwork and hostUsers: false")
        }
        NodeFeature::BindMountOptions => ("VolumeBindMountOptions", "A volume mount with bindMountOptions"),
    }
}

#[derive(Default)]
pub(crate) struct NodeDeclaredFeatures;

impl Plugin for NodeDeclaredFeatures {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), ..Default::default() }
    }
}

impl Filter for NodeDeclaredFeatures {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        for &feature in &cycle.pod.spec.node_features {
            let (name, user) = describe(feature);
            candidates.reject_if(
                |node| !cycle.cluster.node(node).is_some_and(|node| node.declares(name)),
                |_| {
                    Reason::new("node(s) didn't match Pod's required features")
                        .detail(format!("{user} needs a node that declares {name}"))
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{World, node, pod};

    #[test]
    fn a_pod_that_needs_a_feature_goes_only_to_a_node_that_declares_it() {
        let restarts = json!([{"name": "a", "restartPolicyRules": [{"action": "RestartAllContainers"}]}]);
        let mounts = |options| json!([{"name": "a", "volumeMounts": [{"bindMountOptions": options}]}]);
        let in_user_namespace = || pod("a").spec("hostUsers", false);
        for (pod, feature) in [
            (pod("a").spec("containers", restarts), "RestartAllContainersOnContainerExits"),
            (in_user_namespace().spec("hostNetwork", true), "UserNamespacesHostNetworkSupport"),
            (pod("a").spec("containers", mounts(json!(["noexec"]))), "VolumeBindMountOptions"),
            (pod("a").spec("initContainers", mounts(json!(["noexec"]))), "VolumeBindMountOptions"),
            (pod("a").spec("ephemeralContainers", mounts(json!(["noexec"]))), "VolumeBindMountOptions"),
        ] {
            let mut world = World::new([node("n1").status("declaredFeatures", json!(["Other"]))]);
            assert!(world.refusal(pod.clone()).contains(&format!("needs a node that declares {feature}")));
            world.apply(node("n2").status("declaredFeatures", json!([feature])));
            assert_eq!(world.feasible(pod), ["n2"]);
        }
        let plain = [
            in_user_namespace(),
            pod("a").spec("hostNetwork", true),
            pod("a").spec("containers", mounts(json!([]))),
        ];
        for pod in plain {
            assert!(World::new([node("n1")]).fits(pod));
        }
    }
}
