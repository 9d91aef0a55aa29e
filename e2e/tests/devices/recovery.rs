//! The kubelet goes on admitting a pod that was deleted, and its call to the plugin names no pod.

use std::time::Duration;

use berth_e2e::agents::FaultKind::{self, InvalidDevice, Rejected};
use berth_e2e::agents::NvidiaVersion::{V2_5, V2_9, V2_10};
use berth_e2e::agents::{
    Agents, AscendVersion, Chip, GpuShareVersion, Machine, Unit, ascend, gpushare, nvidia,
};
use berth_e2e::{Berth, Cluster, PodBuilder, Proxy, eventually, pod};
use serde_json::{Value, json};

use super::{LOCK, slice, start};

const INTERRUPTED: &str = "berth.scheduler/interrupted-handover";

/// In a burst, a real plugin looks for the pod this long after the call.
const PLUGIN_DELAY: Duration = Duration::from_millis(400);

type Vendor = (Machine, fn(usize) -> PodBuilder);

fn slices_of_different_sizes(machine: Machine) -> Vendor {
    (machine.cards(8, 16000), |index| slice(&format!("p{index}"), &(9000 + 500 * index).to_string()))
}

fn shares_of_one_size() -> Vendor {
    let machine = gpushare("n1", GpuShareVersion::New, Unit::GiB).cards(8, 16276);
    (machine, |index| pod(&format!("p{index}")).resource("aliyun.com/gpu-mem", "10"))
}

/// Eight pods for one node. Two are admitted, and the third is bound and waits for a kubelet that is held.
struct Burst {
    cluster: Cluster,
    agents: Agents,
    berth: Berth,
}

impl Burst {
    async fn start((machine, nth): Vendor) -> Self {
        let (cluster, agents, berth) = start([machine.answer_delay(PLUGIN_DELAY)]).await;
        cluster.create_all((0..2).map(nth)).await;
        agents.admitted("p0").await;
        agents.admitted("p1").await;
        agents.hold("n1");
        cluster.create(nth(2)).await;
        agents.queued("n1", 1).await;
        cluster.create_all((3..8).map(nth)).await;
        Self { cluster, agents, berth }
    }

    /// Lets the kubelet go on, and returns the faults once it is done with the other five pods.
    async fn finish(&self) -> Vec<FaultKind> {
        self.agents.release("n1");
        for index in 3..8 {
            self.cluster.bound(&format!("p{index}")).await;
        }
        eventually("the admissions", || async {
            let kinds: Vec<_> = self.agents.faults().await.iter().map(|fault| fault.kind).collect();
            (!kinds.contains(&FaultKind::AwaitsAdmission)).then_some(kinds)
        })
        .await
    }

    /// Deletes the third pod, and stalls its call until the next pod is bound.
    async fn finish_after_a_stall(&self) -> Vec<FaultKind> {
        self.cluster.delete("Pod", "p2").await;
        self.agents.queued("n1", 2).await;
        self.finish().await
    }
}

async fn is_interrupted(cluster: &Cluster, expected: bool) {
    eventually("the node's annotation", || async {
        cluster.annotation("Node", "n1", INTERRUPTED).await.is_some() == expected
    })
    .await;
}

#[tokio::test]
async fn after_a_forced_deletion_each_slice_gets_its_own_card() {
    let burst = Burst::start(slices_of_different_sizes(nvidia("n1", V2_5))).await;
    burst.cluster.delete("Pod", "p2").await;
    assert_eq!(burst.finish().await, []);
    is_interrupted(&burst.cluster, false).await;
}

#[tokio::test]
async fn after_a_forced_deletion_each_gpushare_pod_gets_its_own_card() {
    let burst = Burst::start(shares_of_one_size()).await;
    burst.cluster.delete("Pod", "p2").await;
    assert_eq!(burst.finish().await, []);
}

#[tokio::test]
async fn a_stalled_plugin_costs_one_slice_its_admission() {
    let burst = Burst::start(slices_of_different_sizes(nvidia("n1", V2_10))).await;
    assert_eq!(burst.finish_after_a_stall().await, [Rejected]);
}

