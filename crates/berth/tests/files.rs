//! The binary, on files as people write, save and mistype them. No cluster is involved.

use std::{
    fs,
    io::Write,
    path::Path,
    process::{Command, Output, Stdio},
};

use serde_json::{Value, json};

const CLUSTER: &str = "\
apiVersion: v1
kind: Node
metadata: {name: n1}
status:
  capacity: {cpu: 2, memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          resources: {limits: {cpu: 1}}
";

const HEAD: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

/// Runs in a folder that holds `files`, with `CLUSTER` on standard input.
fn berth(args: &[&str], files: &[(&str, &[u8])]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command
        .args(args)
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that reads no input may have ended already.
    _ = child.stdin.take().unwrap().write_all(CLUSTER.as_bytes());
    child.wait_with_output().unwrap()
}

#[track_caller]
fn pods(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["pods"].take()
}

fn simulate(contents: &[u8]) -> Output {
    berth(&["simulate", "-o", "json", "in.yaml"], &[("in.yaml", contents)])
}

#[track_caller]
fn assert_refused(output: &Output, text: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && stderr.contains(text), "{}: {stderr}", output.status);
}

#[test]
fn a_manifest_that_no_server_has_defaulted_is_placed_as_its_pods() {
    let message = "0/1 nodes are available: The pod needs 1 cpu; the most free is 0 (nearest: n1). All nodes: 1 Insufficient cpu.";
    let pod = |name, node: Value, message: Value| json!({"namespace": "default", "name": name, "node": node, "annotations": {}, "message": message});
    let expected = json!([
        pod("web-0", json!("n1"), Value::Null),
        pod("web-1", json!("n1"), Value::Null),
        pod("web-2", Value::Null, json!(message)),
    ]);
    assert_eq!(pods(&berth(&["simulate", "-o", "json", "-"], &[])), expected);
}

#[test]
fn however_a_file_is_saved_it_reads_like_a_clean_one() {
    let utf16 =
        |encode: fn(u16) -> [u8; 2]| format!("\u{feff}{CLUSTER}").encode_utf16().flat_map(encode).collect();
    let documents = berth_model::yaml::documents(CLUSTER).unwrap();
    let anchored = CLUSTER.replace("{matchLabels: {app: web}}", "{matchLabels: &app {app: web}}");
    let variants: [Vec<u8>; 8] = [
        format!("\u{feff}{CLUSTER}").into(),
        CLUSTER.replace('\n', "\r\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("# made by hand\n---\n---\n{CLUSTER}---\n# the end").into(),
        anchored.replace("{labels: {app: web}}", "{labels: {<<: *app}}").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": documents}).to_string().into(),
        format!("{}\n{}", documents[0], documents[1]).into(),
    ];
    let clean = pods(&simulate(CLUSTER.as_bytes()));
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(pods(&simulate(variant)), clean, "variant {index}");
    }

    let (node, deployment) = CLUSTER.split_once("---").unwrap();
    let skipped = ["all/README.md", "all/kustomization.yaml", "all/.git/a.json", "all/apps/.web.yaml"];
    let mut files = vec![("all/node.yml", node.as_bytes()), ("all/apps/web.YAML", deployment.as_bytes())];
    files.extend(skipped.map(|name| (name, &b"not: [yaml"[..])));
    assert_eq!(pods(&berth(&["simulate", "-o", "json", "all"], &files)), clean);
}

