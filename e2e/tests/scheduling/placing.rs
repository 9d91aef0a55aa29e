use berth_e2e::{Cluster, Proxy, node, pod, refusal};
use http::Method;
use serde_json::{Value, json};

#[tokio::test]
async fn a_burst_of_100_onto_room_for_80_binds_80_and_the_rest_say_why() {
    let cluster = Cluster::lease().await;
    cluster.create_all((0..10).map(|index| node(&format!("n{index}")))).await;
    let berth = cluster.berth().start().await;
    cluster.create_all((0..100).map(|index| pod(&format!("p{index}")).cpu("1"))).await;

    let waiting = cluster.settled(80).await;
    let message = "0/10 nodes are available: The pod needs 1 cpu; the most free is 0 (nearest: 10 nodes). \
                   All nodes: 10 Insufficient cpu.";
    assert_eq!(waiting.iter().map(refusal).collect::<Vec<_>>(), [Some(message); 20]);
    let pods = cluster.list("Pod").await;
    assert!(
        (0..10).all(
            |index| pods.iter().filter(|pod| pod["spec"]["nodeName"] == format!("n{index}")).count() == 8
        )
    );
    berth.shows(r#"scheduler_schedule_attempts_total{result="scheduled"}"#, 80.0).await;
    berth.shows(r#"scheduler_pending_pods{queue="unschedulable"}"#, 20.0).await;
}

#[tokio::test]
async fn the_last_room_goes_to_the_highest_priority() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1").cpu("1")).await;
    for (name, priority) in [("early", 1), ("urgent", 3), ("late", 2)] {
        cluster.create(pod(name).cpu("1").priority(priority)).await;
    }
    let _berth = cluster.berth().start().await;
    assert_eq!(cluster.bound("urgent").await, "n1");
    assert_eq!(cluster.settled(1).await.len(), 2);
}

#[tokio::test]
async fn another_schedulers_pods_take_room_and_are_never_written_to() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1").memory("8Gi")).await;
    cluster.create(pod("theirs").scheduler("default-scheduler").memory("7Gi").on("n1")).await;
    cluster.create(pod("theirs-unbound").scheduler("default-scheduler")).await;
    let _berth = cluster.berth().through(&proxy).start().await;

    cluster.create(pod("ours").memory("2Gi")).await;
    cluster.waits("ours", "The pod needs 2Gi memory; the most free is 1Gi").await;
    cluster.patch_status("Pod", "theirs", json!({"status": {"phase": "Succeeded"}})).await;
    assert_eq!(cluster.bound("ours").await, "n1");
    assert!(proxy.requests("*", "theirs").is_empty());
    assert!(proxy.requests("*", "leases").is_empty(), "leader election is off");
}

/// Without an event, the engine retries a refused pod only after five minutes. So each retry here comes from an
/// event.
#[tokio::test]
async fn a_refused_pod_wakes_on_each_event_that_could_help_it() {
    let cluster = Cluster::lease().await;
    let _berth = cluster.berth().start().await;
    cluster.create(pod("a").cpu("2").with(json!({"spec": {"nodeSelector": {"disk": "ssd"}}}))).await;
    cluster.waits("a", "no nodes available to schedule pods").await;

    cluster.create(pod("squatter").cpu("7").on("n1")).await;
    let closed = json!({"spec": {"unschedulable": true}});
    cluster.create(node("n1").cpu("1").taint("team=x:NoSchedule").with(closed)).await;
    cluster.waits("a", "1 node(s) were unschedulable").await;
    cluster.patch("Node", "n1", json!({"spec": {"unschedulable": false}})).await;
    cluster.waits("a", "1 node(s) had untolerated taint").await;
    cluster
        .patch("Pod", "a", json!({"spec": {"tolerations": tolerations(&cluster, "a", "team").await}}))
        .await;
    cluster.waits("a", "1 node(s) didn't match Pod's node affinity/selector").await;
    cluster.patch("Node", "n1", json!({"metadata": {"labels": {"disk": "ssd"}}})).await;
    cluster.waits("a", "1 Insufficient cpu").await;
    cluster.patch_status("Node", "n1", json!({"status": {"allocatable": {"cpu": "8"}}})).await;
    cluster.delete("Pod", "squatter").await;
    assert_eq!(cluster.bound("a").await, "n1");
}

