//! NodeResourcesBalancedAllocation: prefers the node whose resources would be used in equal shares.

use berth_engine::{CycleContext, ExtensionPoints, NodeId, NodeSet, Plugin, Score, Scores};
use berth_model::{Node, Pod};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    scoring::{ResourceSpec, floor, is_scored, keep_if, or_cpu_and_memory},
    table::ResourceTable,
};
use crate::config::{Args, Built, per_profile};

const NAME: &str = "NodeResourcesBalancedAllocation";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    resources: Vec<ResourceSpec>,
}

struct BalancedAllocation {
    resources: Vec<Vec<ResourceSpec>>,
    requests: ResourceTable,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let resources = per_profile(args, |args| Ok(or_cpu_and_memory(args.read::<Settings>(NAME)?.resources)))?;
    Ok(Box::new(BalancedAllocation { resources, requests: ResourceTable::default() }))
}

impl Plugin for BalancedAllocation {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { score: Some(self), ..Default::default() }
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.requests.node_changed(id, old, new);
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.requests.update_pod(node, pod.spec.requests.amounts(), 1);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.requests.update_pod(node, pod.spec.requests.amounts(), -1);
    }
}

impl Score for BalancedAllocation {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let resources: Vec<_> = (self.resources[cycle.profile].iter())
            .map(|resource| (&resource.name, cycle.pod.spec.requests.amount(&resource.name)))
            .filter(|&(name, request)| is_scored(name, request))
            .map(|(name, request)| (&self.requests.column(name).float_usage, request as f64))
            .collect();
        // Skips pods without requests. They change no node's balance, so all would go to the best-balanced node.
        if resources.iter().all(|&(_, request)| request == 0.0) {
            return;
        }
        let score = |deviation: f64| floor((1.0 - deviation) * 100.0);
        if let [(first, first_request), (second, second_request)] = resources[..] {
            // Fast path for two resources, the default. Scoring them is most of the cost of a decision.
            scores.add_from(nodes, [first, second], |a, b| {
                let gap = a.share_with(first_request) - b.share_with(second_request);
                score(keep_if((a.allocatable > 0.0) & (b.allocatable > 0.0), (gap / 2.0).abs()))
            });
        } else {
            for node in nodes.iter() {
                let listed = resources.iter().filter(|(float_usage, _)| float_usage[node].allocatable > 0.0);
                let shares: Vec<_> =
                    listed.map(|&(float_usage, request)| float_usage[node].share_with(request)).collect();
                scores.add(node, score(deviation(&shares)));
            }
        }
    }
}

fn deviation(shares: &[f64]) -> f64 {
    match shares {
        [] | [_] => 0.0,
        [a, b] => ((a - b) / 2.0).abs(),
        _ => {
            let count = shares.len() as f64;
            let mean = shares.iter().sum::<f64>() / count;
            (shares.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / count).sqrt()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::NAME;
    use crate::testing::{World, node, pod};

    #[test]
    fn the_score_falls_with_the_gap_between_shares() {
        let mut world = World::new([node("n1").cpu("4").memory("10Gi"), node("n2").cpu("6").memory("10Gi")]);
        assert_eq!(world.scores(pod("a").cpu("3").memory("5Gi"), NAME), [87.0, 100.0]);
        assert_eq!(world.scores(pod("best-effort"), NAME), [0.0, 0.0]);
    }

    #[test]
    fn three_resources_use_the_standard_deviation() {
        let args =
            json!({"resources": [{"name": "cpu"}, {"name": "memory"}, {"name": "example.com/widget"}]});
        let mut world = World::with_args(
            NAME,
            args,
            [node("n1").cpu("4").memory("4Gi").resource("example.com/widget", "1")],
        );
        assert_eq!(
            world.scores(pod("a").cpu("1").memory("1Gi").resource("example.com/widget", "1"), NAME),
            [64.0]
        );
    }
}
