//! `simulate --evict`, `--drain` and `--fill`.

use std::io::Write;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{annotated, assert_says, berth, node, pod, run, running, with};

fn yaml(text: &str) -> Vec<Value> {
    berth_model::yaml::documents(text).unwrap()
}

fn file(content: &Value) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    write!(file, "{content}").unwrap();
    file
}

#[track_caller]
fn simulate(flags: &str, objects: &[Value]) -> Value {
    serde_json::from_str(&berth(&format!("simulate - -o json {flags}"), objects)).unwrap()
}

/// The values of these keys, for each item of a list.
fn columns(list: &Value, keys: &str) -> String {
    let row =
        |item: &Value| Vec::from_iter(keys.split(' ').map(|key| item[key].as_str().unwrap_or("-"))).join(" ");
    Vec::from_iter(list.as_array().unwrap().iter().map(row)).join(", ")
}

fn owned(pod: Value, kind: &str) -> Value {
    let owner = json!([{"kind": kind, "name": "web", "controller": true}]);
    with(pod, "metadata", json!({"ownerReferences": owner, "labels": {"app": "web"}}))
}

fn replica(name: &str, memory: u32, node: &str) -> Value {
    owned(running(name, memory, node), "ReplicaSet")
}

fn ranked(pod: Value, priority: i32) -> Value {
    with(pod, "spec", json!({"priority": priority}))
}

fn member(pod: Value, minimum: u32) -> Value {
    let labels = json!({
        "pod-group.scheduling.sigs.k8s.io/name": "job",
        "pod-group.scheduling.sigs.k8s.io/min-available": minimum.to_string(),
    });
    with(pod, "metadata", json!({"labels": labels}))
}

fn configured(plugin: &str, args: Value) -> NamedTempFile {
    file(&json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": plugin, "args": args}]}],
    }))
}

#[test]
fn a_victim_with_a_controller_is_placed_again_and_may_evict_in_turn() {
    let pinned = with(ranked(pod("urgent", 16000), 100), "spec", json!({"nodeSelector": {"a": "b"}}));
    let labelled = with(node("n1"), "metadata", json!({"labels": {"a": "b"}}));
    let objects =
        [labelled, node("n2"), ranked(replica("web", 9000, "n1"), 10), running("bare", 9000, "n2"), pinned];
    let report = simulate("--evict", &objects);
    assert_eq!(
        columns(&report["evictions"], "name node cause for"),
        "web n1 priority default/urgent, bare n2 priority default/web"
    );
    assert_eq!(columns(&report["pods"], "name node"), "urgent n1, web n2");
    assert_eq!(report["pods"][1]["annotations"]["hami.io/vgpu-devices-allocated"], "n2,NVIDIA,9000,0:;");

    assert_eq!(columns(&simulate("", &objects)["pods"], "name node"), "urgent -");
    let config = configured("DefaultPreemption", json!({"reportOnly": true}));
    let report = simulate(&format!("--evict --config {}", config.path().display()), &objects);
    assert_eq!(report["evictions"], json!([]));
    assert_says(&columns(&report["pods"], "message"), &["set to report only"]);
}

#[test]
fn a_gang_evicts_for_all_its_members_or_for_none() {
    let cluster = [node("n1"), node("n2"), replica("a", 9000, "n1"), replica("b", 9000, "n2")];
    for (size, evictions, pods) in [(2, 2, 4), (3, 0, 3)] {
        let gang = (0..size).map(|rank| member(ranked(pod(&format!("job-{rank}"), 16000), 100), size));
        let report = simulate("--evict", &Vec::from_iter(cluster.iter().cloned().chain(gang)));
        assert_eq!(report["evictions"].as_array().unwrap().len(), evictions);
        assert_eq!(report["pods"].as_array().unwrap().len(), pods);
        assert_eq!(columns(&report["pods"], "node").matches('n').count(), evictions);
    }
}

#[test]
fn a_refused_pod_gets_the_room_that_a_later_eviction_leaves_over() {
    let patient = with(ranked(pod("patient", 5000), 200), "spec", json!({"preemptionPolicy": "Never"}));
    let objects = [node("n1"), running("large", 16000, "n1"), patient, ranked(pod("urgent", 5000), 100)];
    assert_eq!(columns(&simulate("--evict", &objects)["pods"], "name node"), "patient n1, urgent n1");
}

