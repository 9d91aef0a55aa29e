//! Property tests of the default plugins together, over random sequences of events.

use std::collections::BTreeMap;

use berth_model::{CPU, Key, Kind, MEMORY};
use fastrand::Rng;
use serde_json::json;

use crate::testing::{Manifest, World, node, pod};

fn random_node(rng: &mut Rng, name: &str) -> Manifest {
    let effect = ["NoSchedule", "PreferNoSchedule"][rng.usize(..2)];
    node(name)
        .cpu(&rng.u8(2..6).to_string())
        .memory(&format!("{}Gi", rng.u8(2..6)))
        .label("host", name)
        .label("zone", ["a", "b"][rng.usize(..2)])
        .spec("unschedulable", rng.u8(..8) == 0)
        .spec("taints", if rng.u8(..3) == 0 { json!([{"key": "t", "effect": effect}]) } else { json!([]) })
        .status("images", json!([{"names": [format!("image-{}", rng.u8(..2))], "sizeBytes": 900 << 20}]))
}

/// A pod with one of six specs, so that most are replicas of an earlier pod and hit the replica cache. Labels and
/// disks vary between replicas, and priorities vary so that preemption runs.
fn random_pod(rng: &mut Rng, name: &str) -> Manifest {
    let shape = rng.u8(..6);
    let port = json!([{"hostPort": if shape == 0 { 80 } else { 0 }}]);
    let rule = |key| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": "web"}}});
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule("host")]}});
    let mut spread = rule("zone");
    spread["maxSkew"] = 1.into();
    spread["whenUnsatisfiable"] = if shape == 4 { "DoNotSchedule" } else { "ScheduleAnyway" }.into();
    let disk = json!([{"name": "disk", "gcePersistentDisk": {"pdName": "disk"}}]);
    pod(name)
        .label("app", ["web", "db"][rng.usize(..2)])
        .spec("priority", shape % 3)
        .spec("affinity", if shape == 3 { apart } else { json!({}) })
        .spec("topologySpreadConstraints", if shape >= 4 { json!([spread]) } else { json!([]) })
        .spec("volumes", if rng.u8(..6) == 0 { disk } else { json!([]) })
        .spec("containers", json!([{"name": "app", "image": "image-0", "ports": port}]))
        .cpu(&format!("{}m", 300 * u32::from(shape)))
        .memory(&format!("{}Mi", 1500 - 250 * u32::from(shape)))
        .spec("nodeSelector", if shape == 1 { json!({"zone": "a"}) } else { json!({}) })
        .spec("tolerations", if shape == 2 { json!([{"key": "t"}]) } else { json!([]) })
}

#[test]
fn after_any_history_a_decision_is_that_of_a_fresh_cluster_without_shortcuts_and_overbooks_nothing() {
    let (mut placed, mut refused, mut preempting) = (0, 0, 0);
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new([]);
        let mut objects = BTreeMap::new();
        for step in 0..80 {
            let node_name = format!("n{}", rng.u8(..8));
            let old_pod = format!("p{}", rng.usize(..=step));
            match rng.u8(..10) {
                0 | 1 => {
                    let node = random_node(&mut rng, &node_name);
                    world.apply(node.clone());
                    objects.insert(node_name, node);
                }
                2 => {
                    world.planner.delete(Kind::NODE, &Key::cluster_wide(&*node_name), world.now);
                    objects.remove(&node_name);
                }
                3 => {
                    world.delete_pod(&old_pod);
                    objects.remove(&old_pod);
                }
                _ => {
                    let name = format!("p{step}");
                    let pod = random_pod(&mut rng, &name);
                    let plain = World::new(objects.values().cloned()).explain(pod.clone());
                    let expected = match plain.refusal {
                        Some(refusal) => Err(refusal.to_string()),
                        None => Ok(plain.nodes[0].name.to_string()),
                    };
                    assert_eq!(
                        world.try_place(pod.clone()).map(|(node, _)| node),
                        expected,
                        "seed {seed}, step {step}"
                    );
                    preempting +=
                        usize::from(expected.as_ref().is_err_and(|it| it.contains("there will be room")));
                    let Ok(chosen) = expected else {
                        refused += 1;
                        continue;
                    };
                    placed += 1;
                    assert_not_overbooked(&world, &chosen, &pod);
                    objects.insert(name, pod.on(&chosen));
                }
            }
        }
    }
    assert!(placed > 500 && refused > 100, "too easy or too hard: {placed} placed, {refused} refused");
    assert!(preempting > 30, "only {preempting} plans to preempt");
}

fn assert_not_overbooked(world: &World, node: &str, newcomer: &Manifest) {
    let cluster = world.planner.cluster();
    let id = cluster.node_id(node).unwrap();
    for resource in [CPU, MEMORY].into_iter().filter(|name| newcomer.to_pod().spec.requests.amount(name) > 0)
    {
        let used: i64 = cluster.pods_on(id).iter().map(|pod| pod.spec.requests.amount(resource)).sum();
        assert!(used <= cluster.node(id).unwrap().allocatable.amount(resource), "{resource} on {node}");
    }
}
