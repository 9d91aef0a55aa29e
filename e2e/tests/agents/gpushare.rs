use berth_e2e::agents::FaultKind::*;
use berth_e2e::agents::GpuShareVersion::{self, New, Old};
use berth_e2e::agents::{Failure, Machine, Order, Unit, gpushare};
use berth_e2e::{PodBuilder, pod};
use serde_json::{Value, json};

use super::ManualScheduler;

const ASSIGNED: &str = "ALIYUN_COM_GPU_MEM_ASSIGNED";

fn two_cards(version: GpuShareVersion) -> Machine {
    gpushare("n", version, Unit::GiB).cards(2, 16276)
}

fn share(name: &str, size: u64) -> PodBuilder {
    pod(name).resource("aliyun.com/gpu-mem", &size.to_string())
}

fn on_card(card: usize, size: u64) -> Value {
    json!({
        "ALIYUN_COM_GPU_MEM_IDX": card.to_string(),
        "ALIYUN_COM_GPU_MEM_POD": size.to_string(),
        "ALIYUN_COM_GPU_MEM_DEV": "15",
        ASSIGNED: "false",
        "ALIYUN_COM_GPU_MEM_ASSUME_TIME": jiff::Timestamp::now().as_nanosecond().to_string(),
    })
}

async fn visible(manual: &ManualScheduler, pod: &str) -> String {
    manual.agents.admitted(pod).await["main"].env["NVIDIA_VISIBLE_DEVICES"].clone()
}

#[tokio::test]
async fn a_pod_gets_its_card_from_either_plugin_in_either_unit() {
    for (version, card) in [(Old, "GPU-n-1"), (New, "1")] {
        for (unit, size, card_size) in [(Unit::GiB, 3, "15"), (Unit::MiB, 3000, "16276")] {
            let manual = ManualScheduler::on(gpushare("n", version, unit).cards(2, 16276)).await;
            let mut annotations = on_card(1, size);
            annotations["ALIYUN_COM_GPU_MEM_DEV"] = card_size.into();
            manual.bind(share("a", size), annotations).await;
            assert_eq!(visible(&manual, "a").await, card);
            assert_eq!(manual.annotation("Pod", "a", ASSIGNED).await, "true");
            manual.agents.assert_sound().await;
        }
    }
}

/// Binds `b` and then `a`, which the kubelet admits the other way round.
async fn admit_out_of_order(order: Order, a: (usize, u64), b: (usize, u64)) -> ManualScheduler {
    let manual = ManualScheduler::on(two_cards(New).order(order)).await;
    manual.agents.hold("n");
    manual.cluster.create(share("a", a.1)).await;
    manual.bind(share("b", b.1), on_card(b.0, b.1)).await;
    manual.cluster.bind("a", "n", on_card(a.0, a.1)).await;
    manual.agents.queued("n", 2).await;
    manual.agents.release("n");
    manual
}

#[tokio::test]
async fn without_a_hold_two_pods_of_one_size_swap_cards_and_are_caught() {
    for order in [Order::Creation, Order::Reverse] {
        let manual = admit_out_of_order(order, (0, 3), (1, 3)).await;
        assert_eq!([visible(&manual, "a").await, visible(&manual, "b").await], ["1", "0"]);
        assert_eq!(manual.faults().await, [WrongDevices, WrongDevices]);
    }
}

#[tokio::test]
async fn pods_of_different_sizes_or_on_one_card_need_no_hold() {
    for (a, b) in [((0, 3), (1, 4)), ((1, 3), (1, 3))] {
        admit_out_of_order(Order::Creation, a, b).await.agents.assert_sound().await;
    }
}

#[tokio::test]
async fn a_hold_is_reported_once_its_cause_is_gone() {
    let manual = ManualScheduler::on(two_cards(New).order(Order::Creation)).await;
    manual.agents.hold("n");
    manual.cluster.create(share("a", 3)).await;
    manual.bind(share("b", 3), on_card(1, 3)).await;
    assert!(manual.agents.faults().await.iter().all(|fault| fault.kind == AwaitsAdmission));

    manual.agents.release("n");
    manual.agents.admitted("b").await;
    assert_eq!(manual.faults().await, [HeldWithoutCause]);
    manual.cluster.bind("a", "n", on_card(0, 3)).await;
    manual.agents.assert_sound().await;
}

#[tokio::test]
async fn two_gpu_containers_work_only_by_the_new_plugins_one_card_fallback() {
    for (version, cards, works) in [(New, 1, true), (New, 2, false), (Old, 1, false)] {
        let manual = ManualScheduler::on(gpushare("n", version, Unit::GiB).cards(cards, 16276)).await;
        manual.bind(share("a", 1).container("second", &[("aliyun.com/gpu-mem", "2")]), on_card(0, 3)).await;
        assert_eq!(manual.faults().await, if works { vec![] } else { vec![InvalidDevice, InvalidDevice] });
        assert_eq!(manual.annotation("Pod", "a", ASSIGNED).await, "false");
    }
}

#[tokio::test]
async fn the_server_refuses_the_old_plugins_update_of_a_pod_with_a_newer_field() {
    let manual = ManualScheduler::on(two_cards(Old)).await;
    let seccomp = json!({"spec": {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}});
    manual.bind(share("a", 3).with(seccomp), on_card(0, 3)).await;
    assert_eq!(visible(&manual, "a").await, "no-gpu-has-3MiB-to-run");
    assert_eq!(manual.annotation("Pod", "a", ASSIGNED).await, "false");
}

#[tokio::test]
async fn a_pod_poisoned_by_a_failed_list_or_write_captures_the_next_call_of_its_size() {
    for failure in [Failure::Reads, Failure::Writes] {
        let manual = ManualScheduler::on(two_cards(New)).await;
        manual.agents.fail("n", failure);
        manual.bind(share("stuck", 3), on_card(0, 3)).await;
        assert_eq!(visible(&manual, "stuck").await, "no-gpu-has-3GiB-to-run");
        manual.agents.recover("n");
        manual.bind(share("next", 3), on_card(1, 3)).await;
        assert_eq!(manual.faults().await, [WrongDevices]);
    }
}

#[tokio::test]
async fn the_call_for_a_deleted_pod_takes_the_next_pods_match() {
    let manual = ManualScheduler::on(two_cards(New)).await;
    manual.agents.hold("n");
    manual.bind(share("a", 3), on_card(0, 3)).await;
    manual.cluster.delete("Pod", "a").await;
    manual.bind(share("a", 3), on_card(1, 3)).await;
    manual.agents.queued("n", 2).await;
    manual.agents.release("n");
    assert_eq!(manual.faults().await, [InvalidDevice]);
}

#[tokio::test]
async fn missing_annotations_an_excluded_card_and_an_overfull_one_are_caught() {
    let manual = ManualScheduler::on(two_cards(New).card(1, |card| card.healthy = false)).await;
    assert_eq!(manual.cluster.get("ConfigMap", "kube-system/unhealthy-gpu-n").await["data"]["gpus"], "1");
    manual.bind(share("excluded", 2), on_card(1, 2)).await;
    manual.bind(share("first", 9), on_card(0, 9)).await;
    manual.bind(share("overfull", 7), on_card(0, 7)).await;
    assert_eq!(manual.faults().await, [UnusableCard, Overcommitted]);
    manual.bind(share("bare", 1), Value::Null).await;
    assert_eq!(manual.faults().await[2..], [Annotations, InvalidDevice]);
}
