use berth_model::Kind;
use serde_json::{Value, json};

use super::{ALLOCATED, REGISTRATION, card, container, gpu_node, running, sidecar, slice, world};
use crate::{
    testing::{Manifest, World, node, object, pod},
    tests::live::Live,
};

const CARD_POLICY: &str = "hami.io/gpu-scheduler-policy";

fn cards(name: &str, count: u32) -> Manifest {
    slice(name, 1000).resource("nvidia.com/gpu", &count.to_string())
}

#[test]
fn there_is_one_segment_for_each_container_and_no_placeholder() {
    let pod = pod("a")
        .spec("initContainers", json!([container("setup", 0)]))
        .spec("containers", json!([container("proxy", 0), container("app", 1000), container("log", 0)]));
    let (_, annotations) = world(&["GPU-a"]).try_place(pod).unwrap();
    for key in [ALLOCATED, "hami.io/vgpu-devices-to-allocate"] {
        assert_eq!(annotations.get(key), Some(";;GPU-a,NVIDIA,1000,0:;;"));
    }
    assert_eq!(annotations.get("hami.io/bind-phase"), Some("allocating"));
    assert_eq!(annotations.get("hami.io/vgpu-node"), Some("n1"));
    assert_eq!(annotations.get("hami.io/bind-time"), Some("1893456000"));
}

#[test]
fn memory_percentage_and_cores_are_read_as_hami_reads_them() {
    let count = || pod("a").resource("nvidia.com/gpu", "1");
    let percent = |percent| count().resource("nvidia.com/gpumem-percentage", percent);
    for (pod, share) in [
        (count(), "16000,100"),
        (percent("0"), "16000,100"),
        (percent("33"), "5280,0"),
        (percent("50").resource("nvidia.com/gpumem", "1k"), "1000,0"),
        (count().resource("nvidia.com/gpucores", "30"), "16000,30"),
        (slice("a", 5).resource("nvidia.com/gpucores", "250"), "5,100"),
    ] {
        assert_eq!(world(&["GPU-a"]).binding(pod, ALLOCATED), format!("GPU-a,NVIDIA,{share}:;"));
    }
}

#[test]
fn the_usual_rename_needs_no_configuration() {
    let node = node("n1")
        .annotation(REGISTRATION, "GPU-a,10,16000,100,T4,0,true:")
        .resource("nvidia.com/vgpu", "10");
    let pod = pod("a").resource("nvidia.com/vgpu", "1").resource("nvidia.com/gpumem", "100");
    assert_eq!(World::new([node]).binding(pod, ALLOCATED), "GPU-a,NVIDIA,100,0:;");
}

#[test]
fn a_request_that_can_never_work_says_what_to_change() {
    let mut world = world(&["GPU-a"]);
    for (pod, cure) in [
        (
            slice("a", 1).resource("nvidia.com/gpumem", "16Gi"),
            "the unit is MiB: write a plain number with no suffix, such as 16384",
        ),
        (pod("a").resource("nvidia.com/gpumem", "1000"), "add nvidia.com/gpu: 1 to its limits"),
        (slice("a", 0).resource("nvidia.com/gpumem-percentage", "150"), "ask for at most 100"),
        (slice("a", 1).annotation(CARD_POLICY, "binpak"), "unknown value \"binpak\": use binpack, spread"),
        (
            slice("a", 1).resource("aliyun.com/gpu-mem", "1"),
            "asks for both nvidia.com/gpu and aliyun.com/gpu-mem",
        ),
        (pod("a").resource("enflame.com/vgcu", "1"), "enflame.com/vgcu, which Berth does not serve"),
        (cards("a", 2), "The pod needs 2 distinct cards; the most on a node is 1"),
    ] {
        world.refuses(pod, cure);
    }
}

#[test]
fn a_card_whose_cores_are_all_booked_is_not_shared_and_a_shared_one_is_not_given_whole() {
    let exclusive = |name| slice(name, 1000).resource("nvidia.com/gpucores", "100");
    let mut world = world(&["GPU-a"]);
    world.place(exclusive("a"));
    world.refuses(slice("b", 1000), "The pod needs some cores left on one card; all are booked");
    world.delete_pod("a");
    world.place(slice("b", 1000));
    world.refuses(exclusive("c"), "had no idle card");
    world.refuses(slice("c", 1).annotation(CARD_POLICY, "binpack,mutex"), "had no idle card");
}

