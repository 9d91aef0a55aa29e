use std::time::{Duration, Instant};

use berth_e2e::agents::FaultKind::*;
use berth_e2e::agents::NvidiaVersion::{self, V2_4, V2_5, V2_8, V2_9, V2_10};
use berth_e2e::agents::{Agents, Failure, nvidia};
use berth_e2e::{Cluster, PodBuilder, eventually, pod};
use serde_json::{Value, json};

use super::{FOR_EVER, ManualScheduler, hami};

fn gpu(memory: &str) -> [(&str, &str); 2] {
    [("nvidia.com/gpu", "1"), ("nvidia.com/gpumem", memory)]
}

fn slice(name: &str, memory: &str) -> PodBuilder {
    pod(name).container("app", &gpu(memory))
}

fn list(list: &str) -> Value {
    hami("vgpu", list)
}

fn on_card(card: usize, memory: u32) -> Value {
    list(&format!("GPU-n-{card},NVIDIA,{memory},0:;"))
}

#[test]
fn each_version_registers_in_its_own_format() {
    let registration = |version| {
        let machine = nvidia("n", version).card(0, |card| card.model = "NVIDIA A10".into());
        machine.registered()["metadata"]["annotations"]["hami.io/node-nvidia-register"].take()
    };
    assert_eq!(registration(V2_4), "GPU-n-0,10,16000,100,NVIDIA-NVIDIA A10,0,true:");
    assert_eq!(registration(V2_5), "GPU-n-0,10,16000,100,NVIDIA-NVIDIA A10,0,true,0,hami-core:");
    assert_eq!(
        serde_json::from_str::<Value>(registration(V2_10).as_str().unwrap()).unwrap(),
        json!([{"id": "GPU-n-0", "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA A10",
                "mode": "hami-core", "health": true}]),
    );
}

#[tokio::test]
async fn a_segment_per_container_gives_each_its_own_devices_on_every_version() {
    for version in NvidiaVersion::ALL {
        let manual = ManualScheduler::on(nvidia("n", version).cards(2, 16000)).await;
        let two_cards =
            [("nvidia.com/gpu", "2"), ("nvidia.com/gpumem", "1000"), ("nvidia.com/gpucores", "30")];
        // The init container fits only because it does not run beside the others.
        let pod = pod("a").init("mesh", &[]).init("warm", &gpu("16000")).container("train", &two_cards);
        let pod = pod.container("proxy", &[]).container("serve", &gpu("500"));
        let segments =
            ";GPU-n-0,NVIDIA,16000,0:;GPU-n-0,NVIDIA,1000,30:GPU-n-1,NVIDIA,1000,30:;;GPU-n-1,NVIDIA,500,0:;";
        manual.lock_and_bind(pod, list(segments)).await;

        let received = manual.agents.admitted("a").await;
        assert_eq!(received.keys().collect::<Vec<_>>(), ["serve", "train", "warm"]);
        assert_eq!(received["train"].env["NVIDIA_VISIBLE_DEVICES"], "GPU-n-0,GPU-n-1");
        assert_eq!(received["train"].env["CUDA_DEVICE_SM_LIMIT"], "30");
        assert_eq!(received["serve"].env["CUDA_DEVICE_MEMORY_LIMIT_0"], "500m");
        assert_eq!(manual.annotation("Pod", "a", "hami.io/bind-phase").await, "success");
        manual.agents.assert_sound().await;
    }
}

#[tokio::test]
async fn a_renamed_count_brings_the_call_and_memory_is_due_times_its_factor() {
    let manual =
        ManualScheduler::on(nvidia("n", V2_8).resource_name("nvidia.com/vgpu").memory_factor(1024)).await;
    let pod = pod("a").resource("nvidia.com/vgpu", "1").resource("nvidia.com/gpumem", "2");
    manual.lock_and_bind(pod, on_card(0, 2048)).await;
    assert_eq!(manual.agents.admitted("a").await["main"].devices[0].memory, 2048);
    manual.agents.assert_sound().await;
}

