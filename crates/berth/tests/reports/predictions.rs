//! What admission and the controllers do to the pods of a file, and the warnings for what they leave out.

use serde_json::{Value, json};

use crate::{assert_says, berth, node, pod, run, running, with};

fn yaml(text: &str) -> Vec<Value> {
    berth_model::yaml::documents(text).unwrap()
}

/// Each pod's node or else its message, as `name: verdict` lines, and the warnings.
#[track_caller]
fn simulate(objects: &[Value]) -> (String, String) {
    let output = run("simulate - -o json", objects);
    let warnings = String::from_utf8(output.stderr).unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{warnings}"));
    let line = |pod: &Value| {
        let verdict = pod["node"].as_str().or(pod["message"].as_str()).unwrap();
        format!("{}: {verdict}\n", pod["name"].as_str().unwrap())
    };
    (report["pods"].as_array().unwrap().iter().map(line).collect(), warnings)
}

/// The verdict on a pod with this spec, on a node of 8 CPUs under these rules.
#[track_caller]
fn verdict(rules: &str, spec: &str) -> String {
    let pod = format!("{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {{{spec}}}}}");
    simulate(&[vec![node("n1")], yaml(&pod), yaml(rules)].concat()).0
}

fn template(memory: u32) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": pod("", memory)["spec"]})
}

fn workload(version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}

fn replicated(kind: &str, replicas: u32, memory: u32) -> Value {
    let selector = json!({"matchLabels": {"app": "web"}});
    workload(
        "apps/v1",
        kind,
        json!({"replicas": replicas, "selector": selector, "template": template(memory)}),
    )
}

/// A running pod of that workload, as a snapshot has it.
fn replica(name: &str, memory: u32, node: &str) -> Value {
    let owner = json!([{"kind": "ReplicaSet", "name": "web-1", "controller": true}]);
    let labels = json!({"app": "web", "pod-template-hash": "1"});
    with(
        running(name, memory, node),
        "metadata",
        json!({"uid": name, "labels": labels, "ownerReferences": owner}),
    )
}

#[test]
fn a_limit_range_fills_in_and_bounds() {
    let range = |limit| {
        format!("{{apiVersion: v1, kind: LimitRange, metadata: {{name: r}}, spec: {{limits: [{limit}]}}}}")
    };
    for (limit, resources, expected) in [
        ("{type: Container, default: {cpu: 9}}", "", "Insufficient cpu"),
        ("{type: Container, max: {cpu: 9}}", "", "Insufficient cpu"),
        ("{type: Container, default: {cpu: 9}}", "limits: {cpu: 1}", "a: n1"),
        ("{type: Container, default: {cpu: 9}, defaultRequest: {cpu: 1}}", "", "a: n1"),
        (
            "{type: Container, default: {cpu: 1}}",
            "requests: {cpu: 2}",
            "requests 2 cpu, and its limit is 1, the default of LimitRange r. Set its limit to 2.",
        ),
        (
            "{type: Container, max: {memory: 1Gi}}",
            "limits: {memory: 2Gi}",
            "reject it: LimitRange r allows each container at most 1Gi memory, and container \"c\" has a limit of 2Gi.",
        ),
        ("{type: Pod, min: {cpu: 500m}}", "", "each pod at least 500m cpu, and the pod requests none"),
        (
            "{type: Container, maxLimitRequestRatio: {cpu: 1.5}}",
            "requests: {cpu: 1}, limits: {cpu: 2}",
            "at most 1.5 times its request",
        ),
    ] {
        let spec = format!("containers: [{{name: c, resources: {{{resources}}}}}]");
        assert_says(&verdict(&range(limit), &spec), &[expected]);
    }
}

#[test]
fn a_runtime_class_adds_its_overhead_and_its_node_selector() {
    let class = |rest| {
        format!(
            "{{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {{name: vm}}, handler: vm, {rest}}}"
        )
    };
    let spec = "runtimeClassName: vm, containers: [{name: c, resources: {requests: {cpu: 7900m}}}]";
    assert_says(&verdict(&class("overhead: {podFixed: {cpu: 100m}}"), spec), &["a: n1"]);
    assert_says(&verdict(&class("overhead: {podFixed: {cpu: 300m}}"), spec), &["needs 8200m cpu"]);
    let zonal = class("scheduling: {nodeSelector: {zone: a}}");
    assert_says(&verdict(&zonal, spec), &["0/1 nodes are available"]);
    assert_says(&verdict(&zonal, &format!("{spec}, nodeSelector: {{zone: b}}")), &["runs only on zone=a"]);
}

