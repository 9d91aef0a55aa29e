//! Dynamic MIG on A100 cards of 40 GB: geometries up to HAMi 2.9, and placements from 2.10.

use berth_engine::{CardState, StrandedBy};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{ALLOCATED, card, configuration::config_map, container, gpu_node, running, slice};
use crate::testing::{Manifest, World, pod};

const RESERVATIONS: &str = "hami.io/vgpu-mig-allocations";

/// The chart from 2.8.
const GEOMETRIES: &str = "nvidia: {knownMigGeometries: [{models: [A30], allowedGeometries: []}, {
    models: [A100-SXM4-40GB], allowedGeometries: [
    [{name: 1g.5gb, memory: 5120, core: 14, count: 7}],
    [{name: 1g.5gb, memory: 5120, core: 14, count: 1}, {name: 2g.10gb, memory: 10240, core: 28, count: 3}],
    [{name: 3g.20gb, memory: 20480, core: 42, count: 2}],
    [{name: 7g.40gb, memory: 40960, core: 100, count: 1}]]}]}";

fn old_card(id: &str) -> Value {
    card(id, json!({"mode": "mig", "type": "NVIDIA A100-SXM4-40GB", "devmem": 40960}))
}

fn new_card(id: &str) -> Value {
    let profile = |name, memory, core, size, starts: &[u32]| {
        let placements: Value = starts.iter().map(|start| json!({"start": start, "size": size})).collect();
        json!({"name": name, "memoryMB": memory, "core": core, "placements": placements})
    };
    let mut card = old_card(id);
    card["migProfiles"] = json!([
        profile("7g.40gb", 40320, 100, 8, &[0]),
        profile("1g.5gb", 4864, 15, 1, &[0, 1, 2, 3, 4, 5, 6]),
        profile("2g.10gb", 9984, 29, 2, &[0, 2, 4]),
        profile("3g.20gb", 20096, 43, 4, &[0, 4]),
    ]);
    card
}

fn world(cards: impl IntoIterator<Item = Value>) -> World {
    // The configuration comes last, as it may in a watch.
    World::new([gpu_node("n1", cards), config_map("kube-system", GEOMETRIES)])
}

/// Places the pod, and returns each instance as `card profile@start`.
fn instances(world: &mut World, pod: Manifest) -> Vec<String> {
    let reserved: Vec<Value> = serde_json::from_str(&world.binding(pod, RESERVATIONS)).unwrap();
    let show = |it: &Value| format!("{} {}@{}", it["gpuUUID"], it["profile"], it["placement"]["start"]);
    reserved.iter().map(|it| show(it).replace('"', "")).collect()
}

/// A running pod with an instance of 4864 MiB on card `a`.
fn holder(name: &str, start: u32) -> Manifest {
    let reserved = json!([{"containerIndex": 0, "deviceIndex": 0, "gpuUUID": "a", "profile": "1g.5gb",
        "placement": {"start": start, "size": 1}, "migUUID": "MIG-1", "gpuInstanceID": 9, "computeInstanceID": 0}]);
    let pod = running(slice(name, 4000), "n1").annotation(ALLOCATED, "a,NVIDIA,4864,15:;");
    pod.annotation(RESERVATIONS, &reserved.to_string())
}

#[test]
fn a_card_in_use_keeps_its_geometry_and_each_id_has_the_position() {
    let mut world = world([old_card("a")]);
    let lists = [("p", 8000), ("q", 8000), ("r", 4000), ("s", 4000)]
        .map(|(name, mib)| world.binding(slice(name, mib), ALLOCATED));
    assert_eq!(
        lists,
        [
            "a[1-1],NVIDIA,10240,28:;",
            "a[1-2],NVIDIA,10240,28:;",
            "a[1-0],NVIDIA,5120,14:;",
            "a[1-3],NVIDIA,10240,28:;"
        ]
    );
    assert!(!world.fits(slice("t", 1)));
    ["p", "q", "s"].into_iter().for_each(|name| world.delete_pod(name));
    world.refuses(slice("t", 20000), "no free placement");
    world.delete_pod("r");
    let annotations = world.try_place(slice("t", 20000).annotation(RESERVATIONS, "stale")).unwrap().1;
    assert_eq!(annotations.get(ALLOCATED), Some("a[2-0],NVIDIA,20480,42:;"));
    assert_eq!(annotations.get(RESERVATIONS), Some(""));
}