#[tokio::test]
async fn an_admission_takes_the_batch_window_and_one_answer_delay_per_container() {
    let step = Duration::from_millis(150);
    let manual = ManualScheduler::on(nvidia("n", V2_9).batch_window(step).answer_delay(step)).await;
    let started = Instant::now();
    let pod = slice("a", "1").container("second", &gpu("1"));
    manual.lock_and_bind(pod, list("GPU-n-0,NVIDIA,1,0:;GPU-n-0,NVIDIA,1,0:;")).await;
    manual.agents.admitted("a").await;
    assert!(started.elapsed() >= 3 * step);
}

#[tokio::test]
async fn the_served_list_keeps_its_positions_only_from_2_9() {
    for (version, rest) in [(V2_8, ";"), (V2_9, ";;;;")] {
        let manual = ManualScheduler::on(nvidia("n", version)).await;
        let pod = slice("a", "1").init("mesh", &[]).container("proxy", &[]);
        manual.lock_and_bind(pod, list(";GPU-n-0,NVIDIA,1,0:;;")).await;
        manual.agents.admitted("a").await;
        assert_eq!(manual.annotation("Pod", "a", "hami.io/vgpu-devices-to-allocate").await, rest);
    }
}

#[tokio::test]
async fn a_placeholder_before_a_gpu_container_is_caught_on_every_version() {
    for version in NvidiaVersion::ALL {
        let manual = ManualScheduler::on(nvidia("n", version)).await;
        let pod = slice("a", "1000").container("proxy", &[]).container("second", &gpu("500"));
        manual.lock_and_bind(pod, list("GPU-n-0,NVIDIA,1000,0:;,,0,0:;GPU-n-0,NVIDIA,500,0:;")).await;
        assert_eq!(manual.agents.admitted("a").await["second"].env["NVIDIA_VISIBLE_DEVICES"], "");
        manual.catches(WrongDevices).await;
    }
}

#[tokio::test]
async fn missing_init_segments_are_caught_from_2_9() {
    for version in NvidiaVersion::ALL {
        let manual = ManualScheduler::on(nvidia("n", version)).await;
        manual.lock_and_bind(slice("a", "1000").init("mesh", &[]), on_card(0, 1000)).await;
        assert_eq!(manual.faults().await, if version >= V2_9 { vec![WrongContainer] } else { vec![] });
    }
}

#[tokio::test]
async fn two_pods_in_flight_are_caught_on_every_version() {
    for version in NvidiaVersion::ALL {
        let manual = ManualScheduler::on(nvidia("n", version).cards(2, 16000)).await;
        manual.agents.hold("n");
        manual.lock_and_bind(slice("a", "1000"), on_card(0, 1000)).await;
        manual.lock_and_bind(slice("b", "1000"), on_card(1, 1000)).await;
        manual.agents.queued("n", 2).await;
        manual.agents.release("n");
        assert_eq!(manual.agents.admitted("a").await["app"].devices[0].id, "GPU-n-1");
        manual.catches(TwoInFlight).await;
        manual.catches(WrongPod).await;
    }
}

#[tokio::test]
async fn a_lock_naming_a_deleted_pod_is_caught_on_every_version() {
    for version in NvidiaVersion::ALL {
        let manual = ManualScheduler::on(nvidia("n", version)).await;
        manual.lock("gone").await;
        manual.bind(slice("a", "1000"), on_card(0, 1000)).await;
        assert_eq!(manual.faults().await, [Rejected, Locked]);
        assert_eq!(manual.cluster.get("Pod", "a").await["status"]["reason"], "UnexpectedAdmissionError");
    }
}

#[tokio::test]
async fn no_lock_while_an_earlier_pod_is_pending_is_caught_from_2_9() {
    for version in NvidiaVersion::ALL {
        let manual = ManualScheduler::on(nvidia("n", version).pending_for(FOR_EVER)).await;
        manual.lock_and_bind(slice("a", "1000"), on_card(0, 1000)).await;
        manual.agents.admitted("a").await;
        manual.bind(slice("b", "1000"), on_card(0, 1000)).await;
        assert_eq!(manual.faults().await, if version >= V2_9 { vec![Rejected] } else { vec![] });
    }
}

