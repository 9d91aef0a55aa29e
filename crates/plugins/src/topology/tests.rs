//! Spreading and affinity, through the planner.

use std::collections::BTreeMap;

use berth_model::{Key, Kind};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::testing::{Manifest, World, node, pod, try_assemble};

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn zoned(name: &str, zone: &str) -> Manifest {
    node(name).label(HOST, name).label(ZONE, zone)
}

/// n1 and n2 are in zone a, n3 is in zone b, and n4 has no labels.
fn world(pods: impl IntoIterator<Item = Manifest>) -> World {
    World::new([zoned("n1", "a"), zoned("n2", "a"), zoned("n3", "b"), node("n4")].into_iter().chain(pods))
}

fn web(name: &str) -> Manifest {
    pod(name).label("app", "web")
}

fn term(key: &str, app: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

fn with(mut value: Value, key: &str, more: impl Into<Value>) -> Value {
    value[key] = more.into();
    value
}

fn evenly(key: &str) -> Value {
    with(with(term(key, "web"), "maxSkew", 1), "whenUnsatisfiable", "DoNotSchedule")
}

fn object(kind: Kind, name: &str, mut json: Value) -> Manifest {
    json["metadata"]["name"] = name.into();
    json["metadata"]["namespace"] = if kind.namespaced { "default" } else { "" }.into();
    Manifest { kind, json }
}

fn namespace(name: &str, team: &str) -> Manifest {
    object(Kind::core("Namespace", "namespaces").cluster_wide(), name, json!({})).label("team", team)
}

impl Manifest {
    fn spread(self, constraint: Value) -> Self {
        self.spec("topologySpreadConstraints", [constraint])
    }

    fn near(self, terms: impl Into<Value>) -> Self {
        self.spec("affinity", json!({"podAffinity": {REQUIRED: terms.into()}}))
    }

    fn apart(self, term: Value) -> Self {
        self.spec("affinity", json!({"podAntiAffinity": {REQUIRED: [term]}}))
    }
}

#[test]
fn a_hard_constraint_closes_the_fuller_domains_and_says_by_how_much() {
    let mut world = world([web("old").on("n1"), web("leaving").on("n3").terminating(30)]);
    assert_eq!(world.feasible(web("a").spread(evenly(ZONE))), ["n3"]);
    assert_eq!(world.feasible(pod("not-web").spread(evenly(ZONE))), ["n1", "n2", "n3"]);
    world.apply(zoned("n3", "b").cpu("0"));
    let message = world.refusal(web("a").cpu("1").spread(evenly(ZONE)));
    assert!(message.contains("2 node(s) didn't match pod topology spread constraints."), "{message}");
    assert!(message.contains("at most 0 of the pods with app=web: maxSkew is 1 and the emptiest holds 0"));
}

#[test]
fn domains_are_those_of_the_nodes_that_the_policies_admit() {
    let mut world = world([web("old").on("n1")]);
    let in_a = |constraint| web("a").spec("nodeSelector", json!({ZONE: "a"})).spread(constraint);
    assert!(world.fits(in_a(evenly(ZONE))));
    assert!(!world.fits(in_a(with(evenly(ZONE), "nodeAffinityPolicy", "Ignore"))));
    assert!(world.refusal(in_a(with(evenly(ZONE), "minDomains", 2))).contains("only 1 of the 2 minDomains"));

    world.apply(zoned("n3", "b").spec("taints", json!([{"key": "t", "effect": "NoSchedule"}])));
    assert!(!world.fits(web("b").spread(evenly(ZONE))));
    assert!(world.fits(web("b").spread(with(evenly(ZONE), "nodeTaintsPolicy", "Honor"))));
}

#[test]
fn label_keys_narrow_a_rule_to_the_pods_own_revision() {
    let mut world = world([web("old").label("revision", "1").on("n1")]);
    let new = || web("a").label("revision", "2");
    assert_eq!(world.feasible(new().spread(with(evenly(ZONE), "matchLabelKeys", ["revision"]))).len(), 3);
    assert_eq!(world.feasible(new().apart(with(term(ZONE, "web"), "matchLabelKeys", ["revision"]))).len(), 4);
    assert_eq!(
        world.feasible(new().apart(with(term(ZONE, "web"), "mismatchLabelKeys", ["revision"]))).len(),
        2
    );
}

#[test]
fn a_service_or_a_controller_spreads_its_pods_by_default() {
    let mut world = world([web("old").on("n1")]);
    let mut replica = web("a");
    replica.json["metadata"]["ownerReferences"] =
        json!([{"kind": "ReplicaSet", "name": "web", "controller": true}]);
    let (unspread, spread) = ([0.0; 4], [0.0, 22.0, 66.0, 200.0]);
    assert_eq!(world.scores(replica.clone(), "PodTopologySpread"), unspread);

    let service =
        object(Kind::core("Service", "services"), "web", json!({"spec": {"selector": {"app": "web"}}}));
    world.apply(service.clone());
    assert_eq!(world.scores(replica.clone(), "PodTopologySpread"), spread);
    world.planner.delete(service.kind, &Key::new("default", "web"), world.now);
    assert_eq!(world.scores(replica.clone(), "PodTopologySpread"), unspread);
    world.apply(object(
        Kind::REPLICA_SET,
        "web",
        json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}}),
    ));
    assert_eq!(world.scores(replica, "PodTopologySpread"), spread);
}

