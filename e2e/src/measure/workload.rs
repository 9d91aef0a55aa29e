//! Nodes and pods of the size that real clusters have, since decoding them is much of a scheduler's work.

use std::num::NonZeroUsize;

use serde_json::{Value, json};

use crate::{NodeBuilder, PodBuilder, node, pod};

pub(super) const REPLICAS: usize = 100;
const ZONES: usize = 10;
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// The placement rule of each app's replicas.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Workload {
    /// Nothing.
    Plain,
    /// Evenly over zones, and if possible over hosts.
    Spreading,
    /// No two on one host.
    AntiAffinity,
}

impl Workload {
    pub(super) fn replica(self, index: usize) -> PodBuilder {
        let siblings = json!({"matchLabels": {"app": app_name(index)}});
        let over = |key, when| json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": when, "labelSelector": siblings});
        let spec = match self {
            Self::Plain => json!({}),
            Self::Spreading => {
                json!({"topologySpreadConstraints": [over(ZONE, "DoNotSchedule"), over(HOST, "ScheduleAnyway")]})
            }
            Self::AntiAffinity => {
                let terms = json!([{"topologyKey": HOST, "labelSelector": siblings}]);
                json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
            }
        };
        replica(index).with(json!({"spec": spec}))
    }
}

fn app_name(index: usize) -> String {
    format!("app-{}", index / REPLICAS)
}

pub(super) fn node_name(index: usize) -> String {
    format!("node-{index}")
}

pub(super) fn pod_name(index: usize) -> String {
    format!("{}-{}", app_name(index), index % REPLICAS)
}

pub(super) fn worker(index: usize) -> NodeBuilder {
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")]
            .map(
                |(kind, status)| json!({"type": kind, "status": status, "reason": format!("Kubelet{kind}")}),
            );
    let images: Vec<Value> = (0..5)
        .map(|image| json!({"names": [format!("example.com/system/agent-{image}:1.0")], "sizeBytes": 50_000_000}))
        .collect();
    node(&node_name(index))
        .cpu("32")
        .memory("128Gi")
        .resource("ephemeral-storage", "500Gi")
        .label("kubernetes.io/os", "linux")
        .label("kubernetes.io/arch", "amd64")
        .label("node.kubernetes.io/instance-type", "standard-32")
        .label(ZONE, &format!("zone-{}", index % ZONES))
        .with(json!({"status": {"conditions": conditions, "images": images}}))
}

/// A replica that is bound already.
pub(super) fn bound_replica(index: usize, nodes: NonZeroUsize) -> PodBuilder {
    replica(index).on(&node_name(index % nodes))
}

/// A replica of one of the apps, which differ in their requests.
pub(super) fn replica(index: usize) -> PodBuilder {
    let number = index / REPLICAS;
    let app = app_name(index);
    let env: Vec<Value> = (0..8)
        .map(|i| json!({"name": format!("SETTING_{i}"), "value": format!("value-{i}-of-{app}")}))
        .collect();
    let tolerations = ["not-ready", "unreachable"].map(|state| {
        let key = format!("node.kubernetes.io/{state}");
        json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
    });
    pod(&pod_name(index))
        .label("app", &app)
        .label("pod-template-hash", "5d8f7c9b64")
        .annotation("prometheus.io/scrape", "true")
        .with(json!({
            "metadata": {"ownerReferences": [{
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "name": app,
                "uid": format!("00000000-0000-0000-0000-{number:012}"),
                "controller": true,
            }]},
            "spec": {
                "containers": [{
                    "name": "main",
                    "image": format!("example.com/team/{app}:1.0"),
                    "env": env,
                    "ports": [{"name": "http", "containerPort": 8080}],
                    "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
                    "volumeMounts": [
                        {"name": "config", "mountPath": "/etc/app"},
                        {"name": "token", "mountPath": "/run/token"},
                    ],
                }],
                "volumes": [
                    {"name": "config", "configMap": {"name": app}},
                    {"name": "token", "projected": {"sources": [{"configMap": {"name": "kube-root-ca.crt"}}]}},
                ],
                "tolerations": tolerations,
            },
        }))
        .cpu(&format!("{}m", 100 + 50 * (number % 4)))
        .memory(&format!("{}Mi", 256 * (1 + number % 3)))
}
