use berth_model::Kind;
use serde_json::{Value, json};

use super::running;
use crate::{
    devices::vendors::read_device_config,
    testing::{Manifest, World, node, object, pod},
};

const SOFT: &str = "huawei.com/vnpu-mode";

pub(super) fn chips(word: &str, count: u32, memory: u32, cores: u32) -> Manifest {
    let chip = |index| {
        json!({"id": format!("U{index}"), "index": index, "count": 8, "devmem": memory, "devcore": cores, "type": word,
               "health": true, "custominfo": {"NetworkID": index / 4}})
    };
    node("n1")
        .annotation(
            &format!("hami.io/node-register-{word}"),
            &Value::from_iter((0..count).map(chip)).to_string(),
        )
        .resource(&format!("huawei.com/{word}"), &(8 * count).to_string())
}

fn whole(word: &str, count: u32) -> Manifest {
    pod("a").resource(&format!("huawei.com/{word}"), &count.to_string())
}

pub(super) fn part(mib: u32) -> Manifest {
    whole("Ascend310P", 1).resource("huawei.com/Ascend310P-memory", &mib.to_string())
}

fn holding(word: &str, ids: &[u32]) -> Manifest {
    let list: String = ids.iter().map(|id| format!("U{id},{word},65536,0:")).collect();
    running(pod("old"), "n1")
        .resource(&format!("huawei.com/{word}"), &ids.len().to_string())
        .annotation(&format!("hami.io/{word}-devices-allocated"), &format!("{list};"))
}

fn ids(world: &mut World, word: &str, count: u32) -> String {
    let record: Vec<Value> =
        serde_json::from_str(&world.binding(whole(word, count), &format!("huawei.com/{word}"))).unwrap();
    let mut ids: Vec<_> = record.iter().map(|entry| entry["UUID"].as_str().unwrap()).collect();
    ids.sort_unstable();
    ids.join(" ")
}