#[test]
fn a_quota_counts_the_pods_that_exist_and_those_before() {
    let quota = yaml(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.nvidia.com/gpu: 3}}}",
    );
    let objects =
        [node("n1"), running("old", 1000, "n1"), replicated("Deployment", 3, 1000), quota[0].clone()];
    let rejected = "web-2: The API server would reject it: ResourceQuota q caps requests.nvidia.com/gpu at 3, of which 3 \
                    is used, and the pod needs 1. Raise it to 4, or wait for other pods to end.\n";
    assert_eq!(simulate(&objects).0, format!("web-0: n1\nweb-1: n1\n{rejected}"));
    assert_says(
        &berth("explain --from - web-2", &objects),
        &["default/web-2: The API server would reject it"],
    );

    let quota =
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {limits.memory: 9Gi}}}";
    assert_says(&verdict(quota, "containers: [{name: c}]"), &["does not state it. Add memory to its limits"]);
}

#[test]
fn a_class_is_missing_only_where_all_are_known() {
    let header = |kinds: &str| {
        let data = json!({"takenAt": "2030-01-01T00:00:00Z", "configuration": "{}", "admissionKinds": kinds});
        let header = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "berth-snapshot"}, "data": data});
        let class = &yaml(
            "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 9}",
        )[0];
        json!({"apiVersion": "v1", "kind": "List", "items": [header, node("n1"), class]})
    };
    let new = with(pod("a", 1000), "spec", json!({"priorityClassName": "hihg"}));
    let of = |kinds| {
        let output = crate::run_on("simulate -", &format!("{}\n{new}", header(kinds)));
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
    };
    let [table, warnings] = of("LimitRange,PriorityClass,RuntimeClass,ResourceClaimTemplate");
    assert_says(&table, &["there is no PriorityClass hihg. Correct it to high."]);
    assert_eq!(warnings, "");
    let [table, warnings] = of("");
    assert_says(&table, &["1 of 1 pod placed"]);
    assert_says(&warnings, &["PriorityClass hihg is not in the files", "the snapshot lacks limitranges"]);
}

#[test]
fn a_changed_template_is_rolled_out_as_its_strategy_allows() {
    let update = |workload: Value| {
        let cluster = [node("n1"), node("n2"), replica("web-0", 6000, "n1"), replica("web-1", 6000, "n2")];
        simulate(&[&cluster[..], &[workload]].concat())
    };
    let (pods, warnings) = update(replicated("Deployment", 2, 6000));
    assert_eq!(pods, "");
    assert_says(&warnings, &["Deployment default/web has 2 pods already"]);

    // The first fits beside an old pod, and the second needs the room of one.
    let (pods, warnings) = update(replicated("Deployment", 2, 10000));
    assert!(!pods.contains("0/2"), "{pods}");
    assert_says(&warnings, &["differs from its pods in its resources; taking it as an update of 2 pods"]);

    let large = replicated("Deployment", 2, 12000);
    assert_says(&update(large.clone()).0, &["web-2: 0/2", "web-3: 0/2"]);
    for strategy in [json!({"type": "Recreate"}), json!({"rollingUpdate": {"maxUnavailable": "50%"}})] {
        assert_says(
            &update(with(large.clone(), "spec", json!({"strategy": strategy}))).0,
            &["web-2: n", "web-3: n"],
        );
    }
    assert_says(&update(replicated("StatefulSet", 2, 12000)).0, &["web-0: n", "web-1: n"]);
    assert_says(&update(replicated("ReplicaSet", 2, 12000)).1, &["would not replace them"]);
}

