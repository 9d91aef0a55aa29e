//! What a placed pod is counted for, when its init containers have finished or its record cannot be believed.

use serde_json::{Value, json};

use super::{
    ALLOCATED, ascend, card, container, gpu_node,
    gpushare::{share, shared_node},
    running, sidecar, slice, world,
};
use crate::testing::{Manifest, World, node, pod};

const GPUSHARE_CARD: &str = "ALIYUN_COM_GPU_MEM_IDX";

impl World {
    /// The memory that is booked on each card of `n1`.
    fn booked(&self) -> Vec<i64> {
        self.report("n1").cards.iter().map(|card| card.booked.memory).collect()
    }
}

fn with_init_state(pod: Manifest, state: Value) -> Manifest {
    pod.status("initContainerStatuses", json!([{"name": "setup", "state": state}]))
}

fn initialized(pod: Manifest) -> Manifest {
    with_init_state(pod, json!({"terminated": {"exitCode": 0}}))
}

/// Has an init container of 12000 MiB and an app container of 2000.
fn converter(record: &str) -> Manifest {
    let pod = slice("old", 2000).spec("initContainers", json!([container("setup", 12000)]));
    running(pod, "n1").annotation(ALLOCATED, record)
}

const BOTH: &str = "a,NVIDIA,12000,0:;a,NVIDIA,2000,0:;";

#[test]
fn a_finished_init_containers_share_is_free_and_counts_again_if_it_runs_again() {
    let mut world = world(&["a"]);
    for state in [json!({"running": {}}), json!({"terminated": {"exitCode": 1}}), Value::Null] {
        world.apply(if state.is_null() { converter(BOTH) } else { with_init_state(converter(BOTH), state) });
        world.refuses(slice("new", 10000), "the most free is 4000 MiB");
    }
    world.apply(initialized(converter(BOTH)));
    world.place(slice("new", 10000));
    assert_eq!((world.booked(), world.problem_kinds("n1")), (vec![12000], vec![]));

    world.apply(with_init_state(converter(BOTH), json!({"waiting": {}})));
    assert_eq!((world.booked(), world.problem_kinds("n1")), (vec![22000], vec!["overbooked_card"]));
}

#[test]
fn only_a_share_that_is_known_to_be_finished_with_is_free() {
    let with_proxy =
        |record| converter(record).spec("containers", json!([container("proxy", 0), container("app", 2000)]));
    let mut restarts = converter(BOTH);
    restarts.json["spec"]["containers"][0]["restartPolicyRules"] =
        json!([{"action": "RestartAllContainers"}]);
    let inits = |second| json!([container("setup", 12000), second]);
    for (name, pod, booked) in [
        ("no empty segments", with_proxy(BOTH), 2000),
        ("empty segments", with_proxy("a,NVIDIA,12000,0:;;a,NVIDIA,2000,0:;"), 2000),
        ("no init segment", with_proxy(";a,NVIDIA,2000,0:;"), 2000),
        ("no record", converter(""), 2000),
        ("restart rule", restarts, 12000),
        (
            "another init container",
            converter(BOTH).spec("initContainers", inits(container("later", 0))),
            12000,
        ),
        (
            "sidecar",
            converter(&format!("{BOTH}a,NVIDIA,2000,0:;"))
                .spec("initContainers", inits(sidecar("log", 2000))),
            4000,
        ),
    ] {
        let mut world = world(&["a"]);
        world.apply(initialized(pod));
        assert_eq!(world.booked(), [booked], "{name}");
    }
}

#[test]
fn a_finished_init_containers_share_is_free_for_the_other_vendors_too() {
    let init = |limits| json!([{"name": "setup", "resources": {"limits": limits}}]);
    let shared = share("old", 2).spec("initContainers", init(json!({"aliyun.com/gpu-mem": 12})));
    let chip = pod("old").spec("initContainers", init(json!({"huawei.com/Ascend310P": 1})));
    for (node, pod, booked) in [
        (shared_node("n1", 1), shared.annotation(GPUSHARE_CARD, "0"), [12, 2]),
        (
            ascend::chips("Ascend310P", 1, 21527, 8),
            chip.annotation("hami.io/Ascend310P-devices-allocated", "U0,Ascend310P,21527,0:;;"),
            [21527, 0],
        ),
    ] {
        let pod = running(pod, "n1");
        assert_eq!(
            [pod.clone(), initialized(pod)].map(|it| World::new([node.clone(), it]).booked()[0]),
            booked
        );
    }
}

#[test]
fn an_unreadable_record_costs_the_pods_own_request_on_the_cards_that_it_names() {
    let two =
        running(pod("old"), "n1").spec("containers", json!([container("x", 1000), container("y", 4000)]));
    for (record, booked) in [
        ("garbage", [1000, 4000, 0]),
        ("c,NVIDIA,plenty,0:;c,NVIDIA,4000,0:;", [0, 0, 5000]),
        ("garbage;c,NVIDIA,5000,0:;", [1000, 0, 5000]),
        ("garbage:c,NVIDIA,1000,0:;b,NVIDIA,4000,0:;", [0, 4000, 1000]),
        (&"c,NVIDIA,1,0:".repeat(2000), [0, 0, 5000]),
    ] {
        let mut world = world(&["a", "b", "c"]);
        world.apply(two.clone().annotation(ALLOCATED, record));
        assert_eq!(
            (world.booked(), world.problem_kinds("n1")),
            (booked.into(), vec!["unreadable_allocation"])
        );
        assert!(world.fits(slice("new", 16000)), "{record}");
    }
}

