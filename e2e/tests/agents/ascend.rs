use berth_e2e::agents::AscendVersion::{self, A1_0, A1_2, A1_3, A1_4};
use berth_e2e::agents::FaultKind::*;
use berth_e2e::agents::{Chip, Machine, ascend};
use berth_e2e::{PodBuilder, pod};
use serde_json::{Value, json};

use super::{FOR_EVER, ManualScheduler, hami};

const NPU: [(&str, &str); 2] = [("huawei.com/Ascend310P", "1"), ("huawei.com/Ascend310P-memory", "4096")];

fn machine(version: AscendVersion) -> Machine {
    ascend("n", version, Chip::ASCEND_310P).chips(2)
}

fn annotations(list: &str, runtime: Value) -> Value {
    let mut annotations = hami("Ascend310P", list);
    annotations["huawei.com/Ascend310P"] = runtime.to_string().into();
    annotations["predicate-time"] = "1733559866".into();
    annotations
}

fn on_chip(chip: usize) -> Value {
    let id = format!("NPU-n-{chip}");
    annotations(&format!("{id},Ascend310P,6144,0:;"), json!([{"UUID": id, "temp": "vir02"}]))
}

fn slice(name: &str) -> PodBuilder {
    pod(name).container("app", &NPU)
}

#[test]
fn a_910_registers_its_network_after_a1_0() {
    let last_card = |version| {
        let node = ascend("n", version, Chip::ASCEND_910B3).chips(8).registered();
        assert_eq!(node["status"]["allocatable"]["huawei.com/Ascend910B3"], "32");
        let cards = node["metadata"]["annotations"]["hami.io/node-register-Ascend910B3"].as_str().unwrap();
        serde_json::from_str::<Value>(cards).unwrap()[7].take()
    };
    let mut card = json!({"id": "NPU-n-7", "index": 7, "count": 4, "devmem": 65536, "devcore": 20,
                          "type": "Ascend910B3", "health": true});
    assert_eq!(last_card(A1_0), card);
    card["custominfo"] = json!({"NetworkID": 1});
    assert_eq!(last_card(A1_2), card);
}

#[tokio::test]
async fn an_app_between_a_meshs_containers_gets_its_template_on_every_version() {
    for version in AscendVersion::ALL {
        let manual = ManualScheduler::on(machine(version)).await;
        let pod = slice("a").init("istio-init", &[]).container("istio-proxy", &[]);
        let runtime = json!([{"UUID": "NPU-n-1", "temp": "vir02"}]);
        manual.lock_and_bind(pod, annotations(";NPU-n-1,Ascend310P,6144,0:;;", runtime)).await;

        let env = &manual.agents.admitted("a").await["app"].env;
        assert_eq!((&*env["ASCEND_VISIBLE_DEVICES"], &*env["ASCEND_VNPU_SPECS"]), ("1", "vir02"));
        let phase = if version >= A1_3 { "success" } else { "allocating" };
        assert_eq!(manual.annotation("Pod", "a", "hami.io/bind-phase").await, phase);
        manual.agents.assert_sound().await;
    }
}

#[tokio::test]
async fn a_soft_pod_gets_exactly_what_it_asks_for() {
    for version in [A1_3, A1_4] {
        let manual = ManualScheduler::on(machine(version).soft()).await;
        let pod = slice("a").resource("huawei.com/Ascend310P-core", "20");
        let runtime = json!([{"UUID": "NPU-n-0", "memory": 4096, "core": 20}]);
        let annotations = annotations("NPU-n-0,Ascend310P,4096,20:;", runtime);
        manual.lock_and_bind(pod.annotation("huawei.com/vnpu-mode", "hami-core"), annotations).await;
        let device = &manual.agents.admitted("a").await["app"].devices[0];
        assert_eq!((device.memory, device.cores), (4096, 20));
        manual.agents.assert_sound().await;
    }
}

