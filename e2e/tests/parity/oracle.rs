//! The real kube-scheduler, with an extender that records which nodes passed its filters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use berth_e2e::{Cluster, eventually};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::random::PENDING_PODS;

/// The reason that the extender gives when it turns a node down.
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
    /// The extender turns every node down, so the cluster stays as it is.
    Judge,
    Place,
}

type Attempts = Arc<Mutex<Vec<(String, Nodes)>>>;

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

/// Runs kube-scheduler until it has tried every pod.
pub(crate) async fn consult(cluster: &Cluster, mode: Mode, plugin_config: &Value) -> Record {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let attempts = Attempts::default();
    let extender = tokio::spawn(serve(listener, mode, attempts.clone()));
    let no_preemption = json!({"postFilter": {"disabled": [{"name": "*"}]}});
    let config = json!({
        "profiles": [{"schedulerName": "berth", "plugins": no_preemption, "pluginConfig": plugin_config}],
        "percentageOfNodesToScore": 100,
        "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "30s"}],
    });
    let scheduler = cluster.kube_scheduler(&config, &["--vmodule=schedule_one=10"]);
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
            && (mode == Mode::Judge || before.iter().all(|(pod, _)| is_bound(&pods[pod])))
            && before.len() == attempts.lock().unwrap().len();
        is_settled.then_some((before, pods))
    })
    .await;
    extender.abort();
    Record { attempts, pods, scores: scores(&scheduler.log()) }
}

async fn serve(listener: TcpListener, mode: Mode, attempts: Attempts) {
    while let Ok((stream, _)) = listener.accept().await {
        let attempts = attempts.clone();
        let service = service_fn(move |request| filter(request, mode, attempts.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn filter(
    request: Request<Incoming>,
    mode: Mode,
    attempts: Attempts,
) -> anyhow::Result<Response<Full<Bytes>>> {
    let call: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let nodes: Nodes = serde_json::from_value(call["NodeNames"].clone())?;
    let turned_down: BTreeMap<_, _> = nodes.iter().map(|node| (node, FEASIBLE)).collect();
    let reply = match mode {
        Mode::Judge => json!({"NodeNames": [], "FailedNodes": turned_down}),
        Mode::Place => json!({"NodeNames": nodes}),
    };
    attempts.lock().unwrap().push((name_of(&call["Pod"]["metadata"]), nodes));
    Ok(Response::new(reply.to_string().into()))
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