#[test]
fn pods_move_if_that_is_configured_and_the_hours_allowance_lasts() {
    let objects =
        [node("n1"), node("n2"), replica("a", 4000, "n1"), replica("b", 4000, "n2"), pod("whole", 16000)];
    assert_eq!(simulate("--evict", &objects)["evictions"], json!([]));
    let mut objects = objects.to_vec();
    objects.extend([node("n3"), replica("c", 4000, "n3"), pod("second", 16000)]);
    let config = configured("Defragment", json!({"maxMovesPerHour": 1}));
    let report = simulate(&format!("--evict --config {}", config.path().display()), &objects);
    assert_eq!(columns(&report["evictions"], "cause for"), "move default/whole");
    let (moved, pods) = (&report["evictions"][0], report["pods"].as_array().unwrap());
    let node_of = |name: &Value| &pods.iter().find(|pod| pod["name"] == *name).unwrap()["node"];
    assert_eq!(*node_of(&json!("whole")), moved["node"]);
    assert!(node_of(&moved["name"]).is_string() && *node_of(&moved["name"]) != moved["node"]);
    assert_says(&columns(&report["pods"], "message"), &["would exceed maxMovesPerHour"]);
}

#[test]
fn a_drain_leaves_the_nodes_own_pods_and_names_what_would_be_lost() {
    let scratch = json!({"volumes": [{"name": "a", "emptyDir": {}}]});
    let report = simulate(
        "--drain n1 --drain node/n2 --drain n1",
        &[
            node("n1"),
            node("n2"),
            node("n3"),
            owned(running("daemon", 1000, "n1"), "DaemonSet"),
            annotated(running("static", 1000, "n1"), "kubernetes.io/config.mirror", "a"),
            with(running("done", 1000, "n1"), "status", json!({"phase": "Succeeded"})),
            running("bare", 1000, "n1"),
            with(replica("a", 9000, "n1"), "spec", scratch),
            member(replica("job-0", 9000, "n2"), 2),
            member(replica("job-1", 1000, "n3"), 2),
        ],
    );
    assert_eq!(
        columns(&report["evictions"], "name node cause for"),
        "a n1 drain -, bare n1 drain -, job-0 n2 drain -"
    );
    assert_eq!(columns(&report["pods"], "name node"), "job-0 n3, a -");
    let drain = &report["drain"];
    assert_eq!(
        drain["message"],
        "Draining n1, n2 would evict 3 pods: 1 placed again, 1 left Pending, 1 not recreated."
    );
    assert_says(
        &columns(&drain["findings"], "kind message"),
        &[
            "gang Gang default/job would break: it needs 2 members, and 1 would stay",
            "noController",
            "default/bare",
            "localData",
            "default/a",
        ],
    );
    assert_eq!(drain["safe"], false);
}

#[test]
fn a_drain_is_safe_only_if_its_pods_run_elsewhere() {
    let safe = |pod: Value, others: &[Value]| {
        simulate("--drain n1", &[&[node("n1"), pod], others].concat())["drain"]["safe"] == true
    };
    assert!(safe(replica("a", 1000, "n1"), &[node("n2")]));
    assert!(!safe(replica("a", 1000, "n1"), &[]));
    assert!(!safe(
        with(replica("a", 1000, "n1"), "spec", json!({"tolerations": [{"operator": "Exists"}]})),
        &[]
    ));
    let spare = ["b", "c"].map(|name| member(replica(name, 1000, "n2"), 2));
    assert!(safe(member(replica("a", 1000, "n1"), 2), &[&[node("n2")], &spare[..]].concat()));

    let output = run("simulate - --drain gpu-11", &[node("gpu-1")]);
    assert_eq!(output.status.code(), Some(2));
    assert_says(
        &String::from_utf8_lossy(&output.stderr),
        &[r#"unknown node "gpu-11"; did you mean "gpu-1"?"#],
    );
}

#[test]
fn a_budget_stalls_a_drain_only_if_it_cannot_recover() {
    let budget = |name: &str, spec: Value, status: Value| {
        let selector = json!({"selector": {"matchLabels": {"app": "web"}}});
        let budget =
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}});
        with(with(with(budget, "spec", selector), "spec", spec), "status", status)
    };
    let allowing = |count: u32| {
        let status =
            json!({"disruptionsAllowed": count, "currentHealthy": 3, "desiredHealthy": 3, "expectedPods": 3});
        budget("web", json!({}), status)
    };
    let written = |spec| budget("web", spec, json!({}));
    let (ready, unready) = (json!({}), json!({"conditions": [{"type": "Ready", "status": "False"}]}));
    // Three pods of 5000 MiB leave, for a node on which this much is taken.
    for (budgets, taken, status, expected) in [
        (vec![allowing(0)], 1000, &ready, "it allows no disruption"),
        (vec![allowing(0)], 1000, &unready, ""),
        (vec![allowing(0)], 1000, &json!({"phase": "Pending"}), ""),
        (vec![allowing(1)], 1000, &ready, ""),
        (vec![allowing(1)], 6000, &ready, ""),
        (vec![allowing(1)], 11000, &ready, "it allows 1 disruption, and 2 of its pods would not run again"),
        (vec![written(json!({"minAvailable": "70%"}))], 1000, &ready, "it allows no disruption"),
        (vec![written(json!({"maxUnavailable": "10%"}))], 1000, &ready, ""),
        (vec![written(json!({"minAvailable": 1}))], 1000, &unready, "it allows no disruption"),
        (vec![allowing(3), budget("other", json!({}), json!({}))], 1000, &ready, "more than one"),
    ] {
        let pods = ["a", "b", "c"].map(|name| with(replica(name, 5000, "n1"), "status", status.clone()));
        let objects =
            [&[node("n1"), node("n2"), running("other", taken, "n2")], &pods[..], &budgets].concat();
        let findings = columns(&simulate("--drain n1", &objects)["drain"]["findings"], "message");
        assert!(
            findings.contains(expected) && findings.is_empty() == expected.is_empty(),
            "{budgets:?}: {findings}"
        );
    }
}

