//! The rules for messages, on seeded clusters. `BERTH_MESSAGE_SEEDS=0..10000` runs more of them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_e2e::{node, seeds_in};
use berth_engine::{Refusal, WaitVerdict};
use serde_json::{Value, json};

use super::{
    clusters::SeededCluster,
    cures, figures,
    world::{World, is_in_gang, key_of},
};

const USUAL_SEEDS: std::ops::Range<u64> = 0..150;

/// Runs `check` on each refused pod and gang. It returns how many claims it checked, and there must be some.
fn for_each_refusal(check: impl Fn(&SeededCluster, &mut World, &Value, &Refusal) -> usize) {
    let seeds = seeds_in("BERTH_MESSAGE_SEEDS").unwrap_or(USUAL_SEEDS);
    let mut checked = 0;
    for seed in seeds.clone() {
        let cluster = SeededCluster::new(seed);
        let mut world = World::of(&cluster);
        for pod in cluster.pending.chunk_by(|a, b| is_in_gang(a) && is_in_gang(b)).map(|pods| &pods[0]) {
            let Some(refusal) = world.refusal(pod) else { continue };
            checked += catch_unwind(AssertUnwindSafe(|| check(&cluster, &mut world, pod, &refusal)))
                .unwrap_or_else(|_| panic!("seed {seed}: {refusal}\n{pod}"));
        }
    }
    println!("{checked} claims checked on {} clusters", seeds.clone().count());
    assert!(checked >= seeds.count() / 2, "only {checked} claims were made");
}

#[test]
fn a_message_is_short_and_opens_as_explain_does() {
    for_each_refusal(|cluster, world, pod, refusal| {
        let nodes = cluster.objects.iter().filter(|it| it["kind"] == "Node").count();
        let (message, (explained, _)) = (refusal.to_string(), world.explain(pod));
        assert!(message.len() < 1024 && !explained.headline().is_empty());
        assert!(message.starts_with(&format!("0/{nodes} nodes are available: {}", explained.headline())));
        1
    });
}

#[test]
fn every_cure_places_the_pod() {
    for_each_refusal(|cluster, world, pod, _| {
        let remedies = world.explain(pod).1.remedies;
        for remedy in &remedies {
            let mut cured = cluster.clone();
            remedy.changes.iter().for_each(|change| cures::follow(change, pod, &mut cured));
            if let Some(still) = World::of(&cured).refusal(pod) {
                panic!("after {remedy:?}: {still}");
            }
        }
        remedies.len()
    });
}

#[test]
fn never_is_said_only_if_no_departures_help_and_those_that_are_named_do() {
    for_each_refusal(|cluster, world, pod, _| {
        let (diagnosis, mut world) = (world.explain(pod).1, World::of(cluster));
        match diagnosis.wait_verdict {
            WaitVerdict::Room(_) => {
                diagnosis.departures.iter().for_each(|pod| world.remove(pod));
                assert!(world.refusal(pod).is_none(), "{diagnosis:?}");
            }
            WaitVerdict::Never | WaitVerdict::PodRefused => {
                // A DaemonSet's pod, the only kind with an owner here, never leaves.
                let may_leave =
                    |it: &&Value| it["kind"] == "Pod" && it["metadata"]["ownerReferences"].is_null();
                let running: Vec<_> = cluster.objects.iter().filter(may_leave).collect();
                // A Gray code visits every set of pods by changing one at a time.
                for step in 1..1_u32 << running.len() {
                    let (at, gone) = (step.trailing_zeros(), step ^ (step >> 1));
                    let other = running[at as usize];
                    if gone >> at & 1 == 1 {
                        world.remove(&key_of(other))
                    } else {
                        world.add(other)
                    }
                    assert!(world.refusal(pod).is_some(), "it fits without the pods {gone:b}");
                }
            }
            // Nothing in these clusters ends by itself.
            WaitVerdict::Temporary => panic!("{diagnosis:?}"),
            WaitVerdict::Unknown => return 0,
        }
        1
    });
}

/// A gang's figures are those beside its other members, which the manifests do not show.
#[test]
fn every_figure_is_that_of_a_node_which_the_message_is_about() {
    for_each_refusal(
        |cluster, _, pod, refusal| {
            if is_in_gang(pod) { 0 } else { figures::check(refusal.headline(), cluster) }
        },
    );
}

#[test]
fn a_node_that_fails_more_rules_changes_only_the_counts() {
    let hopeless =
        node("a-hopeless").cpu("1m").memory("1Mi").resource("pods", "0").taint("closed:NoSchedule");
    let hopeless = hopeless.with(json!({"metadata": {"labels": null}, "spec": {"unschedulable": true}}));
    for_each_refusal(|cluster, _, pod, refusal| {
        let mut larger = cluster.clone();
        larger.objects.push(hopeless.clone().into());
        assert_eq!(World::of(&larger).refusal(pod).unwrap().headline(), refusal.headline());
        1
    });
}
