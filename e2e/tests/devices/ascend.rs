use berth_e2e::agents::AscendVersion::{self, A1_4};
use berth_e2e::agents::{Chip, ascend};
use berth_e2e::{PodBuilder, eventually, pod};
use serde_json::json;

use super::{LOCK, start};

fn npu(name: &str, word: &str, mib: &str) -> PodBuilder {
    let count = format!("huawei.com/{word}");
    pod(name).container("app", &[(&count, "1"), (&format!("{count}-memory"), mib)])
}

#[tokio::test]
async fn beside_a_meshs_containers_the_app_gets_its_template_on_every_version() {
    let name = |version| format!("{version:?}").to_lowercase().replace('_', "-");
    let machines =
        AscendVersion::ALL.map(|version| ascend(&name(version), version, Chip::ASCEND_310P).chips(2));
    let (cluster, agents, _berth) = start(machines).await;
    let chip = [("huawei.com/Ascend310P", "1"), ("huawei.com/Ascend310P-memory", "4096")];
    let mut pods = Vec::new();
    for node in AscendVersion::ALL.map(name) {
        pods.extend((0..3).map(|shape| format!("{node}-{shape}")));
        let here = |shape| {
            pod(&format!("{node}-{shape}"))
                .with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}))
        };
        let shapes = [
            here(0).container("app", &chip).container("istio-proxy", &[]),
            here(1).init("istio-init", &[]).container("istio-proxy", &[]).container("app", &chip),
            here(2)
                .init("istio-init", &[])
                .sidecar("istio-proxy", &[])
                .container("app", &chip)
                .container("log", &[]),
        ];
        cluster.create_all(shapes).await;
    }
    for pod in pods {
        let grants = agents.admitted(&pod).await;
        assert_eq!((grants.len(), &*grants["app"].env["ASCEND_VNPU_SPECS"]), (1, "vir02"), "{pod}");
    }
    agents.assert_sound().await;
}

#[tokio::test]
async fn two_pods_for_one_chip_take_turns_and_each_gets_its_own_template() {
    let (cluster, agents, _berth) = start([ascend("n1", A1_4, Chip::ASCEND_910B3)]).await;
    agents.hold("n1");
    cluster.create(npu("quarter", "Ascend910B3", "16384")).await;
    agents.queued("n1", 1).await;
    cluster.create(npu("half", "Ascend910B3", "32768")).await;
    cluster.waits("half", "waits for the node lock").await;
    assert!(cluster.annotation("Node", "n1", LOCK).await.unwrap().ends_with(",default,quarter"));

    agents.release("n1");
    assert_eq!(agents.admitted("quarter").await["app"].env["ASCEND_VNPU_SPECS"], "vir05_1c_16g");
    assert_eq!(agents.admitted("half").await["app"].env["ASCEND_VNPU_SPECS"], "vir10_3c_32g");
    agents.assert_sound().await;
}

#[tokio::test]
async fn every_chip_goes_to_its_own_node_and_a_new_one_needs_only_configuration() {
    const NEW: Chip = Chip { word: "Ascend999", memory: 4000, ai_cores: 4, templates: &[("tiny", 1000)] };
    let chips = [
        Chip::ASCEND_310P,
        Chip::ASCEND_910A,
        Chip::ASCEND_910B2,
        Chip::ASCEND_910B3,
        Chip::ASCEND_910B4,
        Chip::ASCEND_910B4_1,
        NEW,
    ];
    let name = |chip: Chip| chip.word.to_lowercase();
    let (cluster, agents, _berth) = start(chips.map(|chip| ascend(&name(chip), A1_4, chip))).await;
    cluster.create_all(chips.map(|chip| npu(&name(chip), chip.word, "500"))).await;
    cluster.waits("ascend999", "add the chip to HAMi's device-config.yaml").await;

    let config =
        "vnpus: [{commonWord: Ascend999, memoryAllocatable: 4000, templates: [{name: tiny, memory: 1000}]}]";
    let metadata = json!({"namespace": "kube-system", "name": "hami-scheduler-device"});
    let data = json!({"device-config.yaml": config});
    cluster
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .await;
    for chip in chips {
        assert_eq!(agents.admitted(&name(chip)).await["app"].env["ASCEND_VNPU_SPECS"], chip.templates[0].0);
        assert_eq!(cluster.bound(&name(chip)).await, name(chip));
    }
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_soft_slice_gets_its_exact_memory_and_cores() {
    let (cluster, agents, _berth) = start([ascend("n1", A1_4, Chip::ASCEND_310P).soft()]).await;
    let soft = npu("a", "Ascend310P", "5000").resource("huawei.com/Ascend310P-core", "20");
    cluster.create(soft.annotation("huawei.com/vnpu-mode", "hami-core")).await;
    let device = &agents.admitted("a").await["app"].devices[0];
    assert_eq!((device.memory, device.cores), (5000, 20));
    eventually("no lock", || async { cluster.annotation("Node", "n1", LOCK).await.is_none() }).await;
}
