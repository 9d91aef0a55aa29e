use berth_e2e::{Cluster, PodBuilder, eventually, node, pod};
use serde_json::{Value, json};

use super::{gang, reason};

fn grouped(name: &str) -> PodBuilder {
    pod(name).label("scheduling.x-k8s.io/pod-group", "job")
}

fn pod_group(api_version: &str, minimum: u32) -> Value {
    json!({"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "job"}, "spec": {"minMember": minimum}})
}

fn definition(group: &str, version: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("podgroups.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

#[tokio::test]
async fn the_pod_group_crd_may_be_installed_and_removed_while_berth_runs() {
    let cluster = Cluster::private().await;
    cluster.create(node("n1")).await;
    let berth = cluster.berth().start().await;
    cluster.create_all([grouped("a"), grouped("b")]).await;
    cluster.waits("a", "waits for its PodGroup job").await;
    assert_eq!(reason(&cluster, "a").await, "Waiting");

    cluster.create(definition("scheduling.x-k8s.io", "v1alpha1")).await;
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

/// Volcano's job controller and Kubeflow's operators create no pods before a group is `Inqueue`.
#[tokio::test]
async fn in_volcanos_stead_it_lets_groups_in_as_the_quota_allows_and_follows_their_phase() {
    let cluster = Cluster::private().await;
    cluster.create_all([node("n1").into(), definition("scheduling.volcano.sh", "v1beta1")]).await;
    let (hard, metadata) = (json!({"requests.cpu": "6"}), json!({"name": "team"}));
    cluster.create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})).await;
    for name in ["first", "second"] {
        let spec = json!({"minMember": 2, "minTaskMember": {"master": 1, "worker": 1}, "minResources": {"cpu": "4"}});
        let metadata = json!({"name": name});
        cluster.create(json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": metadata, "spec": spec})).await;
    }
    let reaches = async |name: &str, phase: &str| {
        eventually(&format!("{name} to be {phase}"), || async {
            let status = cluster.get("PodGroup", name).await["status"].take();
            if status["phase"] == phase { Ok(status) } else { Err(status.to_string()) }
        })
        .await
    };
    let _berth = cluster.berth().args(["--scheduler-name=volcano"]).start().await;
    reaches("first", "Inqueue").await;
    assert_eq!(
        reaches("second", "Pending").await["conditions"][0]["message"],
        "The group needs 4 of requests.cpu; ResourceQuota team allows 6, and 4 are used or promised"
    );

    let member = |name: &str, role| {
        let pod = pod(name).cpu("2").scheduler("volcano").annotation("scheduling.k8s.io/group-name", "first");
        pod.annotation("volcano.sh/task-spec", role)
    };
    cluster.create_all([member("a", "worker"), member("b", "worker")]).await;
    cluster.waits("a", "the gang needs 1 of the role master, and 0 exist").await;
    cluster.create(member("c", "master")).await;
    reaches("first", "Running").await;
    for name in ["a", "b", "c"] {
        cluster.bound(name).await;
        cluster.patch_status("Pod", name, json!({"status": {"phase": "Succeeded"}})).await;
    }
    reaches("first", "Completed").await;
    assert_eq!(reaches("second", "Inqueue").await["conditions"], Value::Null);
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
