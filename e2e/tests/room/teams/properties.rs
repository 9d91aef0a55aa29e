//! What must hold for any teams. `BERTH_TEAM_SEEDS=0..10000` runs more clusters.

use std::{collections::BTreeSet, ops::Range};

use berth_e2e::{Change, seeds_in};
use berth_engine::Eviction;
use berth_model::Pod;
use fastrand::Rng;
use jiff::SignedDuration;

use super::model::{Team, Workload, World};

const USUAL_SEEDS: Range<u64> = 0..100;
/// Clusters in which evictions once went round in a circle.
const CIRCLES: [u64; 6] = [165, 301, 1394, 1990, 2715, 4260];
/// Several grace periods, and less than the five minutes after which a missed wake-up would be hidden.
const QUIET: SignedDuration = SignedDuration::from_secs(100);

/// Lets the engine come to rest, and checks each thing that it does. Returns how many pods were reclaimed.
fn settle(world: &mut World, seed: u64) -> usize {
    let has_priorities = world.workloads.iter().any(|it| it.priority > 0);
    let (mut evicted, mut victims, mut reclaims) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    while let Some(change) = world.cluster.next_change(world.cluster.now + QUIET) {
        let bound = world.pods(true);
        match change {
            Change::Bound(pod) => {
                println!("{} is bound to {:?}: {:?}", pod.key, pod.node, world.workload(&pod));
                assert!(
                    world.is_within_max(world.workload(&pod).team, &bound, 0),
                    "seed {seed}: a max is passed"
                );
            }
            Change::Evicted(Eviction { victim, beneficiary, cause, .. }) => {
                println!("{} is evicted for {beneficiary:?}: {cause:?}", victim.key);
                let newcomer = world.cluster.planner().cluster().pod(beneficiary.as_ref().unwrap()).unwrap();
                let (newcomer, lost) = (world.workload(newcomer), world.workload(&victim));
                assert!(
                    !world.is_covered(lost.team, newcomer.team, &bound, 0),
                    "seed {seed}: a covered pod is evicted"
                );
                // A victim's replacement may itself preempt by priority, and is then an arrival of its own.
                let is_first =
                    evicted.insert((World::number_of(&victim), beneficiary.filter(|_| has_priorities)));
                assert!(
                    is_first && evicted.len() <= world.workloads.len(),
                    "seed {seed}: a pod is evicted twice"
                );
                reclaims.extend((lost.priority >= newcomer.priority).then_some((newcomer, lost.team, bound)));
                victims.insert(victim.key.clone());
                world.create_pod(World::number_of(&victim));
            }
        }
    }
    for (newcomer, against, bound) in &mut reclaims {
        bound.retain(|pod| !victims.contains(&pod.key));
        let is_owed = world.is_covered(newcomer.team, *against, bound, newcomer.size());
        assert!(is_owed, "seed {seed}: a pod is evicted for fairness alone");
    }
    reclaims.len()
}

/// Whether some order of evictions on the node would let the workload in, each victim a borrower when its turn comes.
/// `before` are the pods that run now.
fn can_reclaim(world: &World, wanted: Workload, node: &str, before: &[Pod], pods: &[Pod]) -> bool {
    world.fits(wanted, node, pods)
        || (0..pods.len()).filter(|&at| pods[at].node.as_deref() == Some(node)).any(|at| {
            let (team, mut others) = (world.workload(&pods[at]).team, pods.to_vec());
            others.remove(at);
            world.is_covered(wanted.team, team, before, wanted.size())
                && !world.is_covered(team, wanted.team, pods, 0)
                && can_reclaim(world, wanted, node, before, &others)
        })
}

fn check_at_rest(world: &World, seed: u64) {
    let bound = world.pods(true);
    for pod in world.pods(false) {
        let (wanted, told) = (world.workload(&pod), pod.scheduled.as_ref().unwrap());
        let is_within_max = world.is_within_max(wanted.team, &bound, wanted.size());
        assert_eq!(told.reason == "Waiting", !is_within_max, "seed {seed}: {} shows {told:?}", pod.key);
        let has_room =
            (0..world.nodes).any(|node| can_reclaim(world, wanted, &format!("n{node}"), &bound, &bound));
        assert!(!(is_within_max && has_room), "seed {seed}: {} is left waiting: {}", pod.key, told.message);
    }
}

#[test]
fn maxes_hold_guarantees_are_kept_and_reclaiming_settles() {
    let mut reclaimed = 0;
    for seed in seeds_in("BERTH_TEAM_SEEDS").unwrap_or(USUAL_SEEDS).chain(CIRCLES) {
        let mut rng = Rng::with_seed(seed);
        let (mut world, top_priority) = (World::random(&mut rng), rng.i32(0..=2));
        println!("seed {seed}: {:?}", world.teams);
        for round in 0..24 {
            match rng.choice(world.pods(true)).filter(|_| rng.u8(..5) == 0) {
                Some(pod) => world.cluster.remove(&pod.key),
                None => {
                    let (cards, quarters) = [(1, 1), (1, 2), (1, 2), (1, 4), (1, 4), (2, 4)][rng.usize(..6)];
                    // The later teams come late, and find their cards lent.
                    let team = rng.usize(..=(round / 4).min(3));
                    world.submit(Workload { team, priority: rng.i32(0..=top_priority), cards, quarters });
                }
            }
            reclaimed += settle(&mut world, seed);
            check_at_rest(&world, seed);
        }
    }
    println!("{reclaimed} pods were reclaimed");
    assert!(reclaimed > 0);
}

#[test]
fn two_teams_that_want_everything_converge_on_their_weights() {
    for seed in seeds_in("BERTH_TEAM_SEEDS").unwrap_or(0..20) {
        let mut rng = Rng::with_seed(seed);
        let (weights, nodes) = ([rng.i64(1..=4), rng.i64(1..=4)], rng.usize(3..=6));
        let mut world = World::new(nodes, weights.map(|weight| Team { weight, ..Team::default() }).into());
        // The first team has the whole cluster, and the older pods in the queue.
        for team in 0..2 {
            (0..3 * nodes).for_each(|_| world.submit(Workload { team, priority: 0, cards: 1, quarters: 4 }));
            assert_eq!(settle(&mut world, seed), 0);
        }
        let mut first = world.pods(true);
        for turn in 0..6 * nodes {
            // Each pod that ends is followed by a new one at once, sooner than refused pods are retried.
            let pod = first.pop().or_else(|| rng.choice(world.pods(true))).unwrap();
            world.cluster.remove(&pod.key);
            world.create_pod(World::number_of(&pod));
            let bound = world.cluster.next_change(world.cluster.now + QUIET);
            assert!(matches!(bound, Some(Change::Bound(_))), "seed {seed}: the card is not given out again");
            let due = (2 * nodes as i64 * weights[0]) as f64 / (weights[0] + weights[1]) as f64;
            let has = world.used(0, &world.pods(true)) as f64 / 4.0;
            assert!(
                turn < 2 * nodes || (has - due).abs() <= 1.0,
                "seed {seed}: {has} cards, and {due} are due"
            );
        }
    }
}
