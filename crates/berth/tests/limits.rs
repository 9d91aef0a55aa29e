//! Input that is far past a limit of size or depth is refused by name, with little memory.
//!
//! `--nocapture` shows how long each refusal takes.

use std::{fs, path::Path, process::Command, time::Instant};

use serde_json::{Value, json};

/// Half of it goes to the stack on which selectors are parsed, though few of its pages are used.
const MOST_MEMORY_KIB: usize = 512 << 10;
const TOO_DEEP: &str = "nested deeper than the limit of 127 levels";

#[track_caller]
fn assert_refused(folder: &Path, args: &[&str], text: &str) {
    assert_ends(2, folder, args, text);
}

/// Runs `berth` in the folder, with its memory capped. An error must be on standard error, and a report on standard output.
#[track_caller]
fn assert_ends(code: i32, folder: &Path, args: &[&str], text: &str) {
    let (script, started) = (format!(r#"ulimit -d {MOST_MEMORY_KIB} && exec "$0" "$@""#), Instant::now());
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_berth")]).args(args).current_dir(folder);
    let output = command.output().unwrap();
    println!("{:4} ms  {text}", started.elapsed().as_millis());
    let said = String::from_utf8(if code == 0 { output.stdout } else { output.stderr }).unwrap();
    assert_eq!(output.status.code(), Some(code), "{}: {said:.2000}", output.status);
    assert!(said.contains(text), "{text:?} is not in {said:.2000}");
}

fn folder_with(file: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.yaml"), file).unwrap();
    folder
}

fn many(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn stateful_set(name: &str, replicas: usize, claims: usize, image: &str) -> String {
    let template = json!({"spec": {"containers": [{"name": "a", "image": image}]}});
    let spec =
        json!({"replicas": replicas, "template": template, "volumeClaimTemplates": vec![json!({}); claims]});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

#[test]
fn a_file_that_is_too_deep_or_expands_too_far() {
    let levels = (1..30).map(|at| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(10)));
    for (file, text) in [
        (format!("a: {}", "[".repeat(20_000_000)), TOO_DEEP),
        (r#"{"a":"#.repeat(4_000_000), TOO_DEEP),
        ("- ".repeat(10_000_000), TOO_DEEP),
        (
            format!("a: \"b\"#c\nd: {}", "[".repeat(1_000_000)),
            "comments must be separated from other tokens by whitespace at line 1",
        ),
        (
            format!("a0: &a0 x\n{}", String::from_iter(levels)),
            "aliases expand the text past the limit of 32 MiB",
        ),
    ] {
        let folder = folder_with(&file);
        assert_refused(folder.path(), &["simulate", "in.yaml"], text);
        assert_refused(folder.path(), &["run", "--kubeconfig=none", "--config=in.yaml"], text);
    }
}

#[test]
fn files_that_are_too_large_alone_or_together() {
    let folder = tempfile::tempdir().unwrap();
    for (name, gibibytes) in [("a.yaml", 2), ("b.yaml", 2), ("c.yaml", 100)] {
        // A sparse file, which takes no room.
        fs::File::create(folder.path().join(name)).unwrap().set_len(gibibytes << 30).unwrap();
    }
    let refuses = |path, text| assert_refused(folder.path(), &["simulate", path], text);
    refuses("c.yaml", "c.yaml: larger than 4 GiB");
    refuses(".", "b.yaml: larger than 4 GiB together with the files before it");
    // A stream's size is known only once it has been read. This also shows that the cap holds.
    refuses("/dev/zero", "/dev/zero: out of memory");
}

#[test]
fn workloads_that_would_create_too_much() {
    let hundred: String = (0..100).map(|index| stateful_set(&format!("a{index}"), 150_000, 0, "")).collect();
    for (file, text) in [
        (stateful_set("a", 2_000_000_000, 0, ""), "2000000000 pods are more than the limit of 150000"),
        (hundred, "spec: 300000 pods are more than the limit of 150000 for all workloads together"),
        (stateful_set("a", 1000, 1000, ""), "1000000 claims and disks are more than the limit of 600000"),
        (
            stateful_set("a", 100_000, 0, &"a".repeat(20_000)),
            "MiB of pod templates are more than the limit of 1024",
        ),
        (stateful_set(&"a".repeat(254), 1, 0, ""), "metadata.name: longer than the limit of 253 characters"),
        (
            stateful_set(&"a".repeat(1_000_000), 1, 0, ""),
            "metadata.name: longer than the limit of 253 characters",
        ),
    ] {
        assert_refused(folder_with(&file).path(), &["simulate", "in.yaml"], text);
    }
}

/// A node with so many cards and one DRA device, a class, a claim with these requests, and a pod. `spec` replaces parts of the pod's.
fn cluster(cards: usize, requests: &Value, annotations: &Value, spec: Value) -> String {
    let card = |at| json!({"id": format!("GPU-{at}"), "count": 10, "devmem": 16000, "devcore": 100, "type": "T4", "health": true});
    let node = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": "n1", "annotations": {"hami.io/node-nvidia-register": many(cards, card).to_string()}},
        "status": {"capacity": {"pods": "110", "nvidia.com/gpu": (10 * cards).to_string()}},
    });
    let of_dra = |kind, spec| json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "gpu"}, "spec": spec});
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "a", "annotations": annotations},
        "spec": {"schedulerName": "berth", "containers": [container(0)]},
    });
    spec.as_object().into_iter().flatten().for_each(|(key, value)| pod["spec"][key] = value.clone());
    let claim = of_dra("ResourceClaim", json!({"devices": {"requests": requests}}));
    let pool = json!({"name": "n1", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": "a.io", "nodeName": "n1", "pool": pool, "devices": [{"name": "gpu-0"}]});
    [node, of_dra("DeviceClass", json!({})), of_dra("ResourceSlice", slice), claim, pod]
        .map(|it| it.to_string())
        .concat()
}

fn container(at: usize) -> Value {
    json!({"name": format!("c{at}"), "resources": {"limits": {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "1"}}})
}

/// Each is about as large as an API server accepts, or ten times the limit.
#[test]
fn a_pod_a_claim_or_a_registration_with_too_much_in_it() {
    let (none, no_requests) = (json!({}), json!([]));
    let with_spec = |spec| cluster(1, &no_requests, &none, spec);
    let with_annotation =
        |key: &str, value: String| cluster(1, &no_requests, &json!({key: value}), json!({}));
    let with_requests = |requests| {
        cluster(1, &requests, &none, json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}))
    };
    let request = |at, selectors| json!({"name": format!("r{at}"), "exactly": {"deviceClassName": "gpu", "selectors": selectors}});
    let with_selector =
        |text: String| with_requests(json!([request(0, json!([{"cel": {"expression": text}}]))]));
    let term = |at| json!({"topologyKey": format!("k{at}"), "labelSelector": {}});
    let spread =
        |at| json!({"topologyKey": format!("k{at}"), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let values =
        json!([{"key": "a", "operator": "In", "values": many(100_000, |at| format!("v{at}").into())}]);
    let ports = many(20_000, |at| json!({"containerPort": 1, "hostPort": at + 1}));
    for (file, text) in [
        (with_spec(json!({"containers": many(5000, container)})), "it has 5000; the limit is 500"),
        (with_spec(json!({"containers": many(400, container)})), "it has 400; the limit is 128"),
        (
            with_spec(json!({"containers": [{"name": "a", "ports": ports}]})),
            "it has 20000; the limit is 2000",
        ),
        (
            with_spec(json!({"tolerations": many(5000, |at| json!({"key": format!("k{at}")}))})),
            "too many tolerations",
        ),
        (
            with_spec(json!({"affinity": {"podAntiAffinity": {required: many(1000, term)}}})),
            "it has 1000; the limit is 100",
        ),
        (
            with_spec(
                json!({"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": values}]}}}}),
            ),
            "it has 100000; the limit is 10000",
        ),
        (with_spec(json!({"topologySpreadConstraints": many(320, spread)})), "it has 320; the limit is 32"),
        (
            with_annotation("nvidia.com/nouse-gpuuuid", (0..20_000).map(|at| format!("GPU-{at},")).collect()),
            "has more than 1024 entries",
        ),
        (
            with_annotation("nvidia.com/use-gputype", (0..20_000).map(|at| format!("T{at},")).collect()),
            "has more than 64 entries",
        ),
        (with_requests(many(2560, |at| request(at, json!([])))), "it has 2560; the limit is 256"),
        (
            with_selector(format!("{}true{}", "(".repeat(5000), ")".repeat(5000))),
            "nested more than 250 levels deep",
        ),
        (with_selector(format!("{}true", "true && ".repeat(100_000))), "it has 800004; the limit is 20480"),
        (cluster(2560, &no_requests, &none, json!({})), "unreadable NVIDIA registration"),
    ] {
        assert_ends(0, folder_with(&file).path(), &["simulate", "in.yaml"], text);
    }
}
