use berth_engine::Preemption;
use jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::testing::{Manifest, World, node, object, pod};
use crate::tests::live::Live;

fn running(name: &str, node: &str, priority: i32, cpu: &str) -> Manifest {
    pod(name).on(node).cpu(cpu).spec("priority", priority).label("app", name)
}

fn urgent(cpu: &str) -> Manifest {
    pod("urgent").cpu(cpu).spec("priority", 100)
}

#[test]
fn only_as_many_pods_go_as_must_and_the_least_important_first() {
    let pods = [running("high", "n1", 50, "3"), running("mid", "n1", 20, "3"), running("low", "n1", 10, "2")];
    let mut world = World::new([node("n1")].into_iter().chain(pods));
    assert_eq!(world.victims(urgent("2")), ["low"]);
    assert_eq!(world.victims(urgent("3")), ["mid"]);
    assert_eq!(world.victims(urgent("5")), ["mid", "low"]);
}

#[test]
fn the_node_whose_victims_matter_least_is_chosen() {
    let mut world = World::new([node("n1"), node("n2"), running("mid", "n1", 20, "8")]);
    [running("low-a", "n2", 10, "4"), running("low-b", "n2", 10, "4")]
        .into_iter()
        .for_each(|pod| world.apply(pod));
    assert_eq!(world.victims(urgent("8")), ["low-a", "low-b"]);
    world.apply(running("mid", "n1", 10, "8"));
    assert_eq!(world.victims(urgent("8")), ["mid"]);
}

#[test]
fn a_budget_is_broken_only_as_a_last_resort() {
    let budget = object(BUDGET, "low").spec("selector", json!({"matchLabels": {"app": "low"}}));
    let mut world = World::new([
        node("n1"),
        running("low", "n1", 10, "4"),
        running("mid", "n1", 20, "4"),
        budget.clone(),
    ]);
    assert_eq!(world.victims(urgent("4")), ["mid"]);
    assert_eq!(world.victims(urgent("8")), ["low", "mid"]);
    world.apply(budget.status("disruptionsAllowed", 1));
    assert_eq!(world.victims(urgent("4")), ["low"]);
}

#[test]
fn nobody_goes_unless_the_pod_will_then_fit() {
    let mut world = World::new([node("n1"), running("peer", "n1", 100, "4"), running("low", "n1", 10, "4")]);
    assert!(world.refusal(urgent("5")).ends_with("evicting pods of lower priority would not make room."));
    assert!(
        world.refusal(urgent("4").spec("preemptionPolicy", "Never")).ends_with("preemptionPolicy=Never.")
    );
    let elsewhere = urgent("4").spec("nodeSelector", json!({"zone": "b"}));
    assert!(world.explain(elsewhere).refusal.unwrap().preemption.is_none());
}

#[test]
fn a_pod_that_is_terminating_anyway_spares_the_others_unless_it_is_stuck() {
    let mut world = World::new([
        node("n1"),
        running("low", "n1", 10, "4"),
        running("mid", "n1", 20, "4").terminating(30),
    ]);
    assert_eq!(world.victims(urgent("4")), [""; 0]);
    world.now += SignedDuration::from_mins(2);
    assert_eq!(world.victims(urgent("4")), ["low"]);
}

#[test]
fn another_schedulers_nominee_keeps_its_room_from_all_but_higher_priorities() {
    let nominee = pod("theirs").cpu("6").spec("priority", 100).spec("schedulerName", "default-scheduler");
    let mut world = World::new([node("n1"), nominee.status("nominatedNodeName", "n1")]);
    assert!(world.refusal(urgent("4")).contains("1 node(s) had their room kept for a preempting pod"));
    assert!(world.fits(urgent("2")) && world.fits(urgent("4").spec("priority", 101)));
}

