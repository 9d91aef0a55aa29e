//! NodeAffinity: `nodeSelector`, required and preferred node affinity, and a profile's `addedAffinity`.

use berth_engine::{
    Candidates, CycleContext, ExtensionPoints, Filter, NodeId, NodeSet, Plugin, Reason, Score, Scores, Tier,
};
use berth_model::{Node, NodeSelector, PodSpec};
use serde::Deserialize;

use super::normalize::normalize_scores;
use crate::{
    config::{Args, Built, per_profile},
    words::{abridged, some_of},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    added_affinity: berth_model::NodeAffinity,
}

struct NodeAffinity {
    settings: Vec<Settings>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(NodeAffinity { settings: per_profile(args, |args| args.read("NodeAffinity"))? }))
}

fn fails(cycle: &CycleContext, node: NodeId, test: impl Fn(&Node) -> bool) -> bool {
    !cycle.cluster.node(node).is_some_and(test)
}

fn describe(spec: &PodSpec) -> String {
    let selector = (!spec.node_selector.is_empty()).then(|| spec.node_selector.to_string());
    let parts: Vec<_> =
        selector.into_iter().chain(spec.affinity.node.required.iter().map(ToString::to_string)).collect();
    format!("The pod needs a node with {}", abridged(parts.join(", and with ")))
}

impl Plugin for NodeAffinity {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), score: Some(self), ..Default::default() }
    }
}

impl Filter for NodeAffinity {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let Some(names) = cycle.pod.spec.affinity.node.required.as_ref().and_then(NodeSelector::pinned_names)
        else {
            return;
        };
        if names.is_empty() {
            return candidates.refuse_pod(Reason::new("pod affinity terms conflict"));
        }
        let mut others = candidates.nodes().clone();
        for node in names.iter().filter_map(|name| cycle.cluster.node_id(name)) {
            others.set(node, false);
        }
        candidates.reject(others, |_| {
            Reason::new("node(s) didn't satisfy plugin(s) [NodeAffinity]")
                .detail(format!("The pod needs the node {}", some_of(&names)))
                .tied_by("Its node affinity")
        });
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Some(added) = &self.settings[cycle.profile].added_affinity.required {
            candidates.reject_if(
                |node| fails(cycle, node, |node| added.matches(node)),
                |_| {
                    Reason::new("node(s) didn't match scheduler-enforced node affinity")
                        .detail(format!("The profile needs a node with {added}"))
                        .other_kind()
                },
            );
        }
        let spec = &cycle.pod.spec;
        let required = spec.affinity.node.required.as_ref();
        if required.is_some() || !spec.node_selector.is_empty() {
            let matches = |node: &Node| {
                node.labels.contains_all(&spec.node_selector) && required.is_none_or(|r| r.matches(node))
            };
            candidates.reject_if(
                |node| fails(cycle, node, matches),
                |_| {
                    Reason::new("node(s) didn't match Pod's node affinity/selector")
                        .detail(describe(spec))
                        .other_kind()
                },
            );
        }
    }
}

impl Score for NodeAffinity {
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let added = &self.settings[cycle.profile].added_affinity.preferred;
        let preferred = || cycle.pod.spec.affinity.node.preferred.iter().chain(added);
        if preferred().next().is_some() {
            let weight = |node| {
                let met =
                    preferred().filter(|term| !fails(cycle, node, |node| term.preference.matches(node)));
                met.map(|term| u32::from(term.weight)).sum()
            };
            normalize_scores(nodes, weight).for_each(|(node, share)| scores.add(node, share));
        }
    }

    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Stated {
            self.score(cycle, nodes, scores);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::{Manifest, World, node, pod};

    fn nodes() -> [Manifest; 3] {
        [
            node("n1").label("zone", "a"),
            node("n2").label("zone", "b").label("disk", "ssd"),
            node("n3").label("zone", "c"),
        ]
    }

    fn zone(values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": values}]})
    }

    fn required(terms: Value) -> Value {
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}})
    }

    #[test]
    fn a_node_must_match_the_selector_and_one_term() {
        let either =
            pod("a").spec("affinity", json!({"nodeAffinity": required(json!([zone(&["a"]), zone(&["b"])]))}));
        let mut world = World::new(nodes());
        assert_eq!(world.feasible(either.clone()), ["n1", "n2"]);
        assert_eq!(world.feasible(either.clone().spec("nodeSelector", json!({"disk": "ssd"}))), ["n2"]);
        assert_eq!(
            world.refusal(either.spec("nodeSelector", json!({"disk": "tape"}))),
            "0/3 nodes are available: The pod needs a node with disk=tape, and with zone in (a), or zone in (b); \
             no node has \"tape\", only \"ssd\". All nodes: 3 node(s) didn't match Pod's node affinity/selector."
        );
    }

    #[test]
    fn a_pinned_pods_message_gives_the_reasons_of_its_own_node() {
        let pin = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}]);
        let daemon = pod("a").cpu("99").spec("affinity", json!({"nodeAffinity": required(pin)}));
        assert!(World::new(nodes()).refusal(daemon).starts_with(
            "0/3 nodes are available: Its node affinity ties the pod to n1: the pod needs 99 cpu;"
        ));
    }

    #[test]
    fn preferences_are_scaled_to_the_best_node() {
        let terms = json!([{"weight": 10, "preference": zone(&["a", "b"])}, {"weight": 20, "preference": zone(&["b"])}]);
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}});
        assert_eq!(
            World::new(nodes()).scores(pod("a").spec("affinity", affinity), "NodeAffinity"),
            [66.0, 200.0, 0.0]
        );
    }

    #[test]
    fn a_profile_can_add_its_own_requirement() {
        let args = json!({"addedAffinity": required(json!([zone(&["c"])]))});
        assert_eq!(World::with_args("NodeAffinity", args, nodes()).feasible(pod("a")), ["n3"]);
    }
}
