//! What `simulate` predicts from a snapshot, and what the real server, controllers, kubectl and Berth then do.

use std::io::Write;

use berth_e2e::{Cluster, eventually, node, pod};
use serde_json::{Value, json};

use super::controllers::{replica_set, replicas, without_grace};

async fn predict(cluster: &Cluster, new: &[Value], flags: &[&str]) -> Value {
    let snapshot = cluster.berth().output(&["snapshot"]).await;
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "{}\n---\n{}", snapshot.success(), json!(new)).unwrap();
    let command = [&["simulate", file.path().to_str().unwrap(), "-o", "json"], flags].concat();
    cluster.berth().output(&command).await.json()
}

fn strings<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|it| it[key].as_str().unwrap_or("<none>")).collect()
}

/// Starts an app's one replica, marks it ready, and returns its name and node.
async fn start(cluster: &Cluster, app: &str, cpu: &str) -> (String, String) {
    cluster.create(replica_set(app, 1, cpu)).await;
    let (name, node) = replicas(cluster, app, 1).await.remove(0);
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    cluster.patch_status("Pod", &name, json!({"status": status})).await;
    (name, node)
}

async fn allow(cluster: &Cluster, disruptions: u32) {
    cluster.patch("PodDisruptionBudget", "web", json!({"spec": {"minAvailable": 1 - disruptions}})).await;
    eventually("the budget to be counted", || async {
        let status = &cluster.get("PodDisruptionBudget", "web").await["status"];
        status["currentHealthy"] == 1 && status["disruptionsAllowed"] == disruptions
    })
    .await;
}

#[tokio::test]
async fn a_drain_stalls_and_then_ends_as_predicted() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers("replicaset,disruption");
    cluster.create(node("n1")).await;
    let _berth = cluster.berth().start().await;
    let ((web, _), (large, _)) = (start(&cluster, "web", "2").await, start(&cluster, "large", "5").await);
    cluster.create(without_grace(pod("bare").on("n1"))).await;
    cluster.create_all([node("n2").cpu("1"), node("n3").cpu("4")]).await;
    let budget = json!({
        "apiVersion": super::budget_version(), "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
    });
    cluster.create(budget).await;
    allow(&cluster, 0).await;

    let report = predict(&cluster, &[], &["--drain=n1"]).await;
    assert_eq!(strings(&report["drain"]["findings"], "kind"), ["budget", "noController"]);
    let refused = cluster.kubectl(&["drain", "n1", "--timeout=1s"]).await;
    assert!(refused.code != Some(0) && refused.stderr.contains("default/bare"), "{refused:?}");
    let stalled = cluster.kubectl(&["drain", "n1", "--pod-selector=app=web", "--timeout=1s"]).await;
    assert!(stalled.code != Some(0) && stalled.stderr.contains("disruption budget"), "{stalled:?}");
    cluster.kubectl(&["uncordon", "n1"]).await.success();

    allow(&cluster, 1).await;
    let report = predict(&cluster, &[], &["--drain=n1"]).await;
    assert_eq!(strings(&report["drain"]["findings"], "kind"), ["noController"]);
    assert_eq!(strings(&report["evictions"], "name"), ["bare", &large, &web]);
    assert_eq!(strings(&report["pods"], "node"), ["<none>", "n3"]);
    cluster.kubectl(&["drain", "n1", "--force"]).await.success();
    assert_eq!(replicas(&cluster, "web", 1).await[0].1, "n3");
    let pending = eventually("the other replacement", || async {
        cluster.list("Pod").await.into_iter().find(|pod| pod["metadata"]["labels"]["app"] == "large")
    })
    .await;
    cluster.waits(pending["metadata"]["name"].as_str().unwrap(), "The pod needs 5 cpu").await;
    assert!(report["pods"][0]["message"].as_str().unwrap().contains("The pod needs 5 cpu"), "{report}");
    assert_eq!(cluster.list("Pod").await.len(), 2);
}

#[tokio::test]
async fn a_victim_goes_where_it_was_predicted_to() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers("replicaset");
    cluster.create(node("n1")).await;
    let _berth = cluster.berth().start().await;
    let (stays, (victim, _)) = (start(&cluster, "small", "1").await, start(&cluster, "web", "4").await);
    cluster.create(node("n2").cpu("5")).await;

    let urgent = Value::from(pod("urgent").cpu("7").priority(100));
    let report = predict(&cluster, std::slice::from_ref(&urgent), &["--evict"]).await;
    let eviction = json!({"namespace": "default", "name": victim, "node": "n1", "cause": "priority", "for": "default/urgent"});
    assert_eq!(report["evictions"], json!([eviction]));
    cluster.create(urgent).await;
    let nodes = [cluster.bound("urgent").await, replicas(&cluster, "web", 1).await.remove(0).1];
    assert_eq!(strings(&report["pods"], "node"), nodes);
    assert!(cluster.try_get("Pod", &victim).await.is_none());
    assert_eq!(replicas(&cluster, "small", 1).await, [stays]);
}
