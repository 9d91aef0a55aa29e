//! `cargo demo`: the nodes and pods in `e2e/demo/`, scheduled by the real `berth`.

use serde_json::Value;

use crate::cluster::refusal;
use crate::{Cluster, documents, eventually, programs, table};

const NODES: &str = include_str!("../demo/nodes.yaml");
const PODS: &str = include_str!("../demo/pods.yaml");

pub async fn run(keep: bool) {
    eprintln!("Starting etcd and kube-apiserver on loopback");
    let cluster = Cluster::private().await;
    cluster.create_all(documents(NODES)).await;
    eprintln!("Starting berth");
    let _berth = cluster.berth().start().await;

    let mut pods = Vec::new();
    for pod in documents(PODS) {
        pods.push(decided(&cluster, pod).await);
    }

    println!();
    table::print(["NODE", "CPU", "MEMORY", "TAINTS"], cluster.list("Node").await.iter().map(node_row));
    println!();
    table::print(["POD", "ASKS FOR", "NODE"], pods.iter().map(pod_row));
    for pod in &pods {
        if let Some(message) = refusal(pod) {
            println!("\n{} waits: {message}", text(&pod["metadata"]["name"]));
        }
    }

    if keep {
        println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", cluster.kubeconfig().display());
        println!("  {} get pods -o wide", programs::path("kubectl").display());
        tokio::signal::ctrl_c().await.expect("signals can be handled");
    }
}

/// Creates the pod, and returns it once it is bound or says why not.
async fn decided(cluster: &Cluster, pod: Value) -> Value {
    let metadata = &cluster.create(pod).await["metadata"];
    let name = format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    eventually(&format!("a decision on {name}"), || async {
        let pod = cluster.get("Pod", &name).await;
        (pod["spec"]["nodeName"].is_string() || refusal(&pod).is_some()).then_some(pod)
    })
    .await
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
