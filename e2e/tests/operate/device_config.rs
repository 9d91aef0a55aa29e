//! Which of HAMi's device configurations is in use, and what happens while it is malformed.

use berth_e2e::Cluster;
use berth_e2e::agents::{Agents, NvidiaVersion, nvidia};
use serde_json::{Value, json};

use super::{doctor::assert_finds, namespace, slice};

fn config_map(text: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "hami-scheduler-device"},
        "data": {"device-config.yaml": text},
    })
}

#[tokio::test]
async fn doctor_fails_on_a_configuration_that_is_not_in_use() {
    let cluster = Cluster::lease().await;
    cluster.create(namespace("hami-system", json!({}))).await;
    let mut elsewhere = config_map("nvidia: {memoryFactor: 1024}");
    let labels = json!({"app.kubernetes.io/component": "hami-scheduler"});
    elsewhere["metadata"] =
        json!({"namespace": "hami-system", "name": "gpu-scheduler-device", "labels": labels});
    cluster.create(elsewhere).await;
    let finding = "failed devices: Device configuration: the built-in defaults";
    assert_finds(cluster.berth(), &[(finding, "deviceConfigMap: hami-system/gpu-scheduler-device")]).await;

    let args = json!({"deviceConfigMap": "hami-system/gpu-scheduler-device"});
    assert_finds(cluster.berth().plugin("HAMi", args), &[]).await;
}

#[tokio::test]
async fn a_slice_waits_while_berth_has_seen_only_a_malformed_configuration() {
    let cluster = Cluster::lease().await;
    cluster.create(config_map("nvidia: {memoryFactor: 1024, defaultCores: none}")).await;
    let agents = Agents::start(&cluster, [nvidia("n", NvidiaVersion::V2_9)]).await;
    let berth = cluster.berth().start().await;
    berth.logs("Device configuration: none").await;
    cluster.create(slice("a", 8)).await;
    cluster.waits("a", "nvidia.defaultCores").await;
    assert_finds(cluster.berth(), &[("failed devices", "nvidia.defaultCores")]).await;

    let corrected = config_map("nvidia: {memoryFactor: 1024}");
    cluster.patch("ConfigMap", "kube-system/hami-scheduler-device", corrected).await;
    assert_eq!(agents.admitted("a").await["main"].devices[0].memory, 8192);
    berth.logs("Device configuration: ConfigMap kube-system/hami-scheduler-device").await;
}
