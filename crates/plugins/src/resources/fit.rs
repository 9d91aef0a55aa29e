//! NodeResourcesFit: a node must have room for the pod's requests, and scores by how full it would be.

use berth_engine::{
    Candidates, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeId, NodeSet, Plugin, Reason, Score,
    Scores,
};
use berth_model::{Amount, Node, PODS, Pod, Text, is_extended, show_amount, tree::Fault};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    scoring::{ResourceSpec, is_scored},
    strategy::{Strategy, StrategyType, Term},
    table::{Column, ResourceTable},
};
use crate::config::{Args, Built, per_profile};

const NAME: &str = "NodeResourcesFit";

/// The `v1beta1` plugins that each became a scoring strategy.
pub(crate) const FORMER_NAMES: &[&str] =
    &["NodeResourcesMostAllocated", "RequestedToCapacityRatio", "NodeResourcesLeastAllocated"];
const FORMER_TYPES: [StrategyType; 3] =
    [StrategyType::MostAllocated, StrategyType::RequestedToCapacityRatio, StrategyType::LeastAllocated];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    ignored_resources: Vec<Text>,
    ignored_resource_groups: Vec<Text>,
    scoring_strategy: Strategy,
}

impl Settings {
    fn read(args: &Args) -> Result<Self, Fault> {
        let mut settings: Self = args.read(NAME)?;
        if !args.filters_as(NAME) {
            let cause =
                "the filter NodeResourcesFit is off, so pods will be bound to nodes that have no room";
            args.warn(args.locate(NAME, Fault::new(cause)));
        }
        let former =
            FORMER_NAMES.iter().zip(FORMER_TYPES).find(|(name, _)| args.scores_as(name) || args.has(name));
        settings.scoring_strategy = match former {
            Some((name, kind)) => {
                Strategy::former(kind, args.read(name)?).checked().map_err(|f| args.locate(name, f))?
            }
            None => settings
                .scoring_strategy
                .checked()
                .map_err(|f| args.locate(NAME, f.under("scoringStrategy")))?,
        };
        Ok(settings)
    }

    fn ignores(&self, resource: &Text) -> bool {
        let group = resource.split('/').next().unwrap_or_default();
        is_extended(resource)
            && (self.ignored_resources.contains(resource)
                || self.ignored_resource_groups.iter().any(|g| g == group))
    }
}

#[derive(Default)]
struct NodeResourcesFit {
    settings: Vec<Settings>,
    requests: ResourceTable,
    scoring_requests: ResourceTable,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(NodeResourcesFit { settings: per_profile(args, Settings::read)?, ..Default::default() }))
}

impl NodeResourcesFit {
    fn update_pod(&mut self, pod: &Pod, node: NodeId, sign: i128) {
        self.requests.update_pod(node, pod.spec.requests.amounts().chain([(&PODS.into(), 1)]), sign);
        self.scoring_requests.update_pod(node, pod.spec.scoring_requests.amounts(), sign);
    }
}

impl Plugin for NodeResourcesFit {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), score: Some(self), ..Default::default() }
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.requests.node_changed(id, old, new);
        self.scoring_requests.node_changed(id, old, new);
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.update_pod(pod, node, 1);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.update_pod(pod, node, -1);
    }
}

