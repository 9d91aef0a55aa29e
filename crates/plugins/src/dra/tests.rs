//! Decisions on clusters with claims. The writes are tested against a real server, in `e2e/tests/claims`.

use berth_engine::{Decision, Plan, Preemption};
use berth_model::{Key, Kind};
use serde_json::{Value, json};

use super::objects::{CLAIM, CLASS, FINALIZER, SLICE, TAINT_RULE};
use crate::testing::{Manifest, World, node, object, pod};

const DRIVER: &str = "gpu.example.com";

fn cluster_wide(kind: Kind, name: &str) -> Manifest {
    object(kind, name).namespace("")
}

fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression.replace("$a", "device.attributes['gpu.example.com']")}}])
}

fn class() -> Manifest {
    cluster_wide(CLASS, "gpu").spec("selectors", cel("device.driver == 'gpu.example.com'"))
}

fn gpu(index: usize) -> Value {
    let attributes =
        json!({"index": {"int": index}, "numa": {"int": index / 2}, "productName": {"string": "A1"}});
    json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": "16Gi"}}})
}

fn with(mut value: Value, key: &str, part: impl Into<Value>) -> Value {
    value[key] = part.into();
    value
}

fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Manifest {
    (cluster_wide(SLICE, node).spec("driver", DRIVER).spec("nodeName", node))
        .spec("pool", json!({"name": node, "generation": 1, "resourceSliceCount": 1}))
        .spec("devices", Value::from_iter(devices))
}

/// The class, and a node `n1`, `n2`, ... for each number of devices.
fn world(sizes: &[usize]) -> World {
    let machines = sizes.iter().enumerate().flat_map(|(at, &size)| {
        let name = format!("n{}", at + 1);
        [node(&name), slice(&name, (0..size).map(gpu))]
    });
    World::new(machines.chain([class()]))
}

fn world_of(slice: Manifest) -> World {
    World::new([node("n1"), class(), slice])
}

fn exactly(count: usize) -> Value {
    json!({"deviceClassName": "gpu", "count": count})
}

fn share(memory: &str) -> Value {
    with(exactly(1), "capacity", json!({"requests": {"memory": memory}}))
}

/// A claim whose requests are named `r0`, `r1`, ...
fn claim(name: &str, requests: impl IntoIterator<Item = Value>) -> Manifest {
    let request = |(at, it): (usize, Value)| json!({"name": format!("r{at}"), if it.is_array() { "firstAvailable" } else { "exactly" }: it});
    object(CLAIM, name)
        .spec("devices", json!({"requests": Value::from_iter(requests.into_iter().enumerate().map(request))}))
}

fn constrained(mut claim: Manifest, kind: &str, attribute: &str) -> Manifest {
    claim.json["spec"]["devices"]["constraints"] = json!([{kind: format!("{DRIVER}/{attribute}")}]);
    claim
}

fn user(name: &str, claims: &[&str]) -> Manifest {
    let entries = claims.iter().map(|claim| json!({"name": claim, "resourceClaimName": claim}));
    pod(name).spec("resourceClaims", Value::from_iter(entries))
}

/// A claim as a scheduler leaves it, with one device of `n1`.
fn allocated(name: &str, device: &str, pods: &[&str]) -> Manifest {
    let on_n1 = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}]);
    let results = json!([{"request": "r0", "driver": DRIVER, "pool": "n1", "device": device}]);
    let mut claim = claim(name, [exactly(1)])
        .status(
            "allocation",
            json!({"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": on_n1}}),
        )
        .status(
            "reservedFor",
            Value::from_iter(pods.iter().map(|pod| json!({"resource": "pods", "name": pod}))),
        );
    claim.json["metadata"]["finalizers"] = json!([FINALIZER]);
    claim
}

impl World {
    fn decide_for(&mut self, pod: Manifest) -> Decision {
        self.apply(pod.clone());
        let seen = self.planner.cluster().pod(&pod.to_pod().key).unwrap().clone();
        let group = self.planner.group_of(&seen);
        self.planner.decide(&group, self.now)
    }

    fn plan_for(&mut self, pod: Manifest) -> Result<Plan, String> {
        match self.decide_for(pod) {
            Decision::Place(plan) => {
                self.planner.assume(&plan, self.now);
                Ok(plan)
            }
            Decision::Refuse(refusal) => Err(refusal.to_string()),
        }
    }

