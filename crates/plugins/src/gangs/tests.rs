use berth_engine::Decision;
use serde_json::json;

use super::{
    dialects::{GROUP_LABEL, NAME_LABELS},
    *,
};
use crate::testing::{Manifest, World, node, object, pod, try_assemble};
use crate::tests::live::Live;

fn member(name: &str, minimum: u32) -> Manifest {
    pod(name).label(NAME_LABELS[0], "job").label(MINIMUM_LABELS[0], &minimum.to_string())
}

fn owned(mut pod: Manifest, job: &str) -> Manifest {
    pod.json["metadata"]["ownerReferences"] = json!([{"kind": "Job", "name": job, "controller": true}]);
    pod
}

/// Decides the gang of pod `a`. Returns each placed member as `name@node`, or the gang's refusal.
fn placements(objects: impl IntoIterator<Item = Manifest>) -> Result<Vec<String>, String> {
    let World { mut planner, now } = World::new(objects);
    let first = planner.cluster().pod(&Key::new("default", "a")).unwrap().clone();
    let decision = planner.decide(&planner.group_of(&first), now);
    assert!(
        planner
            .cluster()
            .pods()
            .all(|pod| pod.node.is_some() || planner.cluster().placement(&pod.key).is_none())
    );
    match decision {
        Decision::Place(plan) => {
            Ok(plan.placements.iter().map(|it| format!("{}@{}", it.pod.key.name, it.node_name)).collect())
        }
        Decision::Refuse(refusal) => Err(refusal.to_string()),
    }
}

#[test]
fn a_refusal_says_how_many_exist_how_many_fit_and_what_is_short() {
    let gang = |names: &[&str]| {
        placements(names.iter().map(|name| member(name, 3).cpu("3")).chain([node("n1")])).unwrap_err()
    };
    assert_eq!(
        gang(&["a", "b"]),
        "0/1 nodes are available: gang job waits for more members: the gang needs 3 members; 2 exist and 2 fit."
    );
    assert_eq!(
        gang(&["a", "b", "c"]),
        "0/1 nodes are available: gang job does not fit as a whole: the gang needs 3 members; 3 exist and 2 fit, \
         and for c beside those: the pod needs 3 cpu; the most free is 2 (nearest: n1)."
    );
}

#[test]
fn only_the_minimum_must_fit() {
    let gang = ["a", "b", "c"].map(|name| member(name, 2).cpu("4"));
    assert_eq!(placements(gang.into_iter().chain([node("n1")])).unwrap(), ["a@n1", "b@n1"]);
    let uneven = [member("a", 2).cpu("8"), member("b", 2).cpu("1"), member("c", 2).cpu("1"), node("n1")];
    assert_eq!(placements(uneven).unwrap(), ["b@n1", "c@n1"]);
}

#[test]
fn a_small_member_does_not_take_the_only_node_of_a_large_one() {
    let objects = [member("a", 2).cpu("1"), member("b", 2).cpu("8"), node("large"), node("small").cpu("1")];
    assert_eq!(placements(objects).unwrap(), ["a@small", "b@large"]);
}

