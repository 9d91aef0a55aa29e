//! Claims are bound by the real controllers. The test acts as the provisioner.

use berth_e2e::agents::{Agents, NvidiaVersion, nvidia};
use berth_e2e::{Cluster, PodBuilder, eventually, node, pod};
use serde_json::{Value, json};

use super::helpers::{simulate, slice, text};

const CLAIM: &str = "PersistentVolumeClaim";
const BINDER: &str = "persistentvolume-binder";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const PROVISIONER: &str = "disks.example.com";
const MANUAL: &str = "kubernetes.io/no-provisioner";
const LATE: &str = "WaitForFirstConsumer";

fn class(provisioner: &str, mode: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disks"},
        "provisioner": provisioner, "volumeBindingMode": mode,
    })
}

fn claim(name: &str, size: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": CLAIM, "metadata": {"name": name},
        "spec": {"storageClassName": "disks", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    })
}

fn volume(name: &str, size: &str, node: &str) -> Value {
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {
            "storageClassName": "disks", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size},
            "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
    })
}

/// A pod that uses the claim of the same name.
fn user(name: &str) -> PodBuilder {
    pod(name)
        .with(json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}}))
}

async fn selected_node(cluster: &Cluster, claim: &str) -> String {
    eventually(&format!("a node to be selected for claim {claim}"), || async {
        cluster.try_get(CLAIM, claim).await?["metadata"]["annotations"][SELECTED_NODE]
            .as_str()
            .map(String::from)
    })
    .await
}

async fn provision(cluster: &Cluster, claim: &str, node: &str) {
    let mut volume = volume(&format!("for-{claim}"), "1Gi", node);
    let uid = &cluster.get(CLAIM, claim).await["metadata"]["uid"];
    volume["spec"]["claimRef"] = json!({"namespace": "default", "name": claim, "uid": uid});
    cluster.create(volume).await;
}

#[tokio::test]
async fn a_burst_gets_the_smallest_local_volumes_that_fit_and_none_twice() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers(BINDER);
    cluster.create_all([node("n1"), node("n2")]).await;
    let volumes =
        [("tiny", "1Gi", "n1"), ("fit-1", "2Gi", "n1"), ("fit-2", "2Gi", "n2"), ("huge", "9Gi", "n2")];
    cluster.create_all(volumes.map(|(name, size, node)| volume(name, size, node))).await;
    cluster.create_all([class(MANUAL, LATE), claim("a", "2Gi"), claim("b", "2Gi"), claim("c", "9Gi")]).await;
    eventually("the volumes to be available", || async {
        cluster.list("PersistentVolume").await.iter().all(|volume| volume["status"]["phase"] == "Available")
    })
    .await;
    cluster.create_all([user("a"), user("b"), user("c").priority(1)]).await;
    let _berth = cluster.berth().start().await;

    let mut taken = Vec::new();
    for name in ["a", "b", "c"] {
        let node = cluster.bound(name).await;
        taken.push(format!("{} on {node}", text(&cluster.get(CLAIM, name).await["spec"]["volumeName"])));
    }
    taken.sort();
    assert_eq!(taken, ["fit-1 on n1", "fit-2 on n2", "huge on n2"]);

    cluster.create(claim("d", "2Gi")).await;
    cluster.create(user("d")).await;
    cluster.waits("d", "no available volume of class disks is large enough (the largest has 1Gi)").await;
    cluster.create(volume("new", "2Gi", "n1")).await;
    assert_eq!(cluster.bound("d").await, "n1");
}

#[tokio::test]
async fn a_pod_keeps_its_room_through_provisioning_and_a_restart_and_holds_up_no_other() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers(BINDER);
    cluster.create_all([node("n1").cpu("2").into(), class(PROVISIONER, LATE), claim("a", "1Gi")]).await;
    let berth = cluster.berth().start().await;
    cluster.create(user("a").cpu("1")).await;
    assert_eq!(selected_node(&cluster, "a").await, "n1");
    cluster.create_all([pod("too-large").cpu("2"), pod("plain").cpu("1")]).await;
    assert_eq!(cluster.bound("plain").await, "n1");
    cluster.waits("too-large", "Insufficient cpu").await;

    berth.kill().await;
    cluster.delete("Pod", "too-large").await;
    cluster.create(node("roomier").cpu("64")).await;
    let _berth = cluster.berth().start().await;
    cluster.waits("a", "has room on n1 and waits for disks.example.com to provision claim a").await;
    provision(&cluster, "a", "n1").await;
    assert_eq!(cluster.bound("a").await, "n1");
}

#[tokio::test]
async fn a_pod_that_waits_for_its_volume_keeps_its_slice_but_holds_no_device_lock() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers(BINDER);
    let agents = Agents::start(&cluster, [nvidia("n1", NvidiaVersion::V2_9)]).await;
    cluster.create_all([class(PROVISIONER, LATE), claim("a", "1Gi")]).await;
    let _berth = cluster.berth().start().await;
    cluster.create(slice(user("a"), "9000")).await;
    selected_node(&cluster, "a").await;
    assert_eq!(cluster.get("Node", "n1").await["metadata"]["annotations"]["hami.io/mutex.lock"], Value::Null);

    cluster.create_all([slice(pod("too-large"), "8000"), slice(pod("small"), "7000")]).await;
    agents.admitted("small").await;
    cluster.waits("too-large", "0/1 nodes are available").await;
    provision(&cluster, "a", "n1").await;
    assert_eq!(agents.admitted("a").await["main"].devices[0].memory, 9000);
    agents.assert_sound().await;
}

