use berth_engine::{Decision, EvictionCause, Plan, Preemption, Refusal};
use berth_model::{Key, Kind};
use serde_json::{Value, json};

use super::objects::{ELASTIC_QUOTA, QUEUE};
use crate::{
    gangs::VOLCANO_GROUP,
    testing::{Manifest, World, node, object, pod, try_assemble},
};

/// Each team has the namespace of its name.
fn world(teams: Value, objects: impl IntoIterator<Item = Manifest>) -> World {
    let mut teams = teams;
    teams.as_array_mut().unwrap().iter_mut().for_each(|team| team["namespaces"] = json!([team["name"]]));
    World::with_args("Teams", json!({"teams": teams}), objects)
}

/// A node whose cards HAMi shares.
fn shared(name: &str, model: &str, cards: usize, memory: u32) -> Manifest {
    let card = |index| json!({"id": format!("{name}-{index}"), "index": index, "count": 10, "devmem": memory, "devcore": 100, "type": model, "health": true});
    let registration = Value::from_iter((0..cards).map(card)).to_string();
    node(name)
        .resource("nvidia.com/gpu", &(10 * cards).to_string())
        .annotation("hami.io/node-nvidia-register", &registration)
}

fn whole(name: &str, cards: usize) -> Manifest {
    node(name).resource("nvidia.com/gpu", &cards.to_string())
}

fn cards(key: &str, count: usize) -> Manifest {
    let (namespace, name) = key.split_once('/').unwrap();
    pod(name).namespace(namespace).resource("nvidia.com/gpu", &count.to_string())
}

fn slice(key: &str, memory: u32) -> Manifest {
    cards(key, 1).resource("nvidia.com/gpumem", &memory.to_string())
}

fn member(pod: Manifest, gang: &str, minimum: usize) -> Manifest {
    pod.label("pod-group.scheduling.sigs.k8s.io/name", gang)
        .label("pod-group.scheduling.sigs.k8s.io/min-available", &minimum.to_string())
}

fn queue(name: &str) -> Manifest {
    object(QUEUE, name).namespace("")
}

fn used(world: &World, team: &str) -> Vec<(String, f64)> {
    let usage = world.planner.team_usage().into_iter().find(|it| it.name == team).unwrap();
    usage.amounts.into_iter().map(|it| (it.name.into(), it.used.value)).collect()
}

fn refusal(world: &mut World, pods: &[Manifest]) -> Refusal {
    pods.iter().for_each(|pod| world.apply(pod.clone()));
    let first = world.planner.cluster().pod(&pods[0].to_pod().key).unwrap().clone();
    let Decision::Refuse(refusal) = world.planner.decide(&world.planner.group_of(&first), world.now) else {
        panic!("it fits")
    };
    refusal
}

fn plan(world: &mut World, pods: &[Manifest]) -> Option<Plan> {
    let Some(Preemption::Possible(plan, _)) = refusal(world, pods).preemption else { return None };
    Some(plan)
}

fn victims(world: &mut World, pods: &[Manifest]) -> Vec<String> {
    let mut names: Vec<_> =
        plan(world, pods).iter().flat_map(|it| &it.evictions).map(|it| it.key.to_string()).collect();
    names.sort();
    names
}

#[test]
fn a_slice_counts_as_its_larger_share_and_a_whole_device_as_one() {
    let max = json!({"cards/a100": 9, "cards/H100, T4": 9, "nvidia.com/gpumem": 90_000, "nvidia.com/gpu": 9});
    let labelled = whole("n2", 4).label("nvidia.com/gpu.product", "NVIDIA-A100-SXM4");
    let mut world =
        world(json!([{"name": "a", "max": max}]), [shared("n1", "Tesla T4", 2, 16_000), labelled]);
    world.place(slice("a/memory", 4000));
    world.place(slice("a/cores", 1600).resource("nvidia.com/gpucores", "50"));
    world.apply(cards("a/of-another-scheduler", 2).spec("schedulerName", "other").on("n2"));
    world.apply(node("n3").resource("huawei.com/Ascend910", "8"));
    world.place(pod("npu").namespace("a").resource("huawei.com/Ascend910", "1"));
    let expected = [
        ("cards", 3.75),
        ("cards/H100, T4", 0.75),
        ("cards/a100", 2.0),
        ("nvidia.com/gpu", 4.0),
        ("nvidia.com/gpumem", 5600.0),
    ];
    assert_eq!(used(&world, "a"), expected.map(|(name, used)| (name.to_owned(), used)));
}

