//! Pods whose annotations are near the API server's limit of 256 KiB.

use berth_e2e::agents::NvidiaVersion::V2_9;
use berth_e2e::agents::{Agents, AscendVersion, Chip, GpuShareVersion, Unit, ascend, gpushare, nvidia};
use berth_e2e::{Cluster, PodBuilder, eventually, pod};
use jiff::Timestamp;
use serde_json::json;

use super::{LOCK, slice, start};

const LIMIT: usize = 256 * 1024;
const NOTES: &str = "example.com/notes";

fn notes(total_bytes: usize) -> String {
    "x".repeat(total_bytes - NOTES.len())
}

fn with_room(bytes: usize, pod: PodBuilder) -> PodBuilder {
    pod.annotation(NOTES, &notes(LIMIT - bytes))
}

async fn lock_for(cluster: &Cluster, pod: &str) {
    let lock = format!("{:.0},default,{pod}", Timestamp::now());
    cluster.patch("Node", "n1", json!({"metadata": {"annotations": {LOCK: lock}}})).await;
}

#[tokio::test]
async fn every_vendor_refuses_a_pod_without_room_and_serves_it_at_the_size_that_the_message_gives() {
    let (cluster, agents, _berth) = start([
        nvidia("n1", V2_9),
        ascend("n2", AscendVersion::A1_4, Chip::ASCEND_310P),
        gpushare("n3", GpuShareVersion::New, Unit::GiB).cards(2, 16276),
    ])
    .await;
    for (name, pod) in [
        ("nvidia", slice("nvidia", "1000")),
        ("ascend", pod("ascend").resource("huawei.com/Ascend310P", "1")),
        ("gpushare", pod("gpushare").resource("aliyun.com/gpu-mem", "3")),
    ] {
        cluster.create(with_room(200, pod)).await;
        let message = cluster.waits(name, "annotations take 261944 of the 262144 bytes").await;
        let most = message.split_once("Shorten them to ").unwrap().1[..6].parse().unwrap();
        cluster.patch("Pod", name, json!({"metadata": {"annotations": {NOTES: notes(most)}}})).await;
        agents.admitted(name).await;
    }
    cluster.create(with_room(0, pod("plain"))).await;
    cluster.bound("plain").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_lock_is_cleared_although_its_unbound_pod_takes_no_annotation() {
    let cluster = Cluster::lease().await;
    let agents = Agents::start(&cluster, [nvidia("n1", V2_9)]).await;
    cluster.create(with_room(0, slice("full", "1000"))).await;
    lock_for(&cluster, "full").await;
    let _berth = cluster.berth().start().await;
    cluster.create(slice("next", "1000")).await;
    agents.admitted("next").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_pod_that_its_binding_took_past_the_limit_does_not_close_its_node() {
    let cluster = Cluster::lease().await;
    let agents = Agents::start(&cluster, [nvidia("n1", V2_9)]).await;
    agents.hold("n1");
    cluster.create(with_room(100, slice("over", "1000"))).await;
    lock_for(&cluster, "over").await;
    let list = ";GPU-n1-0,NVIDIA,1000,0:;";
    let record = json!({
        "hami.io/vgpu-node": "n1", "hami.io/bind-phase": "allocating", "hami.io/bind-time": "1",
        "hami.io/vgpu-devices-to-allocate": list, "hami.io/vgpu-devices-allocated": list,
    });
    cluster.bind("over", "n1", record).await;
    let _berth = cluster.berth().start().await;
    eventually("the lock to go", || async { cluster.annotation("Node", "n1", LOCK).await.is_none() }).await;

    agents.release("n1");
    agents.rejected("over").await;
    assert_eq!(
        cluster.get("Pod", "over").await["status"]["phase"],
        "Pending",
        "its status cannot be written"
    );
    cluster.create(slice("next", "2000")).await;
    assert_eq!(agents.admitted("next").await["app"].devices[0].memory, 2000);
}
