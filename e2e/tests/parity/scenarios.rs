//! The running scheduler keeps kube-scheduler's promises as the cluster changes.

use std::collections::BTreeMap;

use berth_e2e::agents::{Agents, NvidiaVersion, nvidia};
use berth_e2e::{Cluster, eventually, node, pod};
use serde_json::{Value, json};

use super::helpers::{items, requiring, simulate, slice};

const ZONE: &str = "topology.kubernetes.io/zone";

/// Waits until this many pods are bound, and returns how many each node has.
async fn per_node(cluster: &Cluster, bound: usize) -> Vec<usize> {
    eventually(&format!("{bound} pods to be bound"), || async {
        let mut counts = BTreeMap::<String, usize>::new();
        for node in cluster.list("Pod").await.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()) {
            *counts.entry(node.into()).or_default() += 1;
        }
        (counts.values().sum::<usize>() >= bound).then(|| counts.into_values().collect())
    })
    .await
}

#[tokio::test]
async fn another_schedulers_pod_holds_its_room_until_it_has_succeeded() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1").memory("8Gi")).await;
    cluster.create(pod("theirs").scheduler("default-scheduler").memory("7Gi").on("n1")).await;
    let _berth = cluster.berth().start().await;
    cluster.create(pod("ours").memory("2Gi")).await;
    cluster.waits("ours", "1 Insufficient memory").await;
    cluster.patch_status("Pod", "theirs", json!({"status": {"phase": "Succeeded"}})).await;
    assert_eq!(cluster.bound("ours").await, "n1");
}

#[tokio::test]
async fn a_gated_pod_is_left_alone_and_books_nothing_until_its_gate_goes() {
    let cluster = Cluster::lease().await;
    let agents = Agents::start(&cluster, [nvidia("n1", NvidiaVersion::V2_9)]).await;
    let gates = json!({"spec": {"schedulingGates": [{"name": "wait"}]}});
    cluster.create(slice(pod("gated"), "16000").with(gates)).await;
    let _berth = cluster.berth().start().await;
    // It needs both the whole card and the node's lock.
    cluster.create(slice(pod("later"), "16000")).await;
    agents.admitted("later").await;
    cluster.event("later", "Scheduled").await;
    assert_eq!(cluster.events("gated").await, [] as [Value; 0]);
    assert_eq!(cluster.get("Pod", "gated").await["status"]["conditions"][0]["reason"], "SchedulingGated");

    cluster.delete("Pod", "later").await;
    cluster.patch("Pod", "gated", json!({"spec": {"schedulingGates": null}})).await;
    agents.admitted("gated").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn the_higher_priority_goes_first_though_it_came_later_and_may_not_preempt() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1").cpu("1")).await;
    cluster.create(pod("early").cpu("1")).await;
    cluster
        .create(pod("late").cpu("1").priority(1).with(json!({"spec": {"preemptionPolicy": "Never"}})))
        .await;
    let _berth = cluster.berth().start().await;
    assert_eq!(cluster.bound("late").await, "n1");
    cluster.waits("early", "1 Insufficient cpu").await;
}

#[tokio::test]
async fn a_pod_waits_for_the_company_that_it_needs_and_for_its_rival_to_leave() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("n1"), node("n2")]).await;
    let _berth = cluster.berth().start().await;
    cluster.create(requiring(pod("web").label("app", "web"), "podAffinity", "db")).await;
    cluster.waits("web", "2 node(s) didn't match pod affinity rules").await;
    cluster.create(requiring(pod("rival").on("n2"), "podAntiAffinity", "web")).await;
    cluster.create(pod("db").label("app", "db").on("n2")).await;
    cluster.waits("web", "1 node(s) didn't satisfy existing pods anti-affinity rules").await;
    cluster.delete("Pod", "rival").await;
    assert_eq!(cluster.bound("web").await, "n2");
}

#[tokio::test]
async fn a_burst_keeps_its_skew_while_bindings_are_still_in_flight() {
    let cluster = Cluster::lease().await;
    let nodes = [("n1", "a", "1"), ("n2", "b", "64"), ("n3", "c", "64")];
    cluster.create_all(nodes.map(|(name, zone, cpu)| node(name).label(ZONE, zone).cpu(cpu))).await;
    let constraint = json!({
        "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    });
    let spread = json!({"spec": {"topologySpreadConstraints": [constraint]}});
    let replica = |index| pod(&format!("web-{index}")).label("app", "web").cpu("100m").with(spread.clone());
    cluster.create_all((0..32).map(replica)).await;
    let _berth = cluster.berth().start().await;
    assert_eq!(per_node(&cluster, 32).await, [10, 11, 11]);
    cluster.create(replica(32)).await;
    cluster.waits("web-32", "2 node(s) didn't match pod topology spread constraints").await;
}

#[tokio::test]
async fn a_deployment_spreads_by_default_in_a_cluster_and_in_a_simulation() {
    let cluster = Cluster::lease().await;
    // Without spreading, every replica would go to the large node.
    let nodes = [node("large").cpu("64"), node("small-1"), node("small-2")].map(Value::from);
    let template = Value::from(pod("web").label("app", "web").cpu("200m"));
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {
            "replicas": 3, "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": template["spec"]},
        },
    });
    let objects: Vec<_> = nodes.into_iter().chain([deployment]).collect();
    assert_eq!(simulate(&cluster, &objects).await, ["large", "small-1", "small-2"]);

    cluster.create_all(objects).await;
    let _controllers = cluster.controllers("deployment,replicaset");
    eventually("the replicas to exist", || async { cluster.list("Pod").await.len() == 3 }).await;
    let _berth = cluster.berth().start().await;
    assert_eq!(per_node(&cluster, 3).await, [1, 1, 1]);
}

#[tokio::test]
async fn pods_follow_an_allocated_resource_claim_and_are_each_added_to_its_consumers() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("n1"), node("n2")]).await;
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
    cluster
        .create(json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "gpu"},
            "spec": {"devices": {"requests": requests}},
        }))
        .await;
    let _berth = cluster.berth().start().await;
    let claims = json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}});
    cluster.create_all(["a", "b", "c"].map(|name| pod(name).with(claims.clone()))).await;
    cluster.waits("a", "device class gpu does not exist").await;

    let on_n2 = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]});
    let results = json!([{"request": "gpu", "driver": "example.com", "pool": "n2", "device": "gpu-0"}]);
    let allocation = json!({"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [on_n2]}});
    cluster.patch_status("ResourceClaim", "gpu", json!({"status": {"allocation": allocation}})).await;
    for name in ["a", "b", "c"] {
        assert_eq!(cluster.bound(name).await, "n2");
        let (claim, pod) = (cluster.get("ResourceClaim", "gpu").await, cluster.get("Pod", name).await);
        let consumer = json!({"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]});
        assert!(items(&claim["status"]["reservedFor"]).any(|other| *other == consumer), "{claim}");
    }
}
