//! A small random cluster that is nearly full, with rules for admission, and a pod or a gang to add to it.

use berth_e2e::agents::{NvidiaVersion, nvidia};
use berth_e2e::{PodBuilder, node, pod};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::operate::{on_card, slice};

/// The classes that every case shares.
pub(super) const CLASSES: &str = "
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: 1}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 10, globalDefault: true}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: polite}, value: 100, preemptionPolicy: Never}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: a, overhead: {podFixed: {cpu: 600m}}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: a
scheduling: {nodeSelector: {zone: a}, tolerations: [{key: sandbox, operator: Exists}]}
";

const CARD_MIB: u32 = 16000;

pub(super) struct Case {
    pub(super) namespace: String,
    pub(super) nodes: Vec<Value>,
    pub(super) quota: Option<Value>,
    pub(super) running: Vec<Value>,
    pub(super) limit_range: Option<Value>,
    pub(super) new: Vec<Value>,
}

struct Draw(Rng);

impl Draw {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    /// The value `chance` percent of the time, and else null, which a merge patch leaves out.
    fn maybe(&mut self, chance: u32, choices: &[&str]) -> Value {
        if self.percent(chance) { self.pick(choices).into() } else { Value::Null }
    }
}

impl Case {
    pub(super) fn of(seed: u64) -> Self {
        let (draw, namespace) = (&mut Draw(Rng::with_seed(seed)), format!("case-{seed}"));
        let (mut nodes, mut running) = (Vec::new(), Vec::new());
        for index in 0..draw.0.usize(1..=4) {
            let (name, cards) = (format!("n{index}"), draw.0.usize(0..=2));
            let mut machine = match cards {
                0 => node(&name).into(),
                _ => nvidia(&name, NvidiaVersion::V2_9).cards(cards, CARD_MIB.into()).registered(),
            };
            machine["status"]["allocatable"]["cpu"] = "4".into();
            machine["metadata"]["labels"]["zone"] = draw.pick(&["a", "b"]).into();
            if draw.percent(30) {
                let (key, effect) =
                    draw.pick(&[("sandbox", "NoSchedule"), ("node.kubernetes.io/not-ready", "NoExecute")]);
                machine["spec"]["taints"] = json!([{"key": key, "effect": effect}]);
            }
            nodes.push(machine);

            let mut free = vec![CARD_MIB; cards];
            for _ in 0..draw.0.usize(2..=4) {
                let (key, memory) =
                    (format!("{namespace}/r{}", running.len()), draw.pick(&[4000, 6000, 9000]));
                let holder = match free.iter().position(|&free| free >= memory) {
                    Some(card) => {
                        free[card] -= memory;
                        let record = on_card(&format!("GPU-{name}-{card}"), memory);
                        slice(&key, memory).with(json!({"metadata": {"annotations": record}}))
                    }
                    None => pod(&key),
                };
                let mut holder = in_class(holder.cpu("1").on(&name), draw.maybe(80, &["low", "low", "high"]));
                holder["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1".into();
                running.push(holder);
            }
        }
        let quota = draw.percent(35).then(|| quota(draw, &namespace, running.len()));
        let limit_range = draw.percent(40).then(|| limit_range(draw, &namespace));
        let new = new_pods(draw, &namespace);
        Self { namespace, nodes, quota, running, limit_range, new }
    }
}

/// With no grace period, a victim is gone at once, though no kubelet runs.
fn in_class(pod: PodBuilder, class: Value) -> Value {
    pod.with(json!({"spec": {"priorityClassName": class, "terminationGracePeriodSeconds": 0}})).into()
}

/// It has room for the running pods. The server adds their use to the status as they are created.
fn quota(draw: &mut Draw, namespace: &str, running: usize) -> Value {
    let key =
        draw.pick(&["cpu", "requests.cpu", "limits.cpu", "pods", "count/pods", "requests.nvidia.com/gpu"]);
    let hard = json!({key: (running + draw.0.usize(..4)).to_string()});
    let mut spec = json!({"hard": hard});
    if draw.percent(30) {
        let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": [draw.pick(&["usual", "high"])]});
        spec["scopeSelector"] = json!({"matchExpressions": [scope]});
    }
    json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": namespace, "name": "team"},
        "spec": spec, "status": {"hard": hard, "used": {key: "0"}},
    })
}

fn limit_range(draw: &mut Draw, namespace: &str) -> Value {
    let limit = draw.pick(&[
        json!({"type": "Container", "default": {"cpu": "2"}}),
        json!({"type": "Container", "default": {"cpu": "3"}, "defaultRequest": {"cpu": "1500m"}}),
        json!({"type": "Container", "defaultRequest": {"cpu": "500m", "memory": "40Gi"}}),
        json!({"type": "Container", "max": {"cpu": "2"}}),
        json!({"type": "Container", "min": {"cpu": "1"}}),
        json!({"type": "Container", "default": {"cpu": "3"}, "maxLimitRequestRatio": {"cpu": "1500m"}}),
        json!({"type": "Container", "max": {"nvidia.com/gpumem": "8000"}, "default": {"nvidia.com/gpumem": "0"}}),
        json!({"type": "Pod", "max": {"cpu": "3"}}),
        json!({"type": "Pod", "min": {"cpu": "1500m"}}),
    ]);
    let metadata = json!({"namespace": namespace, "name": "bounds"});
    json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": [limit]}})
}

/// A gang asks for no card, since no device plugin runs that would release a node's lock for the next member.
fn new_pods(draw: &mut Draw, namespace: &str) -> Vec<Value> {
    let (members, key) = (draw.pick(&[1, 1, 1, 1, 2, 3]), format!("{namespace}/new"));
    let mut template = match members {
        1 if draw.percent(50) => slice(&key, draw.pick(&[3000, 7000, 12000])),
        1 => pod(&key),
        _ => pod(&key).in_gang("gang", members),
    };
    template = match draw.0.u32(..10) {
        0 => template.init("setup", &[("cpu", "2")]),
        1 => template.sidecar("mesh", &[("cpu", "500m")]),
        _ => template,
    };
    let spec = json!({
        "runtimeClassName": draw.maybe(30, &["heavy", "heavy", "heavy", "sandbox", "sandbox", "absent"]),
        "nodeSelector": draw.percent(20).then(|| json!({"zone": draw.pick(&["a", "b"])})),
        "preemptionPolicy": draw.maybe(4, &["Never"]),
    });
    let class =
        draw.maybe(70, &["high", "high", "high", "high", "high", "polite", "polite", "low", "absent"]);
    let mut template = in_class(template.with(json!({"spec": spec})), class);
    let (request, limit) =
        draw.pick(&[("", ""), ("500m", ""), ("1", "2"), ("", "2"), ("2", "2"), ("2500m", ""), ("3", "4")]);
    for (list, cpu) in
        [("requests", request), ("limits", limit)].into_iter().filter(|(_, cpu)| !cpu.is_empty())
    {
        template["spec"]["containers"][0]["resources"][list]["cpu"] = cpu.into();
    }
    let member = |index| {
        let mut member = template.clone();
        member["metadata"]["name"] = format!("new-{index}").into();
        member
    };
    (0..members).map(member).collect()
}
