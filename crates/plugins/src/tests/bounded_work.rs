//! The engine skips, samples and delays work so that one tenant cannot slow the others. None of it may lose a placement.

use berth_engine::Preemption;
use fastrand::Rng;
use serde_json::json;

use super::{
    live::Live,
    testing::{Manifest, World, node, pod},
};

fn with_priority(name: &str, priority: i32, cpu: u32) -> Manifest {
    pod(name).spec("priority", priority).cpu(&cpu.to_string())
}

/// Its rules make each pass of the filters count for many steps.
fn complex(pod: Manifest) -> Manifest {
    let term = json!({"weight": 1, "podAffinityTerm": {"topologyKey": "zone", "labelSelector": {}}});
    let terms = json!({"preferredDuringSchedulingIgnoredDuringExecution": vec![term; 15]});
    pod.spec("affinity", json!({"podAffinity": terms, "podAntiAffinity": terms}))
}

#[test]
fn a_search_that_skips_nodes_finds_what_a_fresh_one_does() {
    let victims = |world: &mut World| match world.explain(with_priority("urgent", 5, 7)).refusal?.preemption?
    {
        Preemption::Possible(plan, _) => {
            Some(plan.evictions.iter().map(|pod| pod.key.clone()).collect::<Vec<_>>())
        }
        _ => None,
    };
    let mut found = 0;
    for seed in 0..20 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new([]));
        let mut objects = std::collections::BTreeMap::new();
        for step in 0..60 {
            let (name, on) = (format!("p{}", rng.u8(..8)), format!("n{}", rng.u8(..2)));
            let running = with_priority(&name, rng.i32(0..10), rng.u32(1..4)).on(&on);
            let (name, object) = match rng.u8(..8) {
                0 => (on.clone(), node(&on).cpu(&rng.u8(7..10).to_string())),
                1 => (name, running.status("phase", "Succeeded")),
                2 => (name, running.terminating(30)),
                _ => (name, running),
            };
            objects.insert(name, object.clone());
            world.apply(object);
            let fresh = victims(&mut World::new(objects.values().cloned()));
            found += usize::from(fresh.is_some());
            assert_eq!(victims(&mut world), fresh, "seed {seed}, step {step}");
        }
    }
    assert!((100..1100).contains(&found), "{found}");
}

#[test]
fn the_one_node_with_room_beside_its_nominated_pod_is_found_among_many() {
    let nominated = |index: u32| {
        let (name, cpu) = (format!("n{index}"), if index == 57 { 4 } else { 8 });
        [node(&name), with_priority(&format!("nominee-{index}"), 10, cpu).status("nominatedNodeName", name)]
    };
    let mut world = World::new((0..100).flat_map(nominated));
    for name in ["a", "b", "c", "d"] {
        assert_eq!(world.place(pod(name).cpu("1")), "n57");
    }
    assert!(world.refusal(pod("e").cpu("1")).contains("100 node(s) had their room kept"));
}

#[test]
fn explain_names_the_node_that_is_chosen_among_many_with_nominated_pods() {
    let nominated = |index: u32| {
        let name = format!("n{index}");
        let nominee = with_priority(&format!("nominee-{index}"), 10, 1).status("nominatedNodeName", &*name);
        [node(&name).cpu(&(8 + index).to_string()), nominee]
    };
    let mut world = World::new((0..50).flat_map(nominated));
    for index in 0..10 {
        let pod = pod(&format!("p{index}")).cpu("4");
        let nodes = world.explain(pod.clone()).nodes;
        assert!(nodes.iter().all(|node| node.result.is_ok()));
        assert_eq!(world.place(pod), nodes[0].name);
    }
}

#[test]
fn a_crowds_searches_wait_their_turn_while_other_tenants_preempt_and_every_pod_is_told_why() {
    let machine = |index: u32| {
        let name = format!("n{index}");
        let residents = [("peer", 100, 4), ("low", 0, 4)]
            .map(|(kind, priority, cpu)| with_priority(&format!("{kind}-{index}"), priority, cpu).on(&name));
        residents.into_iter().chain([node(&name)])
    };
    let giant = |index: u32| {
        complex(pod(&format!("giant-{index}")).cpu(&format!("{}m", 5000 + index)).spec("priority", 100))
    };
    let mut live = Live::new(World::new([]));
    live.apply((0..100).flat_map(machine).chain([pod("first")]));
    live.apply((0..100).map(giant).chain([with_priority("urgent", 50, 4).namespace("other"), pod("small")]));
    let told = |live: &Live, words| live.told.values().filter(|(message, _)| message.contains(words)).count();
    assert!(told(&live, "waits behind those of other pods") > 0);
    assert_eq!(told(&live, "Insufficient cpu"), 101);
    assert!(live.told["urgent"].1.is_some());
    assert_eq!(live.bound, ["first", "small"]);

    live.wait(5);
    assert_eq!(told(&live, "would not make room"), 100);
}
