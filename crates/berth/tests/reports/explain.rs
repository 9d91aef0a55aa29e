use serde_json::{Value, json};

use crate::{EXAMPLE, ago, annotated, assert_says, berth, node, pod, run, running, with};

fn explain(objects: &[Value]) -> String {
    berth("explain --from -", objects)
}

#[test]
fn the_answer_comes_first_and_then_the_nodes() {
    let text = berth(&format!("explain --from {EXAMPLE} pod/trainer"), &[]);
    assert!(text.starts_with("default/trainer: The pod needs 9000 MiB on one card;"), "{text}");
    let parts = [
        "It could fit on gpu-1 once serving/embed leaves.",
        "Smallest change: ask for at most 7000 MiB of nvidia.com/gpumem; it then fits on gpu-1.",
        "Or: tolerate the taint team=research:NoSchedule; it then fits on gpu-2.",
        "An autoscaler cannot see this shortage",
        "Nearest nodes:\n  gpu-1 ",
        "1 node(s) had insufficient card memory: gpu-1",
        "Configuration: the defaults.",
    ];
    assert_says(&text, &parts);
    assert_says(&explain(&[node("n"), pod("p", 16001)]), &["It can never fit", "at most 16000 MiB"]);
}

#[test]
fn a_pod_that_fits_shows_each_scorers_share_and_the_node_that_simulate_chooses() {
    let objects = [node("a"), node("b"), running("x", 1000, "b"), pod("p", 1000)];
    let json = |words| serde_json::from_str::<Value>(&berth(words, &objects)).unwrap()["pods"][0].take();
    let (best, placed) = (json("explain --from - -o json")["nodes"][0].take(), json("simulate - -o json"));
    assert_eq!((&best["name"], &best["rank"]), (&placed["node"], &json!(1)));
    let shares = best["scores"].as_object().unwrap().values().map(|share| share.as_f64().unwrap());
    assert!((shares.sum::<f64>() - best["score"].as_f64().unwrap()).abs() < 1e-6, "{best}");
    assert_says(&explain(&objects), &["It fits on 2 of 2 nodes", "SCORER", "NodeResourcesFit", "Sum"]);
}

#[test]
fn a_claim_without_a_class_is_named_with_its_cure() {
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    let volumes = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]});
    let text = explain(&[node("n"), claim, with(pod("p", 1000), "spec", volumes)]);
    assert_says(&text, &["claim data names no StorageClass", "No node can take it until that changes."]);
}

#[test]
fn a_lock_is_shown_with_its_holder_and_age() {
    let locked = annotated(node("n"), "hami.io/mutex.lock", &format!("{},team,slow", ago(7)));
    let text = explain(&[locked, pod("p", 1000)]);
    assert_says(&text, &["unfinished device hand-over", "Locks and hand-overs:", "locked by team/slow for "]);
    assert!(text.contains("for 6m, stuck") || text.contains("for 7m, stuck"), "{text}");
}

#[test]
fn a_name_that_nothing_serves_and_another_schedulers_word_are_pointed_out() {
    let stored = |scheduler: &str| {
        let pod = with(pod("p", 1000), "metadata", json!({"uid": "1", "creationTimestamp": ago(90)}));
        with(pod, "spec", json!({"schedulerName": scheduler}))
    };
    let text = explain(&[node("n"), stored("breth")]);
    assert_says(
        &text,
        &[r#"p: Nothing seems to serve its scheduler name "breth""#, r#"Did you mean "berth"?"#],
    );

    let said =
        json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "No."}]);
    let text = explain(&[node("n"), with(stored("volcano"), "status", json!({"conditions": said}))]);
    assert_says(&text, &["p: It fits on 1 of 1 node", "Its scheduler, volcano, last said: No."]);
}

#[test]
fn a_rolling_update_is_told_of_its_own_old_replica() {
    let replica = |pod, revision: &str| {
        let name = format!("web-{revision}");
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
        with(pod, "metadata", json!({"labels": {"pod-template-hash": revision}, "ownerReferences": [owner]}))
    };
    let text =
        explain(&[node("n"), replica(running("old", 12000, "n"), "1"), replica(pod("new", 12000), "2")]);
    assert_says(&text, &["Its own old replica old is in the way", "maxUnavailable"]);
}

#[test]
fn five_thousand_nodes_fit_on_a_screen() {
    let nodes = (0..5000).map(|at| {
        let taints = json!([{"key": format!("team-{at}"), "effect": "NoSchedule"}]);
        with(node(&format!("n{at}")), "spec", json!({"taints": (at % 2 == 0).then_some(taints)}))
    });
    let text = explain(&nodes.chain([pod("p", 20000)]).collect::<Vec<_>>());
    assert_says(&text, &["0/5000 nodes are available", "2500 node(s) had", "and 2497 more"]);
    assert!(text.lines().count() <= 24 && text.len() < 2000, "{text}");
}

#[test]
fn pods_are_chosen_as_kubectl_chooses_them() {
    let elsewhere = json!({"namespace": "team", "labels": {"app": "b"}});
    let objects =
        [node("n"), pod("alpha", 1), with(pod("beta", 1), "metadata", elsewhere), running("x", 1, "n")];
    for (flags, names) in [
        ("", &["alpha"][..]),
        ("-n team", &["beta"]),
        ("-A", &["alpha", "beta"]),
        ("-A -l app=b", &["beta"]),
        ("-l app", &[]),
        ("x", &["x"]),
    ] {
        let report: Value =
            serde_json::from_str(&berth(&format!("explain --from - -o json {flags}"), &objects)).unwrap();
        let found: Vec<_> = report["pods"].as_array().unwrap().iter().map(|pod| &pod["name"]).collect();
        assert_eq!(found, names, "with {flags:?}");
    }
    for (name, hint) in [("beta", "try -n team"), ("alpah", "did you mean \"alpha\"?")] {
        let output = run(&format!("explain --from - {name}"), &objects);
        let line = format!("error: there is no pod {name:?} in namespace default; {hint}\n");
        assert_eq!((output.status.code(), String::from_utf8(output.stderr).unwrap()), (Some(1), line));
    }
    assert_eq!(run("explain --from - -l =a", &objects).status.code(), Some(2));
}

#[test]
fn a_taint_on_the_only_node_with_cards_is_the_answer_however_the_pod_is_named() {
    let tainted = with(node("gpu"), "spec", json!({"taints": [{"key": "cards", "effect": "NoSchedule"}]}));
    let plain =
        json!({"kind": "Node", "metadata": {"name": "plain"}, "status": {"allocatable": {"cpu": "8"}}});
    for name in ["a", "pod a", "pod/a", "-n other default/a"] {
        let text =
            berth(&format!("explain --from - {name}"), &[tainted.clone(), plain.clone(), pod("a", 1000)]);
        assert!(
            text.lines().next().unwrap().contains("does not tolerate cards") && !text.contains("autoscaler"),
            "{text}"
        );
    }
}

#[test]
fn a_member_that_would_fit_alone_is_told_only_of_its_gang() {
    let labels = json!({"pod-group.scheduling.sigs.k8s.io/name": "job", "pod-group.scheduling.sigs.k8s.io/min-available": "2"});
    let member = |name| with(pod(name, 9000), "metadata", json!({"labels": labels}));
    let text = berth("explain --from - a", &[node("n1"), member("a"), member("b")]);
    assert_says(&text, &["gang job does not fit as a whole", "2 exist and 1 fits", "minimum to 1"]);
    assert!(!text.contains("Best nodes") && !text.contains("Nearest nodes"), "{text}");
}
