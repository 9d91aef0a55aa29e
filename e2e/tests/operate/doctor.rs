use berth_e2e::agents::{NvidiaVersion, nvidia};
use berth_e2e::{Cluster, Launch, Proxy, Stub, node, pod};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{claim, deploy, findings, hours_ago, on_card, slice};

/// Asserts exactly these findings, each given by its start and by a part of the rest.
pub(crate) async fn assert_finds(launch: Launch<'_>, expected: &[(&str, &str)]) {
    let lines = findings(launch).await;
    for (start, part) in expected {
        let is_found = lines.iter().any(|line| line.starts_with(start) && line.contains(part));
        assert!(is_found, "no {start:?} with {part:?} in {lines:#?}");
    }
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
}

fn gpu(name: &str) -> Value {
    nvidia(name, NvidiaVersion::V2_9).registered()
}

fn annotated(mut node: Value, key: &str, value: &str) -> Value {
    node["metadata"]["annotations"][key] = value.into();
    node
}

#[tokio::test]
async fn before_installing_it_finds_each_fault_of_the_cluster_and_changes_nothing() {
    let cluster = Cluster::lease().await;
    cluster.create(gpu("gpu")).await;
    assert_finds(cluster.berth(), &[]).await;
    let lines = findings(cluster.berth().account("stranger")).await;
    assert!(
        lines.iter().any(|line| line.starts_with("failed permissions: These credentials may not")),
        "{lines:#?}"
    );

    let load = |name, hours| {
        json!(node(name).annotation("cpu_usage_avg_5m", &format!("0.10000,{}", hours_ago(hours))))
    };
    let nodes = [
        annotated(gpu("garbled"), "hami.io/node-nvidia-register", "{"),
        annotated(gpu("locked"), "hami.io/mutex.lock", &format!("{},default,slow", hours_ago(3))),
        load("stale", 30),
        load("ahead", -12),
    ];
    cluster.create_all(nodes).await;
    let plugin = pod("kube-system/gpushare-device-plugin-x").scheduler("default-scheduler").on("gpu");
    let pods = [
        pod("typo").scheduler("breth"),
        pod("orphan").scheduler("volcano"),
        slice("lost", 1000).scheduler("default-scheduler"),
        slice("greedy", 17000).scheduler("hami-scheduler"),
        plugin,
    ];
    cluster.create_all(pods).await;
    cluster.bind("greedy", "gpu", on_card("GPU-gpu-0", 17000)).await;
    let refused = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    cluster.patch_status("Pod", "lost", json!({"status": {"conditions": refused}})).await;
    let aged = json!({"status": {"phase": "Running", "startTime": hours_ago(340 * 24)}});
    cluster.patch_status("Pod", "kube-system/gpushare-device-plugin-x", aged).await;
    cluster.create(claim("data", "gone")).await;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"namespace": "kube-system", "name": "berth"},
        "spec": {"holderIdentity": "old-1", "leaseDurationSeconds": 600, "renewTime": format!("{:.6}", Timestamp::now())},
    });
    cluster.create(lease).await;

    let proxy = Proxy::start(&cluster).await;
    let expected = [
        ("failed lease", "kube-system/berth is held by old-1"),
        ("failed names", "set schedulerName to berth"),
        ("warning names", "\"volcano\""),
        ("failed routing", "(default/lost) went to the scheduler default-scheduler"),
        ("failed cards: Node garbled", "Restart the device plugin"),
        ("failed cards: Node gpu", "hold more of"),
        ("failed locks: Node locked", "locked by default/slow"),
        ("warning load: Node stale", "written 30h ago"),
        ("failed load: Node ahead", "time zone"),
        ("warning load", "missing"),
        ("failed claims", "StorageClass gone"),
    ];
    let expires = berth_e2e::programs::has_since(21, "tokens that expire");
    let expected: Vec<_> =
        expected.into_iter().chain(expires.then_some(("failed gpushare", "(340d)"))).collect();
    assert_finds(cluster.berth().through(&proxy), &expected).await;
    for request in proxy.requests("*", "") {
        assert!(request.method == "GET" || request.uri.ends_with("accessreviews"), "{request:?}");
    }
}