#[test]
fn each_kind_of_workload_makes_its_pods() {
    let template = template(1000);
    let role = |replicas: u32| json!({"replicas": replicas, "template": template});
    let job = json!({"parallelism": 3, "completions": 2, "template": template});
    let ray = json!({
        "headGroupSpec": {"template": template},
        "workerGroupSpecs": [{"groupName": "gpu", "minReplicas": 1, "numOfHosts": 2, "template": template}],
    });
    for (version, kind, spec, names) in [
        ("v1", "ReplicationController", role(2), "web-0 web-1"),
        ("apps/v1", "DaemonSet", json!({"template": template}), "web-0"),
        ("batch/v1", "CronJob", json!({"schedule": "@daily", "jobTemplate": {"spec": job}}), "web-0 web-1"),
        (
            "kubeflow.org/v1",
            "PyTorchJob",
            json!({"pytorchReplicaSpecs": {"Master": {"template": template}, "Worker": role(2)}}),
            "web-master-0 web-worker-0 web-worker-1",
        ),
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            json!({"replicatedJobs": [{"name": "a", "replicas": 2, "template": {"spec": job}}]}),
            "web-a-0 web-a-1 web-a-2 web-a-3",
        ),
        (
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            json!({"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}),
            "web-leader-0 web-leader-1 web-worker-0 web-worker-1",
        ),
        ("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": [role(2)]}), "web-0-0 web-0-1"),
        (
            "batch.volcano.sh/v1alpha1",
            "CronJob",
            json!({"jobTemplate": {"spec": {"tasks": [role(1)]}}}),
            "web-0-0",
        ),
        ("kubeflow.org/v1", "MXJob", json!({"mxReplicaSpecs": {"Server": role(1)}}), "web-server-0"),
        (
            "kubeflow.org/v2beta1",
            "MPIJob",
            json!({"mpiReplicaSpecs": {"Launcher": {"template": template}, "Worker": {"template": template}}}),
            "web-launcher-0",
        ),
        (
            "ray.io/v1",
            "RayCronJob",
            json!({"jobTemplate": {"rayClusterSpec": ray}}),
            "web-head-0 web-gpu-0 web-gpu-1",
        ),
        ("ray.io/v1", "RayJob", json!({"rayClusterSpec": ray}), "web-head-0 web-gpu-0 web-gpu-1"),
    ] {
        let tainted = with(node("n2"), "spec", json!({"taints": [{"key": "a", "effect": "NoSchedule"}]}));
        let expected: String = names.split(' ').map(|name| format!("{name}: n1\n")).collect();
        assert_eq!(
            simulate(&[node("n1"), tainted, workload(version, kind, spec)]),
            (expected, String::new()),
            "{kind}"
        );
    }
}

#[test]
fn a_workload_that_asks_for_a_gang_is_placed_whole_or_not_at_all() {
    let role = json!({"replicas": 2, "template": template(9000)});
    let training =
        |policy| json!({"tfReplicaSpecs": {"Worker": role}, "runPolicy": {"schedulingPolicy": policy}});
    let ray = workload("ray.io/v1", "RayCluster", json!({"headGroupSpec": role, "workerGroupSpecs": [role]}));
    let on_volcano = |scales: bool| {
        let ray = with(ray.clone(), "metadata", json!({"labels": {"volcano.sh/queue-name": "a"}}));
        with(ray, "spec", json!({"enableInTreeAutoscaling": scales}))
    };
    // The first task's pods would make the gang's minimum, but the second needs one too.
    let tasks = json!([
        {"name": "small", "replicas": 2, "minAvailable": 1, "template": template(1000)},
        {"name": "large", "replicas": 1, "template": template(17000)},
    ]);
    let groups = |scheduler: &str| {
        let template = with(template(5000), "spec", json!({"schedulerName": scheduler}));
        let spec = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template}});
        workload("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)
    };
    for (workload, placed) in [
        (on_volcano(false), 0),
        (on_volcano(true), 1),
        (workload("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": tasks})), 0),
        (groups("volcano"), 2),
        (groups("berth"), 3),
        (workload("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": [role]})), 0),
        (workload("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": [role], "minAvailable": 1})), 1),
        (workload("kubeflow.org/v1", "TFJob", training(json!({}))), 0),
        (workload("kubeflow.org/v1", "TFJob", training(Value::Null)), 1),
        (with(ray.clone(), "metadata", json!({"labels": {"ray.io/gang-scheduling-enabled": "true"}})), 0),
        (ray, 1),
    ] {
        assert_eq!(
            simulate(&[node("n1"), workload.clone()]).0.matches(": n1\n").count(),
            placed,
            "{workload}"
        );
    }
}

#[test]
fn pods_have_the_labels_of_their_roles() {
    let mut template = template(1000);
    let term = json!({"topologyKey": "host", "labelSelector": {"matchLabels": {"training.kubeflow.org/replica-type": "worker"}}});
    template["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let job = workload(
        "kubeflow.org/v1",
        "TFJob",
        json!({"tfReplicaSpecs": {"Worker": {"replicas": 2, "template": template}}}),
    );
    let node = with(node("n1"), "metadata", json!({"labels": {"host": "n1"}}));
    assert_says(&simulate(&[node, job]).0, &["web-worker-0: n1", "web-worker-1: 0/1", "anti-affinity"]);
}

