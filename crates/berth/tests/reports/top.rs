use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::{EXAMPLE, ago, annotated, assert_says, berth, node, pod, run, running, with};

pub(crate) fn quota(namespace: &str, memory: u32) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": namespace, "name": "cards"},
        "spec": {"hard": {"limits.nvidia.com/gpumem": memory}},
    })
}

fn top(flags: &str, objects: &[Value]) -> Value {
    serde_json::from_str(&berth(&format!("top --from - -o json {flags}"), objects)).unwrap()
}

fn tainted(key: &str, effect: &str) -> Value {
    with(node("n"), "spec", json!({"taints": [{"key": key, "effect": effect}]}))
}

/// Has one card of 40000 MiB, and the label `pool=a100`.
fn a100(name: &str) -> Value {
    let cards =
        json!([{"id": name, "count": 10, "devmem": 40000, "devcore": 100, "type": "A100", "health": true}]);
    let node = with(node(name), "metadata", json!({"labels": {"pool": "a100"}}));
    annotated(node, "hami.io/node-nvidia-register", &cards.to_string())
}

#[test]
fn cards_holders_and_totals_add_up() {
    let parts = [
        "3 nodes. 4 cards, 0 idle.",
        "NVIDIA A10        2       1.25     0      0         0         18000 MiB",
        "serving     NVIDIA   2      1.31     21000 MiB",
        "gpu-1   2 × NVIDIA-Tesla T4   cpu 8/32",
        "0  ██████░░░░    9000/16000 MiB   ███░░░░░░░  30/100 cores",
        "serving/chat  9000 MiB, 30 cores",
        "16000 MiB stranded: no cores left",
    ];
    assert_says(&berth(&format!("top --from {EXAMPLE}"), &[]), &parts);

    let json = berth(&format!("top --from {EXAMPLE} gpu-2 -n serving -o json"), &[]);
    let picture: Value = serde_json::from_str(&json).unwrap();
    let card = &picture["nodes"][0]["cards"][0];
    assert_eq!((&card["memory"], &card["holders"]), (&json!({"booked": 6000, "total": 24000}), &json!([])));
    assert_eq!(picture["models"].as_array().unwrap().len(), 1);
    let unknown = run(&format!("top --from {EXAMPLE} gpu1"), &[]);
    assert_eq!(unknown.stderr, b"error: there is no node \"gpu1\"; did you mean \"gpu-1\"?\n");
}

#[test]
fn trouble_and_long_names_stay_within_80_columns() {
    let (name, model) = ("node-".repeat(40) + "z", "昇腾".repeat(30));
    let cards = json!([
        {"id": name, "count": 10, "devmem": 16000, "devcore": 100, "type": model, "health": true},
        {"id": "b", "index": 1, "count": 1000, "devmem": 999_999_999, "devcore": 1000, "type": "T4", "health": false},
    ]);
    let machine = [
        ("hami.io/node-nvidia-register", cards.to_string()),
        ("hami.io/mutex.lock", format!("{},team,{name}", ago(7))),
        ("cpu_usage_avg_5m", format!("0.90000,{}", ago(0))),
        ("mem_usage_avg_5m", format!("0.20000,{}", ago(60))),
    ];
    let machine = machine.iter().fold(node(&name), |node, (key, value)| annotated(node, key, value));
    let holder = with(running(&name, 17000, &name), "metadata", json!({"namespace": "n".repeat(63)}));
    let text = berth("top --from -", &[with(machine, "spec", json!({"unschedulable": true})), holder]);
    for part in
        ["cpu_usage_avg_5m=0.90(over)", "=0.20(stale)", "locked by", "17000/16000", "unhealthy", "cordoned"]
    {
        assert_says(&text, &[part]);
    }
    assert!(text.lines().all(|line| line.width() <= 80), "{text}");
}