#[test]
fn init_containers_run_alone_and_sidecars_beside_the_app() {
    let mut world = world(&["GPU-a"]);
    let with = |inits: Value| {
        pod("a").spec("initContainers", inits).spec("containers", json!([container("app", 9000)]))
    };
    world.refuses(
        with(json!([sidecar("side", 9000)])),
        "needs 18000 MiB for its 2 containers together; the most free on one node is 16000 MiB",
    );
    world.place(with(json!(["x", "y", "z"].map(|name| container(name, 10000)))));
    world.refuses(slice("b", 6001), "the most free is 6000 MiB");
}

#[test]
fn an_earlier_container_leaves_the_card_that_a_later_one_needs() {
    let with = |sizes: &[u32]| {
        pod("a").spec("containers", sizes.iter().map(|&mib| container("app", mib)).collect::<Value>())
    };
    let mut world = world(&["GPU-a", "GPU-b"]);
    world.refuses(with(&[9000, 9000, 9000]), "room for its 3 containers at once; each fits by itself");
    world.place(with(&[7000, 7000, 9000, 9000]));
    world.refuses(slice("b", 1), "the most free is 0 MiB");

    world.delete_pod("a");
    for (name, record) in [("busy", "GPU-a,NVIDIA,8000,60:;"), ("full", "GPU-b,NVIDIA,12000,0:;")] {
        world.apply(running(slice(name, 1), "n1").annotation(ALLOCATED, record));
    }
    assert_eq!(world.binding(with(&[4000, 8000]), ALLOCATED), "GPU-b,NVIDIA,4000,0:;GPU-a,NVIDIA,8000,0:;");
}

#[test]
fn only_healthy_cards_in_service_on_a_live_plugin_count_whatever_the_handshake_says() {
    let one = |changes| gpu_node("n1", [card("GPU-a", changes)]);
    for handshake in ["Deleted_2024.01.01 00:00:00", "Requesting_2024.01.01 00:00:00"] {
        assert!(
            World::new([one(Value::Null).annotation("hami.io/node-handshake", handshake)])
                .fits(slice("a", 1))
        );
    }
    for (node, reason) in [
        (one(json!({"health": false})), "had unhealthy cards"),
        (one(json!({"mode": "mig"})), "had MIG cards with no known geometry"),
        (one(json!({"count": 0})).resource("nvidia.com/gpu", "1"), "had no free card slot"),
        (
            one(Value::Null).annotation("hami.io/device-cordon", "GPU-x, GPU-a"),
            "had cordoned or excluded cards",
        ),
        (one(Value::Null).resource("nvidia.com/gpu", "0"), "Insufficient nvidia.com/gpu"),
    ] {
        World::new([node]).refuses(slice("a", 1), reason);
    }
}

#[test]
fn annotations_choose_by_model_id_numa_and_mode() {
    let inventory = [
        card("GPU-a", json!({"type": "NVIDIA A10", "numa": 0, "index": 0})),
        card("GPU-b", json!({"type": "NVIDIA A100", "numa": 1, "index": 1})),
        card("GPU-c", json!({"numa": 1, "index": 2})),
    ];
    let ids = |pod| {
        let list = World::new([gpu_node("n1", inventory.clone())]).binding(pod, ALLOCATED);
        let mut ids: Vec<_> =
            list.split(':').filter_map(|device| Some(device.split_once(',')?.0.to_owned())).collect();
        ids.sort();
        ids.join(" ")
    };
    assert_eq!(ids(cards("a", 2).annotation("nvidia.com/use-gputype", " a10 ,")), "GPU-a GPU-b");
    assert_eq!(ids(cards("a", 1).annotation("nvidia.com/nouse-gputype", "A10")), "GPU-c");
    let both = cards("a", 1).annotation("nvidia.com/use-gpuuuid", "GPU-a,GPU-b");
    assert_eq!(ids(both.annotation("nvidia.com/nouse-gpuuuid", "GPU-a")), "GPU-b");
    assert_eq!(ids(cards("a", 2).annotation("nvidia.com/numa-bind", "true")), "GPU-b GPU-c");

    let mut world = World::new([gpu_node("n1", inventory)]);
    world.refuses(
        cards("a", 3).annotation("nvidia.com/numa-bind", "true"),
        "needs 3 cards together; the most that fit is 2",
    );
    world.refuses(cards("a", 1).annotation("nvidia.com/vgpu-mode", "mps"), "The pod needs the mode mps");
}

