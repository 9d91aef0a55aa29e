//! `cargo demo`: the examples in `e2e/demo/`, scheduled by the real `berth` on a real API server.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::agents::{
    Agents, AscendVersion, Chip, GpuShareVersion, NvidiaVersion, Unit, ascend, gpushare, nvidia,
};
use crate::cluster::refusal;
use crate::{Cluster, documents, eventually, node, pod, programs, table};

const NODES: &str = include_str!("../demo/nodes.yaml");
const PLAIN_PODS: &str = include_str!("../demo/pods.yaml");
const DEVICE_PODS: &str = include_str!("../demo/devices.yaml");
/// The constant CPU load that each node of the last example reports.
const LOADS: [(&str, f64); 3] = [("cool", 0.1), ("warm", 0.3), ("hot", 0.9)];
const BURST: usize = 8;

pub async fn run(keep: bool, page: &Path) {
    eprintln!("Starting etcd and kube-apiserver on loopback");
    let cluster = Cluster::private().await;
    eprintln!("Starting berth");
    let _berth = cluster.berth().start().await;

    plain_pods(&cluster).await;
    let _agents = shared_cards(&cluster).await;
    real_load(&cluster).await;
    write_page(&cluster, page).await;

    if keep {
        println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", cluster.kubeconfig().display());
        println!("  {} get pods -o wide", programs::path("kubectl").display());
        println!("  cargo run -- top");
        tokio::signal::ctrl_c().await.expect("signals can be handled");
    }
}

async fn plain_pods(cluster: &Cluster) {
    println!("\n== Plain pods\n");
    cluster.create_all(documents(NODES)).await;
    table::print(["NODE", "CPU", "MEMORY", "TAINTS"], cluster.list("Node").await.iter().map(node_row));
    let pods = decide_in_turn(cluster, PLAIN_PODS).await;
    println!();
    table::print(["POD", "ASKS FOR", "NODE"], pods.iter().map(pod_row));
    say_why(&pods);
}

async fn shared_cards(cluster: &Cluster) -> Agents {
    println!("\n== Shared cards, with simulated kubelets and device plugins\n");
    let machines = [
        nvidia("gpu", NvidiaVersion::V2_9).cards(1, 16000),
        ascend("npu", AscendVersion::A1_4, Chip::ASCEND_910B3),
        gpushare("gpushare", GpuShareVersion::New, Unit::GiB).cards(2, 16276),
    ];
    let agents =
        Agents::start(cluster, machines.map(|it| it.node(|node| node.taint("cards=yes:NoSchedule")))).await;
    let (pods, mut rows) = (decide_in_turn(cluster, DEVICE_PODS).await, Vec::new());
    for pod in &pods {
        let [name, asks, node] = pod_row(pod);
        let grants = if refusal(pod).is_some() { Default::default() } else { agents.admitted(&name).await };
        let given = grants.iter().flat_map(|(container, grant)| {
            grant.devices.iter().map(move |device| format!("card {} to container {container}", device.id))
        });
        rows.push([name, asks, node, given.collect::<Vec<_>>().join(", ")]);
    }
    agents.assert_sound().await;
    table::print(["POD", "ASKS FOR", "NODE", "THE DEVICE PLUGIN GAVE"], rows);
    say_why(&pods);
    agents
}

async fn real_load(cluster: &Cluster) {
    println!("\n== A burst of {BURST} one-CPU pods onto ten-CPU nodes, whose load readings stay frozen\n");
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ");
    let readings = |cpu: f64| {
        let of_window = |window| {
            [("cpu", cpu), ("mem", 0.1)]
                .map(|(name, load)| (format!("{name}_usage_{window}"), format!("{load},{now}")))
        };
        let annotations =
            Value::from_iter(["avg_5m", "max_avg_1h", "max_avg_1d"].into_iter().flat_map(of_window));
        json!({"metadata": {"annotations": annotations}})
    };
    // Once some nodes have readings, a node without them is reported as a problem.
    for earlier in cluster.list("Node").await {
        cluster.patch("Node", &text(&earlier["metadata"]["name"]), readings(0.1)).await;
    }
    let loaded = |(name, load): (&str, f64)| {
        node(name).cpu("10").label("pool", "web").taint("pool=web:NoSchedule").with(readings(load))
    };
    cluster.create_all(LOADS.map(loaded)).await;
    let names: Vec<_> = (0..BURST).map(|index| format!("burst-{index}")).collect();
    let in_pool =
        json!({"spec": {"nodeSelector": {"pool": "web"}, "tolerations": [{"key": "pool", "value": "web"}]}});
    cluster.create_all(names.iter().map(|name| pod(name).cpu("1").with(in_pool.clone()))).await;
    let mut placed = BTreeMap::<String, usize>::new();
    for name in &names {
        *placed.entry(cluster.bound(name).await).or_default() += 1;
    }
    let row = |(name, load): (&str, f64)| {
        [name.to_owned(), format!("{:.0}%", load * 100.0), placed.get(name).unwrap_or(&0).to_string()]
    };
    table::print(["NODE", "CPU LOAD", "PODS"], LOADS.map(row));
}

async fn write_page(cluster: &Cluster, path: &Path) {
    println!("\n== The cluster on one page, from berth top -o html\n");
    let page = cluster.berth().output(&["top", "-o", "html"]).await;
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, page.success()));
    written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    println!("Open {} in a browser.", path.display());
}

/// Creates each pod once the one before is bound or says why not.
async fn decide_in_turn(cluster: &Cluster, manifests: &str) -> Vec<Value> {
    let mut pods = Vec::new();
    for pod in documents(manifests) {
        let name = text(&cluster.create(pod).await["metadata"]["name"]);
        let decided = || async {
            let pod = cluster.get("Pod", &name).await;
            (pod["spec"]["nodeName"].is_string() || refusal(&pod).is_some()).then_some(pod)
        };
        pods.push(eventually(&format!("a decision on {name}"), decided).await);
    }
    pods
}

fn say_why(pods: &[Value]) {
    for (pod, message) in pods.iter().filter_map(|pod| Some((pod, refusal(pod)?))) {
        println!("\n{} waits: {message}", text(&pod["metadata"]["name"]));
    }
}

fn node_row(node: &Value) -> [String; 4] {
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let taints: Vec<_> =
        taints.map(|taint| format!("{}={}", text(&taint["key"]), text(&taint["value"]))).collect();
    let room = &node["status"]["allocatable"];
    [text(&node["metadata"]["name"]), text(&room["cpu"]), text(&room["memory"]), taints.join(",")]
}

fn pod_row(pod: &Value) -> [String; 3] {
    let metadata = &pod["metadata"];
    [&metadata["name"], &metadata["annotations"]["kubernetes.io/description"], &pod["spec"]["nodeName"]]
        .map(text)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").to_owned()
}