#[test]
fn a_replacement_is_tied_by_its_lasting_volume_and_not_by_claims_of_its_own() {
    let objects = |volume: &str| {
        yaml(&format!(
            r#"
- {{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: local}}, provisioner: a, volumeBindingMode: WaitForFirstConsumer}}
- {{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {{name: gpu}}, spec: {{}}}}
- {{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {{name: n1}},
   spec: {{driver: a.io, nodeName: n1, pool: {{name: n1, generation: 1, resourceSliceCount: 1}}, devices: [{{name: d}}]}}}}
- {{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {{name: n2}},
   spec: {{driver: a.io, nodeName: n2, pool: {{name: n2, generation: 1, resourceSliceCount: 1}}, devices: [{{name: d}}]}}}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {{name: a-gpu, uid: c, ownerReferences: [{{uid: a, controller: true}}]}}
  spec: {{devices: {{requests: [{{name: r, exactly: {{deviceClassName: gpu}}}}]}}}}
  status:
    reservedFor: [{{resource: pods, name: a, uid: a}}]
    allocation:
      devices: {{results: [{{request: r, driver: a.io, pool: n1, device: d}}]}}
      nodeSelector: &n1 {{nodeSelectorTerms: [{{matchExpressions: [{{key: host, operator: In, values: [n1]}}]}}]}}
- {{apiVersion: v1, kind: PersistentVolume, metadata: {{name: pv, uid: pv}},
   spec: {{storageClassName: local, claimRef: {{namespace: default, name: a-data, uid: d}}, nodeAffinity: {{required: *n1}}}}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {{name: a-data, uid: d, annotations: {{pv.kubernetes.io/bind-completed: "yes"}}, ownerReferences: [{{uid: a, controller: true}}]}}
  spec: {{storageClassName: local, volumeName: pv}}
  status: {{phase: Bound}}
- apiVersion: v1
  kind: Pod
  metadata: {{name: a, uid: a, ownerReferences: [{{kind: ReplicaSet, name: web, controller: true}}]}}
  spec: {{nodeName: n1, containers: [{{name: a}}], volumes: [{{name: data, {volume}}}], resourceClaims: [{{name: gpu}}]}}
  status: {{phase: Running, resourceClaimStatuses: [{{name: gpu, resourceClaimName: a-gpu}}]}}
"#
        ))
    };
    let nodes = ["n1", "n2"].map(|name| with(node(name), "metadata", json!({"labels": {"host": name}})));
    let replacement =
        |volume| simulate("--drain n1", &[&nodes[..], &objects(volume)].concat())["pods"][0].take();
    assert_eq!(replacement("ephemeral: {}")["claims"], json!({"a-gpu": ["a.io/n2/d"]}));
    assert_says(
        replacement("persistentVolumeClaim: {claimName: a-data}")["message"].as_str().unwrap(),
        &["a-data"],
    );
}

#[track_caller]
fn fill(original: &Value, flags: &str, objects: &[Value]) -> Value {
    let original = file(original);
    simulate(&format!("--fill {} {flags}", original.path().display()), objects)
}

fn deployment(replicas: u32, template: &Value) -> Value {
    let mut template = json!({"metadata": template["metadata"], "spec": template["spec"]});
    template["metadata"]["labels"]["app"] = "web".into();
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
}

#[test]
fn a_copy_is_a_pod_a_replica_a_group_or_a_whole_gang() {
    let grouped =
        |name| with(pod(name, 3000), "metadata", json!({"labels": {"scheduling.x-k8s.io/pod-group": "job"}}));
    let group = yaml(
        "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: job}, spec: {minMember: 2}}",
    );
    let groups = json!({
        "apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": {"name": "a"},
        "spec": {"replicas": 5, "leaderWorkerTemplate": {"size": 3, "workerTemplate": {"spec": pod("", 3000)["spec"]}}},
    });
    // Seven pods of 3000 MiB fit beside the replica that runs and the pod that waits.
    let cluster = [node("n1"), node("n2"), replica("web", 3000, "n1"), pod("waiting", 6000)];
    for (original, copies, pods, refusal) in [
        (pod("a", 3000), 7, 7, "The pod needs 3000 MiB"),
        (replica("web", 3000, "n1"), 7, 7, "The pod needs 3000 MiB"),
        (deployment(0, &pod("", 3000)), 7, 7, "The pod needs 3000 MiB"),
        (deployment(4, &pod("", 3000)), 7, 7, "The pod needs 3000 MiB"),
        (deployment(4, &member(pod("", 3000), 4)), 1, 4, "job-copy-2"),
        (json!([group, grouped("a"), grouped("b")]), 3, 6, "job-copy-4"),
        (groups, 2, 6, "The pod needs 3000 MiB"),
        (pod("a", 17000), 0, 0, "The pod needs 17000 MiB"),
    ] {
        let report = fill(&original, "", &cluster);
        let placed: u64 =
            report["fill"]["nodes"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
        assert_eq!((&report["fill"]["copies"], placed), (&json!(copies), pods), "{original}: {report}");
        assert_says(report["fill"]["message"].as_str().unwrap(), &["0/2 nodes are available", refusal]);
        assert_eq!(columns(&report["pods"], "name"), "waiting");
    }
}

#[test]
fn copies_get_claims_of_their_own_and_are_charged_to_quotas() {
    let spec = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}], "containers": [{"name": "a"}]});
    let report = fill(&with(pod("a", 0), "spec", spec), "config/example/dra.yaml", &[node("n1")]);
    assert_eq!(report["fill"]["copies"], 1, "{report}");

    let quota = yaml(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: 5}}, status: {used: {pods: 1}}}",
    );
    let report = fill(&pod("a", 1000), "", &[node("n1"), quota[0].clone(), pod("new", 1000)]);
    assert_eq!(report["fill"]["copies"], 3);
    assert_says(report["fill"]["message"].as_str().unwrap(), &["ResourceQuota few caps pods at 5"]);
}

