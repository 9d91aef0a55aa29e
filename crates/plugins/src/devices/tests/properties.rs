use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Key, Kind, Labels};
use fastrand::Rng;
use serde_json::json;

use super::{
    ALLOCATED, card, container, gpu_node,
    gpushare::{share, shared_node},
    running, sidecar,
};
use crate::testing::{Manifest, World, node, pod};

fn random_pod(rng: &mut Rng, name: &str) -> Manifest {
    if rng.u8(..4) == 0 {
        return share(name, rng.u32(1..12));
    }
    let mut containers = |count, make: fn(&str, u32) -> serde_json::Value| -> Vec<_> {
        let count = rng.usize(..=count);
        let one = |_| {
            let mut container = make("c", 1500 * rng.u32(..6));
            let limits = &mut container["resources"]["limits"];
            if !limits["nvidia.com/gpu"].is_null() {
                limits["nvidia.com/gpu"] = rng.u8(1..=2).into();
                limits["nvidia.com/gpucores"] = [0, 0, 30, 100][rng.usize(..4)].into();
            }
            container
        };
        (0..count).map(one).collect()
    };
    let mut inits = [containers(1, container), containers(1, sidecar)].concat();
    let apps = [containers(2, container), vec![container("proxy", 0)]].concat();
    rng.shuffle(&mut inits);
    pod(name).spec("initContainers", inits).spec("containers", apps)
}

/// Slots, memory and cores by card, at the pod's peak. Read from the Binding without the ledger's codec.
fn held(pod: &Manifest, annotations: &Labels) -> BTreeMap<String, [u32; 3]> {
    if let Some(card) = annotations.get("ALIYUN_COM_GPU_MEM_IDX") {
        return [(card.into(), [0, annotations.get("ALIYUN_COM_GPU_MEM_POD").unwrap().parse().unwrap(), 0])]
            .into();
    }
    let (mut lasting, mut peak) = (BTreeMap::<String, [u32; 3]>::new(), BTreeMap::<String, [u32; 3]>::new());
    for (position, segment) in annotations.get(ALLOCATED).unwrap_or_default().split(';').enumerate() {
        let init = &pod.json["spec"]["initContainers"][position];
        for device in segment.split_terminator(':').map(|device| device.split(',').collect::<Vec<_>>()) {
            let amounts = [1, device[2].parse().unwrap(), device[3].parse().unwrap()];
            let before = lasting.entry(device[0].into()).or_default();
            let during: [u32; 3] = std::array::from_fn(|part| before[part] + amounts[part]);
            if init.is_null() || init["restartPolicy"] == "Always" {
                *before = during;
            }
            let peak = peak.entry(device[0].into()).or_default();
            *peak = std::array::from_fn(|part| peak[part].max(during[part]));
        }
    }
    peak
}

#[test]
fn no_card_is_overbooked_and_a_ledger_rebuilt_from_annotations_judges_as_the_live_one() {
    let hami =
        |name, count| gpu_node(name, (0..count).map(|id| card(&format!("GPU-{id}"), json!({"count": 4}))));
    let nodes = [hami("two", 2), hami("three", 3), shared_node("shared", 2)];
    let (mut placed, mut refused) = (0, 0);
    for seed in 0..25 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(nodes.clone());
        let mut residents = BTreeMap::<String, (Manifest, String, Labels)>::new();
        for step in 0..40 {
            if rng.u8(..3) == 0 {
                let name = format!("p{}", rng.u8(..=step));
                world.delete_pod(&name);
                residents.remove(&name);
            }
            let (name, at) = (format!("p{step}"), format!("seed {seed}, step {step}"));
            let pod = random_pod(&mut rng, &name);

            let stored = residents.values().rev().map(|(pod, node, annotations)| {
                annotations
                    .iter()
                    .fold(running(pod.clone(), node), |pod, (key, value)| pod.annotation(key, value))
            });
            let mut rebuilt = World::new(stored.chain(nodes.clone()));
            let verdicts = |world: &mut World| -> BTreeMap<_, _> {
                world
                    .explain(pod.clone())
                    .nodes
                    .into_iter()
                    .map(|node| (node.name, node.result.err()))
                    .collect()
            };
            assert_eq!(verdicts(&mut world), verdicts(&mut rebuilt), "{at}");

            let fitting = world.feasible(pod.clone());
            let Ok((node, annotations)) = world.try_place(pod.clone()) else {
                assert!(fitting.is_empty(), "{at}: the pass without reasons missed {fitting:?}");
                world.delete_pod(&name);
                refused += 1;
                continue;
            };
            assert!(fitting.contains(&node), "{at}");
            placed += 1;
            residents.insert(name, (pod, node.clone(), annotations));
            let mut left = BTreeMap::new();
            for (pod, _, annotations) in residents.values().filter(|(_, other, _)| *other == node) {
                for (card, amounts) in held(pod, annotations) {
                    let left = left.entry(card).or_insert(if node == "shared" {
                        [0, 15, 0]
                    } else {
                        [4, 16000, 100u32]
                    });
                    *left = std::array::from_fn(|part| left[part].checked_sub(amounts[part]).expect(&at));
                }
            }
        }
    }
    assert!(placed > 300 && refused > 200, "too easy or too hard: {placed} placed, {refused} refused");
}

#[test]
fn a_node_without_shared_cards_is_judged_as_after_a_restart_whichever_pods_come_and_go() {
    let nodes = ["n0", "n1", "n2"].map(|name| node(name).resource("nvidia.com/gpu", "2"));
    let (mut world, mut rng) = (World::new(nodes.clone()), Rng::with_seed(1));
    let (mut residents, mut outcomes) = (BTreeMap::new(), BTreeSet::new());
    for step in 0..200 {
        let name = format!("p{}", rng.u8(..6));
        let resident = running(pod(&name).namespace("kube-system"), &format!("n{}", rng.u8(..3)));
        if residents.remove(&name).is_some() {
            world.planner.delete(Kind::POD, &Key::new("kube-system", name), world.now);
        } else {
            let component = if rng.bool() { "hami-device-plugin" } else { "other" };
            let resident = resident.label("app.kubernetes.io/component", component);
            world.apply(resident.clone());
            residents.insert(name, resident);
        }
        let mut rebuilt = World::new(residents.values().cloned().chain(nodes.clone()));
        let [live, restarted] =
            [&mut world, &mut rebuilt].map(|world| world.feasible(pod("a").resource("nvidia.com/gpu", "1")));
        assert_eq!(live, restarted, "step {step}");
        outcomes.insert(live);
    }
    assert!(outcomes.len() > 4, "the plugins' pods make no difference: {outcomes:?}");
}