#[test]
fn a_max_says_its_numbers_even_in_a_full_cluster_and_a_parents_holds_too() {
    let teams = json!([{"name": "a", "parent": "p"}, {"name": "b", "parent": "p"}, {"name": "p", "max": {"cards": 2}}]);
    let mut world = world(teams, [whole("n1", 2), cards("a/1", 2).on("n1")]);
    assert_eq!(
        world.refusal(cards("b/2", 1)),
        "0/1 nodes are available: pod would exceed its team's max: the pod needs 1 card; team p has a max of 2, and uses 2."
    );
    world.apply(member(cards("b/g0", 2), "g", 2));
    let refusal = world.refusal(member(cards("b/g1", 2), "g", 2));
    assert!(
        refusal
            .ends_with("gang g would exceed its team's max: the gang needs 4 cards; team p has a max of 2."),
        "{refusal}"
    );
}

#[test]
fn a_max_on_a_model_or_on_the_share_sends_a_pod_to_other_cards() {
    let nodes = || [shared("t4", "Tesla T4", 1, 16_000), shared("a100", "A100", 1, 80_000)];
    for (max, node) in
        [(json!({"cards/A100": 0}), "t4"), (json!({"cards/T4": 0}), "a100"), (json!({"cards": 0.2}), "a100")]
    {
        assert_eq!(world(json!([{"name": "a", "max": max}]), nodes()).place(slice("a/1", 8000)), node);
    }
}

#[test]
fn a_pod_stuck_in_termination_stops_counting_towards_the_max() {
    let with_grace = |seconds| [whole("n1", 2), cards("a/old", 1).on("n1").terminating(seconds)];
    let teams = || json!([{"name": "a", "max": {"cards": 1}}]);
    assert!(!world(teams(), with_grace(-10)).fits(cards("a/new", 1)));
    assert!(world(teams(), with_grace(-100)).fits(cards("a/new", 1)));
}

#[test]
fn at_its_max_a_pod_displaces_its_own_teams_pods_wherever_they_run() {
    let running =
        [cards("a/1", 1).on("n1"), cards("a/2", 1).on("n2"), cards("a/high", 1).spec("priority", 5).on("n2")];
    let objects = [whole("n1", 1), whole("n2", 2), whole("n3", 2), pod("cpu").namespace("a").on("n1")];
    let mut world = world(json!([{"name": "a", "max": {"cards": 3}}]), objects.into_iter().chain(running));
    assert!(victims(&mut world, &[cards("a/peer", 1)]).is_empty());
    assert_eq!(victims(&mut world, &[cards("a/urgent", 2).spec("priority", 1)]), ["a/1", "a/2"]);
}

#[test]
fn reclaiming_takes_from_the_team_that_is_furthest_over_and_ignores_priority() {
    let teams = json!([{"name": "a", "guarantee": {"cards": 2}}, {"name": "b", "guarantee": {"cards": 2}}, {"name": "c"}]);
    let borrower = |key, priority| cards(key, 1).spec("priority", priority).on("n1");
    let running =
        [("b/1", 0), ("b/2", 0), ("b/3", 0), ("c/low", 8), ("c/high", 9)].map(|(key, it)| borrower(key, it));
    let mut world = world(teams, [whole("n1", 5)].into_iter().chain(running));
    let one = plan(&mut world, &[cards("a/one", 1)]).unwrap();
    assert_eq!((one.evictions[0].key.to_string(), one.cause), ("c/low".into(), EvictionCause::Guarantee));
    let refusal = world.refusal(cards("a/three", 3));
    let turn = "It waits its turn for room that is freed: team a is guaranteed 2 cards and uses 0, which leaves no room for 3 more";
    assert!(refusal.contains(turn), "{refusal}");
}

#[test]
fn a_pod_waits_its_turn_only_if_room_can_be_freed_and_its_need_is_that_on_the_nearest_model() {
    let teams = json!([{"name": "a", "guarantee": {"cards": 0}}]);
    let small = shared("small", "T4", 1, 16_000).label("pool", "small");
    let mut world = world(teams, [shared("large", "A100", 1, 40_000), small]);
    let in_pool = |pod: Manifest| pod.spec("nodeSelector", json!({"pool": "small"}));
    world.place(in_pool(slice("a/first", 12_000)));
    let refusal = world.refusal(in_pool(slice("a/second", 8000)));
    assert!(refusal.contains("It waits its turn") && refusal.contains("no room for 0.5 more"), "{refusal}");

    let container = |name| json!({"name": name, "resources": {"limits": {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 9000}}});
    world.planner.delete(Kind::POD, &Key::new("a", "first"), world.now);
    let too_large =
        in_pool(pod("pair").namespace("a")).spec("containers", ["x", "y"].map(container).to_vec());
    let refusal = world.refusal(too_large);
    assert!(refusal.contains("containers together") && !refusal.contains("its turn"), "{refusal}");
}

