//! NodeUnschedulable: keeps pods off cordoned nodes.

use berth_engine::{Candidates, CycleContext, ExtensionPoints, Filter, NodeId, NodeSet, Plugin, Reason};
use berth_model::{Effect, Node, Taint, Text};
use jiff::Timestamp;

pub(super) const NOT_CORDONED: &str = "The pod needs a node that is not cordoned";

pub(super) const CORDON: Taint = Taint {
    key: Text::new_static("node.kubernetes.io/unschedulable"),
    value: Text::new_static(""),
    effect: Effect::NoSchedule,
};

#[derive(Default)]
pub(crate) struct NodeUnschedulable {
    cordoned: NodeSet,
}

impl Plugin for NodeUnschedulable {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), ..Default::default() }
    }

    fn node_changed(&mut self, id: NodeId, _: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.cordoned.set(id, new.is_some_and(|node| node.unschedulable));
    }
}

impl Filter for NodeUnschedulable {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if !cycle.pod.spec.tolerates(&CORDON) {
            candidates.reject(candidates.nodes().and(&self.cordoned), |_| {
                Reason::new("node(s) were unschedulable").detail(NOT_CORDONED)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{World, node, pod};

    #[test]
    fn only_a_pod_that_tolerates_the_cordon_passes_it() {
        let mut world = World::new([node("n1").spec("unschedulable", true)]);
        assert_eq!(
            world.refusal(pod("a")),
            "0/1 nodes are available: The pod needs a node that is not cordoned (nearest: n1). \
             All nodes: 1 node(s) were unschedulable."
        );
        let toleration = json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
        assert_eq!(world.place(pod("b").spec("tolerations", toleration)), "n1");
    }
}
