use std::collections::BTreeMap;

use berth_model::{Key, Kind, tree};
use fastrand::Rng;
use serde_json::json;

use crate::{
    ProfileConfig, assemble,
    load::{
        policy::{CPU_MEAN, HOT_VALUE, MEMORY_MEAN},
        testing::{ago, machine, policy},
    },
    testing::{Manifest, World, pod, try_assemble},
};

const HOUR: i64 = 3600;

fn at(name: &str, cpu: f64) -> Manifest {
    machine(name).reading(CPU_MEAN, cpu, 0)
}

/// Each node's LoadAware score without its weight, to two decimals.
fn scores(world: &mut World) -> Vec<f64> {
    world
        .scores(pod("probe"), "LoadAware")
        .iter()
        .map(|score| (score / 3.0 * 100.0).round() / 100.0)
        .collect()
}

fn problems(world: &World, node: &str) -> Vec<&'static str> {
    let node = world.planner.cluster().node_id(node).unwrap();
    world.planner.reconcile(node, world.now).problems.iter().map(|problem| problem.kind).collect()
}

#[test]
fn the_score_is_cranes_before_crane_drops_the_fraction() {
    let windows = [("avg_5m", 0.32, 0.47), ("max_avg_1h", 0.41, 0.50), ("max_avg_1d", 0.55, 0.58)];
    let node = windows.into_iter().fold(machine("n1"), |node, (window, cpu, memory)| {
        node.reading(&format!("cpu_usage_{window}"), cpu, 0).reading(
            &format!("mem_usage_{window}"),
            memory,
            0,
        )
    });
    let mut world = World::new([node.reading(HOT_VALUE, 3.0, 0), pod("old").cpu("2").bound("n1", 1)]);
    assert_eq!(scores(&mut world), [20.2]);
    assert_eq!(world.remarks("n1"), "");
}

#[test]
fn a_cluster_without_load_data_gets_no_score_remark_or_problem() {
    let mut world = World::new([machine("n1")]);
    assert_eq!((scores(&mut world), world.remarks("n1")), (vec![0.0], String::new()));
    assert!(problems(&world, "n1").is_empty());
}

#[test]
fn a_refusal_gives_the_metric_its_parts_and_its_limit() {
    let mut world = World::new([at("n1", 0.5), at("n2", 0.9), pod("new").cpu("1").bound("n1", 0)]);
    assert_eq!(
        world.refusal(pod("a").cpu("625m")),
        "0/2 nodes are available: n1, n2 had too high a load of cpu_usage_avg_5m: cpu_usage_avg_5m on n1 \
         is 0.50, plus 0.10 for pods placed since, plus 0.0625 for this pod; the limit is 0.65. \
         All nodes: 2 node(s) had too high a load of cpu_usage_avg_5m."
    );
    assert_eq!(world.place(pod("exactly-at-the-limit").cpu("500m")), "n1");
}

#[test]
fn a_burst_spreads_while_readings_are_frozen_and_stops_at_the_limit() {
    let mut world = World::new([at("n1", 0.1), at("n2", 0.3)]);
    let bound_at: Vec<_> = (0..8).map(|index| world.place(pod(&format!("p{index}")).cpu("1"))).collect();
    assert_eq!(bound_at.iter().filter(|node| *node == "n1").count(), 5);
    assert!(!world.fits(pod("ninth").cpu("1")));
    world.delete_pod("p0");
    assert!(world.fits(pod("ninth").cpu("1")));
}

#[test]
fn a_placement_is_added_to_each_window_that_was_read_before_it() {
    let node = at("n1", 0.1).reading("cpu_usage_max_avg_1h", 0.6, 600);
    let mut world = World::new([node, pod("between").cpu("2").bound("n1", 300)]);
    assert!(world.refusal(pod("a")).contains("max_avg_1h on n1 is 0.60, plus 0.20 for pods placed since;"));
}