impl Filter for NodeResourcesFit {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        // A node reports every resource that it lacks, so each is checked on all the nodes that came in.
        let nodes = candidates.nodes().clone();
        let pods = &self.requests.column(PODS).usage;
        candidates.reject(nodes.select_from(pods, |usage| usage.lacks(1)), |_| {
            Reason::new("Too many pods")
                .detail("The pod needs a node that is below its limit on pods")
                .retry_on(ClusterEvents::POD_REMOVED)
                .shortage()
        });
        let settings = &self.settings[cycle.profile];
        let is_counted = |name| !settings.ignores(name) && !cycle.class.ignored_resources.contains(name);
        for (resource, need) in cycle.pod.spec.requests.amounts().filter(|(name, _)| is_counted(name)) {
            let column = self.requests.column(resource);
            let mut short = nodes.select_from(&column.usage, |usage| usage.lacks(need));
            if cycle.class.supplied_resources.contains(resource) {
                short = short.select(|node| column.usage[node].allocatable > 0);
            }
            if is_extended(resource) && !short.is_empty() {
                let mut unlisted = short.clone();
                unlisted.remove_all(&column.listed);
                short.remove_all(&unlisted);
                // The kubelet skips a resource that the node does not list, but not one that it lists as 0.
                if !cycle.class.managed_resources.contains(resource) {
                    candidates
                        .reject(unlisted, |nodes| insufficient(resource, need, column, nodes).other_kind());
                }
            }
            candidates.reject(short, |short| insufficient(resource, need, column, short));
        }
    }
}

impl Score for NodeResourcesFit {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let strategy = &self.settings[cycle.profile].scoring_strategy;
        let requests = &cycle.pod.spec.scoring_requests;
        let terms: Vec<_> = (strategy.resources.iter())
            .filter(|resource| is_scored(&resource.name, requests.amount(&resource.name)))
            .map(|ResourceSpec { name, weight }| Term {
                float_usage: &self.scoring_requests.column(name).float_usage,
                request: requests.amount(name) as f64,
                weight: f64::from(*weight),
            })
            .collect();
        strategy.score(&terms, nodes, scores);
    }
}

