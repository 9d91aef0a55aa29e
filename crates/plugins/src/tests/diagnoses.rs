//! The engine's search for the smallest change, with the real plugins.

use berth_engine::{Diagnosis, WaitVerdict};
use berth_model::Key;
use serde_json::json;

use crate::testing::{Manifest, World, node, pod};

const COUNT: &str = "nvidia.com/gpu";
const MEMORY: &str = "nvidia.com/gpumem";

fn machine(name: &str) -> Manifest {
    let cards =
        json!([{"id": name, "count": 10, "devmem": 16000, "devcore": 100, "type": "T4", "health": true}]);
    node(name).resource(COUNT, "10").annotation("hami.io/node-nvidia-register", &cards.to_string())
}

fn slice(name: &str, memory: &str) -> Manifest {
    pod(name).resource(COUNT, "1").resource(MEMORY, memory)
}

fn diagnose(world: &mut World, pod: Manifest) -> Diagnosis {
    let refusal = world.explain(pod.clone()).refusal.expect("the pod is refused");
    world.planner.diagnose(pod.to_pod(), &refusal, world.now)
}

fn remedies(world: &mut World, pod: Manifest) -> Vec<String> {
    let remedies = diagnose(world, pod).remedies;
    remedies.iter().map(|remedy| format!("{}: {}", remedy.node, remedy.changes.join(" + "))).collect()
}

fn tainted(node: Manifest, key: &str) -> Manifest {
    node.spec("taints", json!([{"key": key, "effect": "NoSchedule"}]))
}

#[test]
fn an_amount_is_lowered_to_exactly_what_fits() {
    let mut world = World::new([machine("a"), machine("b")]);
    world.place(slice("x", "12000").annotation("nvidia.com/use-gpuuuid", "a"));
    world.place(slice("y", "9000").cpu("6500m"));
    let to_7000 = ["b: ask for at most 7000 MiB of nvidia.com/gpumem"];
    assert_eq!(remedies(&mut world, slice("p", "9000")), to_7000);
    assert_eq!(remedies(&mut world, pod("whole").resource(COUNT, "1")), to_7000);
    assert!(world.fits(slice("p", "7000")) && !world.fits(slice("p", "7001")));
    assert_eq!(remedies(&mut world, pod("p").cpu("9")), ["a: ask for at most 8 cpu"]);
    assert_eq!(remedies(&mut world, pod("p").resource(MEMORY, "100")), ["a: ask for 1 nvidia.com/gpu"]);
    assert_eq!(remedies(&mut world, pod("p").cpu("33")), [""; 0], "under a quarter is another pod");
    let nearest = diagnose(&mut world, slice("p", "9000")).nearest;
    assert_eq!(
        nearest[1],
        ("b".into(), "The pod needs 9000 MiB on one card; the most free is 7000 MiB".into())
    );
}

#[test]
fn alternatives_come_smallest_first_and_a_combination_only_if_none_will_do() {
    let nodes = [
        node("small").cpu("3"),
        tainted(node("gpu"), "gpu"),
        node("shut").cpu("6").spec("unschedulable", true),
    ];
    let mut world = World::new(nodes);
    assert_eq!(
        remedies(&mut world, pod("p").cpu("4")),
        ["small: ask for at most 3 cpu", "gpu: tolerate the taint gpu:NoSchedule", "shut: uncordon shut"]
    );
    assert_eq!(remedies(&mut world, pod("p").cpu("7"))[0], "gpu: tolerate the taint gpu:NoSchedule");

    let mut world = World::new([tainted(node("gpu"), "gpu").label("zone", "a")]);
    let picky = pod("p").cpu("9").memory("1Gi").spec("nodeSelector", json!({"zone": "a", "disk": "ssd"}));
    assert_eq!(
        remedies(&mut world, picky),
        ["gpu: tolerate the taint gpu:NoSchedule + drop disk=ssd from nodeSelector + ask for at most 8 cpu"]
    );
    assert_eq!(remedies(&mut world, pod("p").resource("example.com/none", "1")), [""; 0]);
}

#[test]
fn waiting_helps_only_a_pod_that_would_fit_on_an_emptied_node() {
    let mut daemon = pod("agent").cpu("1").on("a");
    daemon.json["metadata"]["ownerReferences"] =
        json!([{"kind": "DaemonSet", "name": "d", "controller": true}]);
    let mut world = World::new([machine("a"), daemon]);
    world.place(slice("x", "9000").cpu("4"));
    let claim = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    for (pod, wait_verdict) in [
        (slice("p", "16000"), WaitVerdict::Room("a".into())),
        (slice("p", "16001"), WaitVerdict::Never),
        (pod("p").cpu("7"), WaitVerdict::Room("a".into())),
        (pod("p").cpu("8"), WaitVerdict::Never),
        (pod("p").spec("volumes", claim), WaitVerdict::PodRefused),
    ] {
        assert_eq!(diagnose(&mut world, pod).wait_verdict, wait_verdict);
    }
    assert!(world.fits(slice("p", "7000")) && !world.fits(slice("p", "7001")), "a trial left its mark");
}

#[test]
fn an_old_replica_is_named_only_if_its_going_would_make_room() {
    let replica = |deployment: &str, revision: &str, memory| {
        let mut pod = slice(&format!("{deployment}-{revision}"), memory).label("pod-template-hash", revision);
        let owner =
            json!({"kind": "ReplicaSet", "name": format!("{deployment}-{revision}"), "controller": true});
        pod.json["metadata"]["ownerReferences"] = json!([owner]);
        pod
    };
    let mut world = World::new([machine("a")]);
    world.place(replica("web", "1", "12000"));
    world.place(slice("other", "1000"));
    let mut old = |pod| diagnose(&mut world, pod).old_replica;
    assert_eq!(old(replica("web", "2", "12000")), Some(Key::new("default", "web-1")));
    assert_eq!(old(replica("web", "2", "15500")), None);
    assert_eq!(old(replica("api", "2", "12000")), None);
}

#[test]
fn an_autoscaler_sees_a_lack_of_cpu_but_not_of_cards() {
    let mut world = World::new([machine("a")]);
    world.place(slice("x", "9000").cpu("1"));
    let mut unseen = |pod| {
        let diagnosis = diagnose(&mut world, pod);
        diagnosis.hidden_shortage.map(|unlisted| unlisted.join(","))
    };
    assert_eq!(unseen(pod("p").cpu("8")), None);
    assert_eq!(unseen(pod("p").resource(COUNT, "1")), Some(String::new()));
    assert_eq!(unseen(slice("p", "100").cpu("8")), Some(MEMORY.into()));
    assert_eq!(unseen(slice("p", "99999")), None, "no node like the others would help");
}
