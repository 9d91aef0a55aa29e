//! The search for victims against brute force. `BERTH_ROOM_SEEDS=0..10000` runs more clusters.

use std::collections::BTreeSet;

use berth_e2e::seeds_in;
use berth_engine::{Decision, Placed, Plan, Preemption};
use berth_model::{Key, Kind, Object, tree};
use jiff::Timestamp;
use serde_json::json;

use super::model::{Case, Place, RECORD};

const USUAL_SEEDS: std::ops::Range<u64> = 0..200;
const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);

fn plan_for(case: &Case) -> Option<Plan> {
    let plugins =
        Vec::from_iter(case.is_move.then(|| json!({"name": "Defragment", "args": {"afterSeconds": 0}})));
    let profile = tree::read_strictly(&json!({"pluginConfig": plugins})).unwrap();
    let mut planner = berth_plugins::assemble(&[profile], &|_| Ok(None)).unwrap().planner;
    for object in case.manifests() {
        let kind = if object["kind"] == "Node" { Kind::NODE } else { Kind::POD };
        planner.apply(Object::from_json(kind, &object.to_string()), NOW);
    }
    let first = planner.cluster().pod(&Key::new("default", "w0")).unwrap().clone();
    match planner.decide(&planner.group_of(&first), NOW) {
        Decision::Place(plan) => Some(plan),
        Decision::Refuse(refusal) => match refusal.preemption {
            Some(Preemption::Possible(plan, _)) => Some(plan),
            _ => None,
        },
    }
}

fn position(name: &str) -> usize {
    name[1..2].parse().unwrap()
}

fn place(placed: &Placed) -> Place {
    (position(&placed.node_name), placed.assignment.annotations.get(RECORD).map_or(0, position))
}

/// Returns the plan's victims, once it has been checked against the model.
fn check(case: &Case, plan: &Plan, seed: u64) -> u32 {
    let victims = plan.evictions.iter().map(|pod| 1 << position(&pod.key.name)).sum();
    let mut free = case.free_without(victims);
    let members = plan.placements.iter().map(|it| (case.waiting[position(&it.pod.key.name)], place(it)));
    let moved = plan.moves.iter().map(|it| (case.running[position(&it.pod.key.name)].request, place(&it.to)));
    assert!(members.chain(moved).all(|(request, place)| free.take(request, place)), "seed {seed} overbooks");
    assert!(case.may_take(victims) && plan.placements.len() >= case.minimum, "seed {seed}");
    assert_eq!(plan.moves.len(), if case.is_move { plan.evictions.len() } else { 0 }, "seed {seed}");
    let racks: BTreeSet<_> = plan.placements.iter().map(|it| place(it).0 % 2).collect();
    assert!(!case.needs_one_rack || racks.len() == 1, "seed {seed} spans racks");
    for spared in (0..case.running.len()).filter(|at| victims >> at & 1 == 1) {
        assert!(
            !case.has_room_without(victims ^ 1 << spared),
            "seed {seed} takes r{spared} needlessly: {case:?}"
        );
    }
    victims
}

fn compare(is_move: bool) {
    let seeds = seeds_in("BERTH_ROOM_SEEDS").unwrap_or(USUAL_SEEDS);
    let (mut possible, mut missed, mut victims, mut fewest) = (0, Vec::new(), 0, 0);
    for seed in seeds.clone() {
        let case = Case::new(seed, is_move);
        let (least, taken) = (case.fewest_victims(), plan_for(&case).map(|plan| check(&case, &plan, seed)));
        possible += usize::from(least.is_some_and(|least| least > 0));
        match (least, taken) {
            (Some(least), Some(taken)) => (victims, fewest) = (victims + taken.count_ones(), fewest + least),
            (Some(_), None) => missed.push(seed),
            (None, _) => {}
        }
    }
    let summary = format!(
        "room could be made in {possible}; missed {missed:?}; {victims} victims, and the fewest are {fewest}"
    );
    println!("{summary}");
    assert!(
        possible >= seeds.count() / 10 && 100 * missed.len() <= possible && 10 * victims <= 11 * fewest,
        "{summary}"
    );
}

#[test]
fn a_gang_preempts_wherever_room_can_be_made_with_few_victims_and_no_needless_one() {
    compare(false);
}

#[test]
fn pods_are_moved_wherever_that_makes_room_with_few_moves_and_no_needless_one() {
    compare(true);
}