#[test]
fn h20_means_an_h20_first_and_with_exact_models_nothing_else() {
    let nodes = ["H200", "H20"]
        .map(|model| gpu_node(model, [card("GPU-a", json!({"type": format!("NVIDIA {model}")}))]));
    let h20 = |name| slice(name, 9000).annotation("nvidia.com/use-gputype", "H20");
    let mut loose = World::new(nodes.clone());
    assert_eq!([loose.place(h20("a")), loose.place(h20("b"))], ["H20", "H200"]);
    let mut exact = World::with_args("HAMi", json!({"exactModels": true}), nodes);
    assert_eq!(exact.place(h20("a")), "H20");
    exact.refuses(h20("b"), "1 node(s) didn't have the requested card model");
}

#[test]
fn a_pods_own_policies_choose_its_node_and_its_card() {
    let two = |name| gpu_node(name, ["GPU-a", "GPU-b"].map(|id| card(id, Value::Null)));
    let resident = running(slice("old", 1000), "busy").annotation(ALLOCATED, "GPU-b,NVIDIA,1000,0:;");
    let place = |node_policy, card_policy| {
        let pod = slice("a", 1000).annotation("hami.io/node-scheduler-policy", node_policy);
        let mut world = World::new([two("busy"), two("idle"), resident.clone()]);
        let (node, annotations) = world.try_place(pod.annotation(CARD_POLICY, card_policy)).unwrap();
        format!("{node} {}", &annotations.get(ALLOCATED).unwrap()[..5])
    };
    assert_eq!(place("binpack", "binpack"), "busy GPU-b");
    assert_eq!(place("binpack", "spread"), "busy GPU-a");
    assert_eq!(place("spread", "spread"), "idle GPU-a");
}

#[test]
fn topology_aware_takes_the_best_linked_set_and_for_one_card_the_worst_linked() {
    let links = json!([
        {"uuid": "GPU-a", "score": {"GPU-b": 30, "GPU-c": 200}},
        {"uuid": "GPU-b", "score": {"GPU-a": 30, "GPU-c": 10}},
        {"uuid": "GPU-c", "score": {"GPU-a": 200, "GPU-b": 10}},
    ]);
    let node = gpu_node("n1", ["GPU-a", "GPU-b", "GPU-c"].map(|id| card(id, Value::Null)));
    let mut world = World::new([node.annotation("hami.io/node-nvidia-score", &links.to_string())]);
    let linked = |name, count| cards(name, count).annotation(CARD_POLICY, "topology-aware");
    assert_eq!(world.binding(linked("pair", 2), ALLOCATED), "GPU-a,NVIDIA,1000,0:GPU-c,NVIDIA,1000,0:;");
    assert_eq!(world.binding(linked("lone", 1), ALLOCATED), "GPU-b,NVIDIA,1000,0:;");
}

#[test]
fn what_an_unbound_pod_claims_books_nothing_and_is_overwritten() {
    let mut world = world(&["GPU-a"]);
    let liar = slice("a", 1000)
        .annotation(ALLOCATED, "GPU-a,NVIDIA,16000,100:;")
        .annotation("hami.io/Ascend310P-devices-allocated", "U1,Ascend310P,1,0:;");
    world.apply(liar.clone());
    assert!(world.fits(slice("b", 16000)));
    let (_, annotations) = world.try_place(liar).unwrap();
    assert_eq!(annotations.get(ALLOCATED), Some("GPU-a,NVIDIA,1000,0:;"));
    assert_eq!(annotations.get("hami.io/Ascend310P-devices-allocated"), Some(""));
}

#[test]
fn a_record_that_makes_no_sense_is_reported_and_never_reads_as_room() {
    for (record, problem, is_closed) in [
        (Some("GPU-a,NVIDIA,20000,0:;"), "overbooked_card", true),
        (Some("GPU-a,NVIDIA,plenty,0:;"), "unreadable_allocation", true),
        (None, "unrecorded_pod", true),
        (Some("GPU-gone,NVIDIA,16000,0:;"), "vanished_card", false),
    ] {
        let mut world = world(&["GPU-a"]);
        let resident = running(slice("old", 16000), "n1");
        world.apply(record.into_iter().fold(resident, |pod, list| pod.annotation(ALLOCATED, list)));
        assert!(world.problem_kinds("n1").contains(&problem), "{problem}");
        assert_eq!(world.fits(slice("a", 1)), !is_closed, "{problem}");
    }
}