    /// Places a pod of the claim's name. Returns its devices as `<pool>/<device>`, or else its message.
    fn allocate(&mut self, claim: Manifest) -> Result<Vec<String>, String> {
        let name = claim.json["metadata"]["name"].as_str().unwrap().to_owned();
        self.apply(claim);
        let plan = self.plan_for(user(&name, &[&name]))?;
        let devices = plan.placements[0].assignment.claims.values().flatten();
        Ok(devices.map(|device| device[DRIVER.len() + 1..].to_owned()).collect())
    }

    #[track_caller]
    fn assert_refuses(&mut self, claim: Manifest, text: &str) {
        let message = self.allocate(claim).unwrap_err();
        assert!(message.contains(text), "{message}");
    }

    fn victims_of(&mut self, pod: Manifest) -> Vec<String> {
        let Decision::Refuse(refusal) = self.decide_for(pod) else { panic!("it fits") };
        let Some(Preemption::Possible(plan, _)) = refusal.preemption else { return Vec::new() };
        plan.evictions.iter().map(|victim| victim.key.name.to_string()).collect()
    }
}

#[test]
fn small_claims_fill_one_node_and_leave_the_other_whole() {
    let mut world = world(&[4, 4]);
    let devices: Vec<_> =
        (0..4).flat_map(|at| world.allocate(claim(&format!("c{at}"), [exactly(1)])).unwrap()).collect();
    let node = &devices[0][..2];
    assert_eq!(devices, [0, 1, 2, 3].map(|at| format!("{node}/gpu-{at}")));
    assert_eq!(world.allocate(claim("wide", [exactly(4)])).unwrap().len(), 4);
    world.assert_refuses(claim("late", [exactly(1)]), "the most free on one node is 0 of 4");
}

#[test]
fn a_share_goes_to_the_card_that_it_fills_and_is_rounded_by_the_policy() {
    let policy = json!({"default": "16Gi", "validRange": {"min": "2Gi", "step": "2Gi"}});
    let capacity = json!({"memory": {"value": "16Gi", "requestPolicy": policy}});
    let shared =
        |index| with(with(gpu(index), "allowMultipleAllocations", true), "capacity", capacity.clone());
    let mut world = world_of(slice("n1", (0..3).map(shared)));
    for (name, memory, device) in [("a", "10Gi", 0), ("b", "11Gi", 1), ("c", "3Gi", 1), ("d", "1", 0)] {
        assert_eq!(
            world.allocate(claim(name, [share(memory)])).unwrap(),
            [format!("n1/gpu-{device}")],
            "{name}"
        );
    }
    let booked: Vec<_> =
        world.report("n1").cards.iter().map(|card| (card.booked.memory, card.is_idle())).collect();
    assert_eq!(booked, [(12 << 10, false), (16 << 10, false), (0, true)]);
    assert_eq!(world.allocate(claim("whole", [exactly(1)])).unwrap(), ["n1/gpu-2"]);
    world.assert_refuses(claim("e", [share("5Gi")]), "with 6Gi of memory; the most free is 4Gi");
    world.assert_refuses(claim("f", [share("17Gi")]), "the most that one gives is 16Gi");
}

#[test]
fn partitions_share_their_cards_counters_and_leave_the_other_card_whole() {
    let part = |card: usize, name: &str, memory: &str| {
        let consumes =
            json!([{"counterSet": format!("card-{card}"), "counters": {"memory": {"value": memory}}}]);
        json!({"name": format!("{card}-{name}"), "attributes": {"profile": {"string": &name[..4]}}, "consumesCounters": consumes})
    };
    let parts = (0..2)
        .flat_map(|card| [part(card, "full", "8Gi"), part(card, "half0", "4Gi"), part(card, "half1", "4Gi")]);
    let sets =
        (0..2).map(|card| json!({"name": format!("card-{card}"), "counters": {"memory": {"value": "8Gi"}}}));
    let mut world = world_of(slice("n1", parts).spec("sharedCounters", Value::from_iter(sets)));
    let of = |name, profile| {
        claim(name, [with(exactly(1), "selectors", cel(&format!("$a.profile == '{profile}'")))])
    };
    assert_eq!(world.allocate(of("a", "half")).unwrap(), ["n1/0-half0"]);
    let cards = world.report("n1").cards;
    assert_eq!((cards[0].available_memory(), cards[0].holders[0].profile.as_deref()), (4096, Some("half")));
    assert_eq!(world.allocate(of("b", "half")).unwrap(), ["n1/0-half1"]);
    assert_eq!(world.allocate(of("c", "full")).unwrap(), ["n1/1-full"]);
    world.assert_refuses(of("d", "half"), "the most free on one node is 0 of 4");
}

