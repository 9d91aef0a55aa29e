//! On random clusters, Berth and kube-scheduler find the same nodes, give the same reasons and score alike.

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use berth_e2e::Cluster;
use berth_engine::Planner;
use berth_model::{Kind, Object, tree};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::helpers::{items, message, name_of, text};
use super::oracle::{self, Mode, Nodes};
use super::random::{NODES, PENDING_PODS, RandomCluster, ZONE};

/// Every run must meet each of these, or the random clusters have stopped testing a rule.
const REASONS: [&str; 21] = [
    "were unschedulable",
    "untolerated taint",
    "Pod's node affinity/selector",
    "free ports",
    "Insufficient cpu",
    "Too many pods",
    "no available disk",
    "ReadWriteOncePod",
    "max volume count",
    "unbound immediate",
    "is being deleted",
    "PersistentVolume's node affinity",
    "available persistent volumes",
    "enough free storage",
    "no available volume zone",
    "spread constraints,",
    "missing required label",
    "pod affinity rules",
    "pod anti-affinity rules",
    "existing pods anti-affinity rules",
    "resourceclaim not available",
];

const SCORERS: [&str; 7] = [
    "ImageLocality",
    "InterPodAffinity",
    "NodeAffinity",
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "PodTopologySpread",
    "TaintToleration",
];

fn setting(name: &str, default: u64) -> u64 {
    env::var(name)
        .map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn seeds() -> std::ops::Range<u64> {
    let first = setting("BERTH_PARITY_SEED", 0);
    first..first + setting("BERTH_PARITY_VERDICTS", 30_000).div_ceil((NODES * PENDING_PODS) as u64)
}

#[tokio::test]
async fn the_same_nodes_are_feasible_and_the_others_fail_for_the_same_reasons() {
    let (mut differences, mut messages) = (Vec::new(), String::new());
    let (mut verdicts, mut feasible) = (0, 0);
    for seed in seeds() {
        let cluster = Cluster::lease().await;
        RandomCluster::with_storage(seed).create(&cluster).await;
        let (ours, theirs) = tokio::join!(
            async { cluster.berth().output(&["explain", "-A", "-o", "json"]).await.json() },
            async { oracle::run_kube_scheduler(&cluster, Mode::FilterOnly, &json!([])).await },
        );
        let passed: BTreeMap<_, _> = theirs.attempts.into_iter().collect();
        for report in items(&ours["pods"]) {
            let name = name_of(report);
            let fitting = items(&report["nodes"]).filter(|node| node["fits"] == true);
            let fitting: Nodes = fitting.map(|node| text(&node["name"]).to_owned()).collect();
            let expected = passed.get(&name).cloned().unwrap_or_default();
            let (pod, sentence) = (&theirs.pods[&name], sentence(report));
            let message = message(pod).unwrap();
            if fitting != expected || !has_verdict(&sentence, message) {
                let disputed: Vec<_> = fitting.symmetric_difference(&expected).collect();
                differences.push(format!(
                    "seed {seed}, {name}: disputed {disputed:?}\n  ours:   {sentence}\n  theirs: {message}\n  {}",
                    pod["spec"]
                ));
            }
            (verdicts, feasible) = (verdicts + items(&report["nodes"]).count(), feasible + fitting.len());
            messages += message;
        }
    }
    println!("{verdicts} verdicts, {feasible} of them feasible");
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
    assert_eq!(verdicts, seeds().count() * NODES * PENDING_PODS);
    assert!(feasible > verdicts / 10, "only {feasible} feasible");
    let unmet: Vec<_> = REASONS.iter().filter(|reason| !messages.contains(**reason)).collect();
    assert!(unmet.is_empty(), "no pod was refused for {unmet:?}");
}

/// Shows that a snapshot keeps every field that these rules read.
#[tokio::test]
async fn a_snapshot_gives_the_verdicts_of_its_cluster() {
    let cluster = Cluster::lease().await;
    RandomCluster::with_storage(seeds().start).create(&cluster).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cluster.berth().output(&["snapshot"]).await.success()).unwrap();
    let verdicts = async |source: &[&str]| -> Vec<Value> {
        let report =
            cluster.berth().output(&[&["explain", "-A", "-o", "json"], source].concat()).await.json();
        let nodes = items(&report["pods"]).flat_map(|pod| items(&pod["nodes"]).map(move |node| (pod, node)));
        nodes
            .map(|(pod, node)| json!([name_of(pod), node["name"], node["reasons"], node["scores"]]))
            .collect()
    };
    let from_file = ["--from", file.path().to_str().unwrap()];
    let (live, copied) = tokio::join!(verdicts(&[]), verdicts(&from_file));
    assert_eq!([live.len(), copied.len()], [NODES * PENDING_PODS; 2]);
    assert_eq!(live.iter().zip(&copied).find(|(live, copied)| live != copied), None);
}

/// Berth puts the cause before kube-scheduler's list of reasons.
fn has_verdict(ours: &str, theirs: &str) -> bool {
    let (count, reasons) = theirs.split_once(": ").unwrap();
    let reasons = reasons.trim_end_matches('.');
    let is_whole = |rest: &str| rest.starts_with(['.', ':']);
    let Some(rest) = ours.strip_prefix(count) else { return false };
    let list = rest.rsplit_once(". All nodes: ").map_or(&rest[2..], |(_, list)| list);
    list.strip_prefix(reasons).is_some_and(is_whole)
}

