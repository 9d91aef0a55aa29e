//! The steps of docs/migration.md. The test acts as the previous scheduler.

use berth_e2e::agents::{
    Agents, AscendVersion, Chip, GpuShareVersion, NvidiaVersion, Unit, ascend, gpushare, nvidia,
};
use berth_e2e::{Cluster, PodBuilder, Proxy, documents, pod, repository};
use serde_json::{Value, json};

use super::{hami_record, hours_ago, on_card, slice};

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

/// Gives an account the role that the page prints, and no other.
async fn grant_reading(cluster: &Cluster, account: &str) {
    let page = std::fs::read_to_string(repository().join("docs/migration.md")).unwrap();
    let role = page.split("```").find(|block| block.contains("kind: ClusterRole")).unwrap();
    cluster.create_all(documents(role.trim_start_matches("yaml"))).await;
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": account},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "berth-reader"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "berth", "name": account}],
    });
    cluster.create(binding).await;
}

#[tokio::test]
async fn a_shadow_only_reads_and_judges_each_binding_of_another_scheduler() {
    let cluster = Cluster::lease().await;
    grant_reading(&cluster, "reader").await;
    let machine = |name, memory| nvidia(name, NvidiaVersion::V2_9).cards(2, memory).registered();
    cluster.create_all([machine("gpu", 16000), machine("large", 40000)]).await;
    // An active Berth would clear this lock, and bind this pod.
    let lock = json!({"hami.io/mutex.lock": format!("{},default,gone", hours_ago(1))});
    cluster.patch("Node", "large", json!({"metadata": {"annotations": lock}})).await;
    cluster.create(pod("ours")).await;
    let proxy = Proxy::start(&cluster).await;
    let launch = cluster.berth().account("reader").through(&proxy);
    let shadow = launch.args(["--shadow", "--leader-elect"]).start().await;

    let pinned =
        |pod: PodBuilder| pod.with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "gpu"}}}));
    let fond = json!([{"weight": 1, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["large"]}]}}]);
    let fond = json!({"spec": {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": fond}}}});
    for (pod, record, verdict) in [
        (
            pinned(slice("fine", 9000)),
            on_card("GPU-gpu-0", 9000),
            "gpu, as Berth would have. pod=default/fine",
        ),
        (pod("fond").with(fond), json!({}), "gpu; Berth would have chosen large. pod=default/fond"),
        (
            pinned(slice("wrong-card", 9000)),
            on_card("GPU-gpu-0", 9000),
            "gpu, as Berth would have. It broke a rule: pods hold more of NVIDIA card GPU-gpu-0 than it has.",
        ),
        (
            pod("huge").cpu("999"),
            json!({}),
            "gpu; Berth would have left the pod waiting. It broke a rule: The pod needs 999 cpu",
        ),
    ] {
        run_as_before(&cluster, pod, "gpu", record).await;
        shadow.logs(&format!("{OLD} chose {verdict}")).await;
    }
    for (choice, rules) in [("same", "kept"), ("other", "kept"), ("same", "broken"), ("none", "broken")] {
        let labels = format!(r#"scheduler="{OLD}",choice="{choice}",rules="{rules}""#);
        shadow.shows(&format!("berth_shadow_bindings_total{{{labels}}}"), 1.0).await;
    }

    // The old scheduler leaves this pod waiting, and says so twice.
    cluster
        .create(pinned(slice("urgent", 16000)).resource("nvidia.com/gpu", "2").priority(9).scheduler(OLD))
        .await;
    for message in ["no room", "still no room"] {
        let refused = json!([{"type": "PodScheduled", "status": "False", "message": message}]);
        cluster.patch_status("Pod", "urgent", json!({"status": {"conditions": refused}})).await;
        shadow.logs("Would evict default/fine from gpu to make room for default/urgent.").await;
    }
    let marked = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
    cluster.patch_status("Pod", "fond", json!({"status": {"conditions": marked}})).await;
    shadow.logs("Another scheduler is evicting default/fond from gpu.").await;
    shadow.shows(r#"berth_dry_run_evictions_total{cause="priority",namespace="default"}"#, 2.0).await;
    assert!(shadow.terminate().await.success());
    let requests = proxy.requests("*", "");
    assert!(!requests.is_empty() && requests.iter().all(|request| request.method == "GET"), "{requests:?}");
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