#[tokio::test]
async fn a_wrong_allocation_is_caught_although_the_plugin_serves_it() {
    let cases = [
        (on_card(0, 2000), WrongLimits),
        (on_card(0, 0), WrongLimits),
        (on_card(1, 1000), UnusableCard),
        (on_card(7, 1000), UnusableCard),
        (list("GPU-n-0,Tesla T4,1000,0:;"), Annotations),
    ];
    for (annotations, fault) in cases {
        let manual =
            ManualScheduler::on(nvidia("n", V2_9).cards(2, 16000).card(1, |card| card.healthy = false)).await;
        manual.lock_and_bind(slice("a", "1000"), annotations).await;
        assert_eq!(manual.faults().await, [fault]);
    }
}

#[tokio::test]
async fn a_card_is_overcommitted_by_running_and_terminating_pods_but_not_by_finished_ones() {
    let cluster = Cluster::lease().await;
    for (name, phase) in [("done", "Succeeded"), ("leaving", "Running")] {
        cluster
            .create(slice(name, "8000").on("n").with(json!({"metadata": {"annotations": on_card(0, 8000)}})))
            .await;
        cluster.patch_status("Pod", name, json!({"status": {"phase": phase}})).await;
    }
    cluster.kubectl(&["delete", "pod", "leaving", "--wait=false"]).await.success();
    let manual = ManualScheduler { agents: Agents::start(&cluster, [nvidia("n", V2_9)]).await, cluster };

    manual.lock_and_bind(slice("fits", "8000"), on_card(0, 8000)).await;
    assert_eq!(manual.faults().await, []);
    manual.lock_and_bind(slice("over", "1"), on_card(0, 1)).await;
    assert_eq!(manual.faults().await, [Overcommitted]);
}

#[tokio::test]
#[should_panic = "AllocationChanged"]
async fn rewriting_the_allocation_of_a_bound_pod_is_unsound() {
    let manual = ManualScheduler::on(nvidia("n", V2_9)).await;
    manual.lock_and_bind(slice("a", "1000"), on_card(0, 1000)).await;
    manual.agents.admitted("a").await;
    manual.cluster.patch("Pod", "a", json!({"metadata": {"annotations": on_card(0, 1)}})).await;
    // The watch is in order, so a later pod's admission shows that the patch was seen.
    manual.bind(pod("later"), Value::Null).await;
    manual.agents.assert_sound().await;
}

#[tokio::test]
async fn the_kubelet_rejects_what_exceeds_allocatable_and_leaves_the_lock() {
    let listed_as_zero = nvidia("n", V2_9).node(|node| node.resource("nvidia.com/gpumem", "0"));
    let no_healthy_card = nvidia("n", V2_9).card(0, |card| card.healthy = false);
    for (machine, reason) in
        [(listed_as_zero, "OutOfnvidia.com/gpumem"), (no_healthy_card, "UnexpectedAdmissionError")]
    {
        let manual = ManualScheduler::on(machine).await;
        manual.lock_and_bind(slice("a", "1000"), on_card(0, 1000)).await;
        assert_eq!(manual.faults().await, [Rejected, Locked]);
        assert_eq!(manual.cluster.get("Pod", "a").await["status"]["reason"], reason);
    }
}

#[tokio::test]
async fn a_broken_plugin_is_not_the_schedulers_fault_but_a_lock_that_it_leaves_is_reported() {
    let cases = [
        (Failure::Allocate, "Failed", vec![]),
        (Failure::Reads, "Failed", vec![Locked]),
        (Failure::Writes, "Failed", vec![Locked]),
        (Failure::Unlock, "Running", vec![Locked]),
    ];
    for (failure, phase, faults) in cases {
        let manual = ManualScheduler::on(nvidia("n", V2_9)).await;
        manual.agents.fail("n", failure);
        manual.lock_and_bind(slice("a", "1000"), on_card(0, 1000)).await;
        eventually(phase, || async { manual.cluster.get("Pod", "a").await["status"]["phase"] == phase })
            .await;
        assert_eq!(manual.faults().await, faults);

        manual.agents.recover("n");
        manual.lock_and_bind(slice("b", "1000"), on_card(0, 1000)).await;
        manual.agents.admitted("b").await;
        manual.agents.assert_sound().await;
    }
}
