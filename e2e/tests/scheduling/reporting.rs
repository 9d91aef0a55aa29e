use berth_e2e::{Cluster, Proxy, node, pod};
use serde_json::{Value, json};

#[tokio::test]
async fn a_bound_pod_gets_upstreams_event() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let _berth = cluster.berth().start().await;
    cluster.create(pod("a")).await;
    let event = cluster.event("a", "Scheduled").await;
    assert_eq!(
        ["type", "action", "message", "reportingComponent"].map(|key| event[key].as_str().unwrap()),
        ["Normal", "Binding", "Successfully assigned default/a to n1", "berth"]
    );
}

#[tokio::test]
async fn a_refusal_is_a_condition_beside_the_others_and_an_event_and_is_written_once() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create_all([node("n1").cpu("2"), node("n2").taint("team=x:NoSchedule")]).await;
    cluster.create(pod("a").cpu("3")).await;
    let other = json!({"type": "example.com/Checked", "status": "True"});
    cluster.patch_status("Pod", "a", json!({"status": {"conditions": [other]}})).await;
    let berth = cluster.berth().through(&proxy).start().await;

    let message = cluster.waits("a", "All nodes: 1 Insufficient cpu, 1 node(s) had untolerated").await;
    let conditions = cluster.get("Pod", "a").await["status"]["conditions"].take();
    let of = |kind: &str| conditions.as_array().unwrap().iter().find(|it| it["type"] == kind).unwrap();
    assert_eq!(of("PodScheduled")["reason"], "Unschedulable");
    // Both are absent before Kubernetes 1.33.
    assert_eq!(
        of("PodScheduled")["observedGeneration"],
        cluster.get("Pod", "a").await["metadata"]["generation"]
    );
    assert_eq!(of("example.com/Checked")["status"], "True");
    let event = cluster.event("a", "FailedScheduling").await;
    assert_eq!([&event["type"], &event["message"]], ["Warning", &message]);

    // A restart finds the condition as it would write it.
    drop(berth);
    let berth = cluster.berth().through(&proxy).start().await;
    berth.shows(r#"scheduler_pending_pods{queue="unschedulable"}"#, 1.0).await;
    assert!(berth.terminate().await.success());
    assert_eq!(proxy.requests("PATCH", "/pods/a/status").len(), 1);
}

#[tokio::test]
async fn events_that_cannot_be_written_hold_up_no_binding() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    let events = proxy.on("POST", "/events").hold();
    cluster.create(node("n1")).await;
    let _berth = cluster.berth().through(&proxy).start().await;
    cluster.create(pod("first")).await;
    events.hit(1).await;
    cluster.create_all((0..60).map(|index| pod(&format!("p{index}")))).await;
    cluster.settled(61).await;
    events.lift();
    // Checks by pod name, since a write of the previous test on this control plane can arrive late.
    for name in (0..60).map(|index| format!("p{index}")).chain(["first".into()]) {
        cluster.event(&name, "Scheduled").await;
    }
}

#[tokio::test]
async fn explain_names_the_node_that_run_then_chooses() {
    let cluster = Cluster::lease().await;
    cluster.create_all((0..6).map(|index| node(&format!("n{index}")))).await;
    cluster.create(node("small").cpu("1")).await;
    cluster.create(pod("a").cpu("2")).await;
    let report = cluster.berth().output(&["explain", "a", "-o", "json"]).await.json();
    let nodes: &[Value] = report["pods"][0]["nodes"].as_array().unwrap();
    assert_eq!(nodes.len(), 7);
    assert_eq!([&nodes[6]["name"], &nodes[6]["reasons"][0]], ["small", "Insufficient cpu"]);

    let _berth = cluster.berth().start().await;
    assert_eq!(nodes[0]["name"], cluster.bound("a").await);
}
