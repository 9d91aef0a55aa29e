//! Cases in which the shape of a pod, or the number of workloads, makes work for kube-scheduler's rules.

use serde_json::{Value, json};

use super::case::{Case, Input, Run, Scheduler};
use crate::{PodBuilder, node, pod};

pub(super) const CASES: &[Case] = &[
    Case { name: "claims of one pod, with twice as many static volumes", size: 500, run: claims },
    Case { name: "claims of one pod, each selecting its volume", size: 100, run: selecting_claims },
    Case { name: "affinity terms of distinct keys in one pod", size: 3000, run: affinity_terms },
    Case { name: "affinity terms of distinct keys, within the limit", size: 10, run: affinity_terms },
    Case { name: "terms of a bound pod, of distinct topology keys", size: 1000, run: topology_keys },
    Case { name: "terms of a bound pod, of distinct label keys", size: 1000, run: label_keys },
    Case { name: "workloads with anti-affinity to two values", size: 6000, run: two_values },
    Case { name: "host ports of a bound pod", size: 5000, run: host_ports },
    Case { name: "kinds of resource of a bound pod", size: 1000, run: resources },
    Case { name: "disruption budgets in the victims' namespace", size: 1000, run: budgets },
    Case { name: "nodes, for one pod near every limit", size: 500, run: near_every_limit },
];

const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn list<T>(count: usize, item: impl FnMut(usize) -> T) -> Vec<T> {
    (0..count).map(item).collect()
}

fn nodes(count: usize) -> Vec<Value> {
    list(count, |index| {
        let name = format!("n{index}");
        node(&name).cpu("32").resource("pods", "1000").label(HOST, &name).into()
    })
}

fn web(prefix: &str, index: usize) -> PodBuilder {
    pod(&format!("{prefix}-{index}")).label("app", "web").cpu("10m")
}

fn with_spec(pod: PodBuilder, spec: Value) -> Value {
    pod.with(json!({"spec": spec})).into()
}

fn term(topology_key: &str, key: &str, values: &[&str]) -> Value {
    let rule = json!({"key": key, "operator": "In", "values": values});
    json!({"topologyKey": topology_key, "labelSelector": {"matchExpressions": [rule]}})
}

fn avoiding(terms: Vec<Value>) -> Value {
    let weighted: Vec<_> = terms.iter().map(|term| json!({"weight": 1, "podAffinityTerm": term})).collect();
    json!({"affinity": {"podAntiAffinity": {PREFERRED: weighted}}})
}