#[test]
fn a_slip_in_a_manifest_is_refused_with_its_file_line_and_cause() {
    for (from, to, text) in [
        (
            "limits:",
            "limit:",
            "in.yaml:18: spec.template.spec.containers[0].resources.limit: unknown key \"limit\"; did you mean \"limits\"?",
        ),
        ("4Gi", "4GB", "in.yaml:5: status.capacity.memory"),
        ("kind: Node", "kind: Nod", "in.yaml:2: kind: unknown kind \"Nod\"; did you mean \"Node\"?"),
        ("  replicas", "\treplicas", "(line 11 is indented with a tab; use spaces)"),
        ("kind: Node", "kind:\u{a0}Node", "(line 2 has a no-break space"),
        ("replicas: 3", "replicas: [3", "in.yaml: did not find expected ',' or ']' at line"),
    ] {
        assert_refused(&simulate(CLUSTER.replace(from, to).as_bytes()), text);
    }
    assert_refused(&simulate(b""), "in.yaml: the file is empty");
    assert_refused(
        &berth(&["simulate", "-", "empty.yaml"], &[("empty.yaml", b"")]),
        "empty.yaml: the file is empty",
    );
    assert_refused(&simulate(b"kind: Secret"), "in.yaml: found no nodes, pods or workloads");
    assert_refused(&simulate(b"kind: Pod\n# caf\xe9"), "in.yaml: line 2 is not UTF-8");
    assert_refused(&simulate(b"\xff\xfea\0\n\0b"), "in.yaml: line 2 is not UTF-16LE");
    assert_refused(&berth(&["simulate", "absent.yaml"], &[]), "absent.yaml: No such file");
}

#[test]
fn what_kubectl_applies_to_some_supported_release_is_read() {
    let clean = pods(&simulate(CLUSTER.as_bytes()));
    let with_volume = |volume| {
        CLUSTER.replace("      containers:", &format!("      volumes: [{volume}]\n      containers:"))
    };
    for file in [
        format!("{CLUSTER}---\napiVersion: policy/v1beta1\nkind: PodDisruptionBudget\nmetadata: {{name: a}}"),
        format!(
            "{CLUSTER}---\napiVersion: storage.k8s.io/v1beta1\nkind: StorageClass\nmetadata: {{name: a}}"
        ),
        with_volume("{name: a, secret: {secretName: a, defaultMode: 0400}}"),
        CLUSTER.replace("{name: web}", "{name: web, clusterName: ''}"),
        CLUSTER.replace("replicas: 3", "replicas: 3.0"),
    ] {
        assert_eq!(pods(&simulate(file.as_bytes())), clean, "{file}");
    }
}

#[test]
fn a_repeated_key_is_a_warning_in_a_manifest_and_an_error_in_the_configuration() {
    let output = simulate(CLUSTER.replace("  replicas: 3", "  replicas: 1\n  replicas: 3").as_bytes());
    assert_eq!(pods(&output), pods(&simulate(CLUSTER.as_bytes())));
    let warning =
        "warning: in.yaml:11: spec.replicas: duplicate entry with key \"replicas\"; the last one counts\n";
    assert_eq!(String::from_utf8_lossy(&output.stderr), warning);

    let config = format!("{HEAD}profiles: []\nprofiles: []");
    let output = berth(&["simulate", "--config=c.yaml", "-"], &[("c.yaml", config.as_bytes())]);
    assert_refused(&output, "c.yaml:3: profiles: duplicate entry");
}

#[test]
fn a_workload_that_is_replaced_does_not_count_towards_the_limits() {
    let [many, few] = ["replicas: 150000", "replicas: 1"].map(|count| CLUSTER.replace("replicas: 3", count));
    let files = [many, few.clone(), few.replace("web", "other")].join("---\n");
    assert_eq!(pods(&simulate(files.as_bytes())).as_array().unwrap().len(), 2);
}

#[test]
fn a_workload_gets_only_the_replicas_that_it_lacks() {
    let pod = |name, labels, kind| {
        format!(
            "---\n{{apiVersion: v1, kind: Pod, spec: {{nodeName: n1}}, metadata: {{name: {name}, labels: {labels}, \
             ownerReferences: [{{kind: {kind}, name: web, controller: true}}]}}}}\n"
        )
    };
    let others =
        [pod("a", "{app: web}", "Deployment"), pod("b", "{app: web}", "ReplicaSet"), pod("c", "{}", "Job")];
    for selector in ["{matchLabels: {app: web}}", "{matchExpressions: [{key: app, operator: Exists}]}"] {
        let file = CLUSTER.replace("{matchLabels: {app: web}}", selector) + &others.concat();
        assert_eq!(pods(&simulate(file.as_bytes())).as_array().unwrap().len(), 1, "{selector}");
    }
}