#[test]
fn a_geometry_without_cores_repeats_those_of_the_request() {
    let config = "nvidia: {knownMigGeometries: [{models: [A100], allowedGeometries: [[
        {name: 2g.10gb, memory: 10240, count: 3}, {name: 1g.5gb, memory: 5120, count: 1}]]}]}";
    let mut world = World::new([config_map("kube-system", config), gpu_node("n1", [old_card("a")])]);
    let asking = |name| slice(name, 4000).resource("nvidia.com/gpucores", "60");
    assert_eq!(world.binding(asking("p"), ALLOCATED), "a[0-3],NVIDIA,5120,60:;");
    assert_eq!(world.binding(asking("q"), ALLOCATED), "a[0-0],NVIDIA,10240,60:;");
    assert_eq!((world.problem_kinds("n1"), world.report("n1").cards[0].available_memory()), (vec![], 10240));
}

#[test]
fn a_card_without_a_geometry_takes_no_pod_and_the_key_is_named() {
    let mut world = World::new([gpu_node("n1", [old_card("a")])]);
    world.refuses(slice("p", 1000), "add their model to knownMigGeometries");
    assert_eq!(world.problem_kinds("n1"), ["unknown_geometry"]);
    world.apply(gpu_node("plain", [card("b", Value::Null)]));
    world.apply(config_map("kube-system", "nvidia: {knownMigGeometries: [{models: 7}]}"));
    assert_eq!(world.problem_kinds("n1"), ["unreadable_registration"]);
    assert_eq!(world.feasible(slice("p", 1000)), ["plain"]);
}

#[test]
fn a_reservation_has_exactly_the_keys_that_the_plugin_expects() {
    let pod = pod("p").spec("initContainers", json!([container("i", 0)]));
    let pod = pod.spec("containers", json!([container("x", 4000), container("y", 0)]));
    let annotations = world([new_card("a")]).try_place(pod).unwrap().1;
    assert_eq!(annotations.get(ALLOCATED), Some(";a,NVIDIA,4864,15:;;"));
    assert_eq!(
        annotations.get(RESERVATIONS).unwrap(),
        r#"[{"containerIndex":1,"deviceIndex":0,"gpuUUID":"a","profile":"1g.5gb","placement":{"start":6,"size":1}}]"#
    );
}

#[test]
fn placements_and_cards_are_chosen_to_leave_the_largest_profiles() {
    let mut world = world([new_card("a"), new_card("b")]);
    let placed = [4000, 4000, 8000, 4000, 40320].map(|mib| {
        let name = format!("p{}", world.planner.cluster().pods().count());
        instances(&mut world, slice(&name, mib)).concat()
    });
    assert_eq!(placed, ["a 1g.5gb@6", "a 1g.5gb@5", "a 2g.10gb@0", "a 1g.5gb@4", "b 7g.40gb@0"]);

    // HAMi would take the highest start, and with it the last placement of a 3g.20gb.
    let mut world = self::world([new_card("a")]);
    world.apply(holder("low", 0));
    assert_eq!(instances(&mut world, slice("p", 4000)), ["a 1g.5gb@1"]);
    assert_eq!(instances(&mut world, slice("q", 20000)), ["a 3g.20gb@4"]);
}

#[test]
fn a_refusal_says_when_the_memory_is_there_but_no_placement_is() {
    let mut world = world([new_card("a")]);
    [holder("x", 0), holder("y", 4)].into_iter().for_each(|pod| world.apply(pod));
    world.refuses(slice("p", 20000), "had the card memory but no free placement");
    world.refuses(slice("p", 20000), "needs 20000 MiB in one instance; the largest that fits has 9984 MiB");
    world.refuses(slice("p", 35000), "needs 35000 MiB on one card; the most free is 9984 MiB");
    world.refuses(slice("p", 41000), "the largest instance has 40320 MiB");

    let report = &world.report("n1").cards[0];
    assert_eq!((report.state, report.available_memory()), (CardState::Mig, 9984));
    assert_eq!(report.holders[0].profile.as_deref(), Some("1g.5gb"));
}

#[test]
fn a_count_is_of_instances_and_their_rounded_cores_overbook_nothing() {
    let mut world = world([new_card("a")]);
    let several = |name, count| slice(name, 4000).resource("nvidia.com/gpu", count);
    world.refuses(several("p", "8"), "needs 8 with 4000 MiB each; the most that fit is 7");
    assert_eq!(instances(&mut world, several("p", "7")).len(), 7);
    assert_eq!(world.problem_kinds("n1"), [""; 0]);
    assert_eq!(world.report("n1").cards[0].stranded_by, Some(StrandedBy::Placements));
}

#[test]
fn a_bare_count_takes_the_whole_card_instance() {
    let whole = pod("p").resource("nvidia.com/gpu", "1");
    assert_eq!(instances(&mut world([new_card("a")]), whole), ["a 7g.40gb@0"]);
}

