use berth_e2e::{Cluster, NodeBuilder, eventually, node, pod, repository};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const CPU: &str = "cpu_usage_avg_5m";
const HOUR: i64 = 3600;

/// A load annotation written this many seconds ago, in UTC.
fn reading(value: f64, age: i64) -> String {
    let written = Timestamp::now() - SignedDuration::from_secs(age);
    format!("{value:.5},{}", written.strftime("%Y-%m-%dT%H:%M:%SZ"))
}

fn loaded(name: &str, cpu: f64, age: i64) -> NodeBuilder {
    node(name).cpu("10").annotation(CPU, &reading(cpu, age))
}

async fn rewrite(cluster: &Cluster, node: &str, cpu: f64, age: i64) {
    cluster.patch("Node", node, json!({"metadata": {"annotations": {CPU: reading(cpu, age)}}})).await;
}

/// The nodes' verdicts from `explain`, best first.
async fn verdicts(cluster: &Cluster, pod: &str) -> Value {
    cluster.berth().output(&["explain", pod, "-o", "json"]).await.json()["pods"][0]["nodes"].take()
}

#[tokio::test]
async fn a_node_with_only_a_hot_value_takes_the_pod_with_a_score_in_range() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1").annotation("node_hot_value", &reading(1.0, 0))).await;
    let _berth = cluster.berth().start().await;
    cluster.create(pod("a")).await;
    assert_eq!(cluster.bound("a").await, "n1");
    assert_eq!(verdicts(&cluster, "a").await[0]["scores"]["LoadAware"], 3.0 * 40.0);
}

#[tokio::test]
async fn a_burst_fills_unequal_nodes_to_their_limit_and_a_restart_remembers_it() {
    let cluster = Cluster::lease().await;
    cluster.create_all([loaded("cool", 0.1, 5), loaded("warm", 0.3, 5)]).await;
    let berth = cluster.berth().start().await;
    let names: Vec<_> = (0..8).map(|index| format!("p{index}")).collect();
    cluster.create_all(names.iter().map(|name| pod(name).cpu("1"))).await;
    let mut on_cool = 0;
    for name in &names {
        on_cool += usize::from(cluster.bound(name).await == "cool");
    }
    assert_eq!(on_cool, 5);

    berth.kill().await;
    let _berth = cluster.berth().start().await;
    cluster.create(pod("ninth").cpu("1")).await;
    cluster.waits("ninth", "for pods placed since, plus 0.10 for this pod; the limit is 0.65").await;
    let freed = cluster.bound("p0").await;
    cluster.delete("Pod", "p0").await;
    assert_eq!(cluster.bound("ninth").await, freed);
}

#[tokio::test]
async fn an_old_high_reading_bans_nothing_and_is_shown_but_a_fresh_one_does_until_it_falls() {
    let cluster = Cluster::lease().await;
    cluster.create(loaded("n1", 0.95, HOUR)).await;
    let berth = cluster.berth().start().await;
    let stale = || berth.metric(r#"berth_node_problems{kind="load_stale"}"#);
    cluster.create(pod("a")).await;
    assert_eq!(cluster.bound("a").await, "n1");
    assert!(verdicts(&cluster, "a").await[0]["details"].to_string().contains("stale: cpu_usage_avg_5m"));
    assert_eq!(stale().await, Some(1.0));

    rewrite(&cluster, "n1", 0.95, 0).await;
    eventually("the reading to be fresh", || async { stale().await.unwrap_or(0.0) == 0.0 }).await;
    cluster.create(pod("b")).await;
    cluster.waits("b", "cpu_usage_avg_5m on n1 is 0.95").await;
    rewrite(&cluster, "n1", 0.2, 0).await;
    assert_eq!(cluster.bound("b").await, "n1");
}

#[tokio::test]
async fn a_refused_pod_is_placed_when_the_reading_expires() {
    let cluster = Cluster::lease().await;
    let berth = cluster.berth().start().await;
    cluster.create(pod("a")).await;
    cluster.create(loaded("n1", 0.95, 8 * 60 - 4)).await;
    cluster.waits("a", "too high a load").await;
    assert_eq!(cluster.bound("a").await, "n1");
    assert!(berth.log().contains("Node n1: Load data is stale: cpu_usage_avg_5m"));
}

#[tokio::test]
async fn load_outvotes_a_few_more_requests_and_each_score_is_visible() {
    let cluster = Cluster::lease().await;
    cluster.create(pod("resident").cpu("2").on("idle")).await;
    // The bound pod must be older than the readings, or its footprint would be added to them.
    let created = cluster.get("Pod", "resident").await["metadata"]["creationTimestamp"].take();
    let created: Timestamp = serde_json::from_value(created).unwrap();
    eventually("the next second", || async { Timestamp::now().as_second() > created.as_second() }).await;
    cluster.create_all([loaded("idle", 0.1, 0), loaded("busy", 0.6, 0)]).await;
    let _berth = cluster.berth().start().await;
    cluster.create(pod("a").cpu("100m")).await;
    assert_eq!(cluster.bound("a").await, "idle");
    let nodes = verdicts(&cluster, "a").await;
    let score = |rank: usize, scorer: &str| nodes[rank]["scores"][scorer].as_f64().unwrap().round();
    assert_eq!([score(0, "LoadAware"), score(1, "LoadAware")], [270.0, 120.0]);
    assert!(score(0, "NodeResourcesFit") < score(1, "NodeResourcesFit"));
}

#[tokio::test]
async fn a_crane_users_files_work_with_stamps_from_shanghai_or_from_a_zone_seen_live() {
    let cluster = Cluster::lease().await;
    cluster.create(loaded("n1", 0.9, -8 * HOUR)).await;
    let config = repository().join("config/crane/scheduler.yaml");
    let _berth = cluster.berth().args([format!("--config={}", config.display())]).start().await;
    cluster.create(pod("a").scheduler("crane-scheduler")).await;
    cluster.waits("a", "cpu_usage_avg_5m on n1 is 0.90").await;

    rewrite(&cluster, "n1", 0.8, -10 * HOUR).await;
    // A new reason has the message rewritten at once, which new numbers alone do not.
    cluster.create(node("marker").taint("marker:NoSchedule")).await;
    cluster.waits("a", "cpu_usage_avg_5m on n1 is 0.80").await;
}