#[test]
fn the_hot_value_charges_only_for_placements_that_are_not_added_already() {
    let node = |name, age| machine(name).reading(CPU_MEAN, 0.1, age).reading(HOT_VALUE, 1.0, 0);
    let five = |node| (0..5).map(move |index| pod(&format!("{node}-{index}")).cpu("100m").bound(node, 90));
    let mut world =
        World::new([node("n1", 120), node("n2", 0)].into_iter().chain(five("n1")).chain(five("n2")));
    assert_eq!(scores(&mut world), [85.0, 80.0]);
}

fn member(index: usize, size: usize) -> Manifest {
    pod(&format!("member-{index}"))
        .label("pod-group.scheduling.sigs.k8s.io/name", "job")
        .label("pod-group.scheduling.sigs.k8s.io/min-available", &size.to_string())
}

#[test]
fn a_gang_starts_on_idle_nodes_that_its_requests_would_take_over_the_limit() {
    let members = (0..4).map(|index| member(index, 4).cpu("6"));
    let mut world =
        World::new([at("n1", 0.05).cpu("16"), at("n2", 0.05).cpu("16")].into_iter().chain(members));
    world.place(member(0, 4).cpu("6"));
    assert!(world.planner.cluster().pods().all(|pod| pod.node.is_some()));
    assert!(world.refusal(pod("outsider")).contains("is 0.05, plus 0.75 for pods placed since;"));
}

#[test]
fn a_pod_of_any_size_is_placed_beside_the_daemons() {
    let mut world = World::new([machine("n1").memory("100Gi").reading(MEMORY_MEAN, 0.2, 0)]);
    for size in ["40Gi", "48Gi", "55Gi", "100Gi"] {
        assert!(world.fits(pod("a").memory(size)), "{size}");
    }
    world.place(pod("small").memory("1Gi"));
    assert!(world.fits(pod("a").memory("55Gi")));
}

#[test]
fn estimates_only_delay_and_never_refuse_a_smaller_pod_where_a_larger_one_fits() {
    let (mut delayed, mut started) = (0, 0);
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let (mut bare, mut readings, mut pods) = (Vec::new(), Vec::new(), Vec::new());
        for name in ["n1", "n2", "n3"] {
            bare.push(machine(name).cpu(&rng.u8(8..20).to_string()));
            readings.push(f64::from(rng.u8(..=65)) / 100.0);
            for index in 0..rng.u8(..3) {
                let cpu = format!("{}m", rng.u32(..2500));
                pods.push(pod(&format!("{name}-{index}")).cpu(&cpu).bound(name, rng.i64(1..90)));
            }
        }
        let read = |age| {
            let nodes =
                bare.iter().zip(&readings).map(|(node, &cpu)| node.clone().reading(CPU_MEAN, cpu, age));
            World::new(nodes.chain(pods.clone()))
        };
        let (mut before, mut after) = (read(60), read(0));
        let mut unread = World::new(bare.iter().chain(&pods).cloned());

        let mut for_larger = Vec::new();
        for millis in (0..=20).rev().map(|step| step * 700) {
            let probe = || pod("probe").cpu(&format!("{millis}m"));
            let (feasible, by_requests) = (before.feasible(probe()), unread.feasible(probe()));
            assert!(for_larger.iter().all(|node| feasible.contains(node)), "seed {seed}, {millis}m");
            assert_eq!(after.feasible(probe()), by_requests, "seed {seed}, {millis}m");
            delayed += usize::from(feasible != by_requests);
            for_larger = feasible;
        }

        let (size, cpu) = (rng.usize(2..8), rng.u8(2..8).to_string());
        let [with_readings, without] = [after, unread].map(|mut world| {
            (0..size).for_each(|index| world.apply(member(index, size).cpu(&cpu)));
            world.try_place(member(0, size).cpu(&cpu)).is_ok()
        });
        assert_eq!(with_readings, without, "seed {seed}");
        started += usize::from(without);
    }
    assert!(delayed > 50 && started > 10, "too easy: {delayed} delayed, {started} started");
}

