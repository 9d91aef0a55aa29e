//! NodeDeclaredFeatures: a pod that needs a kubelet feature goes only to a node that declares it.

use berth_engine::{Candidates, CycleContext, ExtensionPoints, Filter, Plugin, Reason};

const RESTART_ALL: &str = "RestartAllContainersOnContainerExits";

#[derive(Default)]
pub(crate) struct NodeDeclaredFeatures;

impl Plugin for NodeDeclaredFeatures {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), ..Default::default() }
    }
}

impl Filter for NodeDeclaredFeatures {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if cycle.pod.spec.restarts_all_containers {
            let features =
                |node| cycle.cluster.node(node).into_iter().flat_map(|node| &node.declared_features);
            candidates.reject_if(
                |node| features(node).all(|feature| feature != RESTART_ALL),
                |_| {
                    Reason::new("node(s) didn't match Pod's required features").detail(format!(
                        "The restart action RestartAllContainers needs a node that declares {RESTART_ALL}"
                    ))
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{World, node, pod};

    #[test]
    fn restarting_all_containers_needs_a_node_that_declares_it() {
        let containers = json!([{"name": "app", "restartPolicyRules": [{"action": "RestartAllContainers"}]}]);
        let mut world = World::new([node("n1"), node("n2").status("declaredFeatures", json!([RESTART_ALL]))]);
        assert_eq!(world.feasible(pod("a").spec("containers", containers)), ["n2"]);
        assert_eq!(world.feasible(pod("b")), ["n1", "n2"]);
    }
}