#[test]
fn a_pod_without_a_record_is_not_guessed_onto_a_card_that_an_unreadable_record_names() {
    for names in [["x", "y"], ["y", "x"]] {
        let [unrecorded, unreadable] = names.map(|name| running(slice(name, 16000), "n1"));
        let mut world = world(&["a", "b"]);
        world.apply(unrecorded);
        world.apply(unreadable.annotation(ALLOCATED, "a,NVIDIA,plenty,0:;"));
        assert_eq!(world.booked(), [16000, 16000]);
    }
}

#[test]
fn an_unreadable_record_closes_no_node_of_the_other_vendors() {
    let chip = ascend::part(3072).annotation("hami.io/Ascend310P-devices-allocated", "U1,Ascend310P,,:;");
    let world = World::new([ascend::chips("Ascend310P", 2, 21527, 8), running(chip, "n1")]);
    assert_eq!(world.booked(), [0, 3072]);
    let world =
        World::new([shared_node("n1", 2), running(share("old", 3), "n1").annotation(GPUSHARE_CARD, "x")]);
    assert_eq!(world.booked(), [3, 0]);
}

#[test]
fn a_record_counts_for_no_more_cards_than_the_pod_asks_of_its_node() {
    let all = "a,NVIDIA,16000,0:b,NVIDIA,16000,0:;";
    for (pod, booked) in [
        (pod("old"), [0, 0]),
        (pod("old").resource("nvidia.com/gpumem", "16000"), [0, 0]),
        (pod("old").resource("example.com/unlisted", "2"), [0, 0]),
        (pod("old").resource("nvidia.com/vgpu", "2"), [0, 0]),
        (slice("old", 1000), [16000, 0]),
    ] {
        let mut world = world(&["a", "b"]);
        world.apply(running(pod, "n1").annotation(ALLOCATED, all));
        assert_eq!((world.booked(), world.problem_kinds("n1")), (booked.into(), vec!["unrequested_card"]));
    }
    let inflated = |pod: Manifest| {
        running(pod, "n1").annotation(GPUSHARE_CARD, "0").annotation("ALIYUN_COM_GPU_MEM_POD", "15")
    };
    assert_eq!(World::new([shared_node("n1", 1), inflated(pod("x")), inflated(share("y", 1))]).booked(), [1]);
}

#[test]
fn a_pod_that_got_its_card_under_another_resource_name_still_counts() {
    let node = gpu_node("n1", [card("a", Value::Null)]).resource("example.com/gpu", "0");
    let old =
        running(pod("old"), "n1").resource("example.com/gpu", "1").annotation(ALLOCATED, "a,NVIDIA,9000,0:;");
    let world = World::new([old, node]);
    assert_eq!((world.booked(), world.problem_kinds("n1")), (vec![9000], vec![]));
}

#[test]
fn a_placed_pods_other_annotations_do_not_add_to_what_it_holds() {
    let mut world = world(&["a"]);
    world.apply(running(slice("old", 1000), "n1").annotation("hami.io/gpu-scheduler-policy", "nonsense"));
    assert_eq!(world.booked(), [1000]);
}

#[test]
fn annotations_that_pretend_to_a_hand_over_hold_nobody_up() {
    let pretender = |pod: Manifest| {
        pod.on("n1")
            .annotation(ALLOCATED, "a,NVIDIA,1000,0:;")
            .annotation("hami.io/vgpu-devices-to-allocate", "a,NVIDIA,1000,0:;")
            .annotation("hami.io/bind-phase", "allocating")
    };
    let mut world = world(&["a"]);
    world.apply(pretender(pod("old")));
    assert!(world.fits(slice("new", 1000)));
    world.apply(pretender(slice("old", 1000)));
    world.refuses(slice("new", 1000), "unfinished device hand-over");
    world.apply(pretender(slice("old", 1000)).status("startTime", "2029-01-01T00:00:00Z"));
    assert!(world.fits(slice("new", 1000)));
}

#[test]
fn a_tenants_pod_does_not_pass_for_the_device_plugin() {
    let impostor = running(pod("plugin"), "n1").label("app.kubernetes.io/component", "hami-device-plugin");
    let mut world = World::new([node("n1").resource("nvidia.com/gpu", "2"), impostor]);
    assert!(world.fits(pod("new").resource("nvidia.com/gpu", "1")));
}

#[test]
fn pods_that_fail_admission_pause_the_node_for_other_namespaces_only_once_those_fail_too() {
    let fail = |world: &mut World, namespace, name| {
        let pod = slice(name, 1000).namespace(namespace).on("n1");
        world.apply(pod.clone());
        world.apply(pod.status("phase", "Failed").status("reason", "UnexpectedAdmissionError"));
    };
    let mut world = world(&["a"]);
    ["x", "y", "z"].into_iter().for_each(|name| fail(&mut world, "careless", name));
    world.refuses(slice("new", 1000).namespace("careless"), "were paused");
    assert!(world.fits(slice("new", 1000)));
    fail(&mut world, "third", "x");
    world.refuses(slice("new", 1000), "were paused");
}
