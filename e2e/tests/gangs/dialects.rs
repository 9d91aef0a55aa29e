use berth_e2e::{Cluster, PodBuilder, node, pod};
use serde_json::{Value, json};

use crate::{gang, reason};

fn grouped(name: &str) -> PodBuilder {
    pod(name).label("scheduling.x-k8s.io/pod-group", "job")
}

fn pod_group(api_version: &str, minimum: u32) -> Value {
    json!({"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "job"}, "spec": {"minMember": minimum}})
}

#[tokio::test]
async fn the_pod_group_crd_may_be_installed_and_removed_while_berth_runs() {
    let cluster = Cluster::private().await;
    cluster.create(node("n1")).await;
    let berth = cluster.berth().start().await;
    cluster.create_all([grouped("a"), grouped("b")]).await;
    cluster.waits("a", "waits for its PodGroup job").await;
    assert_eq!(reason(&cluster, "a").await, "Waiting");

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.x-k8s.io"},
        "spec": {
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.create(definition).await;
    cluster.create(pod_group("scheduling.x-k8s.io/v1alpha1", 3)).await;
    cluster.waits("b", "needs 3 members; 2 exist").await;
    cluster.patch("PodGroup", "job", json!({"spec": {"minMember": 2}})).await;
    cluster.bound("a").await;
    cluster.bound("b").await;

    cluster.delete("CustomResourceDefinition", "podgroups.scheduling.x-k8s.io").await;
    berth.logs("can list and watch podgroups again").await;
    cluster.create(pod("later")).await;
    cluster.bound("later").await;
    berth.ready().await;
}

/// Runs a command with these objects as its last argument, and returns each pod's name, node and message.
async fn offline(cluster: &Cluster, command: &[&str], objects: Value) -> Vec<[String; 3]> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, objects.to_string()).unwrap();
    let command = [command, &[file.path().to_str().unwrap(), "-o", "json"]].concat();
    let report = cluster.berth().output(&command).await.json();
    let row =
        |pod: &Value| ["name", "node", "message"].map(|key| pod[key].as_str().unwrap_or_default().into());
    report["pods"].as_array().unwrap().iter().map(row).collect()
}

#[tokio::test]
async fn simulate_gives_a_gang_the_turn_of_its_first_member_and_reads_only_our_kind_of_pod_group() {
    let cluster = Cluster::lease().await;
    let objects = |api_version| {
        let [a, lone, b] = [grouped("a"), pod("lone"), grouped("b")].map(|pod| pod.cpu("4"));
        json!([node("n1"), a, lone, b, pod_group(api_version, 2)])
    };
    let pods = offline(&cluster, &["simulate"], objects("scheduling.x-k8s.io/v1alpha1")).await;
    assert_eq!(
        pods.iter().map(|[name, node, _]| format!("{name}@{node}")).collect::<Vec<_>>(),
        ["a@n1", "b@n1", "lone@"]
    );
    for foreign in ["scheduling.volcano.sh/v1beta1", "scheduling.k8s.io/v1beta1"] {
        let pods = offline(&cluster, &["simulate"], objects(foreign)).await;
        assert!(pods[0][2].contains("waits for its PodGroup") && pods[2][1] == "n1", "{pods:?}");
    }
}

#[tokio::test]
async fn explain_judges_a_gang_that_is_not_applied_yet_as_a_whole() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let explain =
        |size| offline(&cluster, &["explain", "-f"], json!(gang("job", size, |name| pod(name).cpu("4"))));
    assert_eq!(explain(2).await[0][2], "");
    assert!(explain(3).await[0][2].contains("3 exist and 2 fit"));
}
