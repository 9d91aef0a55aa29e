use berth_e2e::{Berth, Cluster, PodBuilder, node, pod};
use serde_json::{Value, json};

use super::{cards, gang, slice};

const HELD: &str = "Room is held for it on";
const YIELDS: &str = "had their room held for a pod that has waited longer";

async fn holding(cluster: &Cluster) -> Berth {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": "Coscheduling", "args": {"holdAfterSeconds": 1}}]}],
    });
    cluster.berth().config(&config.to_string()).start().await
}

async fn nominated(cluster: &Cluster, pod: &str) -> Value {
    cluster.get("Pod", pod).await["status"]["nominatedNodeName"].take()
}

fn owned(pod: PodBuilder, kind: &str, name: &str) -> PodBuilder {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

#[tokio::test]
async fn small_pods_pass_an_eight_card_pod_by_default_but_not_its_hold_which_outlives_a_restart() {
    let cluster = Cluster::lease().await;
    let agents = cards(&cluster, 8).await;
    let berth = cluster.berth().start().await;
    cluster.create(slice("first", 9000)).await;
    agents.admitted("first").await;
    cluster.create(pod("large").resource("nvidia.com/gpu", "8")).await;
    cluster.waits("large", "insufficient card memory").await;
    cluster.create(slice("second", 9000)).await;
    agents.admitted("second").await;
    berth.kill().await;

    let berth = holding(&cluster).await;
    cluster.waits("large", HELD).await;
    assert_eq!(nominated(&cluster, "large").await, "n1");
    cluster.create(slice("third", 9000)).await;
    cluster.waits("third", YIELDS).await;
    berth.kill().await;

    cluster.delete("Pod", "first").await;
    cluster.create_all([slice("fourth", 9000), pod("no-card").cpu("1")]).await;
    let _berth = holding(&cluster).await;
    cluster.waits("fourth", YIELDS).await;
    cluster.bound("no-card").await;
    cluster.delete("Pod", "second").await;
    assert_eq!(agents.admitted("large").await["main"].devices.len(), 8);
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_gang_holds_room_on_several_nodes_and_yields_it_to_a_higher_priority() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("n1"), node("n2")]).await;
    cluster.create(pod("old").cpu("1").on("n1")).await;
    let _berth = holding(&cluster).await;
    cluster.create_all(gang("job", 2, |name| pod(name).cpu("8"))).await;
    cluster.waits("job-0", HELD).await;
    cluster.waits("job-1", HELD).await;
    assert_ne!(nominated(&cluster, "job-0").await, nominated(&cluster, "job-1").await);

    cluster.create(pod("small").cpu("1")).await;
    cluster.waits("small", &format!("2 node(s) {YIELDS}")).await;
    cluster.create(pod("urgent").cpu("1").priority(10)).await;
    cluster.bound("urgent").await;
    cluster.delete("Pod", "urgent").await;
    cluster.delete("Pod", "old").await;
    cluster.bound("job-0").await;
    cluster.bound("job-1").await;
}

#[tokio::test]
async fn two_holds_on_one_node_do_not_block_each_other() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    cluster.create_all(["x", "y"].map(|name| pod(name).cpu("4").on("n1"))).await;
    let _berth = holding(&cluster).await;
    for name in ["elder", "younger"] {
        cluster.create(pod(name).cpu("4")).await;
        cluster.waits(name, HELD).await;
    }
    cluster.delete("Pod", "x").await;
    cluster.bound("elder").await;
    cluster.waits("younger", "Insufficient cpu").await;
}

#[tokio::test]
async fn a_hold_ends_with_its_node() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    cluster.create_all([pod("old").cpu("8").on("n1"), pod("a").cpu("8")]).await;
    let _berth = holding(&cluster).await;
    cluster.waits("a", HELD).await;
    cluster.delete("Node", "n1").await;
    assert_eq!(cluster.waits("a", "no nodes").await, "no nodes available to schedule pods");
}

#[tokio::test]
async fn nothing_is_held_for_what_could_never_fit_is_incomplete_or_waits_on_its_old_replica() {
    let cluster = Cluster::lease().await;
    let agents = cards(&cluster, 1).await;
    cluster.create(node("other").cpu("1")).await;
    let _berth = holding(&cluster).await;
    let replica = |hash: &str| {
        let pod = slice(&format!("web-{hash}-x"), 12000).label("pod-template-hash", hash);
        owned(pod, "ReplicaSet", &format!("web-{hash}"))
    };
    cluster.create_all([replica("old"), owned(pod("agent").cpu("1").on("n1"), "DaemonSet", "agent")]).await;
    agents.admitted("web-old-x").await;
    let mut hopeless = vec![replica("new"), slice("huge", 20000), pod("beside-agent").cpu("8")];
    hopeless.extend(gang("wide", 3, |name| slice(name, 8000)));
    hopeless.extend(gang("partial", 2, |name| slice(name, 8000)).pop());
    cluster.create_all(hopeless).await;

    // The youngest pod's hold shows that the others have waited long enough for theirs.
    cluster.create(pod("filler").cpu("1").on("other")).await;
    let pinned = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "other"}}});
    cluster.create(pod("witness").cpu("1").with(pinned)).await;
    cluster.waits("witness", HELD).await;
    let pods = cluster.list("Pod").await;
    let holders = pods.iter().filter(|pod| pod["status"]["nominatedNodeName"].is_string());
    assert_eq!(holders.map(|pod| &pod["metadata"]["name"]).collect::<Vec<_>>(), ["witness"]);
    assert!(pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
    cluster.create(slice("small", 4000)).await;
    agents.admitted("small").await;
}