#[tokio::test]
async fn a_stalled_plugin_leaves_one_gpushare_pod_without_a_card() {
    assert_eq!(Burst::start(shares_of_one_size()).await.finish_after_a_stall().await, [InvalidDevice]);
}

/// Without a lock this plugin serves the first pending pod that it has not marked, and it marks none.
#[tokio::test]
async fn an_old_ascend_plugin_does_not_fall_back_to_a_pod_that_is_pulling_its_image() {
    let machine = ascend("n1", AscendVersion::A1_2, Chip::ASCEND_310P).chips(8);
    let nth = |index| pod(&format!("p{index}")).resource("huawei.com/Ascend310P", "1");
    let burst = Burst::start((machine.pending_for(Duration::from_secs(3600)), nth)).await;
    assert_eq!(burst.finish_after_a_stall().await, []);
}

#[tokio::test]
async fn the_wait_survives_a_restart_after_the_lock_is_gone() {
    let mut burst = Burst::start(slices_of_different_sizes(nvidia("n1", V2_9))).await;
    burst.cluster.delete("Pod", "p2").await;
    is_interrupted(&burst.cluster, true).await;
    burst.berth.kill().await;
    assert_eq!(burst.cluster.annotation("Node", "n1", LOCK).await, None);
    burst.berth = burst.cluster.berth().start().await;
    burst.agents.queued("n1", 2).await;
    assert_eq!(burst.finish().await, [Rejected]);
}

#[tokio::test]
async fn a_gpushare_pod_deleted_while_berth_is_down_harms_no_other() {
    let mut burst = Burst::start(shares_of_one_size()).await;
    burst.berth.kill().await;
    burst.cluster.delete("Pod", "p2").await;
    burst.berth = burst.cluster.berth().start().await;
    assert_eq!(burst.finish().await, []);
}

#[tokio::test]
async fn another_schedulers_deleted_pod_counts_too_and_the_pod_after_next_says_why_it_waits() {
    let (cluster, agents, berth) = start([nvidia("n1", V2_9).cards(4, 16000)]).await;
    agents.hold("n1");
    cluster.create(pod("theirs").scheduler("default-scheduler").resource("nvidia.com/gpu", "1")).await;
    cluster.bind("theirs", "n1", Value::Null).await;
    cluster.delete("Pod", "theirs").await;
    cluster.create(slice("next", "1000")).await;
    cluster.bound("next").await;

    // The plugin serves the deleted pod's call from the next pod's record.
    let served = json!({"hami.io/bind-phase": "success", "hami.io/vgpu-devices-to-allocate": ";;"});
    cluster.patch("Pod", "next", json!({"metadata": {"annotations": served}})).await;
    cluster.patch("Node", "n1", json!({"metadata": {"annotations": {LOCK: null}}})).await;
    cluster.create(slice("after", "2000")).await;
    cluster
        .waits("after", "waits for the kubelet to admit or reject another pod, after an interrupted")
        .await;
    berth.logs("the kubelet has not admitted or rejected pod default/next").await;

    agents.release("n1");
    assert_eq!(agents.admitted("after").await["app"].devices[0].memory, 2000);
    is_interrupted(&cluster, false).await;
}

#[tokio::test]
async fn a_record_that_another_schedulers_pod_takes_costs_one_pod_and_no_more() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    let agents =
        Agents::start(&cluster, [nvidia("n1", V2_9).cards(4, 16000).answer_delay(PLUGIN_DELAY)]).await;
    let _berth = cluster.berth().through(&proxy).start().await;
    agents.hold("n1");
    let binding = proxy.on("POST", "/binding").hold();
    cluster.create(slice("robbed", "1000")).await;
    binding.hit(1).await;
    cluster.create(pod("theirs").scheduler("default-scheduler").resource("nvidia.com/gpu", "1")).await;
    cluster.bind("theirs", "n1", Value::Null).await;
    binding.lift();
    agents.queued("n1", 2).await;
    cluster.create(slice("after", "2000")).await;

    agents.release("n1");
    agents.rejected("robbed").await;
    assert_eq!(agents.admitted("after").await["app"].devices[0].memory, 2000);
}
