//! What `explain -f` predicts is what the API server and `run` then do.

mod case;

use std::collections::{BTreeMap, BTreeSet};

use berth_e2e::{Cluster, Launch, documents, eventually, node, pod, refusal, seeds_in};
use case::{CLASSES, Case};
use http::Method;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{namespace, slice};

const USUAL_SEEDS: std::ops::Range<u64> = 0..16;

/// What becomes of one new pod.
#[derive(Clone, Debug, PartialEq)]
enum Fate {
    /// By the objects of this kind.
    Rejected(&'static str),
    Waits,
    /// A gang's member is judged alone on each node, so its node is not predicted.
    Bound(Option<String>),
}

/// For each kind that can reject a pod, the words by which the server's error shows it.
const REJECTIONS: [(&str, &[&str]); 4] = [
    ("ResourceQuota", &["quota"]),
    ("PriorityClass", &["PriorityClass", "PreemptionPolicy"]),
    ("RuntimeClass", &["RuntimeClass", "runtimeClass"]),
    ("LimitRange", &["usage per", "ratio per", "must be less than or equal to"]),
];

fn rejected_by_server(error: &kube::Error) -> Fate {
    let error = error.to_string();
    let found = REJECTIONS.iter().find(|(_, words)| words.iter().any(|word| error.contains(word)));
    Fate::Rejected(found.unwrap_or_else(|| panic!("an unexpected error: {error}")).0)
}

fn file(text: impl ToString) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text.to_string()).unwrap();
    file
}

/// The reports on these pods, in order of name.
async fn explain(launch: Launch<'_>, pods: &[Value]) -> Vec<Value> {
    let pods = file(json!(pods));
    let mut report =
        launch.output(&["explain", "-o", "json", "-f", pods.path().to_str().unwrap()]).await.json();
    let mut reports: Vec<Value> = serde_json::from_value(report["pods"].take()).unwrap();
    reports.sort_by_key(|report| report["name"].to_string());
    reports
}

fn predicted(report: &Value, is_gang: bool) -> Fate {
    let node = match report["message"].as_str() {
        Some(message) if message.starts_with("The API server would reject it") => {
            let kind = REJECTIONS.iter().find(|(kind, _)| message.contains(kind));
            return Fate::Rejected(kind.unwrap_or_else(|| panic!("{message} names no kind")).0);
        }
        Some(_) => &report["preemption"]["nodes"][0],
        None => &report["nodes"][0]["name"],
    };
    node.as_str().map_or(Fate::Waits, |node| Fate::Bound((!is_gang).then(|| node.into())))
}

async fn set_up(cluster: &Cluster, case: &Case) {
    cluster.create(namespace(&case.namespace, json!({}))).await;
    cluster.create_all(case.nodes.clone()).await;
    if let Some(quota) = &case.quota {
        cluster.create(quota.clone()).await;
        // The controller that would write the status does not run.
        let name = format!("{}/team", case.namespace);
        cluster.patch_status("ResourceQuota", &name, json!({"status": quota["status"]})).await;
    }
    for pod in &case.running {
        let name = format!(
            "{}/{}",
            case.namespace,
            cluster.create(pod.clone()).await["metadata"]["name"].as_str().unwrap()
        );
        let status = json!({"phase": "Running", "startTime": super::hours_ago(1)});
        cluster.patch_status("Pod", &name, json!({"status": status})).await;
    }
    cluster.create_all(case.limit_range.clone()).await;
}