/// The pod's tolerations plus one for `key`, since an update may only add tolerations.
async fn tolerations(cluster: &Cluster, pod: &str, key: &str) -> Vec<Value> {
    let own = cluster.get("Pod", pod).await["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    own.into_iter().chain([json!({"key": key, "operator": "Exists"})]).collect()
}

#[tokio::test]
async fn gated_and_terminating_pods_are_left_alone_and_book_nothing() {
    if !berth_e2e::programs::has_since(27, "scheduling gates") {
        return;
    }
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1").cpu("2")).await;
    cluster.create(pod("gated").cpu("1").with(json!({"spec": {"schedulingGates": [{"name": "a/b"}]}}))).await;
    cluster.create(pod("leaving").cpu("1").with(json!({"metadata": {"finalizers": ["a.b/c"]}}))).await;
    cluster.request(Method::DELETE, &cluster.path("Pod", "leaving").await, Value::Null).await.unwrap();
    let berth = cluster.berth().through(&proxy).start().await;

    cluster.create(pod("whole-node").cpu("2")).await;
    cluster.bound("whole-node").await;
    berth.shows(r#"scheduler_pending_pods{queue="gated"}"#, 1.0).await;
    assert!(proxy.requests("*", "/gated").is_empty() && proxy.requests("*", "/leaving").is_empty());

    cluster.delete("Pod", "whole-node").await;
    cluster.patch("Pod", "gated", json!({"spec": {"schedulingGates": null}})).await;
    assert_eq!(cluster.bound("gated").await, "n1");
}

#[tokio::test]
async fn each_profile_scores_in_its_own_way_over_one_ledger() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("empty"), node("half")]).await;
    cluster.create(pod("resident").cpu("4").memory("16Gi").on("half")).await;
    let most = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}});
    let profiles = json!([{"schedulerName": "berth"}, {"schedulerName": "tight", "pluginConfig": [most]}]);
    let _berth = cluster.berth().settings(json!({"profiles": profiles})).start().await;

    cluster.create(pod("packed").scheduler("tight").cpu("1").memory("4Gi")).await;
    assert_eq!(cluster.bound("packed").await, "half");
    cluster.create(pod("spread").cpu("1").memory("4Gi")).await;
    assert_eq!(cluster.bound("spread").await, "empty");
    cluster.create(pod("large").scheduler("tight").cpu("8")).await;
    cluster.waits("large", "the most free is 7").await;
}

#[tokio::test]
async fn nothing_is_decided_until_every_pod_is_loaded() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1").cpu("1")).await;
    cluster.create_all([pod("a").cpu("1"), pod("z-resident").cpu("1").on("n1")]).await;
    let list = proxy.on("GET", "/pods?").hold();
    let berth = cluster.berth().through(&proxy).spawn().await;
    list.hit(1).await;
    berth.unready("pods").await;
    list.lift();
    cluster.waits("a", "Insufficient cpu").await;
}

#[tokio::test]
async fn an_unreadable_pod_closes_its_node_and_stops_nothing_else() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    proxy.on("GET", "/pods").rewrite("\"1234m\"", "\"plenty\"");
    cluster.create_all([node("n1"), node("n2").cpu("1")]).await;
    cluster.create(pod("odd").cpu("1234m").on("n1")).await;
    let berth = cluster.berth().through(&proxy).start().await;

    cluster.create_all([pod("small").cpu("1"), pod("large").cpu("2")]).await;
    assert_eq!(cluster.bound("small").await, "n2");
    cluster.waits("large", "1 node(s) held a pod that could not be read").await;
    berth.logs("Pod default/odd cannot be read: spec.containers[0]").await;
    cluster.delete("Pod", "odd").await;
    assert_eq!(cluster.bound("large").await, "n1");
}

#[tokio::test]
async fn in_a_crowd_of_refused_pods_the_last_gets_the_room_that_only_it_fits() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1").cpu("3")).await;
    cluster.create_all(["stays", "leaves"].map(|name| pod(name).cpu("1500m").on("n1"))).await;
    cluster.create_all((0..300).map(|index| pod(&format!("large-{index}")).cpu("2"))).await;
    cluster.create(pod("small").cpu("1").priority(-1)).await;
    let _berth = cluster.berth().start().await;
    cluster.settled(2).await;
    cluster.delete("Pod", "leaves").await;
    cluster.bound("small").await;
}