#[tokio::test]
async fn an_empty_object_for_a_sidecar_kills_the_pod_on_a1_0_only() {
    for version in [A1_0, A1_2] {
        let manual = ManualScheduler::on(machine(version)).await;
        let runtime = json!([{"UUID": "NPU-n-0", "temp": "vir02"}, {}]);
        let annotations = annotations("NPU-n-0,Ascend310P,6144,0:;,,0,0:;", runtime);
        manual.lock_and_bind(slice("a").container("istio-proxy", &[]), annotations).await;
        if version == A1_0 {
            assert!(manual.agents.rejected("a").await.contains("parse pod annotation error: unknown uuid: "));
        }
        assert_eq!(manual.faults().await, if version == A1_0 { vec![Rejected] } else { vec![] });
    }
}

#[tokio::test]
async fn a_missing_or_misnamed_template_is_caught_on_every_version() {
    for version in AscendVersion::ALL {
        for runtime in [json!([{"UUID": "NPU-n-0"}]), json!([{"UUID": "NPU-n-0", "temp": "vir2"}])] {
            let manual = ManualScheduler::on(machine(version)).await;
            manual.lock_and_bind(slice("a"), annotations("NPU-n-0,Ascend310P,6144,0:;", runtime)).await;
            assert_eq!(manual.faults().await, [WrongDevices, WrongLimits]);
        }
    }
}

#[tokio::test]
async fn missing_init_segments_are_caught_on_a1_4() {
    for version in AscendVersion::ALL {
        let manual = ManualScheduler::on(machine(version)).await;
        manual.lock_and_bind(slice("a").init("istio-init", &[]), on_chip(0)).await;
        assert_eq!(manual.faults().await, if version == A1_4 { vec![WrongContainer] } else { vec![] });
    }
}

/// With A1.4 this works as long as no other pod is Pending.
#[tokio::test]
async fn two_npu_containers_in_one_pod_are_caught_before_a1_4() {
    for (version, fault) in [(A1_0, WrongDevices), (A1_2, WrongDevices), (A1_3, Rejected)] {
        let manual = ManualScheduler::on(machine(version)).await;
        let runtime = json!([{"UUID": "NPU-n-0", "temp": "vir02"}, {"UUID": "NPU-n-1", "temp": "vir02"}]);
        let annotations = annotations("NPU-n-0,Ascend310P,6144,0:;NPU-n-1,Ascend310P,6144,0:;", runtime);
        manual.lock_and_bind(slice("a").container("second", &NPU), annotations).await;
        manual.catches(fault).await;
    }
}

#[tokio::test]
async fn two_pods_in_flight_are_caught_on_every_version() {
    for version in AscendVersion::ALL {
        let manual = ManualScheduler::on(machine(version)).await;
        manual.agents.hold("n");
        manual.lock_and_bind(slice("a"), on_chip(0)).await;
        manual.lock_and_bind(slice("b"), on_chip(1)).await;
        manual.agents.release("n");
        manual.catches(WrongPod).await;
    }
}

#[tokio::test]
async fn a_lock_naming_a_deleted_pod_is_caught_on_every_version() {
    for version in AscendVersion::ALL {
        let manual = ManualScheduler::on(machine(version)).await;
        manual.lock("gone").await;
        manual.bind(slice("a"), on_chip(0)).await;
        assert_eq!(manual.faults().await, [Rejected, Locked]);
    }
}

#[tokio::test]
async fn no_lock_while_an_earlier_pod_is_pending_is_caught_except_on_a1_3() {
    for (version, fault) in
        [(A1_0, Some(WrongPod)), (A1_2, Some(WrongPod)), (A1_3, None), (A1_4, Some(Rejected))]
    {
        let manual = ManualScheduler::on(machine(version).pending_for(FOR_EVER)).await;
        manual.lock_and_bind(slice("a"), on_chip(0)).await;
        manual.agents.admitted("a").await;
        manual.bind(slice("b"), on_chip(1)).await;
        assert_eq!(manual.faults().await.first().copied(), fault);
    }
}
