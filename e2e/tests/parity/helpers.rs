//! What several parity tests share: reading JSON, building pods, and running `simulate`.

use berth_e2e::{Cluster, PodBuilder};
use serde_json::{Value, json};

pub(crate) const HOST: &str = "kubernetes.io/hostname";

pub(crate) fn name_of(object: &Value) -> String {
    format!("{}/{}", text(&object["namespace"]), text(&object["name"]))
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn message(pod: &Value) -> Option<&str> {
    items(&pod["status"]["conditions"]).find(|condition| condition["type"] == "PodScheduled")?["message"]
        .as_str()
}

pub(crate) fn slice(pod: PodBuilder, memory: &str) -> PodBuilder {
    pod.resource("nvidia.com/gpu", "1").resource("nvidia.com/gpumem", memory)
}

pub(crate) fn requiring(pod: PodBuilder, side: &str, app: &str) -> PodBuilder {
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}});
    pod.with(
        json!({"spec": {"affinity": {side: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}}),
    )
}

/// The node of each pod, or else its message, sorted.
pub(crate) async fn simulate(cluster: &Cluster, objects: &[Value]) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, objects).unwrap();
    let report =
        cluster.berth().output(&["simulate", file.path().to_str().unwrap(), "-o", "json"]).await.json();
    let outcome = |pod: &Value| pod["node"].as_str().unwrap_or_else(|| text(&pod["message"])).to_owned();
    let mut outcomes: Vec<_> = items(&report["pods"]).map(outcome).collect();
    outcomes.sort();
    outcomes
}