#[test]
fn containers_are_rearranged_and_an_init_containers_instance_lasts() {
    let sizes = |sizes: &[u32]| {
        Value::from_iter(sizes.iter().enumerate().map(|(at, &mib)| container(&format!("c{at}"), mib)))
    };
    let list = world([old_card("a")]).binding(pod("p").spec("containers", sizes(&[4000, 8000])), ALLOCATED);
    assert_eq!(list, "a[1-0],NVIDIA,5120,14:;a[1-1],NVIDIA,10240,28:;");
    assert!(
        world([new_card("a")]).fits(pod("p").spec("containers", sizes(&[4000, 4000, 4000, 4000, 20000])))
    );

    let mut world = world([new_card("a")]);
    let with_init =
        pod("p").spec("initContainers", json!([container("i", 20000)])).spec("containers", sizes(&[20000]));
    let annotations = world.try_place(with_init.clone()).unwrap().1;
    let started =
        running(with_init, "n1").status("conditions", json!([{"type": "Initialized", "status": "True"}]));
    world.apply(annotations.iter().fold(started, |pod, (key, value)| pod.annotation(key, value)));
    assert!(!world.fits(slice("q", 1)));
}

#[test]
fn a_pod_never_has_both_mig_and_other_cards() {
    let mut world = world([new_card("a"), card("b", Value::Null)]);
    let two = slice("p", 4000).resource("nvidia.com/gpu", "2");
    assert_eq!(world.binding(two, ALLOCATED), "a,NVIDIA,4864,15:a,NVIDIA,4864,15:;");
    assert_eq!(world.binding(slice("q", 4000), ALLOCATED), "b,NVIDIA,4000,0:;");
    let on_mig = slice("r", 4000).annotation("nvidia.com/vgpu-mode", "mig");
    assert_eq!(instances(&mut world, on_mig), ["a 1g.5gb@4"]);
}

#[test]
fn a_doubtful_record_closes_its_card_and_an_unreadable_one_the_node() {
    let listing = |list| running(slice("bad", 4000), "n1").annotation(ALLOCATED, list);
    let elsewhere =
        holder("bad", 1).json.to_string().replace(r#"\"a\""#, r#"\"gone\""#).replace("a,NV", "gone,NV");
    for (bad, closes_node) in [
        (listing("a,NVIDIA,4864,15:;"), false),
        (listing("a[0-1],NVIDIA,5120,14:;"), false),
        (holder("bad", 0), false),
        (running(slice("bad", 4000), "n1"), true),
        (holder("bad", 1).annotation(RESERVATIONS, "[{"), true),
        (running(pod("bad"), "n1").annotation(RESERVATIONS, "[{}]"), true),
        (Manifest { json: serde_json::from_str(&elsewhere).unwrap(), ..pod("bad") }, true),
    ] {
        let mut world = world([new_card("a"), new_card("b")]);
        world.apply(holder("a-good", 0));
        world.apply(bad.clone());
        world.refuses(
            slice("p", 4000).annotation("nvidia.com/use-gpuuuid", "a"),
            "cards whose use is unknown",
        );
        assert_eq!(world.fits(slice("p", 4000)), !closes_node, "{}", bad.json);
        assert!(world.problem_kinds("n1").contains(&"unknown_card_use"));
        world.delete_pod("bad");
        assert_eq!(world.problem_kinds("n1"), [""; 0]);
    }
}

#[test]
fn no_two_instances_ever_overlap() {
    for seed in 0..20 {
        let (mut rng, mut world) = (Rng::with_seed(seed), world([new_card("a"), new_card("b")]));
        let mut live = Vec::<(String, Vec<Value>)>::new();
        for name in (0..30).map(|number| format!("p{number}")) {
            let mib = [4000, 4000, 9000, 20000, 40000][rng.usize(..5)];
            match world.try_place(slice(&name, mib).resource("nvidia.com/gpu", ["1", "2"][rng.usize(..2)])) {
                Ok((_, it)) => {
                    live.push((name, serde_json::from_str(it.get(RESERVATIONS).unwrap()).unwrap()))
                }
                Err(_) => world.delete_pod(&live.swap_remove(rng.usize(..live.len())).0),
            }
            let parts = |it: &Value| {
                let [start, size] = ["start", "size"].map(|key| it["placement"][key].as_u64().unwrap());
                (start..start + size).map(|part| format!("{} {part}", it["gpuUUID"])).collect::<Vec<_>>()
            };
            let mut taken: Vec<_> = live.iter().flat_map(|(_, reserved)| reserved).flat_map(parts).collect();
            taken.sort();
            assert!(taken.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}: {taken:?}");
        }
    }
}