#[test]
fn the_card_that_costs_least_to_clear_is_cleared_wherever_it_comes_in_the_order() {
    let slice = |pod: Manifest, memory: u32| {
        pod.resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &memory.to_string())
    };
    let victims = |holders: &[(&str, usize, i32, u32)]| {
        let cards: String =
            (0..3).map(|card| format!("GPU-{card},10,16000,100,NVIDIA-A10,0,true:")).collect();
        let node =
            node("n1").resource("nvidia.com/gpu", "30").annotation("hami.io/node-nvidia-register", &cards);
        let holders = holders.iter().map(|&(name, card, priority, memory)| {
            slice(running(name, "n1", priority, "0"), memory)
                .annotation("hami.io/vgpu-devices-allocated", &format!("GPU-{card},NVIDIA,{memory},0:;"))
                .status("phase", "Running")
        });
        World::new(holders.chain([node])).victims(slice(urgent("0"), 12000))
    };
    let halves = [("b", 1, 0, 8000), ("c", 1, 0, 8000), ("d", 2, 0, 8000), ("e", 2, 0, 8000)];
    assert_eq!(victims(&[&[("a", 0, 0, 16000)], &halves[..]].concat()), ["a"]);
    assert_eq!(victims(&[&[("a", 0, 1, 16000)], &halves[..]].concat()), ["d", "e"]);
    let beside_a_peer =
        [("a", 0, 50, 12000), ("peer", 0, 100, 4000), ("b", 1, 0, 4000), ("other", 1, 100, 12000)];
    assert_eq!(victims(&[&beside_a_peer[..], &[("c", 2, 60, 16000)]].concat()), ["a"]);
}

#[test]
fn a_replicas_failed_search_does_not_cost_a_nominee_its_plan() {
    let nominee = urgent("8").status("nominatedNodeName", "n1");
    let mut world = World::new([node("n1"), running("low", "n1", 0, "8"), nominee.clone()]);
    assert!(world.refusal(pod("replica").cpu("8").spec("priority", 100)).ends_with("would not make room."));
    assert_eq!(world.victims(nominee), ["low"]);
}

#[test]
fn a_terminating_peer_is_waited_for_until_its_grace_period_ends_however_many_nodes_have_victims() {
    let trainer = |index| {
        [node(&format!("n{index}")), running(&format!("trainer-{index}"), &format!("n{index}"), 0, "8")]
    };
    let peer = [node("freeing"), running("peer", "freeing", 1000, "8").terminating(30)];
    let mut world = World::new((0..400).flat_map(trainer).chain(peer));
    let message = world.refusal(urgent("8"));
    assert!(
        message.ends_with("room on freeing once the pods that are terminating there are gone."),
        "{message}"
    );
    world.now += SignedDuration::from_secs(35);
    assert_eq!(world.victims(urgent("8")).len(), 1);
}

fn owned(mut pod: Manifest, kind: &str, name: &str) -> Manifest {
    pod.json["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": name, "controller": true}]);
    pod
}

#[test]
fn a_surge_pod_evicts_nobody_while_its_old_replicas_are_leaving() {
    let of = |pod: Manifest, revision: &str| {
        owned(pod, "ReplicaSet", &format!("web-{revision}")).label("pod-template-hash", revision)
    };
    let created = |mut pod: Manifest, at| {
        pod.json["metadata"]["creationTimestamp"] = json!(at);
        pod
    };
    let old = |name| of(running(name, "n1", 100, "4"), "1");
    let mut world =
        World::new([node("n1"), node("n2"), old("old-a"), old("old-b"), running("trainer", "n2", 0, "8")]);
    let (start, waits) = (world.now, "this Deployment's old replicas are leaving.");
    let surge = |name| created(of(pod(name).cpu("4").spec("priority", 100), "2"), start);
    assert!(world.refusal(surge("new-b")).ends_with(waits), "the controller has not scaled down yet");

    world.now += SignedDuration::from_secs(10);
    world.apply(old("old-a").terminating(30));
    world.apply(surge("new-a").status("nominatedNodeName", "n1"));
    assert!(world.refusal(surge("new-b")).ends_with(waits), "the terminating pod's room is taken");

    world.delete_pod("old-a");
    let started = |ready| {
        surge("new-a")
            .on("n1")
            .status("phase", "Running")
            .status("conditions", json!([{"type": "Ready", "status": ready}]))
    };
    world.apply(started("False"));
    assert!(world.refusal(surge("new-b")).ends_with(waits), "an old replica will go once new-a is ready");

    world.apply(started("True"));
    assert_eq!(world.victims(surge("new-b")), ["trainer"], "the rollout cannot go on without room");
    world.apply(started("False"));
    world.now += SignedDuration::from_mins(10);
    assert_eq!(world.victims(surge("new-b")), ["trainer"], "new-a may never be ready");
}

