//! Berth evicts the pods that kube-scheduler evicts. Each case has a namespace and nodes of its own.

use std::collections::{BTreeMap, BTreeSet};

use berth_e2e::{Cluster, PodBuilder, eventually, node, pod};
use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};

use super::helpers::{message, requiring, text};

const RANDOM_CASES: u64 = 20;

/// A pod's name, which is also its label `app`, its node, its priority and its CPUs. Nodes have 8.
type RunningPod = (&'static str, usize, i32, u8);

struct Case {
    name: String,
    /// The running pods, in the order in which they started.
    running: Vec<RunningPod>,
    /// The pods under a disruption budget, and how many of them may go.
    budget: (Vec<&'static str>, u8),
    /// The incoming pod, of priority 100.
    preemptor: PodBuilder,
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    victims: BTreeSet<String>,
    nominated: Value,
}

fn case(name: &str, cpu: u8, running: &[RunningPod]) -> Case {
    let preemptor = pod(&format!("{name}/urgent")).priority(100).cpu(&cpu.to_string());
    let preemptor = preemptor.with(json!({"spec": {"nodeSelector": {"case": name}}}));
    Case { name: name.into(), running: running.into(), budget: (Vec::new(), 0), preemptor }
}

/// Cases with their expected victims, so that the two schedulers cannot agree by both doing nothing.
fn fixed_cases() -> Vec<(Case, &'static [&'static str])> {
    let pair = [("a", 0, 10, 4), ("b", 0, 20, 4)];
    let guarding = |pods: &[_], allowed, case| Case { budget: (pods.into(), allowed), ..case };
    let shunning =
        |app, case: Case| Case { preemptor: requiring(case.preemptor, "podAntiAffinity", app), ..case };
    let needing = |app, case: Case| Case { preemptor: requiring(case.preemptor, "podAffinity", app), ..case };
    vec![
        (case("lowest-priority", 4, &pair), &["a"]),
        (case("youngest", 4, &[("a", 0, 10, 4), ("b", 0, 10, 4)]), &["b"]),
        (case("small-one-spared", 4, &[("a", 0, 10, 1), ("b", 0, 20, 7)]), &["b"]),
        (case("peers-stay", 8, &[("a", 0, 10, 4), ("b", 0, 100, 4)]), &[]),
        (case("lowest-top", 8, &[("a", 0, 20, 8), ("b", 1, 10, 4), ("c", 1, 10, 4)]), &["b", "c"]),
        (
            case("lowest-sum", 8, &[("a", 0, 20, 4), ("b", 0, 5, 4), ("c", 1, 20, 4), ("d", 1, 9, 4)]),
            &["a", "b"],
        ),
        (case("fewest", 8, &[("a", 0, -5, 8), ("b", 1, -5, 4), ("c", 1, -9, 4)]), &["a"]),
        (case("latest-start", 8, &[("a", 0, 10, 8), ("b", 1, 10, 8)]), &["b"]),
        (guarding(&["a"], 0, case("budget-spent", 4, &pair)), &["b"]),
        (guarding(&["a"], 1, case("budget-left", 4, &pair)), &["a"]),
        (guarding(&["a", "b"], 0, case("budget-broken", 4, &pair)), &["a"]),
        (guarding(&["a"], 0, case("budget-elsewhere", 8, &[("a", 0, 10, 8), ("b", 1, 90, 8)])), &["b"]),
        (shunning("b", case("anti-affinity", 0, &pair)), &["b"]),
        (needing("a", case("needs-its-victim", 4, &pair)), &[]),
    ]
}

fn random_case(seed: u64) -> Case {
    const NAMES: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let mut rng = Rng::with_seed(seed);
    let mut running_pod =
        |(index, name)| (name, index % 3, [-10, 0, 0, 10, 50, 100][rng.usize(..6)], rng.u8(2..=3));
    let running: Vec<_> = NAMES.into_iter().enumerate().map(&mut running_pod).collect();
    let budget = (NAMES.into_iter().filter(|_| rng.bool()).collect(), rng.u8(..3));
    Case { budget, ..case(&format!("random-{seed}"), rng.u8(1..=6), &running) }
}

impl Case {
    async fn create(&self, cluster: &Cluster) {
        let Self { name: case, running, budget: (guarded, allowed), .. } = self;
        cluster.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": case}})).await;
        let nodes: BTreeSet<_> = running.iter().map(|(_, node, ..)| format!("{case}-{node}")).collect();
        cluster.create_all(nodes.iter().map(|name| node(name).cpu("8").label("case", case))).await;
        for (minute, (app, node, priority, cpu)) in running.iter().enumerate() {
            let name = format!("{case}/{app}");
            let running_pod = pod(&name).label("app", app).priority(*priority).cpu(&cpu.to_string());
            cluster.create(running_pod.on(&format!("{case}-{node}"))).await;
            let started = format!("2024-01-01T00:{minute:02}:00Z");
            cluster.patch_status("Pod", &name, json!({"status": {"startTime": started}})).await;
        }
        if !guarded.is_empty() {
            let (kind, metadata) = ("PodDisruptionBudget", json!({"namespace": case, "name": "budget"}));
            let spec = json!({"selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": guarded}]}});
            cluster
                .create(json!({"apiVersion": "policy/v1", "kind": kind, "metadata": metadata, "spec": spec}))
                .await;
            let status = json!({"status": {"disruptionsAllowed": allowed}});
            cluster.patch_status(kind, &format!("{case}/budget"), status).await;
        }
        cluster.create(self.preemptor.clone()).await;
    }
}