#[test]
fn a_pod_without_a_record_is_counted_on_a_card_that_it_could_hold() {
    let stranger = running(pod("stranger").resource("nvidia.com/gpu", "1"), "n1");
    let resident = running(slice("old", 1000), "n1").annotation(ALLOCATED, "GPU-a,NVIDIA,1000,100:;");
    for (first, residents) in [(json!({"devmem": 24000}), vec![resident]), (json!({"health": false}), vec![])]
    {
        let node = gpu_node("n1", [card("GPU-a", first), card("GPU-b", Value::Null)]);
        let mut world = World::new(residents.into_iter().chain([node, stranger.clone()]));
        assert!(!world.fits(slice("a", 1)));
        assert_eq!(world.problem_kinds("n1"), ["unrecorded_pod"]);
    }

    let cards = ["GPU-a", "GPU-b"].map(|id| card(id, Value::Null));
    let node = gpu_node("n1", cards).annotation("hami.io/device-cordon", "GPU-b");
    let resident = running(slice("old", 8000), "n1").annotation(ALLOCATED, "GPU-a,NVIDIA,8000,0:;");
    assert!(World::new([node, resident, stranger]).fits(slice("a", 8000)));
}

#[test]
fn a_booking_on_a_card_that_vanished_counts_again_when_it_returns() {
    let mut world = world(&["GPU-a"]);
    world.place(slice("a", 16000));
    world.apply(gpu_node("n1", [card("GPU-b", Value::Null)]));
    world.apply(gpu_node("n1", [card("GPU-a", Value::Null)]));
    assert!(!world.fits(slice("b", 1)));
}

#[test]
fn a_whole_device_node_takes_counts_but_not_while_hamis_plugin_is_about_to_register() {
    let mut world = World::new([node("n1").resource("nvidia.com/gpu", "2")]);
    let count = |name| pod(name).resource("nvidia.com/gpu", "1");
    assert!(world.try_place(count("a")).unwrap().1.is_empty());
    world.refuses(count("b").annotation("nvidia.com/use-gputype", "T4"), "had no NVIDIA cards registered");
    world.apply(
        running(pod("plugin").namespace("kube-system"), "n1")
            .label("app.kubernetes.io/component", "hami-device-plugin"),
    );
    world.refuses(count("b"), "had not registered their NVIDIA cards yet");
}

#[test]
fn a_config_map_that_cannot_be_read_leaves_the_last_good_one_in_force() {
    let config = |text: &str| {
        let mut config_map = object(Kind::core("ConfigMap", "configmaps"), "hami-scheduler-device");
        config_map.json["data"] = json!({"device-config.yaml": text});
        config_map.namespace("kube-system")
    };
    let mut world = world(&["GPU-a"]);
    world.apply(config("nvidia: {defaultMemory: 2000, defaultCores: 5}\nhygon: {unknown: 1}"));
    world.apply(config("nvidia: {defaultMemory: lots}"));
    assert!(world.planner.take_warnings()[0].contains("nvidia.defaultMemory"));
    let pod = pod("a").resource("nvidia.com/gpu", "1").resource("nvidia.com/gpucores", "5");
    assert_eq!(world.binding(pod, ALLOCATED), "GPU-a,NVIDIA,2000,5:;");
}

#[test]
fn a_refused_pod_is_not_retried_for_the_steps_of_another_pods_hand_over() {
    let (node, list) = (gpu_node("n1", [card("GPU-0", Value::Null)]), "GPU-0,NVIDIA,10000,0:;");
    let first = |phase, to_allocate| {
        running(slice("first", 10000), "n1")
            .annotation(ALLOCATED, list)
            .annotation("hami.io/vgpu-devices-to-allocate", to_allocate)
            .annotation("hami.io/bind-phase", phase)
    };
    let mut live = Live::new(World::new([]));
    let locked = node.clone().annotation("hami.io/mutex.lock", "2030-01-01T00:00:00Z,default,first");
    live.apply([locked, first("allocating", list), slice("second", 10000)]);
    live.wait(2);
    let decisions = live.decisions;
    live.apply([first("success", ";").label("hami.io/vgpu-node", "n1"), node]);
    live.wait(2);
    assert_eq!(live.decisions, decisions);

    live.apply([first("success", ";").status("phase", "Succeeded")]);
    live.wait(2);
    assert!(live.decisions > decisions);
}
