use std::future::{pending, ready};

use berth_e2e::{Berth, Call, Cluster, Stub, eventually, node, pod};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

async fn extended(cluster: &Cluster, extenders: Value) -> Berth {
    cluster.create_all([node("n1").cpu("64"), node("n2"), node("n3").annotation("rack", "7")]).await;
    cluster.berth().settings(json!({"extenders": extenders})).start().await
}

fn ok(reply: Value) -> std::future::Ready<(u16, String)> {
    ready((200, reply.to_string()))
}

#[tokio::test]
async fn its_filter_narrows_and_its_scores_count_over_tls() {
    let cluster = Cluster::lease().await;
    let server = Stub::start_tls(|call: Call| match call.path.as_str() {
        "/x/filter" => ok(json!({"NodeNames": ["n2", "n3"], "FailedNodes": {"n1": "too warm"}})),
        _ => ok(json!([{"Host": "n3", "Score": 10}, {"Host": "n2", "Score": 0}])),
    })
    .await;
    let _berth = extended(
        &cluster,
        json!([{
            "urlPrefix": format!("{}/x", server.url), "filterVerb": "filter", "prioritizeVerb": "rank", "weight": 1,
            "nodeCacheCapable": true, "tlsConfig": {"caData": ByteString(server.authority.clone().into())},
        }]),
    )
    .await;
    cluster.create(pod("a").cpu("1").annotation("example.com/unread", "kept")).await;
    assert_eq!(cluster.bound("a").await, "n3");

    let [filter, rank] = &server.calls().iter().map(Call::json).collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(filter["Pod"]["metadata"]["annotations"]["example.com/unread"], "kept");
    assert_eq!([filter, rank].map(|call| call["NodeNames"].as_array().unwrap().len()), [3, 2]);
}

#[tokio::test]
async fn one_without_a_cache_gets_whole_nodes_and_its_reasons_reach_the_pod() {
    let cluster = Cluster::lease().await;
    let server =
        Stub::start(|_| ok(json!({"Nodes": {"items": []}, "FailedNodes": {"n1": "too warm"}}))).await;
    let _berth = extended(&cluster, json!([{"urlPrefix": server.url, "filterVerb": "filter"}])).await;
    cluster.create(pod("a")).await;
    cluster.waits("a", "All nodes: 1 too warm, 2 node(s) were rejected by an extender.").await;
    let nodes = server.calls()[0].json()["Nodes"]["items"].take();
    assert!(nodes.as_array().unwrap().iter().any(|node| node["metadata"]["annotations"]["rack"] == "7"));
}

#[tokio::test]
async fn a_pod_that_it_filters_preempts_only_on_a_node_that_it_accepts() {
    let cluster = Cluster::lease().await;
    let server = Stub::start(|_| ok(json!({"NodeNames": ["n3"], "FailedNodes": {"n2": "too warm"}}))).await;
    let _berth = extended(
        &cluster,
        json!([{"urlPrefix": server.url, "filterVerb": "filter", "nodeCacheCapable": true}]),
    )
    .await;
    cluster.create_all([pod("cheap").cpu("8").on("n2"), pod("dear").cpu("8").priority(5).on("n3")]).await;
    cluster.create(pod("urgent").cpu("8").priority(9)).await;
    cluster.waits("urgent", "preemption: there will be room on n3").await;
    cluster.event("dear", "Preempted").await;
    cluster.delete("Pod", "dear").await;
    assert_eq!(cluster.bound("urgent").await, "n3");
    assert!(cluster.get("Pod", "cheap").await["metadata"]["deletionTimestamp"].is_null());
}

#[tokio::test]
async fn a_failure_holds_the_pod_unless_the_extender_is_ignorable() {
    let cluster = Cluster::lease().await;
    let (untrusted, broken) = (
        Stub::start_tls(|_| ok(json!({}))).await,
        Stub::start(|_| ok(json!({"Error": "no database"}))).await,
    );
    let stranger = Stub::start_tls(|_| ok(json!({}))).await.authority;
    let manages = |name| json!([{"name": name, "ignoredByScheduler": true}]);
    let _berth = extended(
        &cluster,
        json!([
            {"urlPrefix": untrusted.url, "filterVerb": "filter", "managedResources": manages("example.com/vital"),
             "tlsConfig": {"caData": ByteString(stranger.into())}},
            {"urlPrefix": broken.url, "filterVerb": "filter", "managedResources": manages("example.com/nice"),
             "ignorable": true},
        ]),
    )
    .await;
    cluster.create(pod("vital").resource("example.com/vital", "1")).await;
    cluster.create(pod("nice").resource("example.com/nice", "1")).await;

    let message = cluster.waits("vital", "certificate").await;
    assert!(message.starts_with("Asking extender 1 failed") && !message.contains("127.0.0.1"), "{message}");
    assert!(untrusted.calls().is_empty());
    cluster.bound("nice").await;
    assert!(
        cluster.event("nice", "AdviceIgnored").await["message"].as_str().unwrap().ends_with("no database")
    );
}

#[tokio::test]
async fn a_slow_one_holds_up_only_the_pods_that_need_it() {
    let cluster = Cluster::lease().await;
    let server = Stub::start(|_| pending()).await;
    let managed = json!([{"name": "example.com/fpga", "ignoredByScheduler": true}]);
    let extender = json!({"urlPrefix": server.url, "filterVerb": "filter", "httpTimeout": "5m", "managedResources": managed});
    let _berth = extended(&cluster, json!([extender])).await;
    let needy = |index| pod(&format!("fpga-{index}")).resource("example.com/fpga", "1").priority(9);
    cluster.create_all((0..40).map(needy)).await;
    eventually("the extender to be asked", || async { !server.calls().is_empty() }).await;
    cluster.create(pod("plain")).await;
    cluster.bound("plain").await;
}

#[tokio::test]
async fn one_that_binds_or_manages_our_cards_stops_berth_at_the_start() {
    let cluster = Cluster::lease().await;
    for (extra, cure) in [
        (json!({"bindVerb": "bind"}), "extenders[0].bindVerb: Berth binds by itself; remove bindVerb"),
        (
            json!({"managedResources": [{"name": "aliyun.com/gpu-mem"}]}),
            "serves aliyun.com/gpu-mem itself; remove",
        ),
    ] {
        let mut extender = json!({"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"});
        json_patch::merge(&mut extender, &extra);
        let output = cluster.berth().settings(json!({"extenders": [extender]})).output(&["run"]).await;
        assert!(output.code == Some(2) && output.stderr.contains(cure), "{output:?}");
    }
}