#[test]
fn what_is_skipped_or_unguarded_gets_a_warning() {
    let job =
        "{apiVersion: kubeflow.org/v1, kind: Notebook, metadata: {name: a}, spec: {a: {containers: []}}}";
    let unguarded = format!("{HEAD}profiles: [{{plugins: {{filter: {{disabled: [{{name: '*'}}]}}}}}}]");
    for (flag, file, warning) in [
        ("--", job, "skipped Notebook a: give its pods"),
        ("--", HEAD, "skipped a KubeSchedulerConfiguration: pass it with --config"),
        ("--config", &unguarded, "the filter NodeResourcesFit is off"),
    ] {
        let output = berth(&["simulate", "-", flag, "f.yaml"], &[("f.yaml", file.as_bytes())]);
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stderr).contains(warning),
            "{output:?}"
        );
    }
}

#[test]
fn a_slip_in_the_configuration_is_refused_with_its_file_line_and_cause() {
    for (body, text) in [
        ("profile: []", "c.yaml:3: profile: unknown key \"profile\"; did you mean \"profiles\"?"),
        (
            "profiles:\n- plugins:\n    score:\n      disabled:\n      - name: ImageLocalty",
            "c.yaml:7: profiles[0].plugins.score.disabled[0].name: unknown plugin \"ImageLocalty\"; did you mean \"ImageLocality\"?",
        ),
        (
            "profiles:\n- pluginConfig:\n  - name: HAMi\n    args: {cardPolicy: tight}",
            "c.yaml:6: profiles[0].pluginConfig[0].args.cardPolicy",
        ),
        ("profiles: [{}, {schedulerName: berth}]", "there is already a profile named \"berth\""),
    ] {
        let config = format!("{HEAD}{body}");
        assert_refused(&berth(&["simulate", "--config=c.yaml", "-"], &[("c.yaml", config.as_bytes())]), text);
    }
}

#[test]
fn every_version_of_the_configuration_loads_and_a_key_without_meaning_is_one_warning() {
    for version in ["v1beta1", "v1beta2", "v1beta3", "v1"] {
        let config = format!("{}parallelism: 16\n", HEAD.replace("/v1", &format!("/{version}")));
        let output =
            berth(&["simulate", "-o", "json", "--config=c.yaml", "-"], &[("c.yaml", config.as_bytes())]);
        assert_eq!(pods(&output)[0]["node"], "n1");
        let warning = "warning: c.yaml:3: parallelism: ignored: one thread makes every decision\n";
        assert_eq!(String::from_utf8_lossy(&output.stderr), warning);
    }
}

#[test]
fn every_example_configuration_loads() {
    fn examples(folder: &Path) -> Vec<String> {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let is_example =
            |path: &Path| fs::read_to_string(path).unwrap().contains("kind: KubeSchedulerConfiguration");
        paths
            .flat_map(|path| match path.is_dir() {
                true => examples(&path),
                false => Vec::from_iter(is_example(&path).then(|| path.display().to_string())),
            })
            .collect()
    }
    let examples = examples(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config"));
    assert!(examples.len() >= 5, "{examples:?}");
    for example in examples {
        assert_eq!(
            pods(&berth(&["simulate", "-o", "json", "--config", &example, "-"], &[]))[0]["node"],
            "n1"
        );
    }
}

#[test]
fn run_refuses_the_default_schedulers_name_and_a_broken_kubeconfig() {
    let run = |name| {
        berth(
            &["run", "--listen=127.0.0.1:0", "--kubeconfig=k.yaml", name],
            &[("k.yaml", b"users: [{token: hush")],
        )
    };
    assert_refused(&run("--scheduler-name=default-scheduler"), "--allow-default-scheduler");
    let broken = run("--scheduler-name=berth");
    assert_refused(&broken, "k.yaml: ");
    assert!(!String::from_utf8_lossy(&broken.stderr).contains("hush"));
}