#[test]
fn a_profile_can_list_its_own_default_constraints() {
    let listed = json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}]);
    let args = json!({"defaultConstraints": listed});
    let fault = try_assemble(json!([{"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}])).err();
    assert!(fault.unwrap().to_string().ends_with("defaultConstraints: needs defaultingType: List"));

    let service =
        object(Kind::core("Service", "services"), "web", json!({"spec": {"selector": {"app": "web"}}}));
    let objects = [zoned("n1", "a"), zoned("n2", "b"), web("old").on("n1"), service];
    let mut world = World::with_args("PodTopologySpread", with(args, "defaultingType", "List"), objects);
    assert_eq!(world.feasible(web("a")), ["n2"]);
    assert_eq!(world.feasible(pod("loner")), ["n1", "n2"]);
}

#[test]
fn the_first_of_a_group_that_keeps_together_starts_anywhere_and_the_rest_follow() {
    let mut world = world([]);
    let member = |name| web(name).near([term(ZONE, "web")]);
    assert_eq!(world.feasible(member("a")), ["n1", "n2", "n3"]);
    assert!(
        world
            .refusal(pod("outsider").near([term(ZONE, "web")]))
            .contains("no node with that label holds any")
    );
    world.apply(member("a").on("n2"));
    assert_eq!(world.feasible(member("b")), ["n1", "n2"]);
}

#[test]
fn only_a_pod_that_matches_every_affinity_term_counts() {
    let fast = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {"tier": "fast"}}});
    let follower = pod("a").near([term(ZONE, "web"), fast]);
    let mut world = world([web("web").on("n3"), pod("fast").label("tier", "fast").on("n3")]);
    assert!(!world.fits(follower.clone()));
    world.apply(web("both").label("tier", "fast").on("n3"));
    assert_eq!(world.feasible(follower), ["n3"]);
}

#[test]
fn anti_affinity_binds_its_holder_and_the_pods_that_it_is_about() {
    let mut world = world([pod("db").label("app", "db").apart(term(ZONE, "web")).on("n1").terminating(30)]);
    assert_eq!(world.feasible(web("a")), ["n3", "n4"]);
    assert_eq!(world.feasible(web("a").namespace("other")).len(), 4);
    assert_eq!(world.feasible(pod("a").apart(term(HOST, "db"))), ["n2", "n3", "n4"]);
    world.delete_pod("db");
    assert_eq!(world.feasible(web("a")).len(), 4);
}

#[test]
fn a_namespace_selector_follows_the_namespaces_labels() {
    let shy = |selector: Value| {
        pod("a").apart(with(term(HOST, "web"), "namespaceSelector", json!({"matchLabels": selector})))
    };
    let mut world = world([web("web").namespace("shop").on("n1")]);
    assert_eq!(world.feasible(shy(json!({"kubernetes.io/metadata.name": "shop"}))).len(), 3);
    assert_eq!(world.feasible(shy(json!({"team": "red"}))).len(), 4);
    world.apply(namespace("shop", "red"));
    assert_eq!(world.feasible(shy(json!({"team": "red"}))).len(), 3);
}

#[test]
fn preferences_of_both_sides_are_scaled_from_the_worst_node_to_the_best() {
    let prefers = |side: &str, weight: u8, term| json!({side: {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}});
    let db = pod("db").label("app", "db").spec("affinity", prefers("podAntiAffinity", 30, term(HOST, "web")));
    let pod = web("a").spec("affinity", prefers("podAffinity", 10, term(ZONE, "db")));
    assert_eq!(world([db.on("n1")]).scores(pod, "InterPodAffinity"), [0.0, 200.0, 132.0, 132.0]);
}