#[test]
fn a_daemon_pod_passes_a_hot_node() {
    let mut daemon = pod("a");
    daemon.json["metadata"]["ownerReferences"] =
        json!([{"kind": "DaemonSet", "name": "d", "controller": true}]);
    assert!(World::new([at("n1", 0.99)]).fits(daemon));
}

#[test]
fn unusable_data_ranks_a_node_in_the_middle_and_is_shown() {
    let with_memory = |node: Manifest| node.reading(MEMORY_MEAN, 0.2, 0);
    for (node, kind, text) in [
        (machine("n2"), "load_missing", "missing: cpu_usage_avg_5m"),
        (machine("n2").annotation(CPU_MEAN, "NaN,2030-01-01T00:00:00Z"), "load_garbled", "garbled: cpu"),
        (machine("n2").reading(CPU_MEAN, 0.95, 480), "load_stale", "stale: cpu"),
        (machine("n2").reading(CPU_MEAN, 0.95, -24 * HOUR), "load_future", "in the future: cpu"),
    ] {
        let mut world = World::new([at("n1", 0.2), node, at("n3", 0.6)].map(with_memory));
        assert_eq!(scores(&mut world), [80.0, 70.0, 60.0], "{kind}");
        assert!(world.remarks("n2").contains(text) && problems(&world, "n2").contains(&kind), "{kind}");
    }
}

#[test]
fn a_reading_expires_five_minutes_after_its_period() {
    let mut world = World::new([at("n1", 0.9)]);
    for (age, fits) in [(0, false), (479, false), (480, true)] {
        world.now = ago(-age);
        assert_eq!(world.fits(pod("a")), fits, "{age}");
    }
}

/// A reading over the limit, written `age` seconds ago on a clock that is `offset` ahead of UTC.
fn hot(name: &str, offset: i64, age: i64) -> Manifest {
    machine(name).reading(CPU_MEAN, 0.9, age - offset)
}

#[test]
fn utc_and_shanghai_are_inferred_from_the_timestamps() {
    let nodes = [hot("utc", 0, 60), hot("shanghai", 8 * HOUR, 60), hot("old", 8 * HOUR, HOUR)];
    let mut world = World::new(nodes);
    assert_eq!(world.feasible(pod("a")), ["old"]);
    // By now a timestamp in Shanghai time would look like a fresh one in UTC.
    world.now = ago(-8 * HOUR);
    assert_eq!(world.feasible(pod("a")), ["old", "shanghai", "utc"]);
}

#[test]
fn any_other_zone_is_learned_from_one_write_seen_live() {
    for offset in [-5 * HOUR, 2 * HOUR, 5 * HOUR + 2700, 13 * HOUR] {
        let mut world = World::new([hot("n1", offset, 180), hot("n2", offset, 100)]);
        assert_eq!(world.feasible(pod("a")), ["n1", "n2"]);
        world.apply(hot("n1", offset, 2));
        assert!(!world.fits(pod("a")), "{offset}");
    }
}

#[test]
fn a_change_that_is_seen_late_or_goes_backwards_teaches_no_zone() {
    for (before, after) in [(2 * HOUR, 1300), (0, HOUR)] {
        let mut world = World::new([hot("n1", 0, before)]);
        world.apply(hot("n1", 0, after));
        assert!(world.fits(pod("a")), "{after}");
    }
}

#[test]
fn a_configured_zone_is_the_only_one() {
    let nodes = [hot("tokyo", 9 * HOUR, 60), hot("utc", 0, 60)];
    let mut world = World::with_args("Dynamic", json!({"timeZone": "Asia/Tokyo"}), nodes);
    world.apply(hot("utc", 0, 0));
    assert_eq!(world.feasible(pod("a")), ["utc"]);
}