#[test]
fn a_gang_that_can_never_fit_is_promised_no_turn() {
    let mut world = world(json!([{"name": "a", "guarantee": {"cards": 1}}]), [whole("n1", 2)]);
    let gang = ["a/x", "a/y", "a/z"].map(|key| member(cards(key, 1), "job", 3));
    let refusal = refusal(&mut world, &gang).to_string();
    let remark =
        "It cannot reclaim room: team a is guaranteed 1 card and uses 0, which leaves no room for 3 more";
    assert!(refusal.contains(remark) && !refusal.contains("its turn"), "{refusal}");
}

#[test]
fn a_gang_at_its_teams_max_displaces_nobody_until_all_its_members_exist() {
    let running = ["a/1", "a/2", "a/3"].map(|key| cards(key, 1).on("n1"));
    let mut world =
        world(json!([{"name": "a", "max": {"cards": 3}}]), [whole("n1", 8)].into_iter().chain(running));
    let gang = ["a/x", "a/y", "a/z"].map(|key| member(cards(key, 1).spec("priority", 1), "job", 3));
    assert_eq!(victims(&mut world, &gang[..2]), [""; 0]);
    assert_eq!(victims(&mut world, &gang), ["a/1", "a/2", "a/3"]);
}

#[test]
fn no_priority_takes_a_team_below_its_guarantee() {
    let running = ["a/1", "a/2", "a/3"].map(|key| cards(key, 1).on("n1"));
    let mut world =
        world(json!([{"name": "a", "guarantee": {"cards": 2}}]), [whole("n1", 3)].into_iter().chain(running));
    assert_eq!(victims(&mut world, &[cards("b/one", 1).spec("priority", 9)]).len(), 1);
    let refusal = world.refusal(cards("b/two", 2).spec("priority", 9));
    assert!(
        refusal.ends_with("evicting the pods that priorities and guarantees allow would not make room."),
        "{refusal}"
    );
}

#[test]
fn no_priority_takes_room_that_a_waiting_pod_would_take_back() {
    let mut world = world(
        json!([{"name": "a", "guarantee": {"cards": 1}}]),
        [whole("n1", 2), cards("a/large", 2).on("n1")],
    );
    let urgent = [cards("b/urgent", 2).spec("priority", 9)];
    assert_eq!(victims(&mut world, &urgent), ["a/large"]);
    world.apply(cards("a/small", 1));
    assert!(victims(&mut world, &urgent).is_empty());
}

#[test]
fn under_a_parents_max_a_child_takes_its_guarantee_back_from_its_sibling() {
    let child = |name| json!({"name": name, "parent": "p", "guarantee": {"cards": 1}});
    let teams = json!([child("a"), child("b"), {"name": "p", "max": {"cards": 2}}]);
    let running = ["b/1", "b/2", "outsider/1"].map(|key| cards(key, 1).on("n1"));
    let mut world = world(teams, [whole("n1", 3), whole("n2", 8)].into_iter().chain(running));
    assert_eq!(victims(&mut world, &[cards("a/1", 1)]), ["b/2"]);
    assert!(victims(&mut world, &[cards("a/2", 2)]).is_empty());
}

#[test]
fn a_gang_in_two_teams_reclaims_nothing() {
    let queues = [queue("x").spec("deserved", json!({"cards": 2})), queue("y")];
    let mut world = world(json!([]), [whole("n1", 2), cards("b/1", 2).on("n1")].into_iter().chain(queues));
    let gang = |queues: [&str; 2]| {
        [0, 1].map(|rank| {
            member(cards(&format!("a/{rank}"), 1), "g", 2)
                .annotation("scheduling.volcano.sh/queue-name", queues[rank])
        })
    };
    assert!(victims(&mut world, &gang(["x", "y"])).is_empty());
    assert_eq!(victims(&mut world, &gang(["x", "x"])), ["b/1"]);
}

