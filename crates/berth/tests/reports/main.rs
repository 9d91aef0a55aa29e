//! What `explain`, `top` and `simulate` tell a person about a cluster in a file.

mod explain;
mod manual;
mod planning;
mod predictions;
mod promises;
mod terminal;
mod top;

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const EXAMPLE: &str = "config/example/cluster.yaml";

/// Runs in the repository's root. The words are split at spaces.
fn command(program: &str, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace()).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// With `objects` on standard input.
fn run(words: &str, objects: &[Value]) -> Output {
    run_on(words, &json!(objects).to_string())
}

fn run_on(words: &str, input: &str) -> Output {
    let mut child = command(BERTH, words).spawn().unwrap();
    // A command that reads no input may have ended already.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

#[track_caller]
fn berth(words: &str, objects: &[Value]) -> String {
    let output = run(words, objects);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing or too early in:\n{text}")).1;
    }
}

fn ago(minutes: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(minutes))
}

/// Has 8 CPUs and one card of 16000 MiB, whose id is the node's name.
fn node(name: &str) -> Value {
    let cards =
        json!([{"id": name, "count": 10, "devmem": 16000, "devcore": 100, "type": "T4", "health": true}]);
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "annotations": {"hami.io/node-nvidia-register": cards.to_string()}},
        "status": {"allocatable": {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "10"}},
    })
}

fn pod(name: &str, memory: u32) -> Value {
    let limits = json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": memory.to_string()});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {"schedulerName": "berth", "containers": [{"name": "a", "resources": {"limits": limits}}]},
    })
}

fn running(name: &str, memory: u32, node: &str) -> Value {
    let record = json!({"hami.io/vgpu-devices-allocated": format!("{node},NVIDIA,{memory},0:;")});
    let pod = with(pod(name, memory), "metadata", json!({"annotations": record}));
    with(with(pod, "spec", json!({"nodeName": node})), "status", json!({"phase": "Running"}))
}

/// Sets some keys of one part of an object.
fn with(mut object: Value, part: &str, keys: Value) -> Value {
    keys.as_object().unwrap().iter().for_each(|(key, value)| object[part][key] = value.clone());
    object
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

#[test]
fn a_simulation_ends_with_what_a_new_node_would_take() {
    let summary =
        |files: &str| berth(&format!("simulate {EXAMPLE} {files} config/example/workers.yaml"), &[]);
    assert_says(&summary(""), &["Deployment default/worker   1/8", "1 of 9 pods placed.\n"]);
    assert_says(
        &summary("config/example/new-node.yaml"),
        &["As above.", "Deployment default/worker   6/8      gpu-1, gpu-3", "7 of 9 pods placed.\n"],
    );
}

#[test]
fn a_simulation_keeps_a_nominated_pods_room_for_it() {
    let nominee = with(pod("nominee", 16000), "status", json!({"nominatedNodeName": "n1"}));
    let output = berth("simulate -", &[node("n1"), pod("earlier", 16000), nominee]);
    assert_says(&output, &["earlier", "<none>", "room kept for a preempting pod", "nominee", "n1"]);
}

#[test]
fn a_simulation_places_a_started_gangs_replacement_before_an_earlier_pod() {
    let labels = json!({"pod-group.scheduling.sigs.k8s.io/name": "job", "pod-group.scheduling.sigs.k8s.io/min-available": "2"});
    let member = |pod| with(pod, "metadata", json!({"labels": labels}));
    let pods = [member(running("first", 16000, "n1")), pod("lone", 16000), member(pod("replacement", 16000))];
    let output = berth("simulate -", &[&[node("n1"), node("n2")], &pods[..]].concat());
    assert_says(&output, &["replacement   n2", "lone          <none>"]);
}

#[test]
fn a_verdict_without_the_outside_servers_says_so() {
    for (config, server) in [("advisor", "(advisor http"), ("extender", "(extender 1)")] {
        for words in ["simulate", "explain --from"] {
            let output = run(&format!("{words} {EXAMPLE} --config config/{config}.yaml"), &[]);
            assert!(output.status.success());
            assert_says(&String::from_utf8_lossy(&output.stderr), &["not consulted", server]);
        }
    }
    assert_eq!(run(&format!("simulate {EXAMPLE}"), &[]).stderr, b"");
}