async fn stage(cases: &[Case]) -> Cluster {
    let cluster = Cluster::lease().await;
    join_all(cases.iter().map(|case| case.create(&cluster))).await;
    cluster
}

/// The outcome of each case. `None` until every preemptor has been tried.
async fn outcomes(cluster: &Cluster) -> Option<BTreeMap<String, Outcome>> {
    let mut outcomes = BTreeMap::<_, Outcome>::new();
    for pod in cluster.list("Pod").await {
        let outcome = outcomes.entry(text(&pod["metadata"]["namespace"]).into()).or_default();
        let name = text(&pod["metadata"]["name"]);
        outcome.victims.extend(pod["metadata"]["deletionTimestamp"].is_string().then(|| name.into()));
        if name == "urgent" {
            message(&pod)?;
            outcome.nominated = pod["status"]["nominatedNodeName"].clone();
        }
    }
    Some(outcomes)
}

#[tokio::test]
async fn the_same_pods_are_evicted_and_the_same_node_is_nominated() {
    let (mut cases, expected): (Vec<_>, Vec<_>) = fixed_cases().into_iter().unzip();
    cases.extend((0..RANDOM_CASES).map(random_case));

    let theirs = {
        let cluster = stage(&cases).await;
        // So that a pod's condition is written only after its victims are deleted.
        let _scheduler =
            cluster.kube_scheduler(&json!({}), &["--feature-gates=SchedulerAsyncPreemption=false"]);
        eventually("kube-scheduler to try every pod", || outcomes(&cluster)).await
    };
    for (Case { name, .. }, expected) in cases.iter().zip(expected) {
        assert_eq!(Vec::from_iter(&theirs[name].victims), expected, "kube-scheduler, in the case {name}");
    }

    let cluster = stage(&cases).await;
    let _berth = cluster.berth().start().await;
    eventually("Berth to have done the same", || async {
        let ours = outcomes(&cluster).await.ok_or("a pod has not been tried")?;
        match ours.iter().find(|&(case, ours)| *ours != theirs[case]) {
            Some((case, ours)) => Err(format!("in the case {case}, {ours:?} and not {:?}", theirs[case])),
            None => Ok(()),
        }
    })
    .await;
}