#[test]
fn a_gang_gives_up_only_the_members_above_its_minimum_before_a_more_important_pod_goes() {
    let victims = |minimum: &str, cpu, nodes: [&str; 4]| {
        let member = |index: usize| {
            running(&format!("member-{index}"), nodes[index], 0, "2")
                .label("pod-group.scheduling.sigs.k8s.io/name", "job")
                .label("pod-group.scheduling.sigs.k8s.io/min-available", minimum)
        };
        let size = if nodes[0] == nodes[1] { "8" } else { "2" };
        let others =
            nodes.map(|name| node(name).cpu(size)).into_iter().chain([running("lone", nodes[3], 50, "2")]);
        let mut victims = World::new((0..3).map(member).chain(others)).victims(urgent(cpu));
        victims.iter_mut().for_each(|name| name.retain(char::is_alphabetic));
        victims.join(" ")
    };
    for nodes in [["n1"; 4], ["n1", "n2", "n3", "n4"]] {
        assert_eq!([victims("1", "2", nodes), victims("3", "2", nodes)], ["member", "lone"]);
    }
    assert_eq!(
        [victims("1", "4", ["n1"; 4]), victims("2", "4", ["n1"; 4])],
        ["member member", "lone member"]
    );
}

#[test]
fn a_pod_that_can_run_elsewhere_goes_before_a_daemon_of_equal_priority() {
    let replica = |node| {
        owned(running("replica", node, 0, "1"), "ReplicaSet", "web")
            .status("startTime", "2020-01-01T00:00:00Z")
    };
    let daemon = || owned(running("daemon", "n1", 0, "1"), "DaemonSet", "agent");
    assert_eq!(World::new([node("n1").cpu("2"), replica("n1"), daemon()]).victims(urgent("1")), ["replica"]);
    let two_nodes = [node("n1").cpu("1"), node("n2").cpu("1"), replica("n2"), daemon()];
    assert_eq!(World::new(two_nodes).victims(urgent("1")), ["replica"]);
}

#[test]
fn it_can_be_set_to_report_only_or_be_turned_off() {
    let full = || [node("n1"), running("low", "n1", 10, "8")];
    let message = World::with_args(NAME, json!({"reportOnly": true}), full()).refusal(urgent("1"));
    assert!(
        message.ends_with("evicting 1 pod(s) would make room on n1, but is set to report only."),
        "{message}"
    );
    let mut off =
        World::with_profiles(json!([{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}]), full());
    assert!(!off.refusal(urgent("1")).contains("preemption"));
}

impl World {
    pub(crate) fn victims(&mut self, pod: Manifest) -> Vec<String> {
        match self.explain(pod).refusal.unwrap().preemption {
            Some(Preemption::Possible(plan, _)) => {
                plan.evictions.iter().map(|pod| pod.key.name.to_string()).collect()
            }
            other => panic!("no plan: {other:?}"),
        }
    }
}

#[test]
fn a_node_is_searched_again_once_its_stuck_pod_is_gone() {
    let mut world = World::new([
        node("n1"),
        running("low", "n1", 0, "4"),
        running("stuck", "n1", 0, "4").terminating(-600),
    ]);
    assert!(world.refusal(urgent("8")).ends_with("would not make room."));
    world.delete_pod("stuck");
    assert_eq!(world.victims(urgent("8")), ["low"]);
}

#[test]
fn two_preemptors_do_not_both_take_a_gangs_one_spare_member() {
    let member = |node: &str| {
        running(&format!("member-{node}"), node, 0, "8")
            .label("pod-group.scheduling.sigs.k8s.io/name", "job")
            .label("pod-group.scheduling.sigs.k8s.io/min-available", "2")
    };
    let mut live = Live::new(World::new([]));
    live.apply(["n1", "n2", "n3", "n4"].map(node).into_iter().chain(["n1", "n2", "n3"].map(member)));
    live.apply([running("lone", "n4", 50, "8"), urgent("8"), pod("second").cpu("8").spec("priority", 100)]);
    assert_ne!(live.told["urgent"].1.as_deref().unwrap(), "n4");
    assert_eq!(live.told["second"].1.as_deref(), Some("n4"));
}