fn insufficient(resource: &str, need: Amount, column: &Column, nodes: &NodeSet) -> Reason {
    let usage = || nodes.iter().map(|node| column.usage[node]);
    let most_free = usage().map(|usage| usage.free()).fold(0, Amount::max);
    let largest = usage().map(|usage| usage.allocatable).fold(0, Amount::max);
    let show = |amount| show_amount(resource, amount);
    let reason = Reason::new(format!("Insufficient {resource}")).shortage().node_local();
    let detail = format!("The pod needs {} {resource}; the most free is {}", show(need), show(most_free));
    if need <= largest {
        reason.detail(detail).retry_on(ClusterEvents::POD_REMOVED)
    } else if largest == 0 {
        let lacking =
            if nodes.len() == 1 { "1 node has".into() } else { format!("{} nodes have", nodes.len()) };
        reason.detail(format!("The pod needs {} {resource}; {lacking} none", show(need)))
    } else {
        reason.detail(format!("{detail}, and the most allocatable is {}", show(largest)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::NAME;
    use crate::testing::{Manifest, World, node, pod, try_assemble};

    #[test]
    fn a_refusal_counts_every_shortage_and_gives_the_numbers() {
        let mut world = World::new([
            node("n1").cpu("4").memory("2Gi"),
            node("n2").cpu("2").memory("1Gi").resource("pods", "1"),
            pod("other").cpu("2500m").on("n1"),
            pod("idle").on("n2"),
        ]);
        assert_eq!(
            world.refusal(pod("a").cpu("3").memory("3Gi")),
            "0/2 nodes are available: The pod needs 3Gi memory; the most free is 2Gi, and the most allocatable is 2Gi, \
             and it needs 3 cpu; the most free is 1500m (nearest: n1). \
             All nodes: 1 Too many pods, 2 Insufficient cpu, 2 Insufficient memory."
        );
    }

    #[test]
    fn an_exact_fit_passes_and_one_unit_more_does_not() {
        let mut world = World::new([node("n1").memory("1Gi"), pod("other").memory("1Mi").on("n1")]);
        assert!(world.fits(pod("a").memory("1023Mi")));
        assert!(!world.fits(pod("a").memory("1072693249")));
    }

    #[test]
    fn an_overcommitted_resource_stops_only_pods_that_ask_for_it() {
        let hog = |name| pod(name).memory("7Ei").on("n1");
        let mut world = World::new([node("n1"), hog("first"), hog("second"), hog("third")]);
        assert!(world.fits(pod("a").cpu("1")));
        assert!(!world.fits(pod("a").memory("1")));
        ["first", "second", "third"].into_iter().for_each(|name| world.delete_pod(name));
        assert!(world.fits(pod("a").memory("16Gi")));
    }

    #[test]
    fn a_pod_that_was_seen_before_its_node_counts_and_a_finished_one_does_not() {
        let mut world = World::new([pod("early").cpu("3").on("n1"), node("n1").cpu("4")]);
        assert!(!world.fits(pod("a").cpu("2")));
        world.apply(pod("early").cpu("3").on("n1").status("phase", "Succeeded"));
        assert!(world.fits(pod("a").cpu("2")));
    }

    #[test]
    fn extended_resources_must_be_listed_unless_they_are_ignored() {
        let widget = || pod("a").resource("example.com/widget", "1");
        assert_eq!(
            World::new([node("n1"), node("n2").resource("example.com/widget", "1")]).feasible(widget()),
            ["n2"]
        );
        for args in [
            json!({"ignoredResources": ["example.com/widget"]}),
            json!({"ignoredResourceGroups": ["example.com"]}),
        ] {
            assert!(World::with_args(NAME, args, [node("n1")]).fits(widget()));
        }
    }

    fn unequal_nodes() -> [Manifest; 2] {
        [node("n1").cpu("4").memory("10Gi"), node("n2").cpu("6").memory("10Gi")]
    }

    fn scores(strategy: Value) -> Vec<f64> {
        World::with_args(NAME, json!({"scoringStrategy": strategy}), unequal_nodes())
            .scores(pod("a").cpu("3").memory("5Gi"), NAME)
    }

    #[test]
    fn each_strategy_scores_and_rounds_as_upstream() {
        assert_eq!(scores(json!({})), [37.0, 50.0]);
        assert_eq!(scores(json!({"type": "MostAllocated"})), [62.0, 50.0]);
        let weighted =
            json!([{"name": "cpu", "weight": 3}, {"name": "memory"}, {"name": "example.com/widget"}]);
        assert_eq!(scores(json!({"type": "MostAllocated", "resources": weighted})), [68.0, 50.0]);
        let shape = json!({"shape": [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]});
        assert_eq!(
            scores(json!({"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": shape})),
            [63.0, 50.0]
        );
    }

    #[test]
    fn the_v1beta1_plugin_names_choose_the_strategy() {
        let swap = json!({"disabled": [{"name": "NodeResourcesLeastAllocated"}], "enabled": [{"name": "NodeResourcesMostAllocated", "weight": 2}]});
        let mut world = World::with_profiles(json!([{"plugins": {"score": swap}}]), unequal_nodes());
        assert_eq!(world.scores(pod("a").cpu("3").memory("5Gi"), NAME), [124.0, 100.0]);
    }

    #[test]
    fn a_curve_must_rise() {
        let curve = json!({"shape": [{"utilization": 50}, {"utilization": 50}]});
        let args = json!({"scoringStrategy": {"requestedToCapacityRatio": curve}});
        let fault = try_assemble(json!([{"pluginConfig": [{"name": NAME, "args": args}]}]))
            .err()
            .unwrap()
            .to_string();
        assert!(
            fault.contains("args.scoringStrategy.requestedToCapacityRatio.shape: utilization must rise"),
            "{fault}"
        );
    }

    #[test]
    fn a_request_counts_from_when_its_node_lists_the_resource_and_until_the_pod_leaves() {
        let widgets = |object: Manifest, count| object.resource("example.com/widget", count);
        let mut world = World::new([node("n1"), widgets(pod("early"), "3").on("n1")]);
        world.apply(widgets(node("n1"), "4"));
        assert!(world.fits(widgets(pod("a"), "1")) && !world.fits(widgets(pod("a"), "2")));
        world.apply(node("n1"));
        world.delete_pod("early");
        world.apply(widgets(node("n1"), "4"));
        assert!(world.fits(widgets(pod("a"), "4")));
    }
}
