use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    ALLOCATED, ascend, card, gpu_node,
    gpushare::{share, shared_node},
    running, slice, world,
};
use crate::testing::{Manifest, World, node, pod, try_assemble};

/// A node whose cards are named after it: `n1-0` and so on.
fn machine(name: &str, cards: usize, changes: Value) -> Manifest {
    gpu_node(name, (0..cards).map(|at| card(&format!("{name}-{at}"), changes.clone())))
}

fn holder(card: &str, mib: u32) -> Manifest {
    let (node, _) = card.split_once('-').unwrap();
    running(slice(&format!("on-{card}"), mib), node)
        .annotation(ALLOCATED, &format!("{card},NVIDIA,{mib},0:;"))
}

/// Finished pods, which add to the mix and hold no cards.
fn history(count: usize, make: impl Fn(&str) -> Manifest, name: &str) -> Vec<Manifest> {
    (0..count).map(|at| make(&format!("{name}-{at}")).on("gone").status("phase", "Succeeded")).collect()
}

fn whole(name: &str, cards: u32) -> Manifest {
    pod(name).resource("nvidia.com/gpu", &cards.to_string())
}

fn replica(name: &str, mib: u32) -> Manifest {
    let mut pod = slice(name, mib);
    pod.json["metadata"]["ownerReferences"] =
        json!([{"kind": "ReplicaSet", "name": "web", "controller": true}]);
    pod
}

impl World {
    fn card(&mut self, pod: Manifest) -> String {
        self.binding(pod, ALLOCATED).split(',').next().unwrap().into()
    }
}

#[test]
fn a_pod_leaves_the_gaps_that_the_pods_seen_can_use() {
    let place = |usual: u32| {
        let cluster = [machine("n1", 2, Value::Null), holder("n1-0", 9000), holder("n1-1", 5000)];
        let past = history(20, |name| slice(name, usual), "past");
        World::new(cluster.into_iter().chain(past)).card(slice("a", 3000))
    };
    // The gaps are 7000 and 11000.
    assert_eq!([place(7000), place(11000)], ["n1-1", "n1-0"]);
}

#[test]
fn gpushare_is_packed_likewise() {
    const CARD: &str = "ALIYUN_COM_GPU_MEM_IDX";
    let held = |card: &str, amount| running(share(card, amount), "n1").annotation(CARD, card);
    let cluster = [shared_node("n1", 2), held("0", 8), held("1", 4)];
    let mut world = World::new(cluster.into_iter().chain(history(20, |name| share(name, 7), "past")));
    assert_eq!(world.binding(share("a", 3), CARD), "1");
}

#[test]
fn ascend_is_packed_likewise_by_its_templates() {
    const LIST: &str = "hami.io/Ascend910A-devices-allocated";
    let part = |name: &str, mib: u32| {
        pod(name)
            .resource("huawei.com/Ascend910A", "1")
            .resource("huawei.com/Ascend910A-memory", &mib.to_string())
    };
    let held = |name, id, mib| {
        running(part(name, mib), "n1").annotation(LIST, &format!("{id},Ascend910A,{mib},0:;"))
    };
    let place = |usual: u32| {
        let node = ascend::chips("Ascend910A", 2, 32768, 30);
        let cluster = [node, held("x", "U0", 17476), held("y", "U0", 4369), held("z", "U1", 17476)];
        let past = history(20, |name| part(name, usual), "past");
        World::new(cluster.into_iter().chain(past)).binding(part("a", 4000), LIST)
    };
    // The gaps are 10923 and 15292. Pods of 8000 MiB take 8738, which both gaps must keep.
    assert_eq!([place(8000), place(4000)], ["U1,Ascend910A,4369,0:;", "U0,Ascend910A,4369,0:;"]);
}

