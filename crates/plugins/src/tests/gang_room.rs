//! Gangs that preempt, are preempted and keep to a domain, in each dialect.

use berth_engine::{Decision, Plan, Preemption};
use berth_model::{Key, Kind};
use serde_json::{Value, json};

use crate::testing::{Manifest, World, node, object, pod};

const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kai.scheduler/topology-preferred-placement";

fn member(name: &str, minimum: usize) -> Manifest {
    let gang = name.split('-').next().unwrap();
    let pod = pod(name).cpu("8").annotation("gang.scheduling.koordinator.sh/name", gang);
    pod.annotation("gang.scheduling.koordinator.sh/min-available", &minimum.to_string())
}

fn job(size: usize, edit: impl Fn(Manifest) -> Manifest) -> impl Iterator<Item = Manifest> {
    (0..size).map(move |rank| edit(member(&format!("job-{rank}"), size)))
}

fn urgent(pod: Manifest) -> Manifest {
    pod.spec("priority", 100)
}

/// Each node is in the rack that its first letter names.
fn nodes(names: &str) -> impl Iterator<Item = Manifest> {
    names.split(' ').map(|name| node(name).label("rack", &name[..1]))
}

/// The plan for `job-0`, with evictions or without, or else its message.
pub(super) fn plan(world: &mut World) -> Result<Plan, String> {
    let first = world.planner.cluster().pod(&Key::new("default", "job-0")).unwrap().clone();
    match world.planner.decide(&world.planner.group_of(&first), world.now) {
        Decision::Place(plan) => Ok(plan),
        Decision::Refuse(refusal) => match &refusal.preemption {
            Some(Preemption::Possible(plan, _)) => Ok(plan.clone()),
            _ => Err(refusal.to_string()),
        },
    }
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.join(" ")
}

pub(super) fn victims(world: &mut World) -> String {
    sorted(plan(world).unwrap().evictions.iter().map(|pod| pod.key.name.as_str()))
}

fn racks(world: &mut World) -> String {
    sorted(plan(world).unwrap().placements.iter().map(|placed| &placed.node_name[..1]))
}

#[test]
fn a_gang_preempts_with_its_lowest_priority_and_not_at_all_if_one_member_never_does() {
    let running = [pod("low").cpu("8").on("a1"), pod("mid").cpu("8").on("a2").spec("priority", 50)];
    let mut world = World::new(nodes("a1 a2").chain(running).chain(job(2, urgent)));
    assert_eq!(victims(&mut world), "low mid");
    world.apply(member("job-1", 2).spec("priority", 50));
    assert!(plan(&mut world).unwrap_err().ends_with("whose eviction makes room for the whole gang."));
    world.apply(urgent(member("job-1", 2)).spec("preemptionPolicy", "Never"));
    assert!(plan(&mut world).unwrap_err().ends_with("preemptionPolicy=Never."));
}

#[test]
fn a_started_gang_preempts_only_for_all_that_it_lacks() {
    let running =
        [pod("x").cpu("8").on("a1"), pod("y").cpu("8").on("a2"), urgent(member("job-2", 3)).on("a3")];
    let mut world = World::new(nodes("a1 a2 a3").chain(running).chain([urgent(member("job-0", 3))]));
    assert!(plan(&mut world).is_err());
    world.apply(urgent(member("job-1", 3)));
    assert_eq!(victims(&mut world), "x y");
}

#[test]
fn pods_outside_gangs_go_first_and_then_as_few_gangs_as_possible_are_broken() {
    let running = [("p-0", "a1"), ("q-0", "a2"), ("p-1", "a3"), ("q-1", "a4")]
        .map(|(name, node)| member(name, 2).on(node));
    let lone = pod("lone").cpu("8").on("a5").spec("priority", 50);
    let mut world = World::new(nodes("a1 a2 a3 a4 a5").chain(running).chain([lone]).chain(job(3, urgent)));
    let taken = victims(&mut world);
    assert!(["lone p-0 p-1", "lone q-0 q-1"].contains(&taken.as_str()), "{taken}");
}

#[test]
fn under_disruption_mode_all_a_gang_goes_whole_or_stays() {
    let objects = || {
        nodes("a1 a2").chain([
            member("p-0", 2).on("a1"),
            member("p-1", 2).on("a2"),
            urgent(pod("job-0").cpu("8")),
        ])
    };
    assert_eq!(victims(&mut World::new(objects())).len(), "p-0".len());
    let mut world = World::with_args("Coscheduling", json!({"disruptionMode": "All"}), objects());
    assert_eq!(victims(&mut world), "p-0 p-1");
    world.apply(urgent(member("p-1", 2)).on("a2"));
    assert!(plan(&mut world).is_err());
}

#[test]
fn a_pod_is_no_victim_until_it_has_run_for_the_minimum() {
    let mut world = World::with_args("DefaultPreemption", json!({"minRuntimeSeconds": 60}), nodes("a1"));
    world.apply(pod("young").cpu("8").on("a1").status("startTime", world.now.to_string()));
    world.apply(urgent(pod("job-0").cpu("8")));
    assert!(plan(&mut world).is_err());
    world.now += jiff::SignedDuration::from_secs(60);
    assert_eq!(victims(&mut world), "young");
}

