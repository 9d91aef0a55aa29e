//! TaintToleration: hard taints filter, and `PreferNoSchedule` taints lower the score.

use berth_engine::{
    Candidates, CycleContext, ExtensionPoints, Filter, NodeId, NodeSet, Plugin, Reason, Score, Scores, Tier,
};
use berth_model::{Effect, Node, Taint};
use jiff::Timestamp;

use super::{
    normalize::normalize_scores,
    unschedulable::{CORDON, NOT_CORDONED},
};
use crate::words::some_of;

#[derive(Default)]
pub(crate) struct TaintToleration {
    hard_tainted: NodeSet,
    soft_tainted: NodeSet,
}

fn is_hard(taint: &Taint) -> bool {
    taint.effect != Effect::PreferNoSchedule
}

fn untolerated<'a>(cycle: &'a CycleContext, node: NodeId) -> impl Iterator<Item = &'a Taint> {
    let taints = cycle.cluster.node(node).into_iter().flat_map(|node| &node.taints);
    taints.filter(|taint| !cycle.pod.spec.tolerates(taint))
}

/// Kubernetes' own taints mark a node that is out of service, and tolerating those is no cure.
fn describe<'a>(taints: impl Iterator<Item = &'a Taint>) -> String {
    let mut taints: Vec<_> = taints.collect();
    taints.dedup();
    let conditions: Option<Vec<_>> =
        taints.iter().map(|it| it.key.strip_prefix("node.kubernetes.io/")).collect();
    match conditions {
        _ if taints.iter().all(|it| it.key == CORDON.key) => NOT_CORDONED.into(),
        Some(conditions) => format!("The pod needs a node that is not marked {}", some_of(conditions)),
        None => format!("The pod does not tolerate {}", some_of(taints)),
    }
}

impl Plugin for TaintToleration {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), score: Some(self), ..Default::default() }
    }

    fn node_changed(&mut self, id: NodeId, _: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        let taints = new.map_or(&[][..], |node| &node.taints);
        self.hard_tainted.set(id, taints.iter().any(is_hard));
        self.soft_tainted.set(id, !taints.iter().all(is_hard));
    }
}

impl Filter for TaintToleration {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let blocking = |node| untolerated(cycle, node).filter(|taint| is_hard(taint));
        candidates.reject_among(
            &self.hard_tainted,
            |node| blocking(node).next().is_some(),
            |nodes| {
                Reason::new("node(s) had untolerated taint(s)")
                    .detail(describe(nodes.iter().flat_map(blocking)))
            },
        );
    }
}

impl Score for TaintToleration {
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        scores.add_to_all(100.0);
        let count = |node| untolerated(cycle, node).filter(|taint| !is_hard(taint)).count() as u32;
        normalize_scores(&nodes.and(&self.soft_tainted), count)
            .for_each(|(node, share)| scores.add(node, -share));
    }

    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Stated {
            self.score(cycle, nodes, scores);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{Manifest, World, node, pod};

    fn tainted(name: &str, effect: &str, keys: &[&str]) -> Manifest {
        node(name)
            .spec("taints", keys.iter().map(|key| json!({"key": key, "effect": effect})).collect::<Vec<_>>())
    }

    #[test]
    fn the_refusal_names_the_taints() {
        let mut world =
            World::new([tainted("n1", "NoSchedule", &["gpu"]), tainted("n2", "NoExecute", &["down"])]);
        assert_eq!(
            world.refusal(pod("a")),
            "0/2 nodes are available: The pod does not tolerate down:NoExecute, gpu:NoSchedule (nearest: n1, n2). \
             All nodes: 2 node(s) had untolerated taint(s)."
        );
        assert_eq!(world.feasible(pod("b").spec("tolerations", json!([{"key": "gpu"}]))), ["n1"]);
    }

    #[test]
    fn soft_taints_cost_in_proportion_to_the_most_on_any_node() {
        let soft = |name, keys| tainted(name, "PreferNoSchedule", keys);
        let mut world = World::new([node("n1"), soft("n2", &["a"]), soft("n3", &["a", "b", "c"])]);
        assert_eq!(world.scores(pod("a"), "TaintToleration"), [300.0, 201.0, 0.0]);
    }
}
