use std::time::Duration;

use berth_e2e::agents::NvidiaVersion::V2_9;
use berth_e2e::agents::{Agents, Failure, Machine, nvidia};
use berth_e2e::{Cluster, PodBuilder, Proxy, eventually, pod};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{LOCK, slice, start};

fn preferring(node: &str, pod: PodBuilder) -> PodBuilder {
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let preferred =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
    pod.with(json!({"spec": {"affinity": {"nodeAffinity": preferred}}}))
}

fn two_nodes() -> [Machine; 2] {
    [nvidia("best", V2_9), nvidia("spare", V2_9)]
}

async fn set_lock(cluster: &Cluster, node: &str, minutes_ago: i64, holder: &str) {
    let lock = format!("{:.0}{holder}", Timestamp::now() - SignedDuration::from_mins(minutes_ago));
    cluster.patch("Node", node, json!({"metadata": {"annotations": {LOCK: lock}}})).await;
}

async fn unlocked(cluster: &Cluster, node: &str) {
    eventually("the lock to go", || async { cluster.annotation("Node", node, LOCK).await.is_none() }).await;
}

#[tokio::test]
async fn forty_slices_pass_one_lock_without_an_error() {
    let machine = nvidia("n1", V2_9).cards(8, 16000).answer_delay(Duration::from_millis(50));
    let (cluster, agents, berth) = start([machine]).await;
    cluster.create_all((0..40).map(|index| slice(&format!("p{index}"), "1000"))).await;
    berth.shows(r#"scheduler_schedule_attempts_total{result="scheduled"}"#, 40.0).await;
    agents.assert_sound().await;
    assert_eq!(berth.metric(r#"scheduler_schedule_attempts_total{result="error"}"#).await, None);
}

#[tokio::test]
async fn a_young_lock_holds_up_only_device_pods_there_and_an_old_one_sends_them_elsewhere() {
    let (cluster, agents, berth) = start(two_nodes()).await;
    agents.hold("best");
    cluster.create(preferring("best", slice("first", "1000"))).await;
    agents.queued("best", 1).await;
    cluster.create(preferring("best", slice("second", "1000"))).await;
    cluster
        .create_all([preferring("best", pod("plain")), preferring("spare", slice("elsewhere", "1000"))])
        .await;
    assert_eq!([cluster.bound("plain").await, cluster.bound("elsewhere").await], ["best", "spare"]);

    cluster.waits("second", "The pod has room on best and waits for the node lock").await;
    assert_eq!(cluster.bound("second").await, "spare");
    berth.logs("Node best: pod default/first has not been given its NVIDIA devices").await;
    agents.release("best");
    agents.assert_sound().await;
}

#[tokio::test]
async fn an_expired_lock_is_not_stolen_while_its_pod_awaits_admission() {
    let (cluster, agents, berth) = start([nvidia("n1", V2_9)]).await;
    agents.hold("n1");
    cluster.create(slice("a", "1000")).await;
    agents.queued("n1", 1).await;
    berth.kill().await;
    set_lock(&cluster, "n1", 6, ",default,a").await;
    let _berth = cluster.berth().start().await;
    cluster.create(slice("b", "2000")).await;
    cluster.waits("b", "1 node(s) had an unfinished device hand-over").await;

    agents.release("n1");
    assert_eq!(agents.admitted("a").await["app"].devices[0].memory, 1000);
    assert_eq!(agents.admitted("b").await["app"].devices[0].memory, 2000);
}

#[tokio::test]
async fn no_lock_outlives_a_deleted_a_recreated_or_a_running_pod() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    let agents = Agents::start(&cluster, [nvidia("n1", V2_9)]).await;
    let _berth = cluster.berth().through(&proxy).start().await;
    let is_fenced = berth_e2e::programs::has_since(23, "a late Binding misses a pod that was recreated");
    for recreated in [false, is_fenced] {
        let binding = proxy.on("POST", "/binding").hold();
        cluster.create(slice("a", "1000")).await;
        binding.hit(1).await;
        assert!(cluster.annotation("Node", "n1", LOCK).await.is_some());
        cluster.delete("Pod", "a").await;
        if recreated {
            cluster.create(slice("a", "2000")).await;
        }
        binding.lift();
        unlocked(&cluster, "n1").await;
    }
    if is_fenced {
        assert_eq!(agents.admitted("a").await["app"].devices[0].memory, 2000);
    }

    agents.fail("n1", Failure::Unlock);
    cluster.create(slice("b", "1000")).await;
    agents.admitted("b").await;
    unlocked(&cluster, "n1").await;
}

#[tokio::test]
async fn an_abandoned_nameless_lock_is_cleared() {
    let (cluster, agents, _berth) = start([nvidia("n1", V2_9)]).await;
    set_lock(&cluster, "n1", 6, "").await;
    cluster.create(slice("a", "1000")).await;
    agents.admitted("a").await;
}

#[tokio::test]
async fn no_lock_is_taken_while_another_schedulers_pod_awaits_admission() {
    let (cluster, agents, berth) = start([nvidia("n1", V2_9).cards(2, 16000)]).await;
    agents.hold("n1");
    cluster.create(pod("theirs").scheduler("default-scheduler").resource("nvidia.com/gpu", "1")).await;
    cluster.bind("theirs", "n1", Value::Null).await;
    cluster.create(slice("ours", "1000")).await;
    cluster.waits("ours", "hand-over").await;
    assert_eq!(cluster.annotation("Node", "n1", LOCK).await, None);
    berth.shows(r#"berth_node_problems{kind="unrecorded_pod"}"#, 1.0).await;

    agents.release("n1");
    agents.rejected("theirs").await;
    agents.admitted("ours").await;
}

#[tokio::test]
async fn a_node_that_keeps_failing_admissions_is_paused() {
    let (cluster, agents, berth) = start(two_nodes()).await;
    agents.fail("best", Failure::Allocate);
    for name in ["a", "b", "c"] {
        cluster.create(preferring("best", slice(name, "1000"))).await;
        agents.rejected(name).await;
    }
    berth.shows(r#"berth_node_problems{kind="paused"}"#, 1.0).await;
    cluster.create(preferring("best", slice("d", "1000"))).await;
    assert_eq!(cluster.bound("d").await, "spare");
}
