//! Cases in which a small file or object could take long to read.

use std::{fs, process::Command, thread, time::Instant};

use berth_model::{Kind, Object};
use serde_json::{Map, Value, json};

use super::case::{Case, Input, Run, Scheduler};
use crate::{binary, node, pod};

pub(super) const CASES: &[Case] = &[
    Case { name: "levels of YAML behind quoted brackets", size: 50_000, run: hidden_depth },
    Case { name: "files whose aliases each expand to 20 MB", size: 100, run: aliases },
    Case { name: "workloads of 150,000 replicas in one file", size: 100, run: huge_workloads },
    Case { name: "workloads in a file, with ten running pods each", size: 1000, run: running_workloads },
    Case { name: "digits in a quantity", size: 100_000, run: long_quantity },
    Case {
        name: "containers of a running pod, each with its own resource",
        size: 1000,
        run: many_containers,
    },
    Case {
        name: "resources of a bound pod that none of 5,000 nodes lists",
        size: 1000,
        run: unlisted_resources,
    },
    Case { name: "values in a selector, and nodes", size: 1000, run: long_selector },
];

/// Times `berth simulate` on a folder with one node and these files.
fn simulate(files: impl IntoIterator<Item = String>) -> Run {
    // A case is not async, and its caller's thread may already have a runtime.
    let build = || tokio::runtime::Runtime::new().expect("a runtime").block_on(binary::path());
    let berth = thread::spawn(build).join().expect("berth builds");
    let folder = tempfile::tempdir().expect("a temporary folder");
    for (index, text) in [Value::from(node("n0")).to_string()].into_iter().chain(files).enumerate() {
        fs::write(folder.path().join(format!("{index}.yaml")), text).expect("a file");
    }
    let started = Instant::now();
    let output =
        Command::new(berth).args(["simulate", "."]).current_dir(&folder).output().expect("berth starts");
    let took = started.elapsed();
    let text = String::from_utf8_lossy(if output.status.success() { &output.stdout } else { &output.stderr });
    Run { took, outcome: format!("{:.100}", text.lines().last().unwrap_or_default()) }
}

/// Times decoding a pod, and gives the number of resources that it requests.
fn decode(pod: &Value) -> Run {
    let (json, started) = (pod.to_string(), Instant::now());
    let Object::Pod(pod) = Object::from_json(Kind::POD, &json) else { unreachable!("the kind is Pod") };
    Run {
        took: started.elapsed(),
        outcome: format!("read, with {} requests", pod.spec.requests.amounts().count()),
    }
}

/// An object of a kind that Berth skips after parsing it.
fn custom_object(yaml: &str) -> String {
    format!("apiVersion: example.com/v1\nkind: Example\n{yaml}\n")
}

/// In the like input, the same strings are in one flat list.
fn hidden_depth(size: usize, input: Input) -> Run {
    let list = match input {
        Input::Costly => r#"["]","#.repeat(size) + &"]".repeat(size),
        Input::Like => format!("[{}]", r#""]",  "#.repeat(size)),
    };
    simulate([custom_object(&format!("list: {list}"))])
}

/// In the like input, plain words take the place of the aliases.
fn aliases(size: usize, input: Input) -> Run {
    let item = if input == Input::Costly { "*a," } else { "aa," };
    simulate(vec![custom_object(&format!("a: &a {}\nb: [{}]", "x".repeat(10_000), item.repeat(2000))); size])
}

fn deployment(index: usize, replicas: usize) -> String {
    let labels = json!({"app": format!("app-{index}")});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app"}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": labels["app"]}, "spec": spec})
        .to_string()
}

/// In the like input, each workload has one replica.
fn huge_workloads(size: usize, input: Input) -> Run {
    let replicas = if input == Input::Costly { 150_000 } else { 1 };
    simulate([(0..size).map(|index| deployment(index, replicas)).collect()])
}

/// The like input has the pods without their workloads.
fn running_workloads(size: usize, input: Input) -> Run {
    let running = |index: usize| {
        let app = format!("app-{}", index / 10);
        let owner = json!({"kind": "ReplicaSet", "name": app, "controller": true});
        let metadata = json!({"labels": {"app": app}, "ownerReferences": [owner]});
        Value::from(pod(&format!("p{index}")).on("n0").with(json!({"metadata": metadata}))).to_string()
    };
    let workloads = (0..if input == Input::Costly { size } else { 0 }).map(|index| deployment(index, 10));
    simulate([workloads.chain((0..10 * size).map(running)).collect()])
}

/// In the like input, as many digits are in quantities of 19 digits each.
fn long_quantity(size: usize, input: Input) -> Run {
    let digits = if input == Input::Costly { size } else { 19 };
    let request = |index| (format!("example.com/r{index}"), json!("9".repeat(digits) + "Ei"));
    let requests: Map<_, _> = (0..size.div_ceil(digits)).map(request).collect();
    decode(&json!({"spec": {"containers": [{"resources": {"requests": requests}}]}}))
}

/// In the like input, all containers ask for the same resource.
fn many_containers(size: usize, input: Input) -> Run {
    let container = |index: usize| {
        let resource = format!("example.com/r{}", if input == Input::Costly { index } else { 0 });
        json!({"name": format!("c{index}"), "resources": {"requests": {resource: "1"}}})
    };
    let containers: Vec<_> = (0..size).map(container).collect();
    decode(&json!({"spec": {"containers": containers}, "status": {"containerStatuses": containers}}))
}

/// The pod is on the last node. In the like input, that is the only node.
fn unlisted_resources(size: usize, input: Input) -> Run {
    let first = if input == Input::Costly { 0 } else { 4999 };
    let mut scheduler = Scheduler::with((first..5000).map(|index| node(&format!("n{index}")).into()));
    let request = |index| (format!("example.com/r{index}"), json!("1"));
    let containers =
        json!([{"name": "app", "resources": {"requests": (0..size).map(request).collect::<Map<_, _>>()}}]);
    scheduler.create([pod("a")
        .scheduler("other")
        .on("n4999")
        .with(json!({"spec": {"containers": containers}}))
        .into()])
}

/// The selector excludes names that no node has. In the like input, it excludes one.
fn long_selector(size: usize, input: Input) -> Run {
    let labelled = |index| {
        node(&format!("n{index}")).with(json!({"metadata": {"labels": {"slot": format!("a{index}")}}}))
    };
    let values: Vec<_> =
        (0..if input == Input::Costly { size } else { 1 }).map(|index| format!("b{index}")).collect();
    let terms = json!([{"matchExpressions": [{"key": "slot", "operator": "NotIn", "values": values}]}]);
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let mut scheduler = Scheduler::with((0..size).map(|index| labelled(index).into()));
    scheduler.create([pod("a").with(json!({"spec": {"affinity": affinity}})).into()])
}