#[test]
fn members_see_each_other_in_their_affinity() {
    let rule = |kind: &str, app: &str| {
        let term = json!({"topologyKey": "host", "labelSelector": {"matchLabels": {"app": app}}});
        json!({kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    };
    let nodes = || [node("n1").label("host", "n1"), node("n2").label("host", "n2").cpu("1")];
    let follower = member("a", 2).spec("affinity", rule("podAffinity", "head"));
    let head = member("b", 2).label("app", "head").cpu("2");
    assert_eq!(placements(nodes().into_iter().chain([follower, head])).unwrap(), ["a@n1", "b@n1"]);

    let loner = |name| member(name, 3).label("app", "x").spec("affinity", rule("podAntiAffinity", "x"));
    let message = placements(nodes().into_iter().chain(["a", "b", "c"].map(loner))).unwrap_err();
    assert!(message.contains("3 exist and 2 fit") && message.contains("may not share a host"), "{message}");
}

#[test]
fn no_placement_depends_on_a_member_that_was_left_out() {
    let in_zone = |name, zone| member(name, 3).spec("nodeSelector", json!({"zone": zone}));
    let spreading = |pod: Manifest, key: &str| {
        let rule = json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule",
            "nodeAffinityPolicy": "Ignore", "labelSelector": {"matchLabels": {key: "1"}}});
        pod.spec("topologySpreadConstraints", json!([rule]))
    };
    // Once `c` is placed, `a` fits only if `b` is in the other zone. Once `d` is placed, `b` no longer fits there.
    let message = placements([
        node("n1").label("zone", "1"),
        node("n2").label("zone", "2"),
        spreading(in_zone("a", "1").label("x", "1"), "x"),
        spreading(in_zone("b", "2").label("x", "1").label("y", "1"), "y"),
        in_zone("c", "1").label("x", "1"),
        in_zone("d", "2").label("y", "1"),
    ]);
    assert!(message.as_ref().is_err_and(|it| it.contains("4 exist and 2 fit")), "{message:?}");
}

#[test]
fn gated_terminating_and_foreign_pods_do_not_make_a_gang_complete() {
    for other in [
        member("b", 2).spec("schedulingGates", json!([{"name": "quota"}])),
        member("b", 2).terminating(30),
        member("b", 2).namespace("other"),
        member("b", 2).spec("schedulerName", "default-scheduler"),
        member("b", 2).on("n1").terminating(30),
        member("b", 2).on("n1").status("phase", "Failed"),
    ] {
        let message = placements([node("n1"), member("a", 2), other.clone()]).unwrap_err();
        assert!(message.contains("1 exists and 1 fits"), "{other:?}: {message}");
    }
}

#[test]
fn a_replacement_binds_alone_but_a_new_run_under_an_old_name_does_not() {
    let done = |name| owned(member(name, 3), "first").on("n1").status("phase", "Succeeded");
    let binds = |others: Vec<Manifest>, job| {
        World::new(others.into_iter().chain([node("n1")])).try_place(owned(member("new", 3), job)).is_ok()
    };
    assert!(binds(vec![member("a", 3).on("n1")], "first"));
    assert!(binds(vec![done("a"), done("b")], "first"));
    assert!(binds(vec![done("a"), done("b"), done("c")], "first"));
    assert!(!binds(vec![done("a"), done("b"), done("c")], "second"));
    let failed = |name, job| owned(member(name, 3), job).on("n1").status("phase", "Failed");
    assert!(!binds(vec![done("a"), failed("b", "first"), failed("c", "first")], "second"));
    assert!(binds(vec![done("a"), failed("b", "workers")], "workers"));
    assert!(binds(vec![done("a"), done("b")], "leader"));
}

#[test]
fn a_member_of_a_started_gang_says_what_the_gang_lacks() {
    let mut world = World::new([node("n1"), member("a", 3).cpu("8").on("n1")]);
    let message = world.refusal(member("b", 3).cpu("8"));
    assert!(message.contains("(nearest: n1). Its gang job has started and is not whole"), "{message}");
    assert!(message.contains("the gang needs 3 members; 2 exist and 1 is placed."), "{message}");
}

#[test]
fn a_pod_group_gives_the_minimum_and_is_waited_for() {
    let member = |name| pod(name).label(GROUP_LABEL, "job");
    let group = |minimum: serde_json::Value| object(POD_GROUP, "job").spec("minMember", minimum);
    let mut world = World::new([node("n1"), group(json!(1)).namespace("other")]);
    assert!(world.refusal(member("a")).contains("pod waits for its PodGroup job"));
    world.apply(group(json!(-1)));
    assert!(world.refusal(member("a")).contains("could not be read: Berth stopped at spec.minMember"));
    world.apply(group(json!(2)));
    assert!(world.refusal(member("a")).contains("needs 2 members; 1 exist"));
    assert_eq!(world.place(member("b")), "n1");
}

