//! The limits on what pods and nodes write about cards: each is reached, and then passed by one.

use serde_json::{Value, json};

use super::{ALLOCATED, REGISTRATION, ascend, card, container, gpu_node, running, slice, world};
use crate::testing::{Manifest, World, node, pod};

fn names(count: usize) -> String {
    (0..count).map(|at| format!("name-{at},")).collect()
}

#[test]
fn a_list_past_its_limit_is_refused_by_name_in_a_short_message() {
    let mut world = world(&["a"]);
    let mut npu = ascend::chips("Ascend310P", 1, 21527, 8);
    npu.json["metadata"]["name"] = "npu".into();
    world.apply(npu);
    for (pod, key, entry, limit) in [
        (slice("a", 1), "nvidia.com/nouse-gputype", None, 64),
        (slice("a", 1), "nvidia.com/use-gputype", Some("T4,"), 64),
        (slice("a", 1), "nvidia.com/nouse-gpuuuid", None, 1024),
        (slice("a", 1), "nvidia.com/use-gpuuuid", Some("a,"), 1024),
        (slice("a", 1), "nvidia.com/vgpu-mode", Some("hami-core,"), 64),
        (slice("a", 1), "hami.io/node-scheduler-policy", Some("spread,"), 64),
        (slice("a", 1), "hami.io/device-scoring-weights", Some("slot=1,"), 64),
        (ascend::part(1), "hami.io/gpu-scheduler-policy", Some("spread,"), 64),
        (ascend::part(1), "hami.io/no-use-Ascend310P-uuid", None, 1024),
        (ascend::part(1), "hami.io/use-Ascend310P-uuid", Some("U0,"), 1024),
    ] {
        let with =
            |count| pod.clone().annotation(key, &entry.map_or_else(|| names(count), |it| it.repeat(count)));
        assert!(world.fits(with(limit)), "{key}");
        world.refuses(with(limit + 1), &format!("annotation {key} has more than {limit} entries"));
        assert!(world.refusal(with(30_000)).len() < 200, "{key}");
        world.refuses(pod.annotation(key, &"x".repeat(257)), "has an entry of more than 256 bytes");
    }
}

#[test]
fn no_message_repeats_a_long_list_or_value() {
    let mut world = world(&["a"]);
    for (key, value, part) in [
        ("nvidia.com/use-gputype", names(64), "a model name-0 or name-1 or name-2 or 61 more"),
        ("nvidia.com/use-gpuuuid", names(1024), "or 1021 more"),
        ("nvidia.com/numa-bind", "é".repeat(100_000), "éé…"),
    ] {
        let message = world.refusal(slice("a", 1).annotation(key, &value));
        assert!(message.contains(part) && message.len() < 800, "{message}");
    }

    let long = "x".repeat(100_000);
    let vanished: String = (0..1000).map(|at| format!("gone-{at},NVIDIA,1,0:")).collect();
    world.apply(running(slice("x", 1), "n1").annotation(ALLOCATED, &format!("{long},NVIDIA,1,0:;")));
    world.apply(
        running(slice("y", 1), "n1").resource("nvidia.com/gpu", "1000").annotation(ALLOCATED, &vanished),
    );
    let registrations =
        [long.clone(), json!([{"count": long}]).to_string(), json!([{"id": long}]).to_string()];
    for (name, registration) in ["n2", "n3", "n4"].into_iter().zip(registrations) {
        world.apply(node(name).annotation(REGISTRATION, &registration));
    }
    let nodes = world.planner.cluster().nodes().iter();
    let problems: Vec<_> = nodes.flat_map(|node| world.planner.reconcile(node, world.now).problems).collect();
    assert!(problems.len() == 5 && problems.iter().all(|it| it.text.len() < 500), "{problems:?}");
}

#[test]
fn a_pod_has_at_most_128_containers_with_cards_and_1024_cards_in_all() {
    let nine = (0..9).map(|at| card(&at.to_string(), json!({"count": 200})));
    let mut world = World::new([gpu_node("n1", nine)]);
    let with = |containers, cards: u32| {
        let mut container = container("app", 1);
        container["resources"]["limits"]["nvidia.com/gpu"] = cards.into();
        pod("a").spec("containers", vec![container; containers])
    };
    world.refuses(
        with(129, 1),
        "too many containers that ask for nvidia.com/gpu: it has 129; the limit is 128",
    );
    world.refuses(
        with(114, 9),
        "too many nvidia.com/gpu in all its containers: it has 1026; the limit is 1024",
    );
    world.place(with(128, 8));
    assert_eq!(world.report("n1").cards.iter().map(|card| card.booked.memory).sum::<i64>(), 1024);
    assert_eq!(world.problem_kinds("n1"), [""; 0]);
}

#[test]
fn another_schedulers_pod_past_the_limits_is_counted_by_its_record_or_else_as_whole_cards() {
    let theirs = running(slice("old", 1), "n1")
        .spec("schedulerName", "other")
        .spec("initContainers", vec![container("setup", 10); 300])
        .annotation("nvidia.com/nouse-gputype", &names(30_000));
    for (record, booked) in [("b,NVIDIA,10,0:;".repeat(301), [0, 10]), (String::new(), [16000, 0])] {
        let mut world = world(&["a", "b"]);
        world.apply(theirs.clone().annotation(ALLOCATED, &record));
        assert_eq!(Vec::from_iter(world.report("n1").cards.iter().map(|card| card.booked.memory)), booked);
    }
}

#[test]
fn cards_of_more_types_than_packing_tells_apart_still_take_pods() {
    let cards = (0..256).map(|at| card(&at.to_string(), json!({"index": at, "devmem": 1000 + at})));
    let mut world = World::new([gpu_node("n1", cards)]);
    assert_eq!(world.binding(slice("a", 1255), ALLOCATED), "255,NVIDIA,1255,0:;");

    let chip = json!([card("a", Value::Null)]).to_string();
    let with_chip = |node: Manifest, at| node.annotation(&format!("hami.io/node-register-X{at}"), &chip);
    world.apply((0..17).fold(node("n2"), with_chip));
    assert_eq!(world.report("n2").cards.len(), 16);
}
