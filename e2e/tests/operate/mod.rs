//! The commands that inspect a cluster, the webhook, and migrating to Berth with pods running.

mod device_config;
mod doctor;
mod inspect;
mod migration;
mod page;
mod predictions;
mod quotas;
mod webhook;

use berth_e2e::{Launch, PodBuilder, pod};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// A pod that asks for a part of one of HAMi's cards.
fn slice(name: &str, memory: u32) -> PodBuilder {
    pod(name).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", &memory.to_string())
}

/// What HAMi's scheduler writes on a pod whose devices have been handed over.
fn hami_record(family: &str, list: &str) -> Value {
    json!({
        "hami.io/bind-phase": "success",
        format!("hami.io/{family}-devices-to-allocate"): ";",
        format!("hami.io/{family}-devices-allocated"): list,
    })
}

fn on_card(card: &str, memory: u32) -> Value {
    hami_record("vgpu", &format!("{card},NVIDIA,{memory},0:;"))
}

/// A timestamp in whole seconds. Negative hours are in the future.
fn hours_ago(hours: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(hours))
}

fn claim(name: &str, class: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    })
}

fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// Installs the shipped Deployment with this configuration. No controller runs, so it has no pod.
async fn deploy(cluster: &berth_e2e::Cluster, profiles: Value) {
    let file = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": profiles});
    let metadata = json!({"namespace": "berth", "name": "berth"});
    let data = json!({"config.yaml": file.to_string()});
    cluster
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .await;
    let deployment = std::fs::read_to_string(berth_e2e::repository().join("manifests/deployment.yaml"));
    cluster.create_all(berth_e2e::documents(&deployment.unwrap())).await;
}

/// The warnings and failures of `doctor`, a line each: `failed names: finding. Cure: cure`.
async fn findings(launch: Launch<'_>) -> Vec<String> {
    let output = launch.output(&["doctor", "-o", "json"]).await;
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let lines = report["checks"].as_array().unwrap().iter().filter(|it| it["status"] != "ok").map(|it| {
        let [status, check, finding, cure] =
            ["status", "check", "finding", "cure"].map(|key| it[key].as_str().unwrap());
        assert!(!cure.is_empty(), "{it}");
        format!("{status} {check}: {finding}. Cure: {cure}")
    });
    let lines: Vec<_> = lines.collect();
    assert_eq!(output.code, Some(lines.iter().any(|line| line.starts_with("failed")).into()), "{lines:#?}");
    lines
}
