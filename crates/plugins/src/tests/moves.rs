//! Which pods are moved, and when.

use serde_json::{Value, json};

use super::gang_room::{plan, victims};
use crate::testing::{Manifest, World, node, object, pod};

fn owned(name: &str, kind: &str) -> Manifest {
    let mut pod = pod(name).cpu("3").on("n1").label("app", name);
    pod.json["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": name, "controller": true}]);
    pod
}

/// `job-0` fits on `n1` once `small` has moved to `n2`.
fn world(args: Value, small: Manifest) -> World {
    World::with_args("Defragment", args, [node("n1"), node("n2").cpu("4"), small, pod("job-0").cpu("8")])
}

#[test]
fn a_pod_moves_only_if_it_would_be_replaced_and_lose_nothing() {
    const EVICT: &str = "descheduler.alpha.kubernetes.io/evict";
    let replica = || owned("small", "ReplicaSet");
    let with_volume = |source: Value| replica().spec("volumes", json!([source]));
    for (small, moves) in [
        (replica(), true),
        (owned("small", "StatefulSet"), true),
        (owned("small", "Job"), false),
        (owned("small", "Job").annotation(EVICT, ""), true),
        (owned("small", "DaemonSet").annotation(EVICT, ""), false),
        (pod("small").cpu("3").on("n1").annotation(EVICT, ""), false),
        (replica().spec("priority", 1), false),
        (replica().spec("schedulerName", "default-scheduler"), false),
        (replica().cpu("5"), false),
        (replica().label("scheduling.x-k8s.io/pod-group", "gang"), false),
        (replica().annotation("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""), false),
        (replica().annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), true),
        (replica().annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), false),
        (replica().annotation("karpenter.sh/do-not-disrupt", "true").annotation(EVICT, ""), false),
        (with_volume(json!({"emptyDir": {"medium": "Memory"}})), true),
        (with_volume(json!({"emptyDir": {}})), false),
        (with_volume(json!({"hostPath": {"path": "/data"}})), false),
        (with_volume(json!({"hostPath": {"path": "/data"}})).annotation(EVICT, ""), true),
    ] {
        assert_eq!(plan(&mut world(json!({}), small.clone())).is_ok(), moves, "{}", small.json);
    }
}

#[test]
fn nothing_moves_before_the_wait_is_over_or_beyond_the_hours_allowance() {
    let mut world = self::world(json!({}), owned("small", "ReplicaSet"));
    let mut new = pod("job-0").cpu("8");
    new.json["metadata"]["creationTimestamp"] = json!(world.now);
    world.apply(new);
    for (seconds, moves) in [(299, false), (1, true)] {
        world.now += jiff::SignedDuration::from_secs(seconds);
        assert_eq!(plan(&mut world).is_ok(), moves);
    }
    let message =
        plan(&mut self::world(json!({"maxMovesPerHour": 0}), owned("small", "ReplicaSet"))).unwrap_err();
    assert!(
        message.ends_with("moving 1 pod(s) would make room, but that would exceed maxMovesPerHour."),
        "{message}"
    );
}

#[test]
fn a_budget_protects_a_pod_as_the_eviction_api_reads_it() {
    let mut world = world(json!({}), owned("small", "ReplicaSet"));
    let kind = world.planner.watches().iter().find(|watch| watch.kind.group == "policy").unwrap().kind;
    let budget = |name, allowed: i32| {
        object(kind, name).spec("selector", json!({})).status("disruptionsAllowed", allowed)
    };
    world.apply(budget("all", 0));
    assert!(plan(&mut world).is_err());
    world.apply(budget("all", 1));
    assert_eq!(victims(&mut world), "small");
    world.apply(budget("second", 1));
    assert!(plan(&mut world).is_err());
}