#[test]
fn a_claim_that_two_pods_share_counts_once_and_covers_both() {
    let of = |name: &str| {
        let watches = World::new([]).planner.watches();
        watches.into_iter().map(|it| it.kind).find(|it| it.name == name).unwrap()
    };
    let slice = object(of("ResourceSlice"), "s")
        .namespace("")
        .spec("driver", "gpu.example.com")
        .spec("nodeName", "n1");
    let slice = slice
        .spec("pool", json!({"name": "n1", "generation": 1, "resourceSliceCount": 1}))
        .spec("devices", json!([{"name": "gpu-0"}]));
    let claim = |namespace| {
        let requests = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]});
        object(of("ResourceClaim"), "c").namespace(namespace).spec("devices", requests)
    };
    let user = |namespace, name| {
        pod(name)
            .namespace(namespace)
            .cpu("4")
            .spec("resourceClaims", json!([{"name": "c", "resourceClaimName": "c"}]))
    };
    let objects = [node("n1"), object(of("DeviceClass"), "gpu").namespace(""), slice, claim("a")];
    let mut world = world(json!([{"name": "a", "guarantee": {"cards": 1}, "max": {"cards": 1}}]), objects);
    world.apply(member(user("a", "0"), "g", 2));
    assert_eq!(world.place(member(user("a", "1"), "g", 2)), "n1");
    assert_eq!(used(&world, "a")[0].1, 1.0);
    assert!(victims(&mut world, &[pod("urgent").cpu("4").spec("priority", 9)]).is_empty());
}

#[test]
fn a_parent_holds_its_children_even_if_it_is_closed_or_in_a_cycle() {
    let child = |name, parent| queue(name).spec("parent", parent);
    let capped = child("x", "y").spec("capability", json!({"cards": 1, "cards/A-100": 1}));
    let objects = [
        whole("n1", 4),
        capped,
        child("y", "x"),
        child("under-x", "x"),
        queue("shut").status("state", "Closed"),
        child("under-shut", "shut"),
    ];
    let mut world = world(json!([]), objects);
    let in_queue = |queue| cards("a/1", 2).annotation("scheduling.volcano.sh/queue-name", queue);
    assert!(world.refusal(in_queue("under-x")).contains("team x has a max of 1"));
    assert!(world.refusal(in_queue("under-shut")).contains("Queue shut is closed"));
    assert!(
        world
            .planner
            .team_problems()
            .contains(&"Queue x: its max of cards/A-100 limits nothing, since no node has any".into())
    );
}

#[test]
fn some_borrowers_are_never_reclaimed() {
    let borrower = || cards("b/1", 1).on("n1");
    for (running, is_reclaimed) in [
        (borrower(), true),
        (borrower().spec("schedulerName", "other"), false),
        (borrower().spec("priority", 2_000_000_000), false),
        (borrower().annotation("scheduling.volcano.sh/queue-name", "fixed"), false),
    ] {
        let objects = [whole("n1", 1), queue("fixed").spec("reclaimable", false), running];
        let mut world = world(json!([{"name": "a", "guarantee": {"cards": 1}}]), objects);
        assert_eq!(plan(&mut world, &[cards("a/1", 1)]).is_some(), is_reclaimed);
    }
}

#[test]
fn a_gang_reclaims_only_if_all_of_it_is_covered_and_a_borrowing_gang_may_go_whole() {
    let teams = json!([{"name": "a", "namespaces": ["a"], "guarantee": {"cards": 2}}, {"name": "b", "namespaces": ["b"], "guarantee": {"cards": 2}}]);
    let plugins = json!([{"name": "Teams", "args": {"teams": teams}}, {"name": "Coscheduling", "args": {"disruptionMode": "All"}}]);
    let gang = |team: &str, size| {
        Vec::from_iter((0..size).map(|rank| member(cards(&format!("{team}/{rank}"), 1), "g", size)))
    };
    let world = || {
        let running = gang("b", 3).into_iter().map(|pod| pod.on("n1"));
        World::with_profiles(json!([{"pluginConfig": plugins}]), [whole("n1", 3)].into_iter().chain(running))
    };
    assert_eq!(victims(&mut world(), &gang("a", 2)), ["b/0", "b/1", "b/2"]);
    assert!(victims(&mut world(), &gang("a", 3)).is_empty());
}

