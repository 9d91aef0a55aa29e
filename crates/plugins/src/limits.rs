//! The limits on a pod's shape. They bound the cost of filtering and scoring one pod on every node.

use berth_engine::Reason;
use berth_model::{LabelSelector, Pod, PodAffinityTerm, PodSpec, Volume};

/// What is counted, the most that a pod may have, and how to count it.
type Limit = (&'static str, usize, fn(&PodSpec, &[Volume]) -> usize);

/// `docs/limits.md` has the same rows.
const LIMITS: [Limit; 12] = [
    ("containers", 500, |spec, _| spec.containers.len()),
    ("kinds of resource", 100, |spec, _| spec.requests.names().count()),
    ("host ports", 2_000, |spec, _| spec.host_ports.len()),
    ("tolerations", 500, |spec, _| spec.tolerations.len()),
    ("node selector requirements", 500, |spec, _| node_requirements(spec).count()),
    ("node selector values", 10_000, |spec, _| node_requirements(spec).sum()),
    ("pod affinity and anti-affinity terms", 100, |spec, _| affinity_terms(spec).count()),
    ("topology spread constraints", 32, |spec, _| spec.spread.len()),
    ("pod selector requirements", 500, |spec, _| pod_requirements(spec).count()),
    ("pod selector values and namespaces", 10_000, |spec, _| pod_requirements(spec).sum()),
    ("resource claims", 256, |spec, _| spec.resource_claims.len()),
    ("volume claims and disks", 1_000, |_, volumes| volumes.len()),
];

/// Refuses a pod that has `count` of something, if that is more than `limit`.
pub(crate) fn check(what: &str, count: usize, limit: usize) -> Result<(), Reason> {
    if count <= limit {
        return Ok(());
    }
    Err(Reason::new(format!("pod has too many {what}"))
        .detail(format!("It has {count}; the limit is {limit}")))
}

pub(crate) fn check_pod(pod: &Pod) -> Result<(), Reason> {
    LIMITS.iter().try_for_each(|&(what, limit, count)| check(what, count(&pod.spec, &pod.volumes), limit))
}

/// The number of values in each requirement of `nodeSelector` and of node affinity.
fn node_requirements(spec: &PodSpec) -> impl Iterator<Item = usize> {
    let affinity = &spec.affinity.node;
    let required = affinity.required.iter().flat_map(|selector| selector.terms());
    let terms = required.chain(affinity.preferred.iter().map(|it| &it.preference));
    spec.node_selector.iter().map(|_| 1).chain(terms.flat_map(|term| term.value_counts()))
}

fn affinity_terms(spec: &PodSpec) -> impl Iterator<Item = &PodAffinityTerm> {
    let sides = [&spec.affinity.near, &spec.affinity.apart].into_iter();
    sides.flat_map(|side| side.required.iter().chain(side.preferred.iter().map(|it| &it.term)))
}

/// The number of values in each requirement of the affinity terms and spread constraints. A list of namespaces is a
/// requirement, and so is each of `matchLabelKeys` and `mismatchLabelKeys`.
fn pod_requirements(spec: &PodSpec) -> impl Iterator<Item = usize> {
    let of_terms = affinity_terms(spec).flat_map(|term| {
        let selectors = term.label_selector.iter().chain(&term.namespace_selector);
        (selectors.flat_map(LabelSelector::value_counts))
            .chain(term.match_label_keys.iter().chain(&term.mismatch_label_keys).map(|_| 1))
            .chain((!term.namespaces.is_empty()).then_some(term.namespaces.len()))
    });
    of_terms.chain(spec.spread.iter().flat_map(|constraint| {
        let own = constraint.label_selector.iter().flat_map(LabelSelector::value_counts);
        own.chain(constraint.match_label_keys.iter().map(|_| 1))
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Manifest, World, node, pod};

    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

    /// A pod with `count` of what a limit counts, and little else.
    fn pod_with(what: &str, count: usize) -> Manifest {
        let list =
            |item: &dyn Fn(String) -> Value| (1..=count).map(|n| item(n.to_string())).collect::<Value>();
        let map = || (0..count).map(|n| (format!("example.com/{n}"), "0")).collect::<Value>();
        let apart = |terms| ("affinity", json!({"podAntiAffinity": {REQUIRED: terms}}));
        let (field, value) = match what {
            "containers" => ("containers", list(&|name| json!({"name": name}))),
            "kinds of resource" => ("containers", json!([{"resources": {"limits": map()}}])),
            "host ports" => {
                let ports: Value = (1..=count).map(|port| json!({"hostPort": port})).collect();
                ("containers", json!([{"ports": ports}]))
            }
            "tolerations" => ("tolerations", list(&|key| json!({"key": key}))),
            "node selector requirements" => ("nodeSelector", map()),
            "node selector values" => {
                let rule = json!({"key": "host", "operator": "In", "values": list(&Value::from)});
                let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
                ("affinity", json!({"nodeAffinity": {REQUIRED: terms}}))
            }
            "pod affinity and anti-affinity terms" => apart(list(&|key| json!({"topologyKey": key}))),
            "topology spread constraints" => (
                "topologySpreadConstraints",
                list(&|key| json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"})),
            ),
            "pod selector requirements" => apart(json!([{"labelSelector": {"matchLabels": map()}}])),
            "pod selector values and namespaces" => apart(json!([{"namespaces": list(&Value::from)}])),
            "resource claims" => ("resourceClaims", list(&|name| json!({"name": name}))),
            "volume claims and disks" => ("volumes", list(&|name| json!({"name": name, "ephemeral": {}}))),
            _ => panic!("no pod for {what}"),
        };
        pod("a").spec(field, value)
    }

    #[test]
    fn each_limit_refuses_by_name_from_one_past_it() {
        let mut world = World::new([node("n1")]);
        for (what, limit, _) in LIMITS {
            let at_limit = world.explain(pod_with(what, limit)).refusal.map(|it| it.to_string());
            assert!(at_limit.as_ref().is_none_or(|it| !it.contains("too many") && it.len() < 1000), "{what}");
            let count = limit + 1;
            assert_eq!(
                world.refusal(pod_with(what, count)),
                format!(
                    "0/1 nodes are available: pod has too many {what}: it has {count}; the limit is {limit}."
                )
            );
        }
    }

    #[test]
    fn a_pod_with_too_many_volumes_does_not_get_its_replicas_refused() {
        let mut world = World::new([node("n1")]);
        assert!(world.refusal(pod_with("volume claims and disks", 1001)).contains("too many"));
        assert_eq!(world.place(pod("b")), "n1");
    }

    #[test]
    fn the_manual_states_each_limit() {
        let manual = include_str!("../../../docs/limits.md").replace(',', "");
        for (what, limit, _) in LIMITS {
            let is_row = |line: &str| line.contains(what) && line.contains(&format!("| {limit} |"));
            assert!(manual.lines().any(is_row), "{what}");
        }
    }
}