#[test]
fn copies_evict_only_when_asked_to() {
    let cluster = [node("n1"), replica("web", 8000, "n1")];
    for (flags, copies, pods) in [("", 1, ""), ("--evict", 2, "web -")] {
        let report = fill(&ranked(pod("a", 8000), 100), flags, &cluster);
        assert_eq!(
            (&report["fill"]["copies"], &*columns(&report["pods"], "name node")),
            (&json!(copies), pods)
        );
    }
}

#[test]
fn copies_of_a_pod_that_asks_for_nothing_end() {
    let empty = with(pod("a", 0), "spec", json!({"containers": [{"name": "a"}]}));
    assert_eq!(fill(&empty, "", &[node("n1")])["fill"]["copies"], 110);

    // The limit on claims is reached much sooner than that on pods.
    let endless = with(node("n1"), "status", json!({"allocatable": {"pods": "1000000000"}}));
    let claim =
        yaml("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: none}, spec: {}}");
    let entries =
        Vec::from_iter((0..250).map(|at| json!({"name": format!("c{at}"), "resourceClaimName": "none"})));
    let report =
        fill(&json!([claim, with(empty, "spec", json!({"resourceClaims": entries}))]), "", &[endless]);
    assert_eq!(report["fill"]["message"], "It was not tried: Berth stops at 2400 copies.");
}

#[test]
fn a_file_with_nothing_to_copy_is_bad_input() {
    let mut daemons = deployment(1, &pod("", 1));
    daemons["kind"] = "DaemonSet".into();
    daemons["spec"].as_object_mut().unwrap().remove("replicas");
    for (original, cause) in [(node("n2"), "found no pod"), (daemons, "one pod for each node")] {
        let original = file(&original);
        let output = run(&format!("simulate - --fill {}", original.path().display()), &[node("n1")]);
        assert_eq!(output.status.code(), Some(2));
        assert_says(&String::from_utf8_lossy(&output.stderr), &["error: --fill", cause]);
    }
}