#[test]
fn nobody_joins_a_mutex_pod_while_another_card_fits() {
    const POLICY: &str = "hami.io/gpu-scheduler-policy";
    let one_node = || vec![machine("n1", 2, Value::Null)];
    let two_nodes = || vec![machine("n1", 1, Value::Null), machine("n2", 1, Value::Null)];
    for cluster in [one_node, two_nodes] {
        for (key, value) in
            [("unrelated", ""), (POLICY, "binpack"), ("hami.io/node-scheduler-policy", "binpack")]
        {
            let mut world = World::new(cluster());
            let alone = world.card(slice("mutex", 4000).annotation(POLICY, "mutex"));
            let joins =
                ["a", "b", "c"].map(|name| world.card(slice(name, 8000).annotation(key, value)) == alone);
            assert_eq!(joins, [false, false, true], "{key}");
        }
    }

    let mut world = World::new([ascend::chips("Ascend310P", 2, 21527, 8)]);
    let mut mutex = ascend::part(3072).annotation(POLICY, "binpack,mutex");
    mutex.json["metadata"]["name"] = "mutex".into();
    let [first, second] = [mutex, ascend::part(3072)].map(|pod| world.binding(pod, "huawei.com/Ascend310P"));
    assert_ne!(first, second);
}

#[test]
fn a_node_is_kept_whole_for_pods_that_need_all_its_cards() {
    let cluster =
        [machine("four", 4, Value::Null), machine("eight", 8, Value::Null), holder("eight-0", 16000)];
    let past = history(5, |name| whole(name, 4), "past");
    assert_eq!(World::new(cluster.into_iter().chain(past)).place(whole("a", 1)), "eight");
}

#[test]
fn small_pods_leave_nodes_whole_although_no_large_pod_has_been_seen() {
    let mut world = World::new(["n1", "n2", "n3"].map(|name| machine(name, 8, Value::Null)));
    let nodes = ["a", "b", "c", "d"].map(|name| world.place(replica(name, 4000)));
    assert!(nodes.iter().all(|node| *node == nodes[0]), "{nodes:?}");
}

#[test]
fn a_scarce_model_or_size_is_saved_for_the_pods_that_need_it() {
    let cluster =
        || [machine("rare", 1, json!({"type": "A100", "devmem": 80000})), machine("usual", 4, Value::Null)];
    let picky = history(5, |name| whole(name, 1).annotation("nvidia.com/use-gputype", "A100"), "picky");
    for past in [picky, history(5, |name| slice(name, 75000), "large")] {
        assert_eq!(World::new(cluster().into_iter().chain(past)).place(slice("a", 8000)), "usual");
    }
}

#[test]
fn a_pod_without_cards_keeps_clear_of_the_cpu_that_cards_need_unless_it_prefers_otherwise() {
    let cluster = [machine("gpu", 2, Value::Null).cpu("32").label("kind", "gpu"), node("plain")];
    let mut world =
        World::new(cluster.into_iter().chain(history(5, |name| whole(name, 1).cpu("15"), "past")));
    let explanation = world.explain(pod("a").cpu("3"));
    let [first, second] = &explanation.nodes[..] else { panic!() };
    assert!(first.name == "plain" && second.remarks[0].contains("cards short of CPU"), "{explanation:?}");

    let term = json!({"matchExpressions": [{"key": "kind", "operator": "Exists"}]});
    let wish =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]});
    assert_eq!(world.place(pod("harmless").cpu("1")), "gpu");
    assert_eq!(world.place(pod("wishful").cpu("3").spec("affinity", json!({"nodeAffinity": wish}))), "gpu");
}

#[test]
fn even_before_any_card_is_asked_for_a_pod_does_not_take_a_gpu_nodes_last_cpu() {
    let cluster = [
        machine("gpu", 1, Value::Null).cpu("2"),
        node("plain"),
        pod("old").cpu("6").memory("15Gi").on("plain"),
    ];
    assert_eq!(World::new(cluster).place(pod("a").cpu("1500m")), "plain");
}

#[test]
fn a_gangs_members_take_different_cards_where_there_are_any() {
    let member = |name| {
        slice(name, 4000)
            .label("pod-group.scheduling.sigs.k8s.io/name", "job")
            .label("pod-group.scheduling.sigs.k8s.io/min-available", "2")
    };
    let cards = |nodes: Vec<Manifest>| {
        let past = history(20, |name| whole(name, 1), "past");
        let mut world = World::new(nodes.into_iter().chain(past).chain([member("b")]));
        let mut cards = ["a", "b"].map(|name| world.card(member(name)));
        cards.sort();
        cards
    };
    assert_eq!(cards(vec![machine("n1", 2, Value::Null)]), ["n1-0", "n1-1"]);
    assert_eq!(cards(vec![machine("n1", 1, Value::Null), machine("n2", 1, Value::Null)]), ["n1-0", "n2-0"]);
    assert_eq!(cards(vec![machine("n1", 1, Value::Null)]), ["n1-0", "n1-0"]);
}

