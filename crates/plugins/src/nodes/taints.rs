//! TaintToleration: hard taints filter, and `PreferNoSchedule` taints lower the score.

use berth_engine::{Attempt, Cacheable, NodeId, NodeSet, Plugin, Reason, Scores, Sieve, Tier};
use berth_model::{Effect, Node, Taint};

use super::shares_of_highest;
use crate::{
    setup::{Args, Built, per_profile},
    words::some_of,
};

#[derive(Default)]
struct TaintToleration {
    forbidding: NodeSet,
    discouraging: NodeSet,
}

pub(crate) fn build(args: &[Args]) -> Built {
    per_profile(args, |args| args.expect_none("TaintToleration"))?;
    Ok(Box::new(TaintToleration::default()))
}

fn is_hard(taint: &Taint) -> bool {
    taint.effect != Effect::PreferNoSchedule
}

fn untolerated<'a>(attempt: &'a Attempt, node: NodeId) -> impl Iterator<Item = &'a Taint> {
    let taints = attempt.cluster.node(node).into_iter().flat_map(|node| &node.taints);
    taints.filter(|taint| !attempt.pod.spec.tolerates(taint))
}

impl Plugin for TaintToleration {
    fn node_changed(&mut self, id: NodeId, _: Option<&Node>, new: Option<&Node>) {
        let taints = new.map_or(&[][..], |node| &node.taints);
        self.forbidding.set(id, taints.iter().any(is_hard));
        self.discouraging.set(id, !taints.iter().all(is_hard));
    }

    fn cacheable(&self) -> Cacheable {
        Cacheable::FILTER
    }

    fn filter(&self, attempt: &Attempt, sieve: &mut Sieve) {
        let blocking = |node| untolerated(attempt, node).filter(|taint| is_hard(taint));
        sieve.reject_among(
            &self.forbidding,
            |node| blocking(node).next().is_some(),
            |nodes| {
                Reason::new("node(s) had untolerated taint(s)")
                    .detail(format!("The pod does not tolerate {}", some_of(nodes.iter().flat_map(blocking))))
            },
        );
    }

    fn score(&self, attempt: &Attempt, nodes: &NodeSet, scores: &mut Scores) {
        scores.add_to_all(100.0);
        let count = |node| untolerated(attempt, node).filter(|taint| !is_hard(taint)).count() as u32;
        shares_of_highest(&nodes.and(&self.discouraging), count)
            .for_each(|(node, share)| scores.add(node, -share));
    }

    fn rank(&self, tier: Tier, attempt: &Attempt, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Stated {
            self.score(attempt, nodes, scores);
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
            "0/2 nodes are available: 2 node(s) had untolerated taint(s). \
             The pod does not tolerate down:NoExecute, gpu:NoSchedule."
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