/// Runs one case, and returns what happened in a word.
async fn check(cluster: &Cluster, seed: u64) -> String {
    let case = Case::of(seed);
    set_up(cluster, &case).await;
    let (path, is_gang) = (format!("/api/v1/namespaces/{}/pods", case.namespace), case.new.len() > 1);

    // Every other case is predicted from a snapshot.
    let snapshot = match seed % 2 {
        0 => None,
        _ => Some(file(cluster.berth().output(&["snapshot"]).await.success())),
    };
    let launch =
        cluster.berth().args(snapshot.iter().map(|file| format!("--from={}", file.path().display())));
    let reports = explain(launch.clone(), &case.new).await;
    let expected: Vec<_> = reports.iter().map(|report| predicted(report, is_gang)).collect();
    let victims = reports.iter().flat_map(|it| it["preemption"]["victims"].as_array().into_iter().flatten());
    let victims: BTreeSet<_> = victims.map(|victim| victim.as_str().unwrap().to_owned()).collect();
    let context =
        format!("seed {seed}: {}", json!(reports.iter().map(|it| &it["answer"]).collect::<Vec<_>>()));

    // The pod as the server would store it must get the verdicts of the pod as Berth admitted it. The server's own
    // caches may lag behind the rules that were just created.
    eventually(&format!("admission to agree, in {context}"), || async {
        let stored = cluster.request(Method::POST, &format!("{path}?dryRun=All"), case.new[0].clone()).await;
        let agrees = match &stored {
            Err(error) => rejected_by_server(error) == expected[0],
            Ok(_) if is_gang => !matches!(expected[0], Fate::Rejected(_)),
            Ok(stored) => {
                let report = &explain(launch.clone(), std::slice::from_ref(stored)).await[0];
                ["message", "nodes", "preemption"].iter().all(|key| report[key] == reports[0][key])
            }
        };
        if agrees { Ok(()) } else { Err(format!("{stored:?}")) }
    })
    .await;

    // A new scheduler for each case, since one that has run longer has learned another workload mix.
    let is_created = !matches!(expected[0], Fate::Rejected(_));
    let berth = if is_created { Some(cluster.berth().start().await) } else { None };
    let mut rejections = Vec::new();
    for pod in &case.new {
        rejections.push(
            cluster.request(Method::POST, &path, pod.clone()).await.err().map(|it| rejected_by_server(&it)),
        );
    }
    eventually(&format!("{expected:?} and the eviction of {victims:?}, in {context}"), || async {
        let pods = cluster.list("Pod").await;
        let named =
            |manifest: &Value| pods.iter().find(|it| it["metadata"]["name"] == manifest["metadata"]["name"]);
        let fate = |(manifest, rejection): (&Value, &Option<Fate>)| {
            rejection.clone().or_else(|| {
                let pod = named(manifest)?;
                let waits = refusal(pod).is_some() && pod["status"]["nominatedNodeName"].is_null();
                let node = pod["spec"]["nodeName"].as_str();
                node.map(|node| Fate::Bound((!is_gang).then(|| node.into()))).or(waits.then_some(Fate::Waits))
            })
        };
        let fates: Option<Vec<_>> = case.new.iter().zip(&rejections).map(fate).collect();
        let gone = case.running.iter().filter(|pod| named(pod).is_none());
        let gone: BTreeSet<_> = gone
            .map(|it| format!("{}/{}", case.namespace, it["metadata"]["name"].as_str().unwrap()))
            .collect();
        if fates.as_ref() == Some(&expected) && gone == victims {
            Ok(())
        } else {
            Err(format!("{fates:?}, {gone:?}"))
        }
    })
    .await;

    drop(berth);
    for collection in [&path, "/api/v1/nodes"] {
        cluster.request(Method::DELETE, collection, json!({"gracePeriodSeconds": 0})).await.unwrap();
    }
    match expected.last().unwrap() {
        Fate::Rejected(kind) => format!("rejected by a {kind}"),
        Fate::Waits => "waits".into(),
        Fate::Bound(_) if victims.is_empty() => "bound".into(),
        Fate::Bound(_) => "evicts".into(),
    }
}

#[tokio::test]
async fn what_explain_predicts_is_what_the_server_and_the_scheduler_then_do() {
    let cluster = Cluster::with_priority_classes().await;
    cluster.create_all(documents(CLASSES)).await;
    let mut outcomes = BTreeMap::<String, usize>::new();
    for seed in seeds_in("BERTH_PREDICTION_SEEDS").unwrap_or(USUAL_SEEDS) {
        *outcomes.entry(check(&cluster, seed).await).or_default() += 1;
    }
    println!("{outcomes:#?}");
    if seeds_in("BERTH_PREDICTION_SEEDS").is_none() {
        for outcome in ["bound", "evicts", "waits", "rejected by a LimitRange"] {
            assert!(outcomes.contains_key(outcome), "no case is {outcome:?}: {outcomes:?}");
        }
    }
}

#[tokio::test]
async fn a_request_without_effect_is_an_event_and_a_missing_permission_is_a_warning() {
    let cluster = Cluster::lease().await;
    let _berth = cluster.berth().start().await;
    cluster.create(node("n")).await;
    cluster.create(slice("typo", 1000).annotation("nvidia.com/use-gpu-type", "secret-model")).await;
    let meant = "did you mean the annotation nvidia.com/use-gputype?";
    let event = cluster.event("typo", "PlacementWarning").await;
    assert!(event["message"].as_str().unwrap().ends_with(meant), "{event}");

    // The scheduler's own role has none of the kinds that only admission reads.
    let (limited, new) = (cluster.berth().account("berth"), file(json!(pod("new"))));
    let explain = ["explain", "typo", "-f", new.path().to_str().unwrap()];
    let snapshot = limited.clone().output(&["snapshot"]).await;
    assert!(
        snapshot.stderr.contains("judged without limitranges") && !snapshot.stdout.contains("secret-model")
    );
    let saved = file(snapshot.success());
    let from_snapshot = cluster.berth().args([format!("--from={}", saved.path().display())]);
    for (launch, warning) in
        [(limited, "judged without priorityclasses"), (from_snapshot, "lacks limitranges")]
    {
        let output = launch.output(&explain).await;
        assert!(output.success().contains("default/new") && output.stdout.contains(meant), "{output:?}");
        assert!(output.stderr.contains(warning), "{output:?}");
    }
}
