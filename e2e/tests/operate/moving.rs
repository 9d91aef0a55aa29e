//! The steps of docs/migration.md. The earlier scheduler is played by the test.

use berth_e2e::agents::{
    Agents, AscendVersion, Chip, GpuShareVersion, NvidiaVersion, Unit, ascend, gpushare, nvidia,
};
use berth_e2e::{Cluster, PodBuilder, pod};
use serde_json::{Value, json};

use crate::{hami_record, on_card, slice};

const OLD: &str = "hami-scheduler";

async fn run_as_before(cluster: &Cluster, pod: PodBuilder, node: &str, record: Value) {
    let pod = pod.label("hami.io/vgpu-node", node).annotation("hami.io/vgpu-node", node);
    let pod = cluster.create(pod.scheduler(OLD)).await;
    let name = pod["metadata"]["name"].as_str().unwrap();
    cluster.bind(name, node, record).await;
    cluster.patch_status("Pod", name, json!({"status": {"phase": "Running"}})).await;
}

fn npu(name: &str, memory: &str) -> PodBuilder {
    pod(name).resource("huawei.com/Ascend910B3", "1").resource("huawei.com/Ascend910B3-memory", memory)
}

fn share(name: &str, size: &str) -> PodBuilder {
    pod(name).resource("aliyun.com/gpu-mem", size)
}

#[tokio::test]
async fn a_full_cluster_is_adopted_without_a_write_to_any_running_pod() {
    let cluster = Cluster::lease().await;
    let mut machines = vec![
        ascend("npu", AscendVersion::A1_2, Chip::ASCEND_910B3),
        gpushare("share", GpuShareVersion::New, Unit::GiB).cards(2, 16276),
    ];
    // Every card has 4000 MiB left.
    for (at, version) in NvidiaVersion::ALL.into_iter().enumerate() {
        let node = format!("gpu{at}");
        machines.push(nvidia(&node, version).cards(2, 16000));
        for pod in 0..8 {
            let record = on_card(&format!("GPU-{node}-{}", pod % 2), 3000);
            run_as_before(&cluster, slice(&format!("{node}-{pod}"), 3000), &node, record).await;
        }
    }
    let record = hami_record("Ascend910B3", "NPU-npu-0,Ascend910B3,32768,0:;");
    run_as_before(&cluster, npu("npu-old", "32768"), "npu", record).await;
    for card in ["0", "1"] {
        let record = json!({
            "ALIYUN_COM_GPU_MEM_IDX": card, "ALIYUN_COM_GPU_MEM_POD": "12", "ALIYUN_COM_GPU_MEM_DEV": "15",
            "ALIYUN_COM_GPU_MEM_ASSIGNED": "true", "ALIYUN_COM_GPU_MEM_ASSUME_TIME": "1610364333371132383",
        });
        run_as_before(&cluster, share(&format!("share-{card}"), "12"), "share", record).await;
    }
    let agents = Agents::start(&cluster, machines).await;
    let before = cluster.list("Pod").await;

    // What the earlier scheduler left unbound, one with a choice that it never carried out.
    let too_big = [slice("big", 4001), npu("big-npu", "65536"), share("big-share", "4")];
    let fitting = (0..10).map(|at| slice(&format!("new-{at}"), 4000));
    let fitting =
        fitting.map(|pod| pod.with(json!({"metadata": {"annotations": on_card("GPU-gpu0-0", 4000)}})));
    let waiting = fitting.chain([npu("new-npu", "32768"), share("new-share", "1")]).chain(too_big);
    cluster.create_all(waiting.map(|pod| pod.scheduler(OLD))).await;

    let berth = cluster.berth().args(["--scheduler-name", OLD]).start().await;
    assert_eq!(cluster.settled(before.len() + 12).await.len(), 3);
    for pod in ["big", "big-npu", "big-share"] {
        cluster.waits(pod, "insufficient card memory").await;
    }
    agents.assert_sound().await;
    assert!(berth.terminate().await.success());
    let after = cluster.list("Pod").await;
    for pod in &before {
        assert!(after.contains(pod), "{} was written to", pod["metadata"]["name"]);
    }
}