#[test]
fn constraints_make_the_search_go_back() {
    let mut world = world(&[6]);
    world.apply(allocated("other", "gpu-1", &[]));
    let pair = |name, kind| constrained(claim(name, [exactly(1), exactly(1)]), kind, "numa");
    assert_eq!(world.allocate(pair("near", "matchAttribute")).unwrap(), ["n1/gpu-2", "n1/gpu-3"]);
    assert_eq!(world.allocate(pair("apart", "distinctAttribute")).unwrap(), ["n1/gpu-0", "n1/gpu-4"]);
    world.apply(slice("n1", (0..7).map(gpu)));
    world.assert_refuses(
        pair("late", "matchAttribute"),
        "do not meet the constraint matchAttribute: gpu.example.com/numa",
    );
}

#[test]
fn the_node_that_serves_an_earlier_alternative_wins_over_a_tighter_one() {
    let mut world = world(&[1, 8]);
    let choice =
        |name| claim(name, [json!([with(exactly(5), "name", "many"), with(exactly(1), "name", "one")])]);
    assert_eq!(world.allocate(choice("a")).unwrap().len(), 5);
    assert_eq!(world.allocate(choice("b")).unwrap().len(), 1);
}

#[test]
fn all_needs_every_device_free_and_admin_access_takes_none() {
    let all = json!({"deviceClassName": "gpu", "allocationMode": "All"});
    let mut world = world(&[2]);
    assert_eq!(world.allocate(claim("watch", [with(all.clone(), "adminAccess", true)])).unwrap().len(), 2);
    assert_eq!(world.allocate(claim("one", [exactly(1)])).unwrap().len(), 1);
    world.assert_refuses(claim("all", [all.clone()]), "needs 2 devices");
    assert_eq!(world.allocate(claim("again", [with(all, "adminAccess", true)])).unwrap().len(), 2);
}

#[test]
fn a_taint_of_a_slice_or_of_a_rule_needs_a_toleration() {
    let taint = json!({"key": "ecc", "effect": "NoSchedule"});
    let mut world = world_of(slice("n1", [with(gpu(0), "taints", json!([taint])), gpu(1)]));
    world.apply(
        cluster_wide(TAINT_RULE, "r").spec("taint", taint).spec("deviceSelector", json!({"device": "gpu-1"})),
    );
    world.assert_refuses(claim("a", [exactly(1)]), "does not tolerate the taint ecc:NoSchedule");
    assert!(world.report("n1").cards.iter().all(|card| card.blocked_by == Some("device-taint")));
    world.planner.delete(TAINT_RULE, &Key::cluster_wide("r"), world.now);
    assert_eq!(world.allocate(claim("a", [exactly(1)])).unwrap(), ["n1/gpu-1"]);
    let tolerant = with(exactly(1), "tolerations", json!([{"key": "ecc", "operator": "Exists"}]));
    assert_eq!(world.allocate(claim("b", [tolerant])).unwrap(), ["n1/gpu-0"]);
}

#[test]
fn a_device_that_several_nodes_reach_is_given_once_and_its_claim_limits_later_pods() {
    let rack = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]});
    let pool = slice("fabric", [gpu(0)]).spec("nodeName", Value::Null).spec("nodeSelector", rack);
    let mut world =
        World::new([pool, class(), node("n1").label("rack", "a"), node("n2"), node("n3").label("rack", "a")]);
    assert_eq!(world.allocate(claim("a", [exactly(1)])).unwrap(), ["fabric/gpu-0"]);
    assert_eq!(world.feasible(user("second", &["a"])), ["n1", "n3"]);
    world.assert_refuses(claim("b", [exactly(1)]), "0 of 1");
    assert_eq!(world.planner.report_cluster(world.now).cards[0].holders[0].claim.as_deref(), Some("a"));
}