#[test]
fn a_train_job_has_the_pods_of_its_runtime() {
    let verdicts = |runtime: &str, first_step: &str, job: &str| {
        let objects = yaml(&format!(
            "
- {{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {{name: a}}, spec: {{runtimeRef: {{name: r}}, {job}}}}}
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: ClusterTrainingRuntime
  metadata: {{name: r}}
  spec:
    {runtime}
    template:
      spec:
        replicatedJobs:
          - name: {first_step}
            template:
              metadata: {{labels: {{trainer.kubeflow.org/trainjob-ancestor-step: trainer}}}}
              spec: &job {{template: {{spec: {{containers: [{{name: node, resources: {{requests: {{cpu: 1}}}}}}]}}}}}}
          - {{name: {}, template: {{spec: *job}}}}
",
            if first_step == "node" { "other" } else { "node" }
        ));
        let (verdicts, warnings) = simulate(&[vec![node("n1")], objects].concat());
        assert_eq!(warnings, "");
        Vec::from_iter(verdicts.lines().filter_map(|line| line.strip_suffix(": n1"))).join(" ")
    };
    let (torch, large) = (
        "mlPolicy: {numNodes: 2, torch: {}}",
        "trainer: {numNodes: 3, resourcesPerNode: {requests: {cpu: 3}}}",
    );
    assert_eq!(verdicts(torch, "node", ""), "a-node-0 a-node-1 a-other-0");
    assert_eq!(verdicts(torch, "node", large), "a-node-0 a-node-1 a-other-0");
    assert_eq!(verdicts(torch, "node", "trainer: {numNodes: 3}"), "a-node-0 a-node-1 a-node-2 a-other-0");
    assert_eq!(verdicts("podGroupPolicy: {coscheduling: {}}", "node", large), "");
    let mpi = "mlPolicy: {mpi: {runLauncherAsNode: true}}";
    assert_eq!(verdicts(mpi, "launcher", "trainer: {numNodes: 3}"), "a-launcher-0 a-node-0 a-node-1");
    assert_eq!(verdicts(mpi, "launcher", large), "a-launcher-0 a-node-0");
    for elsewhere in [
        "podSpecOverrides: [{targetJobs: [{name: node}], nodeSelector: {a: b}}]",
        "podTemplateOverrides: [{targetJobs: [{name: node}], spec: {nodeSelector: {a: b}}}]",
        "runtimePatches: [{trainingRuntimeSpec: {template: {spec: {replicatedJobs:
            [{name: node, template: {spec: {template: {spec: {nodeSelector: {a: b}}}}}}]}}}}]",
    ] {
        assert_eq!(verdicts(torch, "node", elsewhere), "a-other-0");
    }
}

#[test]
fn what_is_left_out_or_has_no_effect_is_named() {
    let suspended = workload("batch/v1", "Job", json!({"suspend": true, "template": template(1000)}));
    let misplaced = |sort: &str, key: &str| {
        with(replicated("Deployment", 2, 1000), "metadata", json!({sort: {key: "a"}}))
    };
    let mut mistyped = replicated("Deployment", 2, 1000);
    mistyped["spec"]["template"]["metadata"]["annotations"] = json!({"nvidia.com/use-gpu-type": "A100"});
    for (object, warning) in [
        (
            workload("argoproj.io/v1alpha1", "Rollout", json!({"template": template(1)})),
            "skipped Rollout web",
        ),
        (
            workload("kubeflow.org/v1", "PytorchJob", json!({"template": template(1)})),
            "did you mean PyTorchJob?",
        ),
        (workload("example.com/v1", "Job", json!({"template": template(1)})), "skipped Job web"),
        (
            workload("trainer.kubeflow.org/v1alpha1", "TrainJob", json!({"runtimeRef": {"name": "torch"}})),
            "skipped TrainJob default/web: its pods are described by ClusterTrainingRuntime \"torch\", which is not in",
        ),
        (
            workload("ray.io/v1", "RayJob", json!({"clusterSelector": {"ray.io/cluster": "a"}})),
            "skipped RayJob default/web: it runs in a RayCluster that exists",
        ),
        (
            workload("ray.io/v1", "RayCluster", json!({})),
            "skipped RayCluster default/web: spec.headGroupSpec",
        ),
        (suspended.clone(), "Job default/web is suspended; its pods are placed as if it were resumed"),
        (with(suspended, "metadata", json!({"uid": "1"})), "skipped Job default/web: it is suspended"),
        (replicated("Deployment", 0, 1000), "Deployment default/web makes no pods"),
        (
            misplaced("annotations", "nvidia.com/use-gpuuuid"),
            "The annotation nvidia.com/use-gpuuuid has no effect on the metadata of Deployment default/web",
        ),
        (misplaced("labels", "scheduling.x-k8s.io/pod-group"), "move it to the pod template"),
        (
            mistyped,
            "Deployment default/web: The annotation nvidia.com/use-gpu-type has no effect; did you mean",
        ),
        (with(pod("a", 1), "spec", json!({"runtimeClassName": "vm"})), "RuntimeClass vm is not in the files"),
    ] {
        let (_, warnings) = simulate(&[node("n1"), object]);
        assert!(warnings.contains(warning) && warnings.lines().count() == 1, "{warning}: {warnings}");
    }
}