#[test]
fn memory_rounds_up_to_a_template_and_then_to_the_whole_chip() {
    for (mib, charged, record) in [
        (1, 3072, r#"[{"UUID":"U0","temp":"vir01"}]"#),
        (6144, 6144, r#"[{"UUID":"U0","temp":"vir02"}]"#),
        (6145, 12288, r#"[{"UUID":"U0","temp":"vir04"}]"#),
        (24576, 21527, r#"[{"UUID":"U0"}]"#),
    ] {
        let (_, annotations) = World::new([chips("Ascend310P", 1, 21527, 8)]).try_place(part(mib)).unwrap();
        assert_eq!(annotations.get("huawei.com/Ascend310P"), Some(record));
        let list = annotations.get("hami.io/Ascend310P-devices-allocated").unwrap();
        assert_eq!(list, format!("U0,Ascend310P,{charged},0:;"));
        assert!(annotations.has("predicate-time"));
    }
}

#[test]
fn a_request_that_can_never_work_says_what_to_change() {
    let mut world = World::new([chips("Ascend310P", 2, 21527, 8)]);
    let container = &part(1).json["spec"]["containers"][0];
    for (pod, cure) in [
        (part(24577), "ask for at most 24576 MiB on each card"),
        (part(1).resource("huawei.com/Ascend310P", "2"), "several cards come only whole"),
        (
            part(1).resource("huawei.com/Ascend310P-core", "10"),
            "add the annotation huawei.com/vnpu-mode: hami-core",
        ),
        (pod("a").spec("containers", json!([container, container])), "serves one container of a pod"),
        (part(1).resource("huawei.com/Ascend910A", "1"), "split it in two"),
        (pod("a").resource("huawei.com/npu-core", "1"), "which Berth does not serve"),
    ] {
        world.refuses(pod, cure);
    }
}

#[test]
fn several_chips_come_from_the_network_with_the_most_free() {
    let mut world = World::new([chips("Ascend910B3", 8, 65536, 20), holding("Ascend910B3", &[0, 1])]);
    assert_eq!(ids(&mut world, "Ascend910B3", 3), "U4 U5 U6");
}

#[test]
fn a_910c_goes_in_whole_modules() {
    let mut world = World::new([chips("Ascend910C", 6, 65536, 20), holding("Ascend910C", &[0, 5])]);
    world.refuses(whole("Ascend910C", 4), "needs 4 chips in whole pairs; the most free in pairs is 2");
    world.refuses(whole("Ascend910C", 3), "they come in modules of two: ask for 4");
    for count in [1, 2] {
        let slice = whole("Ascend910C", count).resource("huawei.com/Ascend910C-memory", "16384");
        world.refuses(slice, "A slice needs superPod: false");
    }
    assert_eq!(ids(&mut world, "Ascend910C", 2), "U2 U3");
}

#[test]
fn a_partial_chip_is_cut_only_in_the_nodes_own_mode() {
    let soft_node = |cores| chips("Ascend310P", 1, 21527, cores).annotation("hami-vnpu-core", "true");
    let soft_pod = part(4000).resource("huawei.com/Ascend310P-core", "20").annotation(SOFT, "hami-core");
    World::new([chips("Ascend310P", 1, 21527, 8)]).refuses(soft_pod.clone(), "were not in soft mode");
    World::new([soft_node(8)]).refuses(soft_pod.clone(), "needed a limiter hook");

    let mut world = World::new([soft_node(100)]);
    world.refuses(part(4000), "were in soft mode");
    assert!(world.fits(whole("Ascend310P", 1)));
    assert_eq!(
        world.binding(soft_pod, "huawei.com/Ascend310P"),
        r#"[{"UUID":"U0","memory":4000,"core":20}]"#
    );
}

#[test]
fn a_soft_chip_has_the_cores_that_it_registers_and_a_pod_of_100_has_it_alone() {
    let oversold = || World::new([chips("Ascend310P", 1, 21527, 150).annotation("hami-vnpu-core", "true")]);
    let soft = |name: &str, cores: u32| {
        let mut pod = part(1000).resource("huawei.com/Ascend310P-core", &cores.to_string());
        pod.json["metadata"]["name"] = name.into();
        pod.annotation(SOFT, "hami-core")
    };
    let mut world = oversold();
    for (name, cores) in [("a", 30), ("b", 30), ("c", 30)] {
        world.place(soft(name, cores));
    }
    world.refuses(soft("large", 61), "needs 61 cores on one card; the most free is 60");
    world.place(soft("d", 20));
    world.refuses(soft("e", 50), "needs 50 cores on one card; the most free is 40");

    let mut world = oversold();
    world.place(soft("a", 10));
    world.refuses(soft("whole", 100), "had no idle card");
    world.delete_pod("a");
    let record = world.binding(soft("whole", 100), "hami.io/Ascend310P-devices-allocated");
    assert_eq!(record, "U0,Ascend310P,1000,100:;");
    world.refuses(soft("a", 10), "needs 10 cores on one card; the most free is 0");
}

#[test]
fn the_configuration_is_read_in_each_shape_and_the_users_chip_wins() {
    let list = json!([{"commonWord": "Ascend910B4-1", "memoryAllocatable": 65536, "aiCore": 20,
                       "templates": [{"name": "vir05_1c_8g", "memory": 16384}]}]);
    let old = json!({"vnpus": list});
    let expected = read_device_config(&old).unwrap();
    assert!(expected != read_device_config(&json!({"vnpus": []})).unwrap());
    for shape in [
        json!({"vnpus": {"hamiVnpuCore": false, "configs": list}}),
        json!({"kind": "ConfigMap", "data": {"ascend-config.yaml": old.to_string()}}),
        json!({"kind": "ConfigMap", "data": {"device-config.yaml": old.to_string()}}),
    ] {
        assert!(read_device_config(&shape).unwrap() == expected, "{shape}");
    }

    let mut config_map = object(Kind::core("ConfigMap", "configmaps"), "hami-scheduler-device");
    config_map.json["data"] = json!({"device-config.yaml": old.to_string()});
    let mut world = World::new([chips("Ascend910B4-1", 1, 65536, 20), config_map.namespace("kube-system")]);
    let pod = whole("Ascend910B4-1", 1).resource("huawei.com/Ascend910B4-1-memory", "1");
    assert_eq!(world.binding(pod, "huawei.com/Ascend910B4-1"), r#"[{"UUID":"U0","temp":"vir05_1c_8g"}]"#);
}

#[test]
fn a_pod_whose_lock_was_lost_keeps_others_off_its_node_until_the_kubelet_has_admitted_it() {
    let bound = || {
        holding("Ascend910B3", &[0]).annotation("hami.io/bind-phase", "allocating").status("phase", "Pending")
    };
    let mut world = World::new([chips("Ascend910B3", 2, 65536, 20), bound()]);
    world.refuses(whole("Ascend910B3", 1), "had an unfinished device hand-over");
    world.apply(bound().status("startTime", world.now.to_string()));
    assert!(world.fits(whole("Ascend910B3", 1)));
}