#[test]
fn a_refusal_names_the_claim_the_request_and_the_cause() {
    let selecting = |expression| with(exactly(1), "selectors", cel(expression));
    for (request, text) in [
        (
            exactly(13),
            "needs 13 devices of class gpu for request r0 of claim c; the most that match on one node is 7",
        ),
        (selecting("$a.index > 9"), "none matches device.attributes['gpu.example.com'].index > 9"),
        (selecting("$a.prodcutName == 'A1'"), "no such key: prodcutName"),
        (with(exactly(1), "deviceClassName", "gpus"), "device class gpus does not exist"),
        (with(exactly(1), "allocationMode", "Most"), "the allocationMode Most, which Berth does not support"),
        (exactly(33), "one claim can hold 32"),
    ] {
        world(&[7, 2]).assert_refuses(claim("c", [request]), text);
    }
    let mut world = world(&[1]);
    assert!(world.refusal(user("a", &["c"])).contains(r#"resourceclaim "c" not found"#));
    world.apply(
        slice("n1", [gpu(0)]).spec("pool", json!({"name": "n1", "generation": 2, "resourceSliceCount": 2})),
    );
    world.assert_refuses(claim("c", [exactly(1)]), "has 1 ResourceSlice(s), and its driver announces 2");
    world.apply(cluster_wide(SLICE, &Key::FORBIDDEN.name));
    world.assert_refuses(claim("c", [exactly(1)]), "Berth may not list resourceslices");
}

#[test]
fn a_hopeless_claim_is_refused_by_counting_or_at_the_limit_and_others_go_on() {
    let mut world = world(&[31]);
    world.assert_refuses(
        claim("many", vec![exactly(2); 16]),
        "needs 32 devices in all for claim many; the most free on one node is 31",
    );
    // No two devices are alike under the first constraint, and the second fails only at the last pick.
    let mut hard = constrained(claim("hard", vec![exactly(1); 17]), "distinctAttribute", "numa");
    let constraints = hard.json["spec"]["devices"]["constraints"].as_array_mut().unwrap();
    constraints.push(json!({"distinctAttribute": format!("{DRIVER}/index")}));
    world.assert_refuses(hard, "reached Berth's limit on the work for one pod");
    let costly = cel("lists.range(999).all(a, lists.range(999).all(b, a + b >= 0))");
    world.assert_refuses(claim("costly", [with(exactly(1), "selectors", costly)]), "costs more than");
    assert_eq!(world.allocate(claim("plain", [exactly(1)])).unwrap(), ["n1/gpu-0"]);
}

#[test]
fn a_search_that_spends_its_budget_in_vain_pauses_and_then_goes_on() {
    let mut world = world(&[31; 12]);
    let mut hard = constrained(claim("hard", vec![exactly(1); 17]), "distinctAttribute", "numa");
    let constraints = hard.json["spec"]["devices"]["constraints"].as_array_mut().unwrap();
    constraints.push(json!({"distinctAttribute": format!("{DRIVER}/index")}));
    for _ in 0..2 {
        world.assert_refuses(hard.clone(), "the search goes on shortly");
    }
    world.now += jiff::SignedDuration::from_secs(5);
    world.assert_refuses(hard, "12 cannot allocate all claims (the search was cut off)");
}

#[test]
fn preemption_takes_only_the_holders_of_a_device_that_the_claim_can_use() {
    let mut world = world(&[3]);
    for (claim, device, pods) in
        [("x", "gpu-0", &["a"][..]), ("y", "gpu-1", &["b", "c"]), ("z", "gpu-2", &["d", "high"])]
    {
        world.apply(allocated(claim, device, pods));
        for &name in pods {
            world.apply(user(name, &[claim]).on("n1").spec("priority", if name == "high" { 9 } else { 0 }));
        }
    }
    let mut victims = |expression| {
        world.apply(claim("wanted", [with(exactly(1), "selectors", cel(expression))]));
        world.victims_of(user("urgent", &["wanted"]).spec("priority", 5))
    };
    assert_eq!(victims("true"), ["a"]);
    assert_eq!(victims("$a.index > 0"), ["b", "c"]);
    assert_eq!(victims("$a.index == 2"), [""; 0]);
    assert_eq!(victims("true"), ["a"]);
    // The claim controller has yet to free the device, and nobody else is evicted meanwhile.
    world.delete_pod("a");
    assert_eq!(world.place(user("urgent", &["wanted"]).spec("priority", 5)), "n1");
}

#[test]
fn a_gang_gets_all_its_devices_or_none() {
    let mut world = world(&[2, 1]);
    let mut gang = |name: &str, size: usize| {
        let member = |at: usize| {
            let own = format!("{name}{at}");
            let pod = user(&own, &[&own]).label("pod-group.scheduling.sigs.k8s.io/name", name);
            [
                claim(&own, [exactly(1)]),
                pod.label("pod-group.scheduling.sigs.k8s.io/min-available", &size.to_string()),
            ]
        };
        (0..size).flat_map(member).for_each(|object| world.apply(object));
        world.plan_for(member(0)[1].clone()).map(|plan| plan.placements.len())
    };
    assert!(gang("large", 4).unwrap_err().contains("3 fit"));
    assert_eq!(gang("small", 3), Ok(3));
}

#[test]
fn a_class_serves_an_extended_resource_only_where_the_node_has_none() {
    let mut world = world(&[2]);
    world.apply(node("n2").resource("example.com/gpu", "1"));
    let asking = |name, count| pod(name).resource("example.com/gpu", count);
    assert_eq!(world.feasible(asking("a", "1")), ["n2"]);
    world.apply(class().spec("extendedResourceName", "example.com/gpu"));
    assert_eq!(world.feasible(asking("a", "1")), ["n1", "n2"]);
    assert_eq!(world.place(asking("a", "2")), "n1");
    assert_eq!(world.place(asking("b", "1")), "n2");
    assert!(world.refusal(asking("c", "1")).contains("too few free devices"));
}

#[test]
fn the_first_version_of_the_api_is_read_too() {
    let mut world =
        world_of(slice("n1", [json!({"name": "gpu-0", "basic": {"attributes": {"index": {"int": 7}}}})]));
    let request = json!({"name": "r", "deviceClassName": "gpu", "selectors": cel("$a.index == 7")});
    assert_eq!(
        world.allocate(object(CLAIM, "c").spec("devices", json!({"requests": [request]}))).unwrap(),
        ["n1/gpu-0"]
    );
}

#[test]
fn a_device_in_two_claims_is_a_problem_and_takes_no_pod() {
    let mut world = world(&[2]);
    ["x", "y"].into_iter().for_each(|name| world.apply(allocated(name, "gpu-1", &[])));
    let problems =
        world.planner.reconcile(world.planner.cluster().node_id("n1").unwrap(), world.now).problems;
    assert_eq!(
        problems[0].text,
        "the device gpu.example.com/n1/gpu-1 cannot serve all its claims: default/x, default/y"
    );
    assert!(world.refusal(user("a", &["x"])).contains("another claim was given the device"));
}

#[test]
fn a_claim_that_is_full_takes_only_the_pods_that_it_is_reserved_for() {
    let names: Vec<_> = (0..256).map(|at| format!("p{at}")).collect();
    let mut world = world(&[1]);
    world.apply(allocated("c", "gpu-0", &Vec::from_iter(names.iter().map(String::as_str))));
    assert!(world.refusal(user("a", &["c"])).contains("resourceclaim in use"));
    assert!(world.fits(user("p7", &["c"])));
}

#[test]
fn a_template_is_resolved_through_the_status_to_a_claim_of_the_pods_own() {
    let from_template =
        pod("a").spec("resourceClaims", json!([{"name": "device", "resourceClaimTemplateName": "t"}]));
    let made = |entry| from_template.clone().status("resourceClaimStatuses", json!([entry]));
    let mut world = World::new([node("n1"), allocated("gpu", "gpu-0", &[])]);
    assert!(world.refusal(from_template.clone()).contains("has not been created from its template"));
    assert!(
        world.refusal(made(json!({"name": "device", "resourceClaimName": "gpu"}))).contains("is not owner")
    );
    assert!(world.fits(made(json!({"name": "device"}))));
}

#[test]
fn a_device_that_failed_to_bind_refuses_the_pod_but_another_devices_failure_does_not() {
    let allocation = json!({"devices": {"results": [{"device": "a", "bindingFailureConditions": ["Lost"]}]}});
    let reporting = |device| {
        let devices = json!([{"device": device, "conditions": [{"type": "Lost", "status": "True"}]}]);
        object(CLAIM, "c").status("allocation", allocation.clone()).status("devices", devices)
    };
    let mut world = World::new([node("n1"), reporting("b")]);
    assert!(world.fits(user("p", &["c"])));
    world.apply(reporting("a"));
    assert!(world.refusal(user("p", &["c"])).contains("failed to bind, and reports Lost"));
}

#[test]
fn a_device_that_skips_node_operations_needs_a_node_that_declares_the_feature() {
    let allocation = json!({"devices": {"results": [{"skipNodeOperations": ["NodePrepareResources"]}]}});
    let able = node("n2").status("declaredFeatures", json!(["DRAOptionalNodeOperations"]));
    let mut world = World::new([node("n1"), able, object(CLAIM, "c").status("allocation", allocation)]);
    assert_eq!(world.feasible(user("p", &["c"])), ["n2"]);
}
