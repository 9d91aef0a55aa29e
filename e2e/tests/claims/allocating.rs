//! Claims get their devices, and the claim controller frees them.

use berth_e2e::claims::{
    DRIVER, asking, claim, class, devices_of, gpu, object, selectors, slice, template, with,
};
use berth_e2e::{Cluster, eventually, node, pod, programs};
use serde_json::{Value, json};

use super::{audit, devices, has_devices, start};

#[tokio::test]
async fn claims_from_a_template_fill_one_node_and_a_finished_pods_device_goes_to_the_next() {
    let Some((cluster, _controller)) = start(&[4, 4]).await else { return };
    cluster.create_all([template("one", 1), template("four", 4)]).await;
    let _berth = cluster.berth().start().await;
    cluster.create_all(["a", "b", "c", "d"].map(|name| pod(name).claim_from("one"))).await;
    let first = cluster.bound("a").await;
    for name in ["b", "c", "d"] {
        assert_eq!(cluster.bound(name).await, first);
    }
    cluster.create(pod("wide").claim_from("four")).await;
    assert_ne!(cluster.bound("wide").await, first);
    cluster.create(pod("late").claim_from("one")).await;
    cluster.waits("late", "; the most free on one node is 0 of 4").await;
    assert_eq!(audit(&cluster).await, 5);
    assert!(cluster.events("wide").await.iter().all(|event| event["reason"] == "Scheduled"));

    cluster.patch_status("Pod", "a", json!({"status": {"phase": "Succeeded"}})).await;
    assert_eq!(cluster.bound("late").await, first);
    cluster.delete("Pod", "a").await;
    assert_eq!(audit(&cluster).await, 5);
}

#[tokio::test]
async fn pods_that_share_a_claim_get_one_allocation_which_ends_with_the_last() {
    let Some((cluster, _controller)) = start(&[1, 1]).await else { return };
    cluster.create(claim("shared", 1)).await;
    cluster.create_all(["a", "b", "c"].map(|name| pod(name).claim("shared"))).await;
    let _berth = cluster.berth().start().await;
    cluster.settled(3).await;
    assert_eq!(audit(&cluster).await, 1);
    for name in ["a", "b", "c"] {
        cluster.delete("Pod", name).await;
    }
    has_devices(&cluster, "shared", &[]).await;
    cluster.delete("ResourceClaim", "shared").await;
    eventually("the claim to go", || async { cluster.list("ResourceClaim").await.is_empty() }).await;
}