#[test]
fn a_missing_or_invalid_minimum_is_named() {
    let mut world = World::new([node("n1")]);
    let named = pod("a").label(NAME_LABELS[1], "job");
    assert!(world.refusal(named.clone()).ends_with(&format!("the label {}.", MINIMUM_LABELS[1])));
    for value in ["0", "three", "99999999999999999999"] {
        let message = world.refusal(named.clone().label(MINIMUM_LABELS[1], value));
        assert!(message.contains(&format!("has the invalid value {value:?}")), "{message}");
    }
}

#[test]
fn explain_gives_the_gangs_refusal_beside_each_nodes_own_verdict() {
    let explanation = World::new([node("n1"), member("a", 2)]).explain(member("a", 2));
    assert!(explanation.refusal.unwrap().to_string().contains("1 exists and 1 fits"));
    assert!(explanation.nodes[0].result.is_ok());
}

#[test]
fn preemption_prefers_victims_outside_gangs_on_a_node_and_among_nodes() {
    let urgent = |cpu| pod("urgent").cpu(cpu).spec("priority", 100);
    let lone = pod("lone").cpu("4").spec("priority", 50);
    let mut world = World::new([node("n1"), member("a", 1).cpu("4").on("n1"), lone.clone().on("n1")]);
    assert_eq!(world.victims(urgent("4")), ["lone"]);
    assert_eq!(world.victims(urgent("8")), ["a", "lone"]);
    world.apply(node("n2"));
    world.apply(lone.on("n2"));
    assert_eq!(world.victims(urgent("8")), ["lone"]);
}

#[test]
fn the_settings_of_scheduler_plugins_are_one_warning() {
    let with = |args| try_assemble(json!([{"pluginConfig": [{"name": "Coscheduling", "args": args}]}]));
    assert_eq!(with(json!({"permitWaitingTimeSeconds": 10})).unwrap().warnings.len(), 1);
    assert!(with(json!({"holdAfterSeconds": 0})).err().unwrap().to_string().contains("holdAfterSeconds"));
}

fn quota(key: &str, hard: &str) -> Manifest {
    object(RESOURCE_QUOTA, "team").spec("hard", json!({key: hard}))
}