/// `count` claims, and twice as many volumes that every node can reach.
fn storage(count: usize, selects: bool) -> Vec<Value> {
    let class = json!({
        "kind": "StorageClass", "metadata": {"name": "static"},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let volume = |index: usize| {
        json!({
            "kind": "PersistentVolume",
            "metadata": {"name": format!("v{index}"), "labels": {"disk": index.to_string()}},
            "spec": {"storageClassName": "static", "capacity": {"storage": "1Gi"}},
        })
    };
    let claim = |index: usize| {
        let selector = selects.then(|| json!({"matchLabels": {"disk": index.to_string()}}));
        json!({
            "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": "default", "name": format!("c{index}")},
            "spec": {"storageClassName": "static", "selector": selector, "resources": {"requests": {"storage": "1Gi"}}},
        })
    };
    [vec![class], list(2 * count, volume), list(count, claim)].concat()
}

fn mount(claim: usize) -> Value {
    json!({"name": format!("c{claim}"), "persistentVolumeClaim": {"claimName": format!("c{claim}")}})
}

/// No volume controller runs, so a pod that gets its volumes is booked and never bound.
fn booked(run: Run) -> Run {
    if run.outcome == "0 bound, 0 refused" { Run { outcome: "booked".into(), ..run } } else { run }
}

/// In the like input, each claim has a pod of its own.
fn place_claims(size: usize, input: Input, selects: bool) -> Run {
    let pods = match input {
        Input::Costly => vec![with_spec(web("user", 0), json!({"volumes": list(size, mount)}))],
        Input::Like => list(size, |index| with_spec(web("user", index), json!({"volumes": [mount(index)]}))),
    };
    booked(Scheduler::with([nodes(200), storage(size, selects)].concat()).create(pods))
}

fn claims(size: usize, input: Input) -> Run {
    place_claims(size, input, false)
}

fn selecting_claims(size: usize, input: Input) -> Run {
    place_claims(size, input, true)
}

/// Beside 20,000 bound pods. In the like input, the pod has one term.
fn affinity_terms(size: usize, input: Input) -> Run {
    let bound = list(20_000, |index| web("old", index).on(&format!("n{}", index % 200)).into());
    let terms =
        list(if input == Input::Costly { size } else { 1 }, |n| term(HOST, &format!("key-{n}"), &["a"]));
    Scheduler::with([nodes(200), bound].concat()).create([with_spec(web("new", 0), avoiding(terms))])
}

/// Times 500 plain pods beside a pod of another scheduler, which has this spec only in the costly input.
fn beside_bound_pod(spec: Value, input: Input) -> Run {
    let spec = if input == Input::Costly { spec } else { json!({}) };
    let theirs = with_spec(pod("theirs").scheduler("other").on("n199"), spec);
    let plain = list(500, |index| web("plain", index).into());
    Scheduler::with(nodes(200).into_iter().chain([theirs])).create(plain)
}

fn topology_keys(size: usize, input: Input) -> Run {
    beside_bound_pod(avoiding(list(size, |n| term(&format!("key-{n}"), "app", &["web"]))), input)
}

fn label_keys(size: usize, input: Input) -> Run {
    beside_bound_pod(avoiding(list(size, |n| term(HOST, &format!("key-{n}"), &["web"]))), input)
}

/// In the like input, each workload's term has one value.
fn two_values(size: usize, input: Input) -> Run {
    let workload = |index| {
        let (own, other) = (format!("a{index}"), format!("b{index}"));
        let values = &[&*own, &*other][..if input == Input::Costly { 2 } else { 1 }];
        let affinity = json!({"podAntiAffinity": {REQUIRED: [term(HOST, "app", values)]}});
        with_spec(pod(&own).label("app", &own), json!({"affinity": affinity}))
    };
    Scheduler::with(nodes(200)).create(list(size, workload))
}

/// Times the arrival and departure of bound pods: one with all `size` parts, or in the like input one for each part.
fn come_and_go(size: usize, input: Input, container: fn(&[usize]) -> Value) -> Run {
    let parts = list(size, |index| index + 1);
    let groups = parts.chunks(if input == Input::Costly { size } else { 1 }).enumerate();
    let pods: Vec<_> = groups
        .map(|(index, parts)| {
            let theirs = web("theirs", index).scheduler("other").on(&format!("n{}", 999 - index % 1000));
            with_spec(theirs, json!({"containers": [container(parts)]}))
        })
        .collect();
    let (count, mut scheduler) = (pods.len(), Scheduler::with(nodes(1000)));
    let arrival = scheduler.create(pods);
    let departure = scheduler.delete((0..count).map(|index| format!("theirs-{index}")));
    Run { took: arrival.took + departure.took, outcome: format!("{count} came and went") }
}

fn host_ports(size: usize, input: Input) -> Run {
    come_and_go(
        size,
        input,
        |ports| json!({"ports": ports.iter().map(|it| json!({"hostPort": it})).collect::<Value>()}),
    )
}

fn resources(size: usize, input: Input) -> Run {
    come_and_go(
        size,
        input,
        |kinds| json!({"resources": {"limits": kinds.iter().map(|it| (format!("example.com/{it}"), 1)).collect::<Value>()}}),
    )
}

/// Twenty pods preempt on full nodes. In the like input, the budgets are in another namespace.
fn budgets(size: usize, input: Input) -> Run {
    let namespace = if input == Input::Costly { "default" } else { "other" };
    let budget = |index: usize| {
        json!({
            "kind": "PodDisruptionBudget",
            "metadata": {"namespace": namespace, "name": format!("b{index}")},
            "spec": {"selector": {"matchLabels": {"app": format!("a{index}")}}},
        })
    };
    let victim = |index: usize| {
        web("low", index).label("app", &format!("a{index}")).cpu("4").on(&format!("n{}", index / 8)).into()
    };
    let urgent = list(20, |index| web("urgent", index).cpu("4").priority(100).into());
    Scheduler::with([nodes(100), list(size, budget), list(800, victim)].concat()).create(urgent)
}

/// The pod passes every filter on every node, each time only after all its rules are tested. In the like input, 500
/// pods have one rule of each kind.
fn near_every_limit(size: usize, input: Input) -> Run {
    let tainted = |mut node: Value| {
        node["spec"]["taints"] = json!([{"key": "t0", "effect": "NoSchedule"}]);
        node
    };
    let listener = json!({"containers": [{"name": "app", "ports": [{"hostPort": 60_000}]}]});
    let bound = list(size, |index| with_spec(web("old", index).on(&format!("n{index}")), listener.clone()));
    let (pods, parts) = if input == Input::Costly { (1, 500_usize) } else { (500, 1) };
    let heavy = |index: usize| {
        let avoided = |n| json!({"key": HOST, "operator": "NotIn", "values": list(20, |at| format!("{index}-{n}-{at}"))});
        let spread = json!({
            "topologyKey": HOST, "maxSkew": 1000, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        let mut spec = avoiding(list(parts.div_ceil(5), |n| term(HOST, "app", &["web", &n.to_string()])));
        spec["affinity"]["nodeAffinity"] =
            json!({REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(parts, avoided)}]}});
        spec["tolerations"] = list(parts, |n| json!({"key": format!("t{}", parts - 1 - n)})).into();
        spec["topologySpreadConstraints"] = vec![spread; parts.div_ceil(16)].into();
        spec["containers"] = list(parts, |n| {
            let ports = list(4, |at| json!({"hostPort": 1 + 4 * (index + n) + at}));
            json!({"name": format!("c{n}"), "ports": ports})
        })
        .into();
        spec["volumes"] = list(2 * parts, |n| mount(2 * index + n)).into();
        with_spec(web("heavy", index), spec)
    };
    let cluster = nodes(size).into_iter().map(tainted).chain(bound).chain(storage(1000, false));
    booked(Scheduler::with(cluster).create(list(pods, heavy)))
}
