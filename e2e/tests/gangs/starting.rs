use std::future::ready;

use berth_e2e::{Call, Cluster, Proxy, Stub, eventually, node, pod};
use serde_json::{Value, json};

use super::{cards, gang, reason, slice};

#[tokio::test]
async fn a_gang_that_is_incomplete_or_too_large_keeps_nothing_from_a_lone_pod() {
    let cluster = Cluster::lease().await;
    let agents = cards(&cluster, 1).await;
    let _berth = cluster.berth().start().await;
    let members = gang("job", 3, |name| slice(name, 8000));
    for (rank, member) in members.into_iter().enumerate() {
        cluster.create(member).await;
        cluster.waits("job-0", &format!("the gang needs 3 members; {} exist", rank + 1)).await;
        assert_eq!(reason(&cluster, "job-0").await, if rank < 2 { "Waiting" } else { "Unschedulable" });
    }
    for name in ["job-0", "job-1", "job-2"] {
        let message = cluster.waits(name, "3 exist and 2 fit").await;
        assert!(message.contains("the pod needs 8000 MiB on one card; the most free is 0 MiB"), "{message}");
        assert_eq!(reason(&cluster, name).await, "Unschedulable");
    }
    cluster.create(slice("lone", 16000)).await;
    agents.admitted("lone").await;
    agents.assert_sound().await;
}

#[tokio::test]
async fn two_interleaved_gangs_run_one_after_the_other() {
    let cluster = Cluster::lease().await;
    let agents = cards(&cluster, 2).await;
    let _berth = cluster.berth().start().await;
    let [a, b] = ["a", "b"].map(|name| gang(name, 3, |name| slice(name, 8000)));
    for (a, b) in a.into_iter().zip(b) {
        cluster.create(a).await;
        cluster.create(b).await;
    }
    for rank in 0..3 {
        agents.admitted(&format!("a-{rank}")).await;
        cluster.waits(&format!("b-{rank}"), "3 exist and 1 fits").await;
    }
    for rank in 0..3 {
        cluster.delete("Pod", &format!("a-{rank}")).await;
    }
    for rank in 0..3 {
        agents.admitted(&format!("b-{rank}")).await;
    }
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_restart_halfway_through_binding_finishes_the_gang() {
    let cluster = Cluster::lease().await;
    let agents = cards(&cluster, 3).await;
    agents.hold("n1");
    let berth = cluster.berth().start().await;
    cluster.create_all(gang("job", 3, |name| slice(name, 16000))).await;
    agents.queued("n1", 1).await;
    berth.kill().await;
    assert_eq!(bound_count(&cluster).await, 1);

    agents.release("n1");
    let _berth = cluster.berth().start().await;
    for rank in 0..3 {
        agents.admitted(&format!("job-{rank}")).await;
    }
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_node_lost_halfway_leaves_the_rest_saying_what_is_missing_until_another_comes() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("n1"), node("n2")]).await;
    let proxy = Proxy::start(&cluster).await;
    let refused = proxy.on("POST", "job-1/binding").answer(403);
    let _berth = cluster.berth().through(&proxy).start().await;
    cluster.create_all(gang("job", 2, |name| pod(name).cpu("8"))).await;
    let kept = cluster.bound("job-0").await;
    refused.hit(1).await;
    cluster.delete("Node", if kept == "n1" { "n2" } else { "n1" }).await;
    let message = cluster.waits("job-1", "the gang needs 2 members; 2 exist and 1 is placed").await;
    assert!(message.contains("Insufficient cpu"), "{message}");

    refused.lift();
    cluster.create(node("n3")).await;
    assert_eq!(cluster.bound("job-1").await, "n3");
}

#[tokio::test]
async fn a_replacement_binds_alone_also_after_a_restart() {
    let cluster = Cluster::lease().await;
    cluster.create(node("n1")).await;
    let berth = cluster.berth().start().await;
    cluster.create_all(gang("job", 3, pod)).await;
    eventually("the gang to be bound", || async { bound_count(&cluster).await == 3 }).await;
    cluster.patch_status("Pod", "job-0", json!({"status": {"phase": "Succeeded"}})).await;
    cluster.delete("Pod", "job-1").await;
    cluster.create(pod("job-1").in_gang("job", 3)).await;
    cluster.bound("job-1").await;

    berth.kill().await;
    cluster.delete("Pod", "job-0").await;
    cluster.delete("Pod", "job-1").await;
    cluster.create(pod("job-3").in_gang("job", 3)).await;
    let _berth = cluster.berth().start().await;
    cluster.bound("job-3").await;
}

#[tokio::test]
async fn no_member_binds_while_one_waits_for_its_volume_and_none_keeps_room_once_that_one_is_deleted() {
    let cluster = Cluster::lease().await;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "late"},
        "provisioner": "example.com/disks", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"storageClassName": "late", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    cluster.create_all([node("n1").into(), class, claim]).await;
    let _berth = cluster.berth().start().await;
    let volumes =
        json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    cluster
        .create_all([pod("plain"), pod("stored").with(volumes)].map(|pod| pod.cpu("4").in_gang("job", 2)))
        .await;
    cluster.waits("plain", "has room on n1 and waits for other members of gang job to be ready").await;

    cluster.create(pod("lone").cpu("8")).await;
    cluster.waits("lone", "Insufficient cpu").await;
    cluster.delete("Pod", "stored").await;
    cluster.bound("lone").await;
    cluster.waits("plain", "1 exist").await;
}

async fn bound_count(cluster: &Cluster) -> usize {
    cluster.list("Pod").await.iter().filter(|pod| pod["spec"]["nodeName"] != Value::Null).count()
}

#[tokio::test]
async fn an_extender_is_asked_about_a_node_that_only_the_other_members_open() {
    let cluster = Cluster::lease().await;
    let agreeable = |call: Call| ready((200, json!({"NodeNames": call.json()["NodeNames"]}).to_string()));
    let server = Stub::start(agreeable).await;
    cluster.create_all([node("n1"), node("n2")]).await;
    cluster.create(pod("old").label("app", "x").on("n1")).await;
    let rule = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "x"}}});
    let member =
        |name: &str| pod(name).label("app", "x").with(json!({"spec": {"topologySpreadConstraints": [rule]}}));
    cluster.create_all(gang("job", 3, member)).await;

    let extender = json!({"urlPrefix": server.url, "filterVerb": "filter", "nodeCacheCapable": true});
    let _berth = cluster.berth().settings(json!({"extenders": [extender]})).start().await;
    cluster.settled(4).await;
    assert_eq!(server.calls().len(), 3);
}
