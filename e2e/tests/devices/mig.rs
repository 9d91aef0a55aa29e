use berth_e2e::agents::NvidiaVersion::{V2_5, V2_9, V2_10};
use berth_e2e::agents::{mig, mig_device_config};
use berth_e2e::{eventually, pod};
use serde_json::json;

use super::{gpu, start};

#[tokio::test]
async fn in_mid_upgrade_each_node_gets_instances_in_its_own_form() {
    let nodes = [("v5", V2_5), ("v9", V2_9), ("v10", V2_10)];
    let (cluster, agents, _berth) = start(nodes.map(|(name, version)| mig(name, version))).await;
    let two = [("nvidia.com/gpu", "2"), ("nvidia.com/gpumem", "8000")];
    let on = |node: &str| {
        let pod = pod(node).init("setup", &[]).container("small", &gpu("4000")).container("large", &two);
        pod.with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}))
    };
    cluster.create_all(nodes.map(|(node, _)| on(node))).await;
    agents.admitted("v10").await;
    cluster.waits("v9", "add their model to knownMigGeometries").await;

    cluster.create(mig_device_config()).await;
    for (node, sizes) in
        [("v5", [5120, 10240, 10240]), ("v9", [5120, 10240, 10240]), ("v10", [4864, 9984, 9984])]
    {
        let grants = agents.admitted(node).await;
        let devices = grants["small"].devices.iter().chain(&grants["large"].devices);
        assert_eq!(Vec::from_iter(devices.map(|device| device.memory)), sizes, "{node}");
    }
    agents.assert_sound().await;

    // The label for HAMi's monitor comes after the plugin's own write to the pod, which it would have failed.
    eventually("the label", || async {
        cluster.get("Pod", "v10").await["metadata"]["labels"]["hami.io/vgpu-node"] == "v10"
    })
    .await;
}