#[test]
fn a_mistake_in_the_arguments_names_its_place() {
    for (teams, fault) in [
        (
            json!([{"name": "a", "parent": "b"}, {"name": "b", "parent": "a"}]),
            "[0].parent: its parents form a cycle (a, b, a)",
        ),
        (
            json!([{"name": "science"}, {"name": "b", "parent": "sciense"}]),
            r#"[1].parent: unknown team "sciense"; did you mean "science"?"#,
        ),
        (
            json!([{"name": "a", "namespaces": ["x"]}, {"name": "b", "namespaces": ["y", "x"]}]),
            "[1].namespaces[1]: the namespace x is in team a already",
        ),
        (
            json!([{"name": "a", "guarantee": {"cards": 3}, "max": {"cards": 2}}]),
            "[0].guarantee.cards: it is above the team's max",
        ),
        (
            json!([{"name": "a", "max": {"card": 2}}]),
            r#"[0].max: unknown resource "card"; did you mean "cards"?"#,
        ),
        (json!([{"name": "a"}, {"name": "a"}]), "[1].name: two teams are called a"),
        (json!([{"name": "a", "weight": 0}]), "[0].weight: it must be 1 or more"),
    ] {
        let profiles = json!([{"pluginConfig": [{"name": "Teams", "args": {"teams": teams}}]}]);
        assert_eq!(
            try_assemble(profiles).err().unwrap().to_string(),
            format!("profiles[0].pluginConfig[0].args.teams{fault}")
        );
    }
}

#[test]
fn a_bad_object_is_reported_and_harms_only_its_own_team() {
    let quota = |namespace: &str| object(ELASTIC_QUOTA, "q").namespace(namespace);
    let objects = [
        whole("n1", 4),
        quota("a").spec("max", json!({"cards": 0})),
        quota("broken").spec("max", json!({"cpu": "lots"})),
        quota("greedy").spec("min", json!({"cards": 9})).spec("max", json!({"cards": 5})),
        queue("x").spec("parent", "y"),
        queue("y").spec("parent", "x"),
    ];
    let mut world = world(json!([{"name": "a"}]), objects);
    let problems = world.planner.team_problems();
    let expected = [
        "ElasticQuota a/q: it does not apply to the namespace a, which team a of the configuration has already",
        "ElasticQuota broken/q: it admits no pod, since it cannot be read: spec.max.cpu: ",
        "ElasticQuota greedy/q: its guarantee of cards is above its max, and counts as the max",
        "Queue x: its parents form a cycle (x, y, x), so it counts as having none",
        "Queue y: its parents form a cycle (y, x, y), so it counts as having none",
        "ElasticQuota greedy/q: the guarantees come to 5 cards, and the cluster has 4, so not all can be kept",
    ];
    assert!(
        problems.len() == 6 && problems.iter().zip(expected).all(|(it, start)| it.starts_with(start)),
        "{problems:#?}"
    );
    assert!(world.refusal(cards("broken/1", 1)).contains("ElasticQuota broken/q could not be read"));
    assert!(world.fits(cards("a/1", 1)) && world.fits(cards("other/1", 1)));
}

#[test]
fn a_pod_group_names_the_queue_before_the_pod_does_and_may_come_later() {
    let named = |pod: Manifest, queue: &str| pod.annotation("scheduling.volcano.sh/queue-name", queue);
    let running = named(cards("default/1", 1), "x").annotation("scheduling.k8s.io/group-name", "g").on("n1");
    let mut world = world(json!([]), [whole("n1", 4), queue("x"), queue("night"), running]);
    assert_eq!(used(&world, "x")[0].1, 1.0);
    world.apply(object(VOLCANO_GROUP, "g").spec("queue", "night"));
    assert_eq!([used(&world, "x")[0].1, used(&world, "night")[0].1], [0.0, 1.0]);
    assert!(world.fits(named(cards("default/2", 1), "default")));
    assert!(
        world
            .refusal(named(cards("default/2", 1), "nigth"))
            .contains("Queue nigth does not exist: create it, or name the queue night")
    );
}

#[test]
fn scheduler_plugins_configuration_preempts_and_holds_in_every_profile() {
    let only = json!({"enabled": [{"name": "CapacityScheduling"}], "disabled": [{"name": "*"}]});
    let plugins = json!({"preFilter": {"enabled": [{"name": "CapacityScheduling"}]}, "postFilter": only});
    let quota = object(ELASTIC_QUOTA, "q").namespace("a");
    let quota = quota.spec("min", json!({"nvidia.com/gpu": 1})).spec("max", json!({"nvidia.com/gpu": 1}));
    let objects = [whole("n1", 2), quota, cards("b/1", 2).on("n1")];
    let mut world = World::with_profiles(json!([{"plugins": plugins}, {"schedulerName": "other"}]), objects);
    assert_eq!(victims(&mut world, &[cards("a/1", 1)]), ["b/1"]);
    assert!(world.refusal(cards("a/2", 2).spec("schedulerName", "other")).contains("team a has a max of 1"));
}