#[tokio::test]
async fn after_installing_it_follows_our_pod_its_role_its_lease_and_its_rivals() {
    let cluster = Cluster::lease().await;
    deploy(&cluster, json!([{"schedulerName": "gpu"}])).await;
    let no_leader = ("failed lease", "Nobody holds the Lease berth/gpu");
    assert_finds(cluster.berth(), &[("failed deployment", "has no pod"), no_leader]).await;

    let _controllers = cluster.controllers("deployment,replicaset");
    let own = berth_e2e::eventually("our own pod", || async { cluster.list("Pod").await.pop() }).await;
    let own = format!("berth/{}", own["metadata"]["name"].as_str().unwrap());
    let mut machine = gpu("n");
    machine["metadata"]["labels"]["kubernetes.io/os"] = "linux".into();
    machine["spec"]["taints"] = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    cluster.create(machine).await;
    let refused = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    cluster.patch_status("Pod", &own, json!({"status": {"conditions": refused}})).await;
    assert_finds(cluster.berth(), &[("failed deployment", "tolerate the taint gpu:NoSchedule"), no_leader])
        .await;

    cluster.bind(&own, "n", Value::Null).await;
    let waiting =
        json!([{"name": "berth", "image": "berth", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]);
    cluster.patch_status("Pod", &own, json!({"status": {"containerStatuses": waiting}})).await;
    assert_finds(cluster.berth(), &[("failed deployment", "Build and push the image"), no_leader]).await;

    cluster
        .patch_status("Pod", &own, json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
        .await;
    let berth = cluster.berth().args(["--scheduler-name=gpu"]).start().await;
    let tolerant =
        |name| pod(name).scheduler("gpu").with(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    cluster.create(tolerant("ours")).await;
    cluster.event("ours", "Scheduled").await;
    assert_finds(cluster.berth(), &[no_leader]).await;
    berth.terminate().await;

    let _namesake = cluster.kube_scheduler(&json!({"profiles": [{"schedulerName": "gpu"}]}), &[]);
    cluster.create(tolerant("taken")).await;
    cluster.event("taken", "Scheduled").await;
    cluster.create(slice("theirs", 1000).scheduler("hami-scheduler")).await;
    cluster.bind("theirs", "n", on_card("GPU-n-0", 1000)).await;
    cluster.delete("RoleBinding", "kube-system/berth").await;
    let expected = [
        ("failed rivals", "under our name gpu"),
        ("failed rivals", "hami-scheduler bound 1 device pod (default/theirs)"),
        ("failed permissions", "ServiceAccount berth/berth may not list/watch configmaps in kube-system"),
        no_leader,
    ];
    assert_finds(cluster.berth(), &expected).await;
}

#[tokio::test]
async fn it_goes_by_the_lease_and_the_pool_that_the_installation_names() {
    let cluster = Cluster::lease().await;
    deploy(&cluster, json!([{"schedulerName": "first"}, {"schedulerName": "second"}])).await;
    let second = cluster.berth().args(["--scheduler-name=second"]);
    assert_finds(second, &[("failed deployment", "has no pod"), ("failed lease", "the Lease berth/first")])
        .await;

    let file = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"resourceName": "custom"}});
    cluster.patch("ConfigMap", "berth/berth", json!({"data": {"config.yaml": file.to_string()}})).await;
    let mut spec = cluster.get("Deployment", "berth/berth").await["spec"].take();
    let args = spec["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    args.push("--node-selector=pool=ours".into());
    cluster.patch("Deployment", "berth/berth", json!({"spec": spec})).await;
    cluster.create(gpu("n")).await;
    cluster.create(slice("theirs", 1000).scheduler("hami-scheduler")).await;
    cluster.bind("theirs", "n", on_card("GPU-n-0", 1000)).await;

    let lines = findings(cluster.berth()).await;
    assert!(lines.iter().any(|line| line.contains("Nobody holds the Lease berth/custom")), "{lines:#?}");
    let has_rival = |lines: Vec<String>| lines.iter().any(|line| line.starts_with("failed rivals"));
    assert!(!has_rival(lines));
    cluster.patch("Node", "n", json!({"metadata": {"labels": {"pool": "ours"}}})).await;
    assert!(has_rival(findings(cluster.berth()).await));
}

#[tokio::test]
async fn it_fails_on_two_leaders_for_one_scheduler_name() {
    let cluster = Cluster::lease().await;
    deploy(&cluster, json!([{"schedulerName": "hami-scheduler"}, {"schedulerName": "berth"}])).await;
    let no_pod = ("failed deployment", "has no pod");
    let leader = async |names: &[&str]| {
        let election = json!({"leaderElection": {"leaderElect": true, "resourceNamespace": "berth"}});
        let names = names.iter().map(|name| format!("--scheduler-name={name}"));
        let berth = cluster.berth().settings(election).args(names).start().await;
        berth.logs("leading: ").await;
        berth
    };
    // Each holds one of the Leases, as builds do that hold only their first name's.
    let old = leader(&["berth"]).await;
    assert_finds(cluster.berth(), &[no_pod, ("warning lease", "to give up berth/berth")]).await;
    let new = leader(&["hami-scheduler"]).await;
    assert_finds(
        cluster.berth(),
        &[no_pod, ("failed lease: 2 instances of Berth lead", "holds berth/berth")],
    )
    .await;
    old.terminate().await;
    new.terminate().await;

    let _both = leader(&["hami-scheduler", "berth"]).await;
    assert_finds(cluster.berth(), &[no_pod]).await;

    // A pod of the Deployment that still runs an earlier configuration, with a Lease of another name.
    let _controllers = cluster.controllers("deployment,replicaset");
    let own = berth_e2e::eventually("our own pod", || async { cluster.list("Pod").await.pop() }).await;
    let holder = format!("{}_1f", own["metadata"]["name"].as_str().unwrap());
    for (name, age, seconds, is_leading) in [("killed", 25, 15, false), ("earlier", 0, 600, true)] {
        let renewed = Timestamp::now() - SignedDuration::from_secs(age);
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": format!("{renewed:.6}")},
        });
        let path = "/apis/coordination.k8s.io/v1/namespaces/default/leases?fieldManager=berth";
        cluster.request(Method::POST, path, lease).await.unwrap();
        let lines = findings(cluster.berth()).await;
        assert_eq!(lines.iter().any(|line| line.starts_with("failed lease")), is_leading, "{lines:#?}");
    }
}

