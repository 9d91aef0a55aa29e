//! All that an operator reads about the messy example cluster, on a real API server.
//!
//! The snapshots have been read against the rules for messages. After a change, run with `INSTA_UPDATE=always` and
//! read the difference.

use berth_e2e::{Cluster, documents, eventually, refusal, repository};
use serde_json::{Value, json};

use super::world::key_of;

const EXAMPLE: &str = "config/example/messy.yaml";

async fn create_example(cluster: &Cluster) {
    for object in documents(&std::fs::read_to_string(repository().join(EXAMPLE)).unwrap()) {
        cluster.create(object.clone()).await;
        if let (Some(kind @ ("Pod" | "PersistentVolumeClaim")), Some(status)) =
            (object["kind"].as_str(), object.get("status"))
        {
            cluster.patch_status(kind, &key_of(&object).to_string(), json!({"status": status})).await;
        }
    }
}

/// Each message that a pod has, as `kubectl describe` shows it, once it is the one that `explain` gives.
async fn messages(cluster: &Cluster) -> String {
    let explained = cluster.berth().output(&["explain", "-A", "-o", "json"]).await.json();
    let mut lines = String::new();
    for report in explained["pods"].as_array().unwrap() {
        let (Value::String(message), key) = (&report["message"], key_of(&json!({"metadata": report}))) else {
            continue;
        };
        let pod = eventually(&format!("pod {key} to say {message:?}"), || async {
            let pod = cluster.get("Pod", &key.to_string()).await;
            if refusal(&pod) == Some(message) { Ok(pod) } else { Err(format!("{:?}", refusal(&pod))) }
        })
        .await;
        lines +=
            &format!("{key} ({})\n{message}\n\n", pod["status"]["conditions"][0]["reason"].as_str().unwrap());
    }
    lines
}

#[tokio::test]
async fn every_stuck_pod_is_explained() {
    let cluster = Cluster::lease().await;
    create_example(&cluster).await;
    let _berth = cluster.berth().start().await;
    insta::assert_snapshot!("describe", messages(&cluster).await);

    let from = format!("--from={}", repository().join(EXAMPLE).display());
    for (name, command) in [("explain", ["explain", "-A", &from]), ("top", ["top", "-A", &from])] {
        insta::assert_snapshot!(name, cluster.berth().output(&command).await.success());
    }
    // The other checks are of the server and the installation, and a pod's age is not the same in each run.
    let checks = cluster.berth().output(&["doctor"]).await.stdout;
    let (_, of_pods) = checks.split_once("FAIL names").unwrap();
    let (start, rest) = of_pods.split_once(" had no answer in ").unwrap();
    insta::assert_snapshot!("doctor", format!("FAIL names{start}…\n{}", rest.split_once('\n').unwrap().1));
}