#[test]
fn an_existing_term_takes_effect_while_a_node_has_its_topology_key() {
    let mut terms: Vec<_> = (0..1000).map(|index| term(&format!("key-{index}"), "web")).collect();
    terms.push(term("rack", "web"));
    let holder = pod("theirs").spec("affinity", json!({"podAntiAffinity": {REQUIRED: terms}})).on("n1");
    let mut world = world([holder]);
    assert_eq!(world.feasible(web("a")).len(), 4);
    ["n1", "n2"].into_iter().for_each(|name| world.apply(node(name).label("rack", "r1")));
    assert_eq!(world.feasible(web("a")), ["n3", "n4"]);
    world.apply(node("n2"));
    assert_eq!(world.feasible(web("a")), ["n2", "n3", "n4"]);
}

#[test]
fn the_anti_affinity_of_many_existing_pods_is_reported_in_one_sentence() {
    let objects = (0..50).flat_map(|index| {
        let (name, rule) =
            (format!("n{index}"), json!({"key": format!("k{index}"), "operator": "DoesNotExist"}));
        let term = json!({"topologyKey": HOST, "labelSelector": {"matchExpressions": [rule]}});
        [zoned(&name, "a"), pod(&name).apart(term).on(&name)]
    });
    assert_eq!(
        World::new(objects).refusal(pod("a")),
        "0/50 nodes are available: 50 nodes didn't satisfy existing pods anti-affinity rules: other pods will \
         not share a kubernetes.io/hostname with pods with !k0, pods with !k1, pods with !k10 and 47 more. \
         All nodes: 50 node(s) didn't satisfy existing pods anti-affinity rules."
    );
}

fn random_pod(rng: &mut Rng, name: &str) -> Manifest {
    let pod =
        pod(name).label("app", ["web", "db"][rng.usize(..2)]).namespace(["default", "shop"][rng.usize(..2)]);
    let mut term = term([HOST, ZONE][rng.usize(..2)], ["web", "db"][rng.usize(..2)]);
    if rng.bool() {
        term["namespaceSelector"] = json!({"matchLabels": {"team": "red"}});
    }
    match rng.u8(..7) {
        0 => pod.near([term]),
        1 => pod.apart(term),
        2 => pod.spread(evenly(ZONE)),
        3 => pod.spread(with(evenly(HOST), "whenUnsatisfiable", "ScheduleAnyway")),
        4 => pod
            .spec("affinity", json!({"podAffinity": {PREFERRED: [{"weight": 5, "podAffinityTerm": term}]}})),
        5 => pod.terminating(30),
        _ => pod,
    }
}

#[test]
fn counts_that_were_kept_through_any_history_equal_fresh_ones() {
    let mut refusals = 0;
    for seed in 0..20 {
        let (mut rng, mut world, mut objects) = (Rng::with_seed(seed), World::new([]), BTreeMap::new());
        for delta in 0..80 {
            let (node_name, pod_name) = (format!("n{}", rng.u8(..5)), format!("p{}", rng.u8(..12)));
            let changed = match rng.u8(..8) {
                0 | 1 => zoned(&node_name, ["a", "b", "c"][rng.usize(..3)]),
                2 => namespace("shop", ["red", "blue"][rng.usize(..2)]),
                _ => random_pod(&mut rng, &pod_name).on(&node_name),
            };
            let (kind, key) = (changed.kind, changed.decode().key());
            if rng.u8(..4) == 0 {
                world.planner.delete(kind, &key, world.now);
                objects.remove(&(kind, key));
            } else {
                world.apply(changed.clone());
                objects.insert((kind, key), changed);
            }
            let probe = random_pod(&mut rng, "probe");
            let verdicts = |world: &mut World| -> Vec<_> {
                let nodes = world.explain(probe.clone()).nodes.into_iter();
                nodes.map(|node| (node.name, node.result.ok())).collect()
            };
            let kept = verdicts(&mut world);
            assert_eq!(
                kept,
                verdicts(&mut World::new(objects.values().cloned())),
                "seed {seed}, step {delta}"
            );
            refusals += kept.iter().filter(|(_, result)| result.is_none()).count();
        }
    }
    assert!(refusals > 300, "too easy: {refusals} refusals");
}
