use berth_engine::Gauges;
use serde_json::{Value, json};

use super::{ALLOCATED, card, container, gpu_node, running, slice, world};
use crate::{
    resource_quota::RESOURCE_QUOTA,
    testing::{Manifest, World, node, object, pod},
};

fn quota(hard: Value) -> Manifest {
    object(RESOURCE_QUOTA, "cards").spec("hard", hard)
}

#[test]
fn a_quota_sums_percentages_over_containers_and_binds_only_its_namespace() {
    let mut world = world(&["GPU-a"]);
    world.apply(quota(json!({"limits.nvidia.com/gpumem": "10000", "limits.nvidia.com/gpucores": "0"})));
    let part = |name| json!({"name": name, "resources": {"limits": {"nvidia.com/gpu": 1, "nvidia.com/gpumem-percentage": 40}}});
    let pod = pod("a")
        .spec("initContainers", json!([container("setup", 0)]))
        .spec("containers", json!([part("x"), part("y")]));
    world.refuses(pod.clone(), "The pod needs 12800 MiB; ResourceQuota cards allows 10000");
    world.refuses(
        slice("b", 1).resource("nvidia.com/gpucores", "1"),
        "needs 1 cores; ResourceQuota cards allows 0",
    );
    assert!(world.fits(pod.namespace("other")));
}

#[test]
fn a_pod_stuck_terminating_keeps_its_card_but_not_its_quota() {
    let nodes = ["dead", "live"].map(|name| gpu_node(name, [card("GPU-a", Value::Null)]));
    let old = |grace| {
        running(slice("old", 9000), "dead").annotation(ALLOCATED, "GPU-a,NVIDIA,9000,0:;").terminating(grace)
    };
    let mut world =
        World::new(nodes.into_iter().chain([quota(json!({"limits.nvidia.com/gpumem": "10000"})), old(30)]));
    world.refuses(slice("new", 9000), "and 9000 are booked");
    world.apply(old(-30));
    assert_eq!(world.feasible(slice("new", 9000)), ["live"]);
}

/// A node with two empty cards of each vendor.
fn every_vendor() -> World {
    let chips = ["A", "B"].map(|id| card(id, json!({"count": 4, "devmem": 65536, "devcore": 20})));
    let ascend = node("npu")
        .annotation("hami.io/node-register-Ascend910B3", &json!(chips).to_string())
        .resource("huawei.com/Ascend910B3", "8");
    let memory = node("share").resource("aliyun.com/gpu-mem", "32000");
    let gpushare = memory.status("capacity", json!({"aliyun.com/gpu-mem": 32000, "aliyun.com/gpu-count": 2}));
    World::new([gpu_node("gpu", ["GPU-a", "GPU-b"].map(|id| card(id, Value::Null))), ascend, gpushare])
}

#[test]
fn each_way_to_write_a_cap_holds_for_every_vendor_and_a_doubtful_one_is_reported() {
    let vendors = [
        ("nvidia.com/gpumem", pod("").resource("nvidia.com/gpu", "2").resource("nvidia.com/gpumem", "6000")),
        (
            "huawei.com/Ascend910B3-memory",
            pod("")
                .resource("huawei.com/Ascend910B3", "1")
                .resource("huawei.com/Ascend910B3-memory", "16384"),
        ),
        ("aliyun.com/gpu-mem", pod("").resource("aliyun.com/gpu-mem", "12000")),
    ];
    for (resource, template) in vendors {
        let named = |name: &str| {
            let mut pod = template.clone();
            pod.json["metadata"]["name"] = name.into();
            pod
        };
        for (prefix, amount) in
            [("limits.", "20480"), ("limits.", "20Gi"), ("requests.", "20480"), ("", "20480")]
        {
            let mut world = every_vendor();
            world.apply(quota(json!({format!("{prefix}{resource}"): amount})));
            let warnings = world.planner.take_warnings();
            let is_exact = prefix == "limits." || (prefix == "requests." && resource.starts_with("aliyun"));
            if is_exact && amount == "20480" {
                assert_eq!(warnings, [""; 0]);
            } else {
                assert!(warnings[0].starts_with("ResourceQuota default/cards: "), "{warnings:?}");
                assert!(warnings[0].contains(&format!("s.{resource}: 20480")), "{warnings:?}");
            }
            world.place(named("a"));
            world.refuses(named("b"), "ResourceQuota cards allows 20480");
            world.delete_pod("a");
            assert!(world.fits(named("b")));
        }
    }
}

