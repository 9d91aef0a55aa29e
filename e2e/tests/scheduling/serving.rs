use berth_e2e::{Cluster, Proxy, node, pod};
use serde_json::Value;

#[tokio::test]
async fn with_no_server_it_lives_says_why_it_is_not_ready_and_starts_when_one_appears() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    cluster.create(pod("a")).await;
    let mut proxy = Proxy::start(&cluster).await;
    proxy.go_down().await;
    let berth = cluster.berth().through(&proxy).spawn().await;
    berth.unready("Connection refused").await;
    assert_eq!(berth.metric("berth_ready").await, Some(0.0));
    assert_eq!(berth.get("/nowhere").await.0, 404);

    proxy.come_back().await;
    assert_eq!(cluster.bound("a").await, "n1");
    berth.ready().await;
}

#[tokio::test]
async fn without_permission_it_names_the_verb_and_resource_once_and_recovers_when_granted() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    cluster.create(pod("a")).await;
    let berth = cluster.berth().account("powerless").spawn().await;
    berth.unready("cannot list resource \"nodes\"").await;

    cluster.grant("powerless").await;
    assert_eq!(cluster.bound("a").await, "n1");
    berth.ready().await;
    assert_eq!(berth.log().matches("cannot list and watch nodes:").count(), 1);
}

#[tokio::test]
async fn sigterm_finishes_the_bindings_in_flight_and_their_events() {
    let cluster = Cluster::lease().await;
    let proxy = Proxy::start(&cluster).await;
    cluster.create(node("n1")).await;
    let bindings = proxy.on("POST", "/binding").hold();
    let berth = cluster.berth().through(&proxy).start().await;
    cluster.create_all([pod("a"), pod("b")]).await;
    bindings.hit(2).await;

    let exit = berth.terminate();
    berth.logs("stopping after 2 writes in flight").await;
    bindings.lift();
    assert!(exit.await.success());
    for name in ["a", "b"] {
        assert_eq!(cluster.events(name).await[0]["reason"], "Scheduled");
    }
}

#[tokio::test]
async fn a_json_log_has_one_object_on_each_line() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let berth = cluster.berth().args(["--log-format=json", "--scheduler-name=gpu"]).start().await;
    cluster.create(pod("a").scheduler("gpu")).await;
    berth.logs("Successfully assigned").await;
    let lines: Vec<Value> = berth.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["pod"] == "default/a" && line["reason"] == "Scheduled"),
        "{lines:?}"
    );
}
