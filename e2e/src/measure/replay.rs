//! The baseline for GPU slices: a client that decides nothing, and only repeats a scheduler's writes.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::events::v1::Event;
use kube::api::Patch;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use super::bare::{IN_FLIGHT, post_binding};
use crate::Cluster;
use crate::agents::LOCK;

/// By node, the names of its pods with the annotations of their Bindings.
pub(super) type Placements = BTreeMap<String, Vec<(String, Value)>>;

/// The version at which a node was last seen unlocked; 0 before that.
type Unlocked = watch::Sender<u64>;

/// Reads the placements off admitted pods, undoing what their plugin wrote.
pub(super) async fn record(cluster: &Cluster) -> Placements {
    let mut placements = Placements::new();
    for mut pod in cluster.list("Pod").await {
        let mut annotations = pod["metadata"]["annotations"].take();
        annotations["hami.io/bind-phase"] = "allocating".into();
        annotations["hami.io/vgpu-devices-to-allocate"] =
            annotations["hami.io/vgpu-devices-allocated"].clone();
        let text = |value: &Value| value.as_str().expect("the pod is bound").to_owned();
        placements
            .entry(text(&pod["spec"]["nodeName"]))
            .or_default()
            .push((text(&pod["metadata"]["name"]), annotations));
    }
    placements
}

pub(super) async fn run(cluster: &Cluster, placements: &Placements) {
    let client = cluster.client_as_berth().await;
    let unlocked: HashMap<&str, Unlocked> =
        placements.keys().map(|node| (&**node, Unlocked::new(0))).collect();
    let window = Semaphore::new(IN_FLIGHT);
    let nodes = placements.iter().map(|(node, pods)| fill(&client, &window, node, pods, &unlocked[&**node]));
    tokio::select! {
        _ = join_all(nodes) => {}
        () = follow_locks(&client, &unlocked) => unreachable!("a watcher never ends"),
    }

    let pods = placements.iter().flat_map(|(node, pods)| pods.iter().map(move |(pod, _)| (pod, node)));
    stream::iter(pods).for_each_concurrent(IN_FLIGHT, |(pod, node)| announce(&client, pod, node)).await;
}

async fn follow_locks(client: &Client, unlocked: &HashMap<&str, Unlocked>) {
    let nodes = Api::<PartialObjectMeta<Node>>::all(client.clone());
    let mut nodes = watcher(nodes, Default::default()).applied_objects().boxed();
    while let Some(node) = nodes.next().await {
        // The watcher resumes by itself after an error.
        if let Ok(node) = node
            && !node.annotations().contains_key(LOCK)
            && let Some(unlocked) = unlocked.get(&*node.name_any())
        {
            unlocked.send_replace(version(&node));
        }
    }
}

/// Hands a node's pods over one after another: lock, Binding, label.
async fn fill(
    client: &Client,
    window: &Semaphore,
    node: &str,
    pods: &[(String, Value)],
    unlocked: &Unlocked,
) {
    let node_api = Api::<PartialObjectMeta<Node>>::all(client.clone());
    let pod_api = Api::<Pod>::default_namespaced(client.clone());
    let label_api = Api::<PartialObjectMeta<Pod>>::default_namespaced(client.clone());
    let mut locked_at = 0;
    for (pod, annotations) in pods {
        let free_at =
            *unlocked.subscribe().wait_for(|&version| version > locked_at).await.expect("the watch runs");
        let _slot = window.acquire().await;

        let lock = format!("{:.0},default,{pod}", Timestamp::now());
        let lock = json!({"metadata": {"resourceVersion": free_at.to_string(), "annotations": {LOCK: lock}}});
        locked_at = version(
            &node_api.patch(node, &Default::default(), &Patch::Merge(lock)).await.expect("the lock is free"),
        );
        post_binding(&pod_api, pod, node, annotations.clone()).await;
        let label = json!({"metadata": {"labels": {"hami.io/vgpu-node": node}}});
        label_api.patch(pod, &Default::default(), &Patch::Merge(label)).await.expect("the pod takes a label");
    }
}

pub(super) async fn announce(client: &Client, pod: &str, node: &str) {
    let event = json!({
        "metadata": {"name": format!("{pod}.scheduled")},
        "eventTime": format!("{:.6}", Timestamp::now()),
        "type": "Normal",
        "reason": "Scheduled",
        "action": "Binding",
        "note": format!("Successfully assigned default/{pod} to {node}"),
        "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": pod},
        "reportingController": "replay",
        "reportingInstance": "replay",
    });
    let event: Event = serde_json::from_value(event).expect("a valid event");
    Api::default_namespaced(client.clone())
        .create(&Default::default(), &event)
        .await
        .expect("the event is written");
}

fn version(node: &PartialObjectMeta<Node>) -> u64 {
    node.resource_version().and_then(|version| version.parse().ok()).expect("etcd's versions are numbers")
}
