//! With a real API server and the shipped role. Cards are those of a plugin for whole devices, and no kubelet runs.

use berth_e2e::{Cluster, PodBuilder, node, pod};
use serde_json::{Value, json};

fn definition(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

fn card(name: &str) -> PodBuilder {
    pod(name).resource("nvidia.com/gpu", "1").with(json!({"spec": {"terminationGracePeriodSeconds": 0}}))
}

#[tokio::test]
async fn teams_of_all_three_sources_lend_and_take_back_cards_and_are_followed_live() {
    let cluster = Cluster::private().await;
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    cluster.create_all(["lab", "batch"].map(namespace)).await;
    cluster.create(node("n1").resource("nvidia.com/gpu", "3")).await;
    cluster.grant("berth").await;
    let selector = json!({"matchLabels": {"team": "research"}});
    let teams =
        json!({"teams": [{"name": "research", "namespaceSelector": selector, "guarantee": {"cards": 1}}]});
    let launch = || cluster.berth().plugin("Teams", teams.clone());
    let berth = launch().account("berth").start().await;

    cluster.create(definition("scheduling.x-k8s.io", "v1alpha1", "ElasticQuota", "Namespaced")).await;
    cluster.create(definition("scheduling.volcano.sh", "v1beta1", "Queue", "Cluster")).await;
    let (metadata, spec) =
        (json!({"namespace": "batch", "name": "q"}), json!({"max": {"nvidia.com/gpu": 2}}));
    cluster.create(json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "ElasticQuota", "metadata": metadata, "spec": spec})).await;
    berth.shows(r#"berth_team_max{team="batch"}"#, 2.0).await;
    cluster.create_all(["batch/a", "batch/b", "batch/c"].map(|name| card(name).priority(100))).await;
    berth.shows(r#"berth_team_borrowed{team="batch",resource="cards"}"#, 2.0).await;
    let waiting = cluster.settled(2).await;
    assert!(waiting[0].to_string().contains("team batch has a max of 2, and uses 2"), "{waiting:?}");
    cluster.patch("ElasticQuota", "batch/q", json!({"spec": {"max": {"nvidia.com/gpu": 3}}})).await;
    assert!(cluster.settled(3).await.is_empty());

    cluster.create(card("lab/notebook")).await;
    cluster.waits("lab/notebook", "It waits its turn for room that is freed: it is in no team").await;
    cluster.patch("Namespace", "lab", json!({"metadata": {"labels": {"team": "research"}}})).await;
    cluster.bound("lab/notebook").await;
    berth.shows(r#"berth_evictions_total{cause="guarantee",namespace="batch"}"#, 1.0).await;

    cluster.create(card("job").annotation("scheduling.volcano.sh/queue-name", "night")).await;
    cluster.waits("job", "Queue night does not exist").await;
    let (spec, status) = (json!({"deserved": {"cards": 5}, "parent": "day"}), json!({"state": "Closed"}));
    cluster.create(json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "night"}, "spec": spec, "status": status})).await;
    cluster.waits("job", "Queue night is closed").await;
    cluster.patch("Queue", "night", json!({"status": {"state": "Open"}})).await;
    cluster.bound("job").await;
    cluster.bound("lab/notebook").await;

    let doctor = launch().output(&["doctor"]).await.stdout;
    for problem in [
        "Queue night: its parent day does not exist",
        "the guarantees come to 6 cards, and the cluster has 3",
    ] {
        berth.logs(problem).await;
        assert!(doctor.contains(problem), "{doctor}");
    }
    assert!(doctor.contains("Team research uses 1 card (guarantee 1), and has 0 pods pending"), "{doctor}");
}