#[test]
fn replicas_take_different_cards_only_where_that_costs_nothing() {
    let cards =
        |mut world: World, make: fn(&str, u32) -> Manifest| ["a", "b"].map(|it| world.card(make(it, 4000)));
    assert_eq!(cards(world(&["x", "y"]), replica), ["x", "y"]);
    assert_eq!(cards(world(&["x", "y"]), slice), ["x", "x"]);
    let [first, second] = cards(World::new(["n1", "n2"].map(|it| machine(it, 1, Value::Null))), replica);
    assert_ne!(first, second);

    let mut wanted_whole = world(&["x", "y"]);
    history(5, |name| whole(name, 1), "past").into_iter().for_each(|pod| wanted_whole.apply(pod));
    assert_eq!(cards(wanted_whole, replica), ["x", "x"]);
}

#[test]
fn a_pods_own_policy_wins_and_turning_packing_off_gives_hamis_defaults() {
    let cluster =
        || [machine("busy", 2, Value::Null), machine("idle", 2, Value::Null), holder("busy-0", 12000)];
    let with = |key: &str, value| World::new(cluster()).card(slice("a", 4000).annotation(key, value));
    assert_eq!(with("unrelated", "spread"), "busy-0");
    assert_eq!(with("hami.io/node-scheduler-policy", "spread"), "idle-0");
    assert!(["busy-1", "idle-0"].contains(&with("hami.io/gpu-scheduler-policy", "spread").as_str()));

    let off = json!([{"plugins": {"multiPoint": {"disabled": [{"name": "GPUPacking"}]}}}]);
    assert_eq!(World::with_profiles(off, cluster()).card(slice("a", 4000)), "busy-1");
    let tuned = json!([{"pluginConfig": [{"name": "GPUPacking", "args": {"weight": 2}}]}]);
    assert!(try_assemble(tuned).err().unwrap().to_string().contains("unknown key"));
}

#[test]
fn explain_gives_the_cost_in_cards() {
    let past = history(10, |name| whole(name, 1), "past");
    let mut world = World::new(past.into_iter().chain([machine("n1", 1, Value::Null)]));
    assert_eq!(
        world.explain(slice("a", 4000)).nodes[0].remarks,
        [
            "There is room on card n1-0, and packing costs 10.750: +0.75 cards stranded, +1.00 cards lost to gaps"
        ]
    );
}

#[test]
fn nodes_that_look_alike_are_told_apart_by_card_ids_and_by_a_plugin_that_is_down() {
    let mut world = World::new(["n1", "n2", "n3"].map(|name| machine(name, 1, Value::Null)));
    assert_eq!(world.feasible(slice("a", 1000)), ["n1", "n2", "n3"]);
    assert_eq!(world.feasible(slice("a", 1000).annotation("nvidia.com/use-gpuuuid", "n2-0")), ["n2"]);
    world.apply(machine("n1", 1, json!({"health": false})));
    world.apply(machine("n2", 1, Value::Null).resource("nvidia.com/gpu", "0"));
    assert_eq!(world.feasible(slice("a", 1000)), ["n3"]);
}

/// A pod that lists a card of every node by its id is evaluated on every node, whatever its shape.
#[test]
fn sharing_answers_among_nodes_of_one_shape_changes_no_placement() {
    let (mut placed, mut refused) = (0, 0);
    let every_id: String = (0..27).map(|at| format!("n{}-{},", at / 3, at % 3)).collect();
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let size = |at: usize| json!({"devmem": 16000 + 8000 * (at % 2)});
        let nodes: Vec<_> = (0..9).map(|at| machine(&format!("n{at}"), 1 + at % 3, size(at))).collect();
        let (mut short, mut plain) = (World::new(nodes.clone()), World::new(nodes));
        for step in 0..70 {
            if rng.u8(..4) == 0 {
                let leaver = format!("p{}", rng.u8(..=step));
                [&mut short, &mut plain].into_iter().for_each(|world| world.delete_pod(&leaver));
            }
            let make = [slice, replica][rng.usize(..2)];
            let pod = make(&format!("p{step}"), 4000 * rng.u32(1..=5)).cpu(&rng.u8(1..=2).to_string());
            let outcome = |world: &mut World, pod| {
                world
                    .try_place(pod)
                    .map(|(node, annotations)| (node, annotations.get(ALLOCATED).map(String::from)))
                    .ok()
            };
            let expected = outcome(&mut plain, pod.clone().annotation("nvidia.com/use-gpuuuid", &every_id));
            assert_eq!(outcome(&mut short, pod), expected, "seed {seed}, step {step}");
            *if expected.is_some() { &mut placed } else { &mut refused } += 1;
        }
    }
    assert!(placed > 300 && refused > 100, "too easy or too hard: {placed} placed, {refused} refused");
}