#[tokio::test]
async fn a_node_that_the_provisioner_gives_up_on_is_reported_and_another_is_tried() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers(BINDER);
    cluster
        .create_all([node("n1").into(), node("n2").into(), class(PROVISIONER, LATE), claim("a", "1Gi")])
        .await;
    let _berth = cluster.berth().start().await;
    cluster.create(user("a")).await;
    let first = selected_node(&cluster, "a").await;
    cluster.patch(CLAIM, "a", json!({"metadata": {"annotations": {SELECTED_NODE: null}}})).await;
    let failure = cluster.event("a", "FailedScheduling").await;
    assert!(text(&failure["message"]).ends_with("could not provision claim a there"), "{failure}");

    let second = selected_node(&cluster, "a").await;
    assert_ne!(first, second);
    provision(&cluster, "a", &second).await;
    assert_eq!(cluster.bound("a").await, second);
}

#[tokio::test]
async fn a_pod_that_only_waits_for_its_volume_loses_its_booking_to_a_preemptor_and_not_its_life() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("n1").cpu("1").into(), class(PROVISIONER, LATE), claim("a", "1Gi")]).await;
    let _berth = cluster.berth().start().await;
    cluster.create(user("a").cpu("1")).await;
    selected_node(&cluster, "a").await;
    cluster.create(pod("urgent").cpu("1").priority(100)).await;
    assert_eq!(cluster.bound("urgent").await, "n1");
    cluster.waits("a", "Insufficient cpu").await;
}

#[tokio::test]
async fn a_booking_is_given_up_when_provisioning_outlasts_the_timeout() {
    let cluster = Cluster::lease().await;
    cluster
        .create_all([node("n1").into(), class(PROVISIONER, LATE), claim("a", "1Gi"), user("a").into()])
        .await;
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}]}],
    });
    let _berth = cluster.berth().config(&config.to_string()).start().await;
    cluster.waits("a", "waited 1 s for disks.example.com to provision claim a").await;
}

#[tokio::test]
async fn an_ephemeral_volume_waits_for_its_controller_and_then_for_its_provisioner() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("n1").into(), class(PROVISIONER, LATE)]).await;
    let _berth = cluster.berth().start().await;
    let scratch =
        json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", "1Gi")["spec"]}}});
    let pod = Value::from(pod("a").with(json!({"spec": {"volumes": [scratch]}})));
    assert_eq!(simulate(&cluster, &[node("n1").into(), class(PROVISIONER, LATE), pod.clone()]).await, ["n1"]);

    cluster.create(pod).await;
    cluster.waits("a", r#"controller to create the persistentvolumeclaim "a-scratch""#).await;
    let _controllers = cluster.controllers(&format!("{BINDER},ephemeral-volume"));
    provision(&cluster, "a-scratch", &selected_node(&cluster, "a-scratch").await).await;
    assert_eq!(cluster.bound("a").await, "n1");
}

#[tokio::test]
async fn a_claim_without_a_class_says_so_and_its_pod_binds_once_the_cure_is_applied() {
    let cluster = Cluster::lease().await;
    let _controllers = cluster.controllers(BINDER);
    let mut classless = claim("a", "1Gi");
    classless["spec"]["storageClassName"].take();
    cluster.create_all([node("n1").into(), classless, user("a").into()]).await;
    let _berth = cluster.berth().start().await;
    let diagnosis = "pod has unbound immediate PersistentVolumeClaims: \
                     claim a names no StorageClass and the cluster has no default";
    cluster.waits("a", diagnosis).await;

    let mut default = class(PROVISIONER, "Immediate");
    default["metadata"]["annotations"] = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    cluster.create(default).await;
    eventually("the claim to wait for its provisioner", || async {
        let report = cluster.berth().output(&["explain", "a"]).await;
        report.success().contains("claim a has had no answer from the provisioner disks.example.com")
    })
    .await;
    provision(&cluster, "a", "n1").await;
    assert_eq!(cluster.bound("a").await, "n1");
}

#[tokio::test]
async fn a_simulated_stateful_set_takes_a_volume_for_each_replica() {
    let cluster = Cluster::lease().await;
    let stateful_set = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"},
        "spec": {
            "replicas": 3, "selector": {"matchLabels": {"app": "db"}}, "volumeClaimTemplates": [claim("data", "1Gi")],
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": Value::from(pod("db"))["spec"]},
        },
    });
    let storage = [class(MANUAL, LATE), volume("v1", "1Gi", "n1"), volume("v2", "1Gi", "n2"), stateful_set];
    let outcomes =
        simulate(&cluster, &[&[node("n1").into(), node("n2").into()], &storage[..]].concat()).await;
    assert!(
        outcomes[0].contains("claim data-db-2 asks for 1Gi, but no volume of class disks is available"),
        "{outcomes:?}"
    );
    assert_eq!(outcomes[1..], ["n1", "n2"]);
}
