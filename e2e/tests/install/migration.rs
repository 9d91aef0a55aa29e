//! What Helm's notes and `doctor` say at each step of docs/migration.md. The test acts as the old scheduler.

use berth_e2e::agents::{NvidiaVersion, nvidia};
use berth_e2e::{Cluster, PodBuilder, eventually, pod};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::example;
use super::render::{Values, chart, helm, remove_shipped_roles};

const OLD: &str = "hami-scheduler";

fn slice(name: &str) -> PodBuilder {
    pod(name).scheduler(OLD).resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", "1000")
}

/// The old scheduler's answer of five minutes ago.
async fn answer(cluster: &Cluster, pod: &str, status: &str) {
    let at = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(5));
    let conditions = json!([{"type": "PodScheduled", "status": status, "lastTransitionTime": at}]);
    cluster.patch_status("Pod", pod, json!({"status": {"conditions": conditions}})).await;
}

/// Asserts that the checks on schedulers say each of `parts`, and advise recreating no pod. Returns their lines.
async fn doctor_says(cluster: &Cluster, parts: &[&str]) -> String {
    let output = cluster.berth().output(&["doctor", "-o", "json"]).await;
    let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter();
    let lines = checks.filter(|it| ["names", "routing", "rivals"].contains(&it["check"].as_str().unwrap()));
    let text: String = lines
        .map(|it| {
            ["status", "check", "finding", "cure"].map(|key| it[key].as_str().unwrap_or_default()).join(" ")
                + "\n"
        })
        .collect();
    assert!(parts.iter().all(|part| text.contains(part)) && !text.contains("ecreate"), "{text}");
    text
}

fn is_all_ok(lines: &str) -> bool {
    lines.lines().all(|line| line.starts_with("ok "))
}

#[tokio::test]
async fn the_notes_and_doctor_are_true_at_each_step() {
    let cluster = Cluster::lease().await;
    remove_shipped_roles(&cluster).await;
    let canary = nvidia("gpu-7", NvidiaVersion::V2_9).node(|node| node.label("scheduler", "berth"));
    cluster.create_all([canary.registered(), nvidia("old", NvidiaVersion::V2_9).registered()]).await;
    cluster.create_all([slice("running"), slice("refused")]).await;
    cluster
        .bind("running", "old", json!({"hami.io/vgpu-devices-allocated": "GPU-old-0,NVIDIA,1000,0:;"}))
        .await;
    answer(&cluster, "running", "True").await;
    answer(&cluster, "refused", "False").await;
    let notes = async |command, flags: &[&str]| {
        let args: Vec<_> = [chart()].into_iter().chain(flags.iter().map(ToString::to_string)).collect();
        helm(cluster.kubeconfig(), command, &args).await.success().split_once("NOTES:").unwrap().1.to_owned()
    };
    let assert_has =
        |text: String, parts: &[&str]| assert!(parts.iter().all(|it| text.contains(it)), "{text}");

    let before =
        doctor_says(&cluster, &["which Berth has not replaced", "Stop it before Berth serves"]).await;
    assert!(is_all_ok(&before) && !before.contains("pool"), "{before}");

    let shadow = notes("install", &["--dry-run", "--set=extraArgs={--shadow}"]).await;
    assert!(shadow.contains("places and evicts no pod") && !shadow.contains("schedulerName"), "{shadow}");

    let values = Values::new(example("docs/migration.md", "--node-selector"));
    assert_has(
        notes("install", &[&values.flag()]).await,
        &["only the nodes with `scheduler=berth`", "evicts no pod"],
    );
    let during_canary = doctor_says(&cluster, &["on nodes outside Berth's pool"]).await;
    assert!(is_all_ok(&during_canary), "{during_canary}");

    // The old scheduler has stopped, so a new pod gets no answer. It is reported once it has waited for 30 s, or
    // at once if its scheduler has answered no pod.
    cluster.create(slice("new").scheduler("stopped")).await;
    let flags = "--scheduler-name=berth --scheduler-name=stopped and no --node-selector";
    doctor_says(&cluster, &["Nothing seems to serve", flags]).await;
    cluster.delete("Pod", "new").await;

    // Berth has every node, and does not serve the old name. The old scheduler's last Binding was before that.
    notes("upgrade", &["--reuse-values", "--set=extraArgs={--log-format=json}"]).await;
    let _controllers = cluster.controllers("deployment,replicaset");
    eventually("our own pod", || async { (cluster.list("Pod").await.len() == 3).then_some(()) }).await;
    let cure = "run Berth with --scheduler-name=berth --scheduler-name=hami-scheduler, and it places";
    doctor_says(&cluster, &["warning routing", cure, "none on Berth's nodes since Berth started"]).await;

    let switch = "--set=extraArgs={--scheduler-name=berth,--scheduler-name=hami-scheduler}";
    let parts =
        ["`schedulerName: hami-scheduler`, including those that are pending", "every node", "evicts no pod"];
    assert_has(notes("upgrade", &["--reuse-values", switch]).await, &parts);
    doctor_says(&cluster, &["ok routing No device pod waits", "ok rivals No other scheduler"]).await;

    let evicting = r#"--set-json=config.profiles=[{"schedulerName":"berth"}]"#;
    assert_has(notes("upgrade", &["--reuse-values", evicting]).await, &["It evicts pods of lower priority"]);
}
