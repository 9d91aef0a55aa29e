use std::future::{pending, ready};

use berth_e2e::{Berth, Cluster, Stub, node, pod};
use serde_json::json;

/// Starts Berth with this advisor, on nodes of which the scores alone would choose `roomy`.
async fn advised_by(cluster: &Cluster, url: &str) -> Berth {
    cluster.create_all([node("roomy").cpu("64"), node("tight").cpu("4"), node("tiny").cpu("100m")]).await;
    cluster.berth().plugin("dqn-plugin", json!({"url": url})).start().await
}

#[tokio::test]
async fn a_feasible_answer_beats_the_scores() {
    let cluster = Cluster::lease().await;
    let server = Stub::start(|_| ready((200, "tight".into()))).await;
    let _berth = advised_by(&cluster, &server.url).await;
    let uid = cluster.create(pod("app-video").cpu("1")).await["metadata"]["uid"].take();
    assert_eq!(cluster.bound("app-video").await, "tight");

    let [call] = &server.calls()[..] else { panic!("{:?}", server.calls()) };
    assert_eq!(call.path, "/choose");
    assert_eq!(call.headers["content-type"], "application/x-www-form-urlencoded");
    let form = format!("podname=app-video&namespace=default&uid={}&nodes=", uid.as_str().unwrap());
    let nodes = call.body.strip_prefix(&form).unwrap();
    assert!(["roomy%2Ctight", "tight%2Croomy"].contains(&nodes), "{nodes}");
}

#[tokio::test]
async fn an_infeasible_or_garbled_answer_falls_back_to_the_scores_visibly() {
    let cluster = Cluster::lease().await;
    let server = Stub::start(|call| {
        ready(match call.body.split(['=', '&']).nth(1) {
            Some("infeasible") => (200, "tiny".into()),
            Some("garbled") => (200, "<html>".into()),
            _ => (500, "tight".into()),
        })
    })
    .await;
    let berth = advised_by(&cluster, &server.url).await;
    for (name, cause) in [("infeasible", "it chose \"tiny\""), ("garbled", "<html>"), ("failed", "HTTP 500")]
    {
        cluster.create(pod(name).cpu("1")).await;
        assert_eq!(cluster.bound(name).await, "roomy");
        let event = cluster.event(name, "AdviceIgnored").await;
        assert!(event["message"].as_str().unwrap().contains(cause), "{event}");
    }
    berth.shows(r#"berth_advice_requests_total{result="failed"}"#, 3.0).await;
}

#[tokio::test]
async fn a_server_that_hangs_costs_one_timeout_and_not_one_for_each_pod() {
    let cluster = Cluster::lease().await;
    let server = Stub::start(|_| pending()).await;
    cluster.create_all((0..40).map(|index| pod(&format!("p{index}")).cpu("200m"))).await;
    let _berth = advised_by(&cluster, &server.url).await;
    cluster.settled(40).await;
    assert!(server.calls().len() < 5, "{} calls", server.calls().len());
    let event = cluster.event("p39", "AdviceIgnored").await;
    assert!(event["message"].as_str().unwrap().contains("no answer within 1s"), "{event}");
}