/// Two gangs of four, of which three members each exist.
fn two_partial_gangs() -> impl Iterator<Item = Manifest> {
    let members = ["a", "b", "c", "x", "y", "z"].map(|name| {
        let gang = if name < "x" { "job" } else { "other" };
        let member = member(name, 4).label(NAME_LABELS[0], gang).resource("example.com/gpu", "1");
        let mut member = member.cpu("500m").memory("1Gi");
        member.json["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "100m"});
        member
    });
    members.into_iter().chain([node("n1").resource("example.com/gpu", "8")])
}

#[test]
fn a_quota_with_no_room_for_the_missing_members_is_named_with_the_cure() {
    let message = |quota| placements(two_partial_gangs().chain([quota])).unwrap_err();
    for (key, full, enough) in [
        ("requests.example.com/gpu", "6", "7"),
        ("pods", "6", "7"),
        ("count/pods", "6", "7"),
        ("cpu", "600m", "700m"),
        ("limits.cpu", "3", "3500m"),
        ("requests.memory", "6Gi", "7Gi"),
    ] {
        let expected = format!(
            "3 exist and 3 fit. ResourceQuota team has no room for 1 more like c: {key} is {full}, and {full} are used, \
             waiting pods included. Raise it to {enough}, or"
        );
        for quota in [quota(key, full), quota(key, full).status("used", json!({key: full}))] {
            assert!(message(quota.clone()).contains(&expected), "{}", message(quota));
        }
        assert!(message(quota(key, enough)).ends_with("3 exist and 3 fit."));
    }
    for idle in
        [quota("limits.example.com/gpu", "1"), quota("pods", "1").spec("scopes", json!(["Terminating"]))]
    {
        assert!(message(idle).ends_with("3 exist and 3 fit."));
    }
}

#[test]
fn a_quotas_status_retries_pods_only_when_it_starts_or_stops_blocking_a_gang() {
    let using = |used: u32| quota("pods", "10").status("used", json!({"pods": used}));
    let World { mut planner, now } = World::new(two_partial_gangs().chain([using(6)]));
    let first = planner.cluster().pod(&Key::new("default", "a")).unwrap().clone();
    for (used, retries) in [(9, false), (10, true), (11, false), (9, true)] {
        planner.gang_obstacle(&first);
        assert_eq!(planner.apply_and_check_use(using(used).decode(), now), retries, "{used}");
    }
}

fn affinity(kind: &str, key: &str, role: &str) -> serde_json::Value {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}});
    json!({kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
}

#[test]
fn a_gang_that_must_stay_in_one_rack_finds_the_rack_that_holds_it_whatever_the_names() {
    for set in 0..20 {
        let racks = [("small", 3, "64"), ("other", 3, "32"), ("large", 4, "16")];
        let nodes = racks.into_iter().flat_map(|(rack, count, cpu)| {
            (0..count).map(move |index| {
                node(&format!("{rack}-{set}-{index}"))
                    .label("rack", rack)
                    .cpu(cpu)
                    .resource("example.com/gpu", "8")
            })
        });
        let members = ["a", "b", "c", "d"].map(|name| {
            let pod = member(name, 4).cpu("8").resource("example.com/gpu", "8").label("role", "worker");
            pod.spec("affinity", affinity("podAffinity", "rack", "worker"))
        });
        let placed = placements(nodes.chain(members)).unwrap();
        assert!(placed.len() == 4 && placed.iter().all(|it| it.contains("@large")), "{placed:?}");
    }
}

#[test]
fn a_leader_leaves_the_zone_to_the_workers_that_must_keep_away_from_it() {
    let nodes = [("a1", "a", "64"), ("a2", "a", "64"), ("b1", "b", "8")]
        .map(|(name, zone, cpu)| node(name).label("zone", zone).cpu(cpu).resource("example.com/gpu", "1"));
    let worker = |name| {
        member(name, 3)
            .cpu("1")
            .resource("example.com/gpu", "1")
            .spec("affinity", affinity("podAntiAffinity", "zone", "leader"))
    };
    let leader = member("a", 3).cpu("2").resource("example.com/gpu", "1").label("role", "leader");
    assert_eq!(placements(nodes.into_iter().chain([leader, worker("b"), worker("c")])).unwrap()[0], "a@b1");
}

#[test]
fn a_started_gangs_replacement_goes_before_an_older_pod_of_its_priority_but_not_of_a_higher_one() {
    for (priority, first) in [(0, "replacement"), (1, "lone")] {
        let mut live = Live::new(World::new([]));
        let lone = pod("lone").cpu("8").spec("priority", priority);
        live.apply([lone, member("replacement", 2).cpu("8"), member("running", 2).cpu("8").on("n1")]);
        live.apply([node("n2")]);
        live.wait(1);
        assert_eq!(live.bound, [first]);
    }
}

#[test]
fn room_is_held_in_the_rack_that_can_take_the_whole_gang() {
    let nodes = [("a1", "a"), ("b1", "b"), ("b2", "b")].map(|(name, rack)| node(name).label("rack", rack));
    let jobs = ["b1", "b2"].map(|node| pod(&format!("job-{node}")).cpu("1").on(node));
    let worker = |name| {
        member(name, 2)
            .cpu("8")
            .label("role", "worker")
            .spec("affinity", affinity("podAffinity", "rack", "worker"))
    };
    let mut live = Live::new(World::with_args("Coscheduling", json!({"holdAfterSeconds": 1}), []));
    live.apply(nodes.into_iter().chain(jobs).chain(["a", "b"].map(worker)));
    let mut held: Vec<_> = live.told.into_values().filter_map(|(_, node)| node).collect();
    held.sort();
    assert_eq!(held, ["b1", "b2"]);
}