#[test]
fn a_card_is_free_only_if_a_pod_could_have_it_now() {
    let allocatable =
        |cpu, cards| json!({"allocatable": {"cpu": cpu, "memory": "32Gi", "nvidia.com/gpu": cards}});
    for (machine, cause) in [
        (node("n"), None),
        (tainted("nvidia.com/gpu", "NoSchedule"), None),
        (tainted("node.kubernetes.io/not-ready", "PreferNoSchedule"), None),
        (with(node("n"), "spec", json!({"unschedulable": true})), Some("cordoned")),
        (tainted("node.kubernetes.io/unreachable", "NoSchedule"), Some("unreachable")),
        (tainted("node.kubernetes.io/not-ready", "NoSchedule"), Some("not-ready")),
        (tainted("node.kubernetes.io/disk-pressure", "NoSchedule"), Some("disk-pressure")),
        (tainted("ToBeDeletedByClusterAutoscaler", "NoSchedule"), Some("being-removed")),
        (with(node("n"), "status", allocatable("8", "0")), Some("no-device-plugin")),
        (with(node("n"), "status", allocatable("50m", "10")), Some("no-cpu")),
        (annotated(node("n"), "hami.io/mutex.lock", &ago(2)), Some("stuck-handover")),
    ] {
        let model = &top("", std::slice::from_ref(&machine))["models"][0];
        let shown = [&model["idleCards"], &model["largestFree"], &model["blockedCards"]];
        let due = cause.map_or(json!([1, 16000, {}]), |cause| json!([0, 0, {cause: 1}]));
        assert_eq!(json!(shown), due);

        let mut newcomer = with(
            pod("a", 16000),
            "spec",
            json!({"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}),
        );
        newcomer["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1".into();
        let placed: Value = serde_json::from_str(&berth("simulate - -o json", &[machine, newcomer])).unwrap();
        assert_eq!(placed["pods"][0]["node"].is_null(), cause.is_some(), "{cause:?}");
    }
}

#[test]
fn pending_pods_count_towards_the_models_that_they_accept() {
    let pods = [
        annotated(pod("by-annotation", 8000), "nvidia.com/use-gputype", "t4"),
        with(pod("by-selector", 10000), "spec", json!({"nodeSelector": {"pool": "a100"}})),
        pod("by-size", 30000),
        pod("any", 4000),
        annotated(pod("none", 1000), "nvidia.com/use-gputype", "H100"),
    ];
    let objects = [&[node("t4"), a100("a100")], &pods[..]].concat();
    let demand = |model: Value, cards: f64| json!({"family": "NVIDIA", "model": model, "cards": cards});
    let (any, of_a100) = (demand(Value::Null, 0.1), demand("A100".into(), 1.0));
    assert_eq!(top("", &objects)["pendingCards"], json!([any, of_a100, demand("T4".into(), 0.5)]));
    assert_eq!(top("--model a10", &objects)["pendingCards"], json!([any, of_a100]));
    assert_says(&berth("top --from -", &objects), &["5 pods pending", "5 in default", "any NVIDIA"]);
}

#[test]
fn the_summary_and_the_filters_show_less() {
    let objects =
        [node("t4"), a100("a100"), running("a", 4000, "t4"), quota("default", 5000), quota("other", 1)];
    let summary = berth("top --from - --summary -n default", &objects);
    assert_says(
        &summary,
        &["2 nodes. 2 cards, 1 idle.", "default/cards   nvidia.com/gpumem   4000/5000 MiB"],
    );
    assert!(!summary.contains('░') && !summary.contains("other"), "{summary}");
    let of_model = top("--model a100", &objects);
    assert_eq!((of_model["nodes"].as_array().unwrap().len(), &of_model["namespaces"]), (1, &json!([])));
    let unknown = run("top --from - --model H100", &objects);
    assert_says(&String::from_utf8_lossy(&unknown.stderr), &["\"H100\"", "the cluster has A100, T4"]);
}

#[test]
fn the_memory_of_two_vendors_is_never_added() {
    let chips = json!([{"id": "npu", "count": 4, "devmem": 65536, "devcore": 20, "type": "Ascend910B3", "health": true}]);
    let mut machine = annotated(node("n"), "hami.io/node-register-Ascend910B3", &chips.to_string());
    machine["status"]["allocatable"]["huawei.com/Ascend910B3"] = "4".into();
    let mut holder = running("npu", 0, "n");
    holder["metadata"]["annotations"] =
        json!({"hami.io/Ascend910B3-devices-allocated": "npu,Ascend910B3,16384,0:;"});
    holder["spec"]["containers"][0]["resources"]["limits"] =
        json!({"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 16384});
    let objects = [machine, holder, running("gpu", 4000, "n")];
    let rows = top("", &objects)["namespaces"].take();
    let rows = rows.as_array().unwrap().iter().map(|it| json!([it["family"], it["memory"]]));
    assert_eq!(Value::from_iter(rows), json!([["Ascend910B3", 16384], ["NVIDIA", 4000]]));
    assert_says(
        &berth("top --from -", &objects),
        &["  1 × Ascend910B3", "default/npu", "  1 × T4", "default/gpu"],
    );
}
