use berth_e2e::{Cluster, node, pod};
use serde_json::{Value, json};

#[tokio::test]
async fn instances_split_a_cluster_by_pools_and_still_count_each_others_pods() {
    let cluster = Cluster::lease().await;
    cluster.create_all(["a", "b"].map(|pool| node(pool).label("pool", pool).label("zone", "one"))).await;
    let _a = cluster.berth().args(["--scheduler-name=a", "--node-selector=pool=a"]).start().await;
    let _b = cluster.berth().args(["--scheduler-name=b", "--node-selector=pool notin (a)"]).start().await;
    for pool in ["a", "b"] {
        cluster.create(pod(pool).scheduler(pool).label("from", pool)).await;
        assert_eq!(cluster.bound(pool).await, pool);
    }

    let terms = json!([{"topologyKey": "zone", "labelSelector": {"matchLabels": {"from": "b"}}}]);
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    cluster.create(pod("shy").scheduler("a").with(json!({"spec": {"affinity": affinity}}))).await;
    let message = cluster.waits("shy", "1 node(s) didn't match pod anti-affinity rules").await;
    assert!(
        message.contains("1 node(s) were outside the scheduler's pool") && message.contains("(nearest: a)"),
        "{message}"
    );

    cluster.create(node("c").label("pool", "b").label("zone", "two")).await;
    cluster.patch("Node", "c", json!({"metadata": {"labels": {"pool": "a"}}})).await;
    assert_eq!(cluster.bound("shy").await, "c");
}

#[tokio::test]
async fn a_second_binder_of_our_name_is_reported() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1").cpu("1")).await;
    let berth = cluster.berth().start().await;
    cluster.create_all([pod("ours"), pod("theirs").cpu("2")]).await;
    cluster.settled(1).await;

    cluster.bind("theirs", "n1", Value::Null).await;
    berth.logs("Something else bound a pod of berth to n1").await;
    berth.shows("berth_pods_bound_by_others_total", 1.0).await;
}
