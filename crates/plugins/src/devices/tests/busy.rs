//! Slices keep off cards whose measured load is high.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{ALLOCATED, card, gpu_node, running, slice};
use crate::{
    load::{CARD_LOAD, format_card_load},
    testing::{Manifest, World},
};

/// Has the cards `NAME-0` and so on.
fn machine(name: &str, cards: usize) -> Manifest {
    gpu_node(name, (0..cards).map(|index| card(&format!("{name}-{index}"), json!({"index": index}))))
}

fn holder(node: &str, index: usize, mib: u32) -> Manifest {
    let record = format!("{node}-{index},NVIDIA,{mib},0:;");
    running(slice(&format!("on-{node}-{index}"), mib), node).annotation(ALLOCATED, &record)
}

/// A reading of one card, written `age` seconds before a new [`World`]'s clock.
fn reading(card: &str, load: f64, age: i64) -> String {
    format_card_load(&[(card.into(), load)], World::new([]).now - SignedDuration::from_secs(age))
}

/// Packing alone puts a slice of 4000 MiB on `a-0`, which it fills.
fn one_node(profiles: Value, annotation: &str) -> World {
    let node = machine("a", 2).annotation(CARD_LOAD, annotation);
    World::with_profiles(profiles, [node, holder("a", 0, 12000), holder("a", 1, 2000)])
}

fn card_of_next(world: &mut World, mib: u32) -> String {
    let record = world.binding(slice("next", mib), ALLOCATED);
    world.delete_pod("next");
    record.split(',').next().unwrap().into()
}

#[test]
fn a_slice_leaves_a_busy_card_until_the_reading_is_stale() {
    let mut world = one_node(json!([]), &reading("a-0", 0.95, 0));
    world.now += SignedDuration::from_secs(479);
    assert_eq!(card_of_next(&mut world, 4000), "a-1");
    world.now += SignedDuration::from_secs(1);
    assert_eq!(card_of_next(&mut world, 4000), "a-0");
}

#[test]
fn a_reading_that_is_low_or_unusable_changes_nothing() {
    let (stale, future) = (reading("a-0", 0.95, 480), reading("a-0", 0.95, -60));
    let (low, impossible) = (reading("a-0", 0.8, 0), reading("a-0", 95.0, 0));
    for text in [&stale, &future, &low, &impossible, &reading("a-0", f64::NAN, 0), "a-0=0.95", ",", ""] {
        assert_eq!(card_of_next(&mut one_node(json!([]), text), 4000), "a-0", "{text}");
    }
}

#[test]
fn a_profile_without_load_aware_ignores_card_load() {
    let profiles = json!([{"plugins": {"score": {"disabled": [{"name": "LoadAware"}]}}}]);
    assert_eq!(card_of_next(&mut one_node(profiles, &reading("a-0", 0.95, 0)), 4000), "a-0");
}

#[test]
fn of_two_like_nodes_the_one_with_a_quiet_card_wins_and_a_busy_card_is_still_used() {
    let mut world = World::new([holder("a", 0, 8000), holder("b", 0, 8000)]);
    for (busy, quiet) in [("a", "b"), ("b", "a")] {
        world.apply(machine(busy, 1).annotation(CARD_LOAD, &reading(&format!("{busy}-0"), 1.0, 0)));
        world.apply(machine(quiet, 1));
        assert_eq!(card_of_next(&mut world, 8000), format!("{quiet}-0"));
    }
    assert_eq!([world.place(slice("first", 8000)), world.place(slice("second", 8000))], ["a", "b"]);
}

#[test]
fn a_card_whose_pods_have_left_is_not_busy() {
    let node = machine("a", 2).annotation(CARD_LOAD, &reading("a-0", 1.0, 0));
    assert_eq!(card_of_next(&mut World::new([node]), 4000), "a-0");
}
