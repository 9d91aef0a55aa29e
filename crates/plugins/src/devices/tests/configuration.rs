use berth_model::{Key, Kind};
use serde_json::{Value, json};

use super::{ALLOCATED, card, gpu_node, slice, world};
use crate::testing::{Manifest, World, node, object, pod};

const CONFIG_MAP: Kind = Kind::core("ConfigMap", "configmaps");

pub(super) fn config_map(namespace: &str, text: &str) -> Manifest {
    let mut config_map = object(CONFIG_MAP, "hami-scheduler-device").namespace(namespace);
    config_map.json["data"] = json!({"device-config.yaml": text});
    config_map
}

#[test]
fn a_config_map_that_was_never_readable_refuses_what_depends_on_it() {
    let shared = gpu_node("shared", [card("GPU-a", Value::Null)]).resource("example.com/gpu", "10");
    let malformed = config_map("kube-system", "nvidia: {memoryFactor: 1024, defaultMemory: lots}");
    let mut world = World::new([shared, node("stock").resource("nvidia.com/gpu", "1"), malformed]);
    let cause = "correct ConfigMap kube-system/hami-scheduler-device: data";
    world.refuses(slice("a", 8), cause);
    world.refuses(pod("a").resource("huawei.com/Ascend310P-memory", "8"), cause);
    world.refuses(pod("a").resource("example.com/gpu", "1"), cause);
    assert_eq!(world.feasible(pod("a").resource("nvidia.com/gpu", "1")), ["stock"]);
    assert_eq!(world.feasible(pod("a")), ["shared", "stock"]);

    world.apply(config_map("kube-system", "nvidia: {memoryFactor: 1024}"));
    assert_eq!(
        world.planner.configurations(),
        ["Device configuration: ConfigMap kube-system/hami-scheduler-device"]
    );
    assert_eq!(world.binding(slice("a", 8), ALLOCATED), "GPU-a,NVIDIA,8192,0:;");
    world.planner.delete(CONFIG_MAP, &Key::new("kube-system", "hami-scheduler-device"), world.now);
    assert!(world.planner.configurations()[0].contains("the built-in defaults"));
}

#[test]
fn a_config_map_in_another_namespace_is_reported_as_not_in_use() {
    let mut world = World::new([config_map("hami-system", "nvidia: {memoryFactor: 1024}")]);
    assert!(world.planner.take_warnings()[0].ends_with("deviceConfigMap: hami-system/hami-scheduler-device"));
}

#[test]
fn a_renamed_resource_of_an_older_protocol_is_refused() {
    let text = "{iluvatar: {resourceCoreName: a.io/core}, enflame: {resourceNameVGCU: a.io/gcu, resourceNameGCU: a.io/whole}}";
    let node =
        ["a.io/gcu", "a.io/core", "a.io/whole"].iter().fold(node("n1"), |node, it| node.resource(it, "8"));
    let mut world = World::new([node, config_map("kube-system", text)]);
    for resource in ["a.io/gcu", "a.io/core", "enflame.com/vgcu"] {
        world.refuses(pod("a").resource(resource, "1"), &format!("{resource}, which Berth does not serve"));
    }
    assert!(world.fits(pod("a").resource("a.io/whole", "1")));
}

#[test]
fn a_count_of_zero_turns_a_slice_off() {
    for (count, memory) in
        [("nvidia.com/gpu", "nvidia.com/gpumem"), ("huawei.com/Ascend310P", "huawei.com/Ascend310P-memory")]
    {
        let placed = world(&["GPU-a"]).try_place(pod("a").resource(count, "0").resource(memory, "1000"));
        assert!(placed.unwrap().1.is_empty());
    }
}