#[test]
fn the_policy_comes_from_the_named_path_else_cranes_own() {
    let file = policy(json!({
        "syncPolicy": [{"name": "pressure", "period": "1m"}],
        "predicate": [{"name": "pressure", "maxLimitPercent": 2}, {"name": CPU_MEAN, "maxLimitPecent": 0.1}],
    }));
    for (args, path) in [
        (json!({"policyConfigPath": "mine.yaml"}), "mine.yaml"),
        (json!({}), "/etc/kubernetes/dynamic-scheduler-policy.yaml"),
    ] {
        let profiles = json!([{"pluginConfig": [{"name": "Dynamic", "args": args}]}]);
        let profiles: Vec<ProfileConfig> = tree::read_strictly(&profiles).unwrap();
        let mut world = World::new([]);
        world.planner =
            assemble(&profiles, &|asked| Ok((asked == path).then(|| file.clone()))).unwrap().planner;
        world.apply(at("n1", 0.9).reading("pressure", 1.5, 0));
        world.apply(machine("n2").reading("pressure", 2.5, 0));
        assert_eq!(world.feasible(pod("a")), ["n1"]);
        assert!(world.remarks("n1").contains("no syncPolicy for cpu_usage_avg_5m"));
    }
}

#[test]
fn a_missing_policy_or_unknown_zone_is_refused_with_its_place() {
    for (key, cause) in
        [("policyConfigPath", "Mars does not exist"), ("timeZone", "unknown time zone \"Mars\"")]
    {
        let profiles = json!([{"pluginConfig": [{"name": "Dynamic", "args": {key: "Mars"}}]}]);
        let fault = try_assemble(profiles).err().unwrap().to_string();
        assert!(fault.starts_with(&format!("profiles[0].pluginConfig[0].args.{key}: {cause}")), "{fault}");
    }
}

#[test]
fn after_any_history_the_verdicts_are_those_of_a_fresh_start() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (mut world, mut objects, mut clock) = (World::new([]), BTreeMap::new(), 0);
        for _ in 0..40 {
            clock += rng.i64(0..60);
            world.now = ago(-clock);
            let (node, name) = (format!("n{}", rng.u8(..4)), format!("p{}", rng.u8(..12)));
            let age = rng.i64(0..600) - clock;
            let (kind, key, object) = if rng.bool() {
                let object = machine(&node).reading(CPU_MEAN, rng.f64(), age).reading(HOT_VALUE, 1.0, age);
                (
                    Kind::NODE,
                    Key::cluster_wide(&*node),
                    if rng.u8(..6) == 0 { machine(&node) } else { object },
                )
            } else {
                (Kind::POD, Key::new("default", &*name), pod(&name).cpu("700m").bound(&node, age))
            };
            if rng.u8(..4) == 0 {
                world.planner.delete(kind, &key, world.now);
                objects.remove(&key);
            } else {
                world.apply(object.clone());
                objects.insert(key, object);
            }
            let mut fresh = World::new(objects.values().cloned());
            fresh.now = world.now;
            let verdicts = |world: &mut World| {
                let nodes = world.explain(pod("probe").cpu("1")).nodes.into_iter();
                let verdict = |it: berth_engine::NodeVerdict| {
                    (it.name, (it.result.map(|result| format!("{:.6}", result.score)), it.remarks))
                };
                nodes.map(verdict).collect::<BTreeMap<_, _>>()
            };
            assert_eq!(verdicts(&mut world), verdicts(&mut fresh), "seed {seed}");
        }
    }
}

#[test]
fn a_report_has_each_reading_with_its_limit_and_its_age() {
    let node = machine("n").reading("cpu_usage_avg_5m", 0.4, 20).reading("mem_usage_avg_5m", 0.9, 3000);
    let loads = World::new([node]).report("n").loads;
    let rows: Vec<_> =
        loads.iter().map(|it| (it.metric.as_str(), it.value, it.limit, it.written, it.is_stale)).collect();
    let written = |age| Some(crate::load::testing::ago(age));
    assert_eq!(
        rows,
        [
            ("cpu_usage_avg_5m", 0.4, Some(0.65), written(20), false),
            ("mem_usage_avg_5m", 0.9, Some(0.65), written(3000), true),
        ]
    );
}