#[test]
fn a_gang_takes_the_smallest_domain_that_holds_it_or_else_the_fewest() {
    let world = |size, key: &str| {
        World::new(nodes("a1 a2 b1 b2 b3 c1 c2 c3 c4").chain(job(size, |it| it.annotation(key, "rack"))))
    };
    for key in [REQUIRED, PREFERRED] {
        assert_eq!([2, 3, 4].map(|size| racks(&mut world(size, key))), ["a a", "b b b", "c c c c"]);
    }
    assert_eq!(racks(&mut world(6, PREFERRED)), "a a c c c c");
    let message = plan(&mut world(5, REQUIRED)).unwrap_err();
    assert!(message.contains("5 exist and 4 fit in its best domain, rack=c"), "{message}");
}

#[test]
fn a_replacement_joins_its_gangs_domain_and_a_gang_preempts_within_one() {
    for key in [REQUIRED, PREFERRED] {
        let members = [member("job-0", 2), member("job-1", 2).on("b1")].map(|it| it.annotation(key, "rack"));
        let mut world = World::new(nodes("a1 a2 b1 b2 c1").chain(members));
        assert_eq!(racks(&mut world), "b");
        world.apply(pod("other").cpu("8").on("b2"));
        assert_eq!(plan(&mut world).is_ok(), key == PREFERRED);
    }
    let running = [("x", "a1"), ("y", "a2"), ("z", "b1")].map(|(name, node)| pod(name).cpu("8").on(node));
    let gang = job(2, |it| urgent(it).annotation(REQUIRED, "rack"));
    assert_eq!(victims(&mut World::new(nodes("a1 a2 b1 b2 c1").chain(running).chain(gang))), "z");
}

fn group(world: &World, (group, kind): (&str, &str), spec: Value) -> Manifest {
    let is_it = |it: &Kind| (it.group, it.name) == (group, kind);
    let mut group =
        object(world.planner.watches().into_iter().map(|watch| watch.kind).find(is_it).unwrap(), "job");
    group.json["spec"] = spec;
    group
}

#[test]
fn upstreams_and_volcanos_groups_give_the_minimum_and_their_other_hard_rules_are_refused_by_name() {
    let (volcano, upstream) = (("scheduling.volcano.sh", "PodGroup"), ("scheduling.k8s.io", "PodGroup"));
    let in_volcano: fn(Manifest) -> Manifest = |pod| pod.annotation("scheduling.k8s.io/group-name", "job");
    let in_upstream: fn(Manifest) -> Manifest =
        |pod| pod.spec("schedulingGroup", json!({"podGroupName": "job"}));
    let in_workload: fn(Manifest) -> Manifest =
        |pod| pod.spec("workloadRef", json!({"name": "job", "podGroup": "ranks"}));
    let gang = |count| json!({"gang": {"minCount": count}});
    let in_one_rack = json!({"topology": [{"key": "rack"}]});
    for (kind, join, spec, outcome) in [
        (volcano, in_volcano, json!({"minMember": 3}), "needs 3 members; 2 exist"),
        (volcano, in_volcano, json!({"minMember": 2, "minTaskMember": {"ps": 1}}), "needs 1 of the role ps"),
        (volcano, in_volcano, json!({"minMember": 2, "networkTopology": {"mode": "soft"}}), "a b"),
        (volcano, in_volcano, json!({"minMember": 2, "networkTopology": {}}), "uses a hard networkTopology"),
        (volcano, in_volcano, json!({"minMember": 2, "subGroupPolicy": [{}]}), "uses subGroupPolicy"),
        (upstream, in_upstream, json!({"schedulingPolicy": gang(3)}), "needs 3 members; 2 exist"),
        (upstream, in_upstream, json!({"schedulingPolicy": {"basic": {}}}), "a b"),
        (
            upstream,
            in_upstream,
            json!({"schedulingPolicy": gang(2), "schedulingConstraints": in_one_rack}),
            "1 fits in its best",
        ),
        (
            upstream,
            in_upstream,
            json!({"parentCompositePodGroupName": "x"}),
            "uses parentCompositePodGroupName",
        ),
        (
            (upstream.0, "Workload"),
            in_workload,
            json!({"podGroups": [{"name": "ranks", "policy": gang(3)}]}),
            "needs 3",
        ),
    ] {
        let mut world =
            World::new(nodes("a1 b1").chain(["job-0", "job-1"].map(|name| join(pod(name).cpu("8")))));
        assert!(plan(&mut world).unwrap_err().contains(&format!("waits for its {} job", kind.1)));
        world.apply(group(&world, kind, spec));
        let found = plan(&mut world).err().unwrap_or_else(|| racks(&mut world));
        assert!(found.contains(outcome), "{found}");
    }
}

#[test]
fn an_upstream_group_may_ask_to_be_evicted_whole_in_either_spelling() {
    for mode in [json!("PodGroup"), json!({"all": {}})] {
        let running = [("x", "a1"), ("y", "a2")].map(|(name, node)| {
            pod(name).cpu("8").on(node).spec("schedulingGroup", json!({"podGroupName": "job"}))
        });
        let mut world = World::new(nodes("a1 a2").chain(running).chain([urgent(pod("job-0").cpu("8"))]));
        let spec = json!({"schedulingPolicy": {"gang": {"minCount": 2}}, "disruptionMode": mode});
        world.apply(group(&world, ("scheduling.k8s.io", "PodGroup"), spec));
        assert_eq!(victims(&mut world), "x y");
    }
}