#[tokio::test]
async fn it_finds_a_webhook_that_rewrites_our_name_and_one_that_is_dead() {
    let cluster = Cluster::lease().await;
    let old_hami = Stub::start_tls(|call| async move {
        let patch = json!([{"op": "replace", "path": "/spec/schedulerName", "value": "hami-scheduler"}]);
        let response = json!({
            "uid": call.json()["request"]["uid"], "allowed": true,
            "patchType": "JSONPatch", "patch": ByteString(patch.to_string().into()),
        });
        (
            200,
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
                .to_string(),
        )
    })
    .await;
    let hook = |name, client| {
        json!({
            "name": name, "clientConfig": client, "failurePolicy": "Ignore", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        })
    };
    let hooks = [
        hook(
            "vgpu.hami.io",
            json!({"url": old_hami.url, "caBundle": ByteString(old_hami.authority.clone().into())}),
        ),
        // With no such Service, the API server has no address to call.
        hook("pods.berth.scheduler", json!({"service": {"namespace": "berth", "name": "gone"}})),
    ];
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "hooks"}, "webhooks": hooks,
    });
    cluster.create(configuration).await;
    super::webhook::until_routed(&cluster, "hami-scheduler").await;

    let dead = ("failed webhooks", "go to the default one");
    let expected =
        [dead, ("failed webhooks", "from berth to hami-scheduler"), ("failed webhooks", "does not route")];
    assert_finds(cluster.berth(), &expected).await;
    assert_finds(cluster.berth().args(["--scheduler-name=hami-scheduler"]), &[dead]).await;
    assert_eq!(cluster.list("Pod").await, [Value::Null; 0]);
}
