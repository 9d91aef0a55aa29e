//! A pod that is not bound after all keeps no device, and no device serves two pods.

use berth_e2e::claims::{DRIVER, claim, gpu, slice, with};
use berth_e2e::{Cluster, Proxy, eventually, node, pod};
use serde_json::{Value, json};

use super::{audit, devices, has_devices, start};

async fn create_user(cluster: &Cluster, name: &str) {
    cluster.create(claim(name, 1)).await;
    cluster.create(pod(name).claim(name)).await;
}

/// Creates a claim and allocates it as kube-scheduler would, with no reservation.
pub(crate) async fn allocate_elsewhere(cluster: &Cluster, name: &str, node: &str, device: &str) {
    let finalizers = json!({"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}});
    cluster.create(with(claim(name, 1), finalizers)).await;
    let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let results = json!([{"request": "gpu", "driver": DRIVER, "pool": node, "device": device}]);
    let allocation = json!({"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [here]}});
    cluster.patch_status("ResourceClaim", name, json!({"status": {"allocation": allocation}})).await;
}

#[tokio::test]
async fn after_a_refused_binding_the_next_pod_gets_the_device() {
    let Some((cluster, _controller)) = start(&[1]).await else { return };
    let proxy = Proxy::start(&cluster).await;
    let refusals = proxy.on("POST", "/pods/a/binding").answer(400);
    let _berth = cluster.berth().through(&proxy).start().await;
    create_user(&cluster, "a").await;
    refusals.hit(1).await;
    create_user(&cluster, "b").await;
    cluster.bound("b").await;
    cluster.waits("a", "too few free devices").await;
    assert_eq!(audit(&cluster).await, 1);
    assert_eq!(cluster.annotation("Pod", "a", "berth.scheduler/withdrawing").await, None);
}

#[tokio::test]
async fn a_restart_goes_on_with_the_allocation_that_it_finds() {
    let Some((cluster, _controller)) = start(&[2, 2]).await else { return };
    let proxy = Proxy::start(&cluster).await;
    let lost = proxy.on("POST", "/binding").drop_request();
    let killed = cluster.berth().through(&proxy).start().await;
    create_user(&cluster, "a").await;
    lost.hit(1).await;
    killed.kill().await;
    let before = cluster.get("ResourceClaim", "a").await;
    let _berth = cluster.berth().start().await;
    cluster.bound("a").await;
    assert_eq!((cluster.get("ResourceClaim", "a").await, audit(&cluster).await), (before, 1));
}

#[tokio::test]
async fn a_dead_processs_binding_cannot_land_once_its_claim_is_given_back() {
    let Some((cluster, _controller)) = start(&[1]).await else { return };
    let proxy = Proxy::start(&cluster).await;
    let late = proxy.on("POST", "/binding").hold();
    let killed = cluster.berth().through(&proxy).start().await;
    create_user(&cluster, "a").await;
    late.hit(1).await;
    killed.kill().await;
    cluster.patch("Node", "n1", json!({"spec": {"unschedulable": true}})).await;
    let _berth = cluster.berth().start().await;
    has_devices(&cluster, "a", &[]).await;
    late.lift();
    cluster.create_all([node("n2").into(), slice("n2", [gpu(0)])]).await;
    assert_eq!((cluster.bound("a").await.as_str(), audit(&cluster).await), ("n2", 1));
}

#[tokio::test]
async fn an_allocation_that_collides_with_another_allocators_is_withdrawn() {
    let Some((cluster, _controller)) = start(&[2]).await else { return };
    let proxy = Proxy::start(&cluster).await;
    let slow = proxy.on("PATCH", "/resourceclaims/a/status").times(1).hold();
    let _berth = cluster.berth().through(&proxy).start().await;
    create_user(&cluster, "a").await;
    slow.hit(1).await;
    allocate_elsewhere(&cluster, "theirs", "n1", "gpu-0").await;
    slow.lift();
    cluster.bound("a").await;
    assert_eq!(
        [devices(&cluster, "theirs").await, devices(&cluster, "a").await],
        [["n1/gpu-0"], ["n1/gpu-1"]]
    );
    let note = cluster.event("a", "FailedScheduling").await["message"].take();
    assert!(
        note.as_str().unwrap().contains("another claim was given the device gpu.example.com/n1/gpu-0"),
        "{note}"
    );
}

#[tokio::test]
async fn an_allocation_that_nobody_reserves_is_cleared_if_it_keeps_its_pod_from_every_node() {
    let Some((cluster, _controller)) = start(&[1, 1]).await else { return };
    allocate_elsewhere(&cluster, "c", "n1", "gpu-0").await;
    cluster.create_all([pod("low").on("n1").cpu("8"), pod("a").claim("c").cpu("1").priority(1)]).await;
    let _berth = cluster.berth().start().await;
    assert_eq!((cluster.bound("a").await.as_str(), audit(&cluster).await), ("n2", 1));
    assert!(cluster.get("Pod", "low").await["metadata"]["deletionTimestamp"].is_null());
}

async fn with_conditions(cluster: &Cluster) {
    let conditions = json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"]});
    cluster.create_all([node("n1").into(), slice("n1", [with(gpu(0), conditions)])]).await;
    create_user(cluster, "a").await;
}

/// Sets a condition as the driver would.
async fn report(cluster: &Cluster, condition: &str) {
    let conditions = json!([{"type": condition, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    let devices = json!([{"driver": DRIVER, "pool": "n1", "device": "gpu-0", "conditions": conditions}]);
    cluster.patch_status("ResourceClaim", "a", json!({"status": {"devices": devices}})).await;
}

async fn has_failed_with(cluster: &Cluster, text: &str) {
    let says = |event: &Value| event["message"].as_str().is_some_and(|it| it.contains(text));
    eventually(&format!("an event to say {text:?}"), || async { cluster.events("a").await.iter().any(says) })
        .await;
}

#[tokio::test]
async fn a_pod_waits_for_its_binding_conditions_and_starts_over_after_a_failure() {
    let Some((cluster, _controller)) = start(&[]).await else { return };
    with_conditions(&cluster).await;
    let _berth = cluster.berth().start().await;
    has_devices(&cluster, "a", &["n1/gpu-0"]).await;
    report(&cluster, "Lost").await;
    has_failed_with(&cluster, "failed to bind, and reports Lost").await;
    cluster.waits("a", "waits for a device of resourceclaim a to be Attached").await;
    report(&cluster, "Attached").await;
    cluster.bound("a").await;
    assert_eq!(audit(&cluster).await, 1);
}

#[tokio::test]
async fn binding_conditions_that_are_never_met_time_out() {
    let Some((cluster, _controller)) = start(&[]).await else { return };
    with_conditions(&cluster).await;
    let _berth = cluster.berth().plugin("DynamicResources", json!({"bindingTimeout": "2s"})).start().await;
    has_devices(&cluster, "a", &["n1/gpu-0"]).await;
    cluster.create_all([node("n2").into(), slice("n2", [gpu(0)])]).await;
    has_failed_with(&cluster, "was not Attached within 2 s").await;
    assert_eq!((cluster.bound("a").await.as_str(), audit(&cluster).await), ("n2", 1));
}

#[tokio::test]
async fn a_claim_for_an_extended_resource_goes_if_its_pod_is_bound_where_it_needs_none() {
    const GPU: &str = "example.com/gpu";
    let Some((cluster, _controller)) = start(&[1]).await else { return };
    cluster.patch("DeviceClass", "gpu", json!({"spec": {"extendedResourceName": GPU}})).await;
    let proxy = Proxy::start(&cluster).await;
    let refusals = proxy.on("POST", "/binding").answer(400);
    let killed = cluster.berth().through(&proxy).start().await;
    cluster.create(pod("a").resource(GPU, "1")).await;
    refusals.hit(1).await;
    killed.kill().await;
    cluster.delete("Node", "n1").await;
    cluster.create(node("n2").resource(GPU, "1")).await;
    let _berth = cluster.berth().start().await;
    assert_eq!(cluster.bound("a").await, "n2");
    assert!(cluster.get("Pod", "a").await["status"]["extendedResourceClaimStatus"].is_null());
    eventually("the claim to go", || async { cluster.list("ResourceClaim").await.is_empty() }).await;
}
