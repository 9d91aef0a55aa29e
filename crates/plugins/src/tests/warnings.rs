//! The warnings for parts of a request that have no effect.

use berth_model::Kind;
use serde_json::json;

use super::testing::{Manifest, World, object, pod};

const MODELS: &str = "nvidia.com/use-gputype";

fn slice() -> Manifest {
    pod("a").resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", "1000")
}

/// The warnings for a pod as the engine keeps it, with the annotations that it drops dropped.
fn warnings_in(world: &mut World, pod: Manifest) -> Vec<String> {
    world.apply(pod.clone());
    world.planner.warnings(world.planner.cluster().pod(&pod.to_pod().key).unwrap())
}

fn warnings(pod: Manifest) -> Vec<String> {
    warnings_in(&mut World::new([]), pod)
}

#[test]
fn a_mistyped_key_gets_the_right_one() {
    for (written, meant) in [
        ("nvidia.com/use-gpu-type", MODELS),
        ("nvidia.com/Use_GPUType", MODELS),
        ("nvidia.com/use-gputypes", MODELS),
        ("nvidia.com/gputype", MODELS),
        ("nvidai.com/use-gputype", MODELS),
        ("hami.io/use-gputype", MODELS),
        ("use-gputype", MODELS),
        ("nvidia.com/no-use-gputype", "nvidia.com/nouse-gputype"),
        ("hami.io/gpu-schedule-policy", "hami.io/gpu-scheduler-policy"),
        ("hami.io/nouse-Ascend910B3-uuid", "hami.io/no-use-Ascend910B3-uuid"),
        ("huawei.com/vnpu_mode", "huawei.com/vnpu-mode"),
        ("berth.scheduler/footprnit", "berth.scheduler/footprint"),
    ] {
        let expected =
            format!("The annotation {written} has no effect; did you mean the annotation {meant}?");
        assert_eq!(warnings(slice().annotation(written, "A100")), [expected]);
    }
}

#[test]
fn a_key_in_the_wrong_place_is_told_the_right_one() {
    for (pod, meant) in [
        (slice().label(MODELS, "A100"), "the annotation nvidia.com/use-gputype?"),
        (
            slice().annotation("scheduling.x-k8s.io/pod-group", "job"),
            "the label scheduling.x-k8s.io/pod-group?",
        ),
        (
            slice().label("scheduling.sigs.k8s.io/pod-group", "job"),
            "the label scheduling.x-k8s.io/pod-group?",
        ),
        (slice().annotation("nvidia.com/gpucores", "30"), "the resource nvidia.com/gpucores?"),
    ] {
        let warnings = warnings(pod);
        assert!(warnings.len() == 1 && warnings[0].ends_with(meant), "{warnings:?}");
    }
}

#[test]
fn a_part_that_is_read_and_changes_nothing_is_named() {
    let privileged = |mut pod: Manifest| {
        pod.json["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
        pod
    };
    let gpushare = || pod("a").resource("aliyun.com/gpu-mem", "5");
    for (pod, text) in [
        (gpushare().resource("aliyun.com/gpu-count", "2"), "aliyun.com/gpu-count gives the pod no card"),
        (privileged(slice()), "Container \"app\" is privileged"),
        (privileged(gpushare()), "Container \"app\" is privileged"),
        (gpushare().annotation(MODELS, "A100"), "and this pod asks for aliyun.com/gpu-mem"),
        (pod("a").annotation("hami.io/node-scheduler-policy", "spread"), "and this pod asks for no card"),
        (slice().annotation("hami.io/use-Ascend910B3-uuid", "a"), "such as huawei.com/Ascend910B3,"),
        (slice().resource("nvidia.com/gpumem-percentage", "50"), "no effect beside nvidia.com/gpumem"),
        (slice().resource("nvidia.com/gpucores", "200"), "counts as 100"),
        (slice().label("pod-group.scheduling.sigs.k8s.io/min-available", "2"), "without the label"),
    ] {
        let warnings = warnings(pod);
        assert!(warnings.len() == 1 && warnings[0].contains(text), "{text}: {warnings:?}");
    }
    assert_eq!(warnings(privileged(pod("a").resource("nvidia.com/gpu", "1"))), [""; 0]);
}

#[test]
fn sound_keys_and_those_of_other_programs_get_no_warning() {
    let mut pod = slice().annotation(MODELS, "A100").annotation("hami.io/gpu-scheduler-policy", "spread");
    for key in [
        "app.kubernetes.io/name",
        "name",
        "hami.io/webhook",
        "hami.io/vgpu-node",
        "hami.io/bind-phase",
        "hami.io/bind-time",
        "huawei.com/Ascend910B3",
        "nvidia.com/gpu",
        "nvidia.com/gpu.product",
        "kueue.x-k8s.io/pod-group-name",
        "kubectl.kubernetes.io/last-applied-configuration",
    ] {
        pod = pod.annotation(key, "a").label(key, "a");
    }
    assert_eq!(warnings(pod.label(MODELS, "A100")), [""; 0]);
}

#[test]
fn a_request_on_a_deployment_is_found_through_its_replica_set() {
    let mut world = World::new([object(Kind::REPLICA_SET, "web-1").annotation(MODELS, "A100")]);
    let mut replica = slice().label("pod-template-hash", "1");
    replica.json["metadata"]["ownerReferences"] =
        json!([{"kind": "ReplicaSet", "name": "web-1", "controller": true}]);
    let expected = "The annotation nvidia.com/use-gputype has no effect on the metadata of Deployment web; move it \
                    to the pod template.";
    assert_eq!(warnings_in(&mut world, replica.clone()), [expected]);
    assert_eq!(warnings_in(&mut world, replica.clone().annotation(MODELS, "T4")), [""; 0]);
    world.apply(object(Kind::REPLICA_SET, "web-1"));
    assert_eq!(warnings_in(&mut world, replica), [""; 0]);
}