#[test]
fn absurd_requests_in_the_mix_do_no_harm() {
    let absurd = [
        whole("many", 2_000_000_000),
        slice("huge", 2_000_000_001),
        slice("tiny", 1).cpu("9e15").memory("7Ei"),
    ];
    let mut world =
        World::new(absurd.into_iter().chain([machine("n1", 2, Value::Null), holder("n1-1", 12000)]));
    assert_eq!(world.card(slice("a", 4000)), "n1-1");
}

#[test]
fn nodes_that_share_a_result_rank_as_if_each_were_worked_out() {
    // A request that lists one of a node's cards is worked out for that node alone. This card takes no pod.
    let listed = || card("listed", json!({"health": false}));
    let (mut placed, mut refused) = (0, 0);
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let nodes = (0..10).map(|index| {
            let cards = (0..2).map(|at| card(&format!("n{index}-{at}"), Value::Null)).chain([listed()]);
            let (cpu, memory) = (1000 * rng.u32(2..30) + index, rng.u32(4..60));
            gpu_node(&format!("n{index}"), cards).cpu(&format!("{cpu}m")).memory(&format!("{memory}Gi"))
        });
        let nodes: Vec<_> = nodes.collect();
        let (mut shared, mut plain) = (World::new(nodes.clone()), World::new(nodes));
        for step in 0..50 {
            let pod = slice(&format!("p{step}"), 4000 * rng.u32(1..4))
                .cpu(&format!("{}m", 500 << rng.u32(..4)))
                .memory(&format!("{}Gi", 1 << rng.u32(..4)));
            let expected = plain.try_place(pod.clone().annotation("nvidia.com/nouse-gpuuuid", "listed")).ok();
            assert_eq!(shared.try_place(pod).ok(), expected, "seed {seed}, step {step}");
            *if expected.is_some() { &mut placed } else { &mut refused } += 1;
        }
    }
    assert!(placed > 300 && refused > 30, "too easy or too hard: {placed} placed, {refused} refused");
}

#[test]
fn results_stay_right_when_the_numbers_of_old_shapes_go_to_new_ones() {
    let mut world = World::new([machine("n1", 1, Value::Null), machine("n2", 1, Value::Null)]);
    for mib in (0..1200).map(|step| 1 + step * 7919 % 15999) {
        world.apply(holder("n1-0", mib));
        assert_eq!(world.feasible(slice("a", 8000)).len(), if mib <= 8000 { 2 } else { 1 }, "{mib}");
    }
}

#[test]
fn a_long_queue_for_the_hand_over_opens_another_node_while_enough_stay_idle() {
    let place = |nodes: usize, queued: usize, is_running: bool| {
        let nodes = (0..nodes).map(|index| machine(&format!("n{index}"), 2, json!({"count": 20})));
        let mut world = World::new(nodes);
        for index in 0..queued {
            let mut pod = holder("n0-0", 100).annotation("hami.io/bind-phase", "allocating");
            pod.json["metadata"]["name"] = format!("queued-{index}").into();
            pod.json["metadata"]["creationTimestamp"] = json!(world.now);
            world.apply(if is_running { pod } else { pod.status("phase", "Pending") });
        }
        world.place(slice("a", 100))
    };
    assert_ne!(place(3, 16, false), "n0");
    assert_eq!([place(3, 15, false), place(3, 16, true), place(2, 16, false)], ["n0"; 3]);
}