#[tokio::test]
async fn a_pod_is_woken_by_its_claim_its_class_and_its_slice() {
    let Some((cluster, _controller)) = start(&[]).await else { return };
    cluster.delete("DeviceClass", "gpu").await;
    cluster.create_all([Value::from(node("n1")), pod("a").claim("c").into()]).await;
    let _berth = cluster.berth().start().await;
    cluster.waits("a", r#"resourceclaim "c" not found"#).await;
    cluster.create(claim("c", 1)).await;
    cluster.waits("a", "device class gpu does not exist").await;
    let rule = json!({"deviceSelector": {"pool": "n1"}, "taint": {"key": "repair", "effect": "NoSchedule"}});
    let version = json!({"apiVersion": "resource.k8s.io/v1alpha3"});
    cluster.create_all([class(), with(object("DeviceTaintRule", "r", rule), version)]).await;
    cluster.waits("a", "no device of the class").await;
    cluster.create(slice("n1", [gpu(0)])).await;
    cluster.waits("a", "does not tolerate the taint repair:NoSchedule").await;
    let path = "/apis/resource.k8s.io/v1alpha3/devicetaintrules/r";
    cluster.request(http::Method::DELETE, path, Value::Null).await.unwrap();
    assert_eq!(cluster.bound("a").await, "n1");
}

/// Every request has one solution, so the two allocations can be compared whole.
#[tokio::test]
async fn an_allocation_is_written_as_kube_scheduler_writes_it() {
    let Some((cluster, _controller)) = start(&[]).await else { return };
    let opaque = |name: &str| json!({"driver": DRIVER, "parameters": {"from": name}});
    cluster.patch("DeviceClass", "gpu", json!({"spec": {"config": [{"opaque": opaque("class")}]}})).await;
    let policy = json!({"default": "80Gi", "validRange": {"min": "1Gi", "step": "1Gi"}});
    let capacity = json!({"memory": {"requestPolicy": policy}, "cores": {"value": "100"}});
    let shared = with(gpu(1), json!({"allowMultipleAllocations": true, "capacity": capacity}));
    let tainted = with(gpu(0), json!({"taints": [{"key": "old", "value": "yes", "effect": "NoSchedule"}]}));
    let index = |index| selectors(&format!("device.attributes['{DRIVER}'].index == {index}"));
    let tolerations = json!([{"key": "old", "operator": "Equal", "value": "yes"}]);
    let alternatives = json!([
        {"name": "many", "deviceClassName": "gpu", "count": 3},
        {"name": "part", "deviceClassName": "gpu", "selectors": index(1), "capacity": {"requests": {"memory": "10G"}}},
    ]);
    let spec = json!({"devices": {
        "requests": [
            {"name": "old", "exactly": {"deviceClassName": "gpu", "selectors": index(0), "tolerations": tolerations}},
            {"name": "any", "firstAvailable": alternatives},
        ],
        "config": [
            {"opaque": opaque("all")},
            {"requests": ["any/many"], "opaque": opaque("unused")},
            {"requests": ["any"], "opaque": opaque("parent")},
        ],
    }});
    cluster
        .create_all([node("n1").into(), slice("n1", [tainted, shared]), object("ResourceClaim", "c", spec)])
        .await;

    let allocation = async |name| {
        cluster.create(pod(name).claim("c")).await;
        cluster.bound(name).await;
        let mut allocation = cluster.get("ResourceClaim", "c").await["status"]["allocation"].take();
        assert!(allocation["devices"]["results"][1]["shareID"].take().is_string());
        allocation["allocationTimestamp"].take();
        // kube-scheduler 1.34 leaves them out. The audit checks ours.
        allocation["devices"]["results"][0]["tolerations"].take();
        cluster.delete("Pod", name).await;
        has_devices(&cluster, "c", &[]).await;
        // Kubernetes 1.34 repeats a class's entry for each request, and later releases list the requests in one.
        let config = allocation["devices"]["config"].take();
        let applying = |request: &str| -> Vec<Value> {
            let names = [json!(request), json!(request.split('/').next())];
            let applies = |it: &&Value| {
                it["requests"].as_array().is_none_or(|all| names.iter().any(|it| all.contains(it)))
            };
            config
                .as_array()
                .unwrap()
                .iter()
                .filter(applies)
                .map(|it| json!([it["source"], it["opaque"]]))
                .collect()
        };
        (allocation, ["old", "any/part", "any/many"].map(applying))
    };
    let berth = cluster.berth().start().await;
    let ours = allocation("ours").await;
    drop(berth);
    let _scheduler = cluster.kube_scheduler(&json!({}), &[]);
    assert_eq!(ours, allocation("theirs").await);
}

#[tokio::test]
async fn a_preemptor_gets_its_victims_device_once_that_is_freed() {
    let Some((cluster, _controller)) = start(&[2]).await else { return };
    cluster.create(template("one", 1)).await;
    let _berth = cluster.berth().start().await;
    cluster
        .create_all([pod("low").claim_from("one"), pod("mid").claim_from("one").priority(1), pod("plain")])
        .await;
    cluster.settled(3).await;
    cluster.create(pod("next").claim_from("one")).await;
    cluster.waits("next", "too few free devices").await;
    cluster.create_all([claim("c", 1), pod("urgent").claim("c").priority(9).into()]).await;
    let is_terminating =
        async |name| cluster.get("Pod", name).await["metadata"]["deletionTimestamp"].is_string();
    eventually("the victim to be evicted", || is_terminating("low")).await;
    assert_eq!(devices(&cluster, "c").await, [""; 0]);
    cluster.delete("Pod", "low").await;
    cluster.bound("urgent").await;
    assert!(!is_terminating("mid").await && !is_terminating("plain").await);
    assert_eq!((audit(&cluster).await, cluster.settled(3).await.len()), (2, 1));
}

#[tokio::test]
async fn a_gang_that_does_not_fit_allocates_nothing_and_blocks_nobody() {
    let Some((cluster, _controller)) = start(&[2, 1]).await else { return };
    cluster.create(template("one", 1)).await;
    let _berth = cluster.berth().start().await;
    let member = |at| pod(&format!("g{at}")).claim_from("one").in_gang("g", 4);
    cluster.create_all((0..4).map(member)).await;
    cluster.waits("g0", "4 exist and 3 fit").await;
    assert_eq!(audit(&cluster).await, 0);
    cluster.create(pod("lone").claim_from("one")).await;
    cluster.bound("lone").await;
    cluster.create_all([node("n3").into(), slice("n3", (0..2).map(gpu))]).await;
    for at in 0..4 {
        cluster.bound(&format!("g{at}")).await;
    }
    assert_eq!(audit(&cluster).await, 5);
}

#[tokio::test]
async fn a_class_serves_an_extended_resource_through_a_claim_that_berth_makes() {
    const GPU: &str = "example.com/gpu";
    let Some((cluster, _controller)) = start(&[3]).await else { return };
    let _berth = cluster.berth().start().await;
    cluster
        .create(pod("a").init("setup", &[(GPU, "1")]).container("main", &[("cpu", "1"), (GPU, "2")]))
        .await;
    cluster.waits("a", "Insufficient example.com/gpu").await;
    cluster.patch("DeviceClass", "gpu", json!({"spec": {"extendedResourceName": GPU}})).await;
    cluster.bound("a").await;
    let status = cluster.get("Pod", "a").await["status"]["extendedResourceClaimStatus"].take();
    let mapping =
        |name| json!({"containerName": name, "resourceName": GPU, "requestName": "container-1-request-1"});
    assert_eq!(status["requestMappings"], json!([mapping("main"), mapping("setup")]));
    assert_eq!(devices(&cluster, status["resourceClaimName"].as_str().unwrap()).await.len(), 2);

    cluster.create(pod("b").resource("deviceclass.resource.kubernetes.io/gpu", "2")).await;
    cluster.waits("b", "the most free on one node is 1 of 3").await;
    // In Kubernetes 1.34 the claim controller frees such a claim only when it is deleted.
    let _collector = cluster.controllers("garbage-collector-controller");
    cluster.delete("Pod", "a").await;
    cluster.bound("b").await;
    assert_eq!(audit(&cluster).await, 1);
}

#[tokio::test]
async fn a_server_that_has_only_the_first_version_of_the_api_is_served() {
    if !programs::has_since(34, "a choice among the versions of the API for claims") {
        return;
    }
    let versions = "--runtime-config=resource.k8s.io/v1=false,resource.k8s.io/v1beta1=true";
    let cluster = Cluster::private_with(&[versions]).await;
    let mut spec = asking(1);
    spec["devices"]["requests"][0] = json!({"name": "gpu", "deviceClassName": "gpu"});
    let device = json!({"name": "gpu-0", "basic": {"attributes": gpu(0)["attributes"]}});
    let objects = [class(), slice("n1", [device]), object("ResourceClaim", "c", spec)];
    cluster.create_all(objects.map(|it| with(it, json!({"apiVersion": "resource.k8s.io/v1beta1"})))).await;
    cluster.create_all([Value::from(node("n1")), pod("a").claim("c").into()]).await;
    let _berth = cluster.berth().start().await;
    cluster.bound("a").await;
    assert_eq!(devices_of(&cluster.get("ResourceClaim", "c").await), ["n1/gpu-0"]);
}
