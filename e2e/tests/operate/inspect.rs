//! `explain`, `top` and `snapshot` against a server.

use berth_e2e::agents::{NvidiaVersion, nvidia};
use berth_e2e::{Cluster, Proxy, node, pod, programs};
use serde_json::{Value, json};

use super::{claim, deploy, hours_ago, on_card, slice};

const SECRET: &str = "not-for-a-bug-report";

async fn fill(cluster: &Cluster) {
    let load = |node: berth_e2e::NodeBuilder| {
        node.annotation("cpu_usage_avg_5m", &format!("0.90000,{}", hours_ago(0)))
    };
    cluster.create(nvidia("gpu", NvidiaVersion::V2_9).cards(2, 16000).registered()).await;
    let plain = node("plain").label("zone", "a").annotation("example.com/note", SECRET);
    cluster.create_all([plain, load(node("busy")), node("kept").taint("team=a:NoSchedule")]).await;

    let mut holder = json!(slice("holder", 12000).label("app", "web").annotation("example.com/note", SECRET));
    let container = &mut holder["spec"]["containers"][0];
    container["command"] = json!([SECRET]);
    container["args"] = json!([SECRET]);
    container["env"] = json!([{"name": "KEY", "value": SECRET}]);
    container["lifecycle"] = json!({"postStart": {"exec": {"command": [SECRET]}}});
    holder["spec"]["volumes"] = json!([{"name": "v", "secret": {"secretName": SECRET}}]);
    cluster.create(holder).await;
    cluster.bind("holder", "gpu", on_card("GPU-gpu-0", 12000)).await;

    let object = |kind, namespace, name, part: &str, content| json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}, part: content});
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "zonal"},
        "provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer", "parameters": {"key": SECRET},
        "allowedTopologies": [{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}],
    });
    let device_config = json!({"device-config.yaml": "nvidia: {defaultMemory: 5000}", "other": SECRET});
    let objects = [
        object("ConfigMap", "kube-system", "unrelated", "data", json!({"gpus": SECRET})),
        object("ConfigMap", "kube-system", "hami-scheduler-device", "data", device_config),
        object(
            "ResourceQuota",
            "default",
            "cards",
            "spec",
            json!({"hard": {"limits.nvidia.com/gpumem": "20000"}}),
        ),
        class,
        claim("zonal", "zonal"),
        claim("lost", "gone"),
    ];
    let mounting = |name| {
        pod(name)
            .with(json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]}}))
    };
    let term =
        json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let pods = [
        slice("fits", 7000),
        slice("over-quota", 9000),
        pod("default-size").resource("nvidia.com/gpu", "1"),
        pod("huge").cpu("9"),
        pod("apart").with(json!({"spec": {"affinity": apart}})),
        mounting("zonal"),
        mounting("lost"),
    ];
    cluster.create_all(pods).await;
    cluster.create_all(objects).await;
}

/// A report without its `answer` fields, which depend on how long a pod has waited.
fn verdicts(mut report: Value) -> Value {
    report["pods"].as_array_mut().unwrap().iter_mut().for_each(|pod| drop(pod["answer"].take()));
    report["pods"].take()
}

#[tokio::test]
async fn a_snapshot_gives_the_live_verdicts_under_the_deployed_configuration_and_holds_no_secret() {
    let cluster = Cluster::lease().await;
    fill(&cluster).await;
    let explain = ["explain", "-A", "-o", "json"];
    let undeployed = cluster.berth().output(&explain).await.json();
    assert_eq!(undeployed["configuration"], "the defaults, since no Deployment of Berth was found");

    let lax = json!({"multiPoint": {"disabled": [{"name": "TaintToleration"}]}});
    deploy(&cluster, json!([{"schedulerName": "berth", "plugins": lax}])).await;
    let live = cluster.berth().output(&explain).await.json();
    assert_eq!(live["configuration"], "/etc/berth/config.yaml of Deployment berth/berth");
    let live = verdicts(live);
    assert_ne!(live, verdicts(undeployed));
    for reason in ["GPU quota", "Insufficient cpu", "anti-affinity", "StorageClass gone", "too high a load"] {
        assert!(live.to_string().contains(reason), "no pod meets {reason:?}: {live:#}");
    }

    let snapshot = cluster.berth().output(&["snapshot"]).await;
    assert!(!snapshot.success().contains(SECRET), "{}", snapshot.stdout);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &snapshot.stdout).unwrap();
    let path = file.path().to_str().unwrap();
    let from_file = cluster.berth().args(["--from", path]);
    assert_eq!(verdicts(from_file.clone().output(&explain).await.json()), live);
    let top = ["top", "-o", "json"];
    assert_eq!(from_file.output(&top).await.json(), cluster.berth().output(&top).await.json());

    let names = programs::output(
        &programs::path("kubectl"),
        &["label", "--local", "--kubeconfig=/dev/null", "-f", path, "seen=yes", "-o", "name"],
    )
    .await;
    assert!(names.success().contains("pod/holder\n"), "{names:?}");
}

#[tokio::test]
async fn top_follows_the_cluster_and_says_when_it_has_lost_it() {
    let cluster = Cluster::lease().await;
    let mut proxy = Proxy::start(&cluster).await;
    cluster.create(nvidia("gpu", NvidiaVersion::V2_9).registered()).await;
    let top = cluster.berth().through(&proxy).background(&["top", "--watch"]).await;
    top.says(" 0/16000 MiB").await;
    cluster.create(slice("a", 9000)).await;
    cluster.bind("a", "gpu", on_card("GPU-gpu-0", 9000)).await;
    top.says("default/a  9000 MiB").await;
    proxy.go_down().await;
    top.says("this may be out of date").await;
}

#[tokio::test]
async fn a_missing_permission_or_an_unreachable_cluster_is_one_line() {
    let cluster = Cluster::lease().await;
    let mut proxy = Proxy::start(&cluster).await;
    let (stranger, cut_off) = (cluster.berth().account("stranger"), cluster.berth().through(&proxy));
    proxy.go_down().await;
    let commands = ["explain", "top", "snapshot", "doctor"];
    for (launch, commands, cause) in
        [(stranger, &commands[..3], "forbidden"), (cut_off, &commands, "cannot reach")]
    {
        for &command in commands {
            let output = launch.clone().output(&[command]).await;
            assert_eq!(
                (output.code, &*output.stdout, output.stderr.lines().count()),
                (Some(1), "", 1),
                "{output:?}"
            );
            assert!(output.stderr.contains(cause), "{output:?}");
        }
    }
}

#[tokio::test]
async fn the_deployed_node_selector_holds_for_explain_and_in_a_snapshot() {
    let cluster = Cluster::lease().await;
    cluster.create_all([node("inside").label("pool", "a"), node("outside")]).await;
    cluster.create(pod("a")).await;
    deploy(&cluster, json!([])).await;
    let mut spec = cluster.get("Deployment", "berth/berth").await["spec"].take();
    let args = spec["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    args.push("--node-selector=pool=a,!other".into());
    cluster.patch("Deployment", "berth/berth", json!({"spec": spec})).await;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cluster.berth().output(&["snapshot"]).await.success()).unwrap();
    for command in [&["explain"][..], &["explain", "--from", file.path().to_str().unwrap()]] {
        let output = cluster.berth().output(command).await;
        assert!(output.success().contains("outside the scheduler's pool: outside"), "{output:?}");
    }
}
