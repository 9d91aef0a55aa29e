//! With a real API server, and the real ReplicaSet and disruption controllers. No kubelet runs, so pods have no grace
//! period and the tests mark them ready.

use berth_e2e::{Cluster, PodBuilder, Proxy, eventually, node, pod};
use serde_json::{Value, json};

fn member(rank: usize, size: usize) -> PodBuilder {
    pod(&format!("job-{rank}")).in_gang("job", size)
}

pub(crate) fn without_grace(pod: PodBuilder) -> PodBuilder {
    pod.with(json!({"spec": {"terminationGracePeriodSeconds": 0}}))
}

pub(crate) fn replica_set(name: &str, replicas: usize, cpu: &str) -> Value {
    let spec = Value::from(without_grace(pod(name).cpu(cpu)))["spec"].take();
    json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name},
        "spec": {
            "replicas": replicas, "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
        },
    })
}

/// The names and nodes of an app's pods, once this many are bound.
pub(crate) async fn replicas(cluster: &Cluster, app: &str, count: usize) -> Vec<(String, String)> {
    eventually(&format!("{count} pods of {app} to be bound"), || async {
        let pods = cluster.list("Pod").await.into_iter().filter(|it| it["metadata"]["labels"]["app"] == app);
        let place = |pod: Value| {
            Some((pod["metadata"]["name"].as_str()?.into(), pod["spec"]["nodeName"].as_str()?.into()))
        };
        Some(pods.filter_map(place).collect::<Vec<_>>()).filter(|bound| bound.len() == count)
    })
    .await
}

#[tokio::test]
async fn a_gang_evicts_nobody_until_it_is_whole_and_nominates_every_member_first() {
    let cluster = Cluster::lease().await;
    let (proxy, _controllers) = (Proxy::start(&cluster).await, cluster.controllers("replicaset"));
    cluster.create_all(["n1", "n2", "n3"].map(node)).await;
    let berth = cluster.berth().through(&proxy).start().await;
    cluster.create(replica_set("web", 3, "6")).await;
    let before = replicas(&cluster, "web", 3).await;

    cluster.create(member(0, 2).cpu("8").priority(100)).await;
    cluster.waits("job-0", "waits for more members").await;
    assert_eq!(replicas(&cluster, "web", 3).await, before);
    cluster.create(member(1, 2).cpu("8").priority(100)).await;
    assert_ne!(cluster.bound("job-0").await, cluster.bound("job-1").await);
    assert!(before.contains(&replicas(&cluster, "web", 1).await[0]), "the third replica stays");
    assert_eq!(cluster.settled(3).await.len(), 2, "the replacements do not take the room back");
    berth.shows(r#"berth_evictions_total{cause="priority",namespace="default"}"#, 2.0).await;

    let requests = proxy.requests("PATCH", "/status");
    let first = |part: &str| requests.iter().position(|it| it.body.to_string().contains(part)).unwrap();
    let nominations = requests[..first("DisruptionTarget")]
        .iter()
        .filter(|it| it.body.to_string().contains(r#""nominatedNodeName":"n"#));
    assert!(nominations.count() >= 2);
}

#[tokio::test]
async fn a_pod_is_moved_for_one_that_has_waited_once_its_budget_allows() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers("replicaset,disruption");
    cluster.create_all(["n1", "n2"].map(node)).await;
    let berth = cluster.berth().plugin("Defragment", json!({"afterSeconds": 1})).start().await;
    cluster.create(replica_set("web", 2, "3")).await;
    let before = replicas(&cluster, "web", 2).await;
    assert_ne!(before[0].1, before[1].1);
    for (name, _) in &before {
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        cluster.patch_status("Pod", name, json!({"status": status})).await;
    }
    let budget = json!({
        "apiVersion": super::budget_version(), "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}},
    });
    cluster.create(budget).await;
    eventually("the budget to be counted", || async {
        cluster.get("PodDisruptionBudget", "web").await["status"]["currentHealthy"] == 2
    })
    .await;

    cluster.create(pod("large").cpu("8")).await;
    cluster.waits("large", "the most free is 5").await;
    let explained = cluster.berth().output(&["explain", "large"]).await;
    assert!(!explained.success().contains("Moving"), "{explained:?}");
    assert_eq!(replicas(&cluster, "web", 2).await, before);

    cluster.patch("PodDisruptionBudget", "web", json!({"spec": {"minAvailable": 1}})).await;
    let node = cluster.bound("large").await;
    assert!(replicas(&cluster, "web", 2).await.iter().all(|(_, other)| *other != node));
    berth.shows(r#"berth_evictions_total{cause="move",namespace="default"}"#, 1.0).await;
}

/// No controller has counted the budget, so its status allows an eviction that the server then refuses.
#[tokio::test]
async fn a_refused_eviction_is_no_throttling_and_another_pod_moves_instead() {
    let cluster = Cluster::lease().await;
    cluster.create_all(["n1", "n2"].map(node)).await;
    for (name, node, started) in [("guarded", "n1", "2021"), ("free", "n2", "2020")] {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
        let replica = without_grace(pod(name).label("app", name).cpu("3").on(node));
        cluster.create(replica.with(json!({"metadata": {"ownerReferences": [owner]}}))).await;
        let ready = [json!({"type": "Ready", "status": "True"})];
        let status = json!({"phase": "Running", "startTime": format!("{started}-01-01T00:00:00Z"), "conditions": ready});
        cluster.patch_status("Pod", name, json!({"status": status})).await;
    }
    let budget = json!({
        "apiVersion": super::budget_version(), "kind": "PodDisruptionBudget", "metadata": {"name": "guarded"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    });
    cluster.create(budget).await;
    cluster
        .patch_status("PodDisruptionBudget", "guarded", json!({"status": {"disruptionsAllowed": 1}}))
        .await;
    cluster.create(pod("large").cpu("8")).await;
    let explained = cluster.berth().output(&["explain", "large"]).await;
    let sentence = "Moving default/guarded to n2 would make room on n1; the plugin Defragment, which is off";
    assert!(explained.success().contains(sentence), "{explained:?}");

    let berth = cluster.berth().plugin("Defragment", json!({"afterSeconds": 0})).start().await;
    assert_eq!(cluster.bound("large").await, "n2");
    berth.logs("cannot create pods/eviction default/guarded").await;
    assert!(
        cluster.try_get("Pod", "guarded").await.is_some() && cluster.try_get("Pod", "free").await.is_none()
    );
    cluster.create(pod("stranger").cpu("3")).await;
    cluster.waits("stranger", "room kept").await;
}

#[tokio::test]
async fn a_gang_that_stays_below_its_minimum_is_released() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let berth = cluster.berth().plugin("Coscheduling", json!({"releaseAfterSeconds": 1})).start().await;
    cluster.create_all((0..3).map(|rank| member(rank, 3))).await;
    cluster.settled(3).await;
    cluster.delete("Pod", "job-2").await;
    for name in ["job-0", "job-1"] {
        cluster.event(name, "Released").await;
        assert!(cluster.get("Pod", name).await["metadata"]["deletionTimestamp"].is_string());
    }
    berth.shows(r#"berth_evictions_total{cause="release",namespace="default"}"#, 2.0).await;
}
