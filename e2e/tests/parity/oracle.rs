//! The real kube-scheduler, with an extender that records which nodes passed its filters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use berth_e2e::{Call, Cluster, Stub, eventually};
use serde_json::{Value, json};

use super::helpers::{message, name_of};
use super::random::PENDING_PODS;

/// The reason that the extender gives when it rejects a node.
pub(crate) const FEASIBLE: &str = "feasible";

pub(crate) type Nodes = BTreeSet<String>;

/// What kube-scheduler did with a cluster. Pods go by `namespace/name`.
pub(crate) struct Record {
    /// Each attempt that found feasible nodes, in order.
    pub(crate) attempts: Vec<(String, Nodes)>,
    /// Every pod, as it was left.
    pub(crate) pods: BTreeMap<String, Value>,
    /// By pod and node: each plugin's weighted score.
    pub(crate) scores: BTreeMap<(String, String), BTreeMap<String, f64>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// The extender rejects every node, so the cluster stays as it is.
    FilterOnly,
    Place,
}

type Attempts = Arc<Mutex<Vec<(String, Nodes)>>>;

/// Runs kube-scheduler until it has tried every pod.
pub(crate) async fn run_kube_scheduler(cluster: &Cluster, mode: Mode, plugin_config: &Value) -> Record {
    run_with_flags(cluster, mode, plugin_config, &[]).await
}

pub(crate) async fn run_with_flags(
    cluster: &Cluster,
    mode: Mode,
    plugin_config: &Value,
    flags: &[&str],
) -> Record {
    let attempts = Attempts::default();
    let recorder = attempts.clone();
    let extender = Stub::start(move |call| std::future::ready((200, filter(&call, mode, &recorder)))).await;
    let no_preemption = json!({"postFilter": {"disabled": [{"name": "*"}]}});
    let config = json!({
        "profiles": [{"schedulerName": "berth", "plugins": no_preemption, "pluginConfig": plugin_config}],
        "percentageOfNodesToScore": 100,
        "extenders": [{"urlPrefix": extender.url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "30s"}],
    });
    let scheduler = cluster.kube_scheduler(&config, &[&["--vmodule=schedule_one=10"], flags].concat());
    // Listing the pods over and over would cost more than scheduling them does.
    eventually("kube-scheduler to reach the last pod", || async {
        scheduler.assert_running();
        scheduler.log().matches("Attempting to schedule pod").count() >= PENDING_PODS
    })
    .await;
    let (attempts, pods) = eventually("kube-scheduler to try every pod", || async {
        let before = attempts.lock().unwrap().clone();
        let pods = cluster.list("Pod").await.into_iter().map(|pod| (name_of(&pod["metadata"]), pod));
        let pods: BTreeMap<_, _> = pods.collect();
        let is_bound = |pod: &Value| pod["spec"]["nodeName"].is_string();
        let is_settled = pods.values().all(|pod| is_bound(pod) || message(pod).is_some())
            && (mode == Mode::FilterOnly || before.iter().all(|(pod, _)| is_bound(&pods[pod])))
            && before.len() == attempts.lock().unwrap().len();
        is_settled.then_some((before, pods))
    })
    .await;

    Record { attempts, pods, scores: scores(&scheduler.log()) }
}

/// Records the nodes that kube-scheduler found feasible, and returns the extender's reply.
fn filter(call: &Call, mode: Mode, attempts: &Attempts) -> String {
    let call = call.json();
    let nodes: Nodes = serde_json::from_value(call["NodeNames"].clone()).expect("a list of names");
    let rejected: BTreeMap<_, _> = nodes.iter().map(|node| (node, FEASIBLE)).collect();
    let reply = match mode {
        Mode::FilterOnly => json!({"NodeNames": [], "FailedNodes": rejected}),
        Mode::Place => json!({"NodeNames": nodes}),
    };
    attempts.lock().unwrap().push((name_of(&call["Pod"]["metadata"]), nodes));
    reply.to_string()
}

fn scores(log: &str) -> BTreeMap<(String, String), BTreeMap<String, f64>> {
    let mut scores = BTreeMap::<_, BTreeMap<_, _>>::new();
    for line in log.lines().filter(|line| line.contains("Plugin scored node for pod")) {
        let field = |key: &str| {
            let value = line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
            value.map(|value| value.trim_matches('"').to_owned())
        };
        // The last line may be half written.
        if let [Some(pod), Some(node), Some(plugin), Some(score)] =
            ["pod", "node", "plugin", "score"].map(field)
        {
            scores.entry((pod, node)).or_default().extend(score.parse().ok().map(|score| (plugin, score)));
        }
    }
    scores
}