/// Berth's message, or what it would be if the feasible nodes were rejected as the oracle's extender rejects them.
fn sentence(report: &Value) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for node in items(&report["nodes"]) {
        let reasons =
            items(&node["reasons"]).map(text).chain((node["fits"] == true).then_some(oracle::FEASIBLE));
        reasons.for_each(|reason| *counts.entry(reason).or_default() += 1);
    }
    let entries: BTreeSet<_> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    let reasons = Vec::from_iter(entries).join(", ");
    match report["message"].as_str() {
        Some(message) => message.to_owned(),
        None => format!("0/{NODES} nodes are available: {reasons}."),
    }
}

/// The defaults, and two that between them change every argument that bears on a choice.
fn plugin_configs() -> [Value; 3] {
    let config = |args: Value| {
        let plugins = args.as_object().into_iter().flatten();
        plugins.map(|(name, args)| json!({"name": name, "args": args})).collect()
    };
    let resources = json!([
        {"name": "cpu", "weight": 3}, {"name": "memory", "weight": 1}, {"name": "example.com/widget", "weight": 2},
    ]);
    let over = |key, when| json!({"topologyKey": key, "maxSkew": 2, "whenUnsatisfiable": when});
    let racks = |operator, rack| json!({"matchExpressions": [{"key": "rack", "operator": operator, "values": [rack]}]});
    let curve =
        [(10, 1), (40, 10), (90, 3)].map(|(used, score)| json!({"utilization": used, "score": score}));
    [
        json!([]),
        config(json!({
            "NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated", "resources": resources}},
            "InterPodAffinity": {"hardPodAffinityWeight": 40},
            "PodTopologySpread": {
                "defaultingType": "List",
                "defaultConstraints": [over(ZONE, "DoNotSchedule"), over("rack", "ScheduleAnyway")],
            },
        })),
        config(json!({
            "NodeResourcesFit": {
                "ignoredResourceGroups": ["example.com"],
                "scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": curve}},
            },
            "NodeResourcesBalancedAllocation": {
                "resources": [{"name": "cpu"}, {"name": "memory"}, {"name": "example.com/widget"}],
            },
            "InterPodAffinity": {"ignorePreferredTermsOfExistingPods": true},
            "NodeAffinity": {"addedAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [racks("NotIn", "0")]},
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 30, "preference": racks("Gt", "3")}],
            }},
        })),
    ]
}

/// kube-scheduler places the pods one after another, and Berth's planner follows it and is asked at each step.
#[tokio::test]
async fn each_plugin_gives_the_same_score_as_the_cluster_fills() {
    let (mut differences, mut compared) = (Vec::new(), 0);
    let mut seen = BTreeMap::<_, BTreeSet<u64>>::new();
    for (seed, plugin_config) in seeds().zip(plugin_configs().iter().cycle()) {
        let cluster = Cluster::lease().await;
        RandomCluster::without_storage(seed).create(&cluster).await;
        let mut planner = load(&cluster, plugin_config).await;
        let theirs = oracle::run_kube_scheduler(&cluster, Mode::Place, plugin_config).await;
        for (name, expected) in &theirs.attempts {
            let Object::Pod(placed) = Object::from_json(Kind::POD, &theirs.pods[name].to_string()) else {
                unreachable!()
            };
            let unplaced = berth_model::Pod { node: None, ..*placed.clone() };
            let verdicts = planner.explain(unplaced, Timestamp::now()).nodes.into_iter();
            let ours: BTreeMap<_, _> =
                verdicts.filter_map(|node| Some((node.name.to_string(), node.result.ok()?.shares))).collect();
            assert!(ours.keys().eq(expected), "seed {seed}, {name}: {:?} are not {expected:?}", ours.keys());
            // kube-scheduler does not score a single feasible node.
            let scored = if expected.len() > 1 { ours } else { BTreeMap::new() };
            for (node, shares) in &scored {
                let logged = &theirs.scores[&(name.clone(), node.clone())];
                // Upstream leaves the pod-level requests of the pod that it is placing out of this one score.
                let is_pod_level = theirs.pods[name]["spec"]["resources"].is_object();
                for scorer in SCORERS.into_iter().filter(|&it| !(is_pod_level && it == "NodeResourcesFit")) {
                    let (_, share) = shares.iter().find(|(name, _)| *name == scorer).unwrap();
                    // kube-scheduler does not log a plugin that skips the pod.
                    let score = logged.get(scorer).copied().unwrap_or(0.0);
                    if *share != score {
                        differences
                            .push(format!("seed {seed}, {name} on {node}: {scorer} {share}, not {score}"));
                    }
                    seen.entry(scorer).or_default().insert(score as u64);
                    compared += 1;
                }
            }
            planner.apply(Object::Pod(placed), Timestamp::now());
        }
    }
    println!("{compared} scores");
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
    assert!(SCORERS.iter().all(|scorer| seen[scorer].len() > 2), "a plugin hardly scored: {seen:?}");
}

async fn load(cluster: &Cluster, plugin_config: &Value) -> Planner {
    let profile = tree::read_strictly(&json!({"pluginConfig": plugin_config})).unwrap();
    let mut planner = berth_plugins::assemble(&[profile], &|_| Ok(None)).unwrap().planner;
    for kind in ["Namespace", "Node", "Pod", "Service", "ReplicaSet", "StatefulSet", "ReplicationController"]
    {
        let watch = planner.watches().into_iter().find(|watch| watch.kind.name == kind).unwrap();
        for object in cluster.list(kind).await {
            planner.apply(Object::from_json(watch.kind, &object.to_string()), Timestamp::now());
        }
    }
    planner
}
