//! NodeName: a pod with `spec.nodeName` fits only on that node. Only `explain` runs the filters on such a pod.

use berth_engine::{Candidates, CycleContext, ExtensionPoints, Filter, Plugin, Reason};

#[derive(Default)]
pub(crate) struct NodeName;

impl Plugin for NodeName {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), ..Default::default() }
    }
}

impl Filter for NodeName {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let Some(name) = &cycle.pod.node else { return };
        let named = cycle.cluster.node_id(name);
        candidates.reject_if(
            |node| Some(node) != named,
            |_| {
                Reason::new("node(s) didn't match the requested node name")
                    .detail(format!("The pod needs the node {name}"))
                    .tied_by("Its nodeName")
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{World, node, pod};

    #[test]
    fn a_pod_that_names_a_node_fits_only_there() {
        assert_eq!(World::new([node("n1"), node("n2")]).feasible(pod("a").on("n2")), ["n2"]);
    }
}