#[test]
fn a_key_that_caps_nothing_is_reported_once_with_the_key_to_write() {
    let warnings = |hard: Value| {
        let mut world = World::new([quota(hard.clone())]);
        world.apply(quota(hard).status("used", json!({"pods": "1"})));
        world.planner.take_warnings()
    };
    for (key, cure) in [
        ("limits.nvidia.com/gpu", "requests.nvidia.com/gpu"),
        ("huawei.com/Ascend310P", "requests.huawei.com/Ascend310P"),
        ("limits.example.com/widget", "requests.example.com/widget"),
        ("requests.nvidia.com/gpu-mem", "limits.nvidia.com/gpumem"),
    ] {
        let warnings = warnings(json!({key: "2"}));
        assert!(warnings.len() == 1 && warnings[0].ends_with(&format!("Write {cure}: 2")), "{warnings:?}");
    }
    let sound = json!({
        "count/jobs.batch": 1, "fast.storageclass.storage.k8s.io/requests.storage": "1Ti", "limits.cpu": 1,
        "requests.nvidia.com/gpu": 1, "limits.nvidia.com/gpu": 1, "requests.nvidia.com/mig-1g.5gb": 1,
        "limits.nvidia.com/gpumem": "2M", "requests.nvidia.com/gpumem": 1000,
    });
    assert_eq!(warnings(sound), [""; 0]);
}

#[test]
fn a_quota_counts_and_limits_only_the_pods_in_its_scopes() {
    type Edit = fn(Manifest) -> Manifest;
    let plain: Edit = |pod| pod;
    let high: Edit = |pod| pod.spec("priorityClassName", "high");
    let low: Edit = |pod| pod.spec("priorityClassName", "low");
    let timed: Edit = |pod| pod.spec("activeDeadlineSeconds", 60);
    let sized: Edit = |pod| pod.cpu("1");
    let crossing: Edit = |pod| {
        let term = json!({"weight": 1, "podAffinityTerm": {"topologyKey": "zone", "namespaceSelector": {}}});
        pod.spec(
            "affinity",
            json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}),
        )
    };
    let scope = |name: &str| ("scopes", json!([name]));
    let class = |operator: &str, values: Value| {
        let expression = json!({"scopeName": "PriorityClass", "operator": operator, "values": values});
        ("scopeSelector", json!({"matchExpressions": [expression]}))
    };
    for ((field, scopes), inside, outside) in [
        (scope("Terminating"), timed, plain),
        (scope("NotTerminating"), plain, timed),
        (scope("BestEffort"), plain, sized),
        (scope("NotBestEffort"), sized, plain),
        (scope("CrossNamespacePodAffinity"), crossing, plain),
        (scope("PriorityClass"), high, plain),
        (class("In", json!(["high"])), high, low),
        (class("NotIn", json!(["high"])), plain, high),
        (class("DoesNotExist", Value::Null), plain, low),
    ] {
        let mut world = world(&["GPU-a"]);
        world.place(outside(slice("before", 3000)));
        world.apply(quota(json!({"limits.nvidia.com/gpumem": "3000"})).spec(field, scopes));
        world.place(inside(slice("a", 2000)));
        world.place(outside(slice("after", 3000)));
        world.refuses(inside(slice("b", 2000)), "allows 3000, and 2000 are booked");
    }
}

#[test]
fn hamis_gauges_have_the_lowest_cap_and_the_card_type() {
    let looser = object(RESOURCE_QUOTA, "all").spec("hard", json!({"limits.nvidia.com/gpumem": "9000"}));
    let objects = [
        gpu_node("n1", [card("GPU-a", Value::Null)]),
        looser,
        quota(json!({"limits.nvidia.com/gpumem": "8Gi"})),
    ];
    let mut world = World::with_args("HAMi", json!({"metrics": true}), objects);
    world.place(slice("a", 4000));
    let mut gauges = Gauges::default();
    for node in [None, world.planner.cluster().node_id("n1")] {
        world.planner.gauges(node, world.now, &mut gauges);
    }
    let series = |name: &str| {
        let position = |table: &'_ berth_engine::Table| table.gauges.iter().position(|it| it.name == name);
        let (table, at) = gauges.0.iter().find_map(|table| Some((table, position(table)?))).unwrap();
        assert!(table.sample(at, 1).is_none());
        let (labels, value) = table.sample(at, 0).unwrap();
        (labels[..table.gauges[at].labels.len()].join(","), value)
    };
    assert_eq!(series("QuotaUsed"), ("vGPU,default,nvidia.com/gpumem,8192".into(), 4000.0));
    assert_eq!(series("nodeGPUMemoryPercentage"), ("vGPU,n1,GPU-a,0".into(), 0.25));
    assert_eq!(
        series("hami_node_gpu_memory_allocated_ratio"),
        ("vGPU,n1,GPU-a,0,NVIDIA-Tesla T4".into(), 0.25)
    );
}

#[test]
fn a_cap_that_may_be_bytes_or_no_limit_is_reported_and_not_enforced() {
    let mut world = every_vendor();
    world.apply(quota(json!({"limits.nvidia.com/gpumem": "7.9Gi"})));
    let warnings = world.planner.take_warnings();
    assert!(warnings[0].contains("limits.nvidia.com/gpumem: 8089 if it means bytes"), "{warnings:?}");
    assert!(world.fits(slice("a", 9000)));
}
