//! What Berth cannot judge, it refuses rather than ignores: unreadable objects, and hard rules that it lacks.

use berth_engine::{
    Attempt, Changes, Chores, Cluster, NodeId, NodeSet, PerNode, Plugin, Problem, Reason, Sieve,
};
use berth_model::{Node, Pod, PodAffinityTerm, SpreadConstraint, Text};
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::setup::{Args, Built};

const GANG_LABELS: [&str; 4] = [
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "pod-group.scheduling.x-k8s.io/name",
];
const GANG_ANNOTATIONS: [&str; 3] = [
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "gang.scheduling.koordinator.sh/name",
];

#[derive(Default)]
struct Safeguards {
    unreadable_nodes: NodeSet,
    unreadable_pods: PerNode<u32>,
    with_unreadable_pods: NodeSet,
    /// Other schedulers' pods have anti-affinity, and it binds ours too. By term and its owner's namespace:
    /// the node of each pod that has it.
    repellers: FxHashMap<(PodAffinityTerm, Text), Vec<NodeId>>,
}

pub(crate) fn build(_: &[Args]) -> Built {
    Ok(Box::new(Safeguards::default()))
}

/// The first hard rule of the pod that no plugin enforces.
fn unsupported_rule(pod: &Pod) -> Option<String> {
    let spec = &pod.spec;
    let fields = [
        (!spec.affinity.near.required.is_empty(), "required podAffinity"),
        (!spec.affinity.apart.required.is_empty(), "required podAntiAffinity"),
        (spec.spread.iter().any(SpreadConstraint::is_hard), "topologySpreadConstraints with DoNotSchedule"),
        (!spec.resource_claims.is_empty(), "resourceClaims"),
        (spec.in_scheduling_group, "a schedulingGroup or workloadRef"),
        (spec.restarts_all_containers, "the restart action RestartAllContainers"),
    ];
    let field = fields.into_iter().find(|(used, _)| *used).map(|(_, name)| name.to_owned());
    let volume =
        || spec.volumes.first().map(|volume| format!("the {} volume {:?}", volume.source, volume.name));
    let gang = || {
        let label = GANG_LABELS.into_iter().find(|key| pod.labels.has(key));
        label
            .or(GANG_ANNOTATIONS.into_iter().find(|key| pod.annotations.has(key)))
            .map(|key| format!("a gang ({key})"))
    };
    field.or_else(volume).or_else(gang)
}

/// Namespaces' labels are not watched, so a `namespaceSelector` is taken to select them all.
fn repels(term: &PodAffinityTerm, owner_namespace: &Text, pod: &Pod) -> bool {
    let namespace = &pod.key.namespace;
    let in_scope = term.namespace_selector.is_some()
        || term.namespaces.contains(namespace)
        || (term.namespaces.is_empty() && owner_namespace == namespace);
    in_scope && term.label_selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
}

impl Plugin for Safeguards {
    fn reads_annotation(&self, key: &str) -> bool {
        GANG_ANNOTATIONS.contains(&key)
    }

    fn node_changed(&mut self, id: NodeId, _: Option<&Node>, new: Option<&Node>) {
        self.unreadable_nodes.set(id, new.is_some_and(|node| node.unreadable.is_some()));
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        if pod.unreadable.is_some() {
            self.unreadable_pods[node] += 1;
            self.with_unreadable_pods.insert(node);
        }
        for term in &pod.spec.affinity.apart.required {
            self.repellers.entry((term.clone(), pod.key.namespace.clone())).or_default().push(node);
        }
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        if pod.unreadable.is_some() {
            self.unreadable_pods[node] -= 1;
            self.with_unreadable_pods.set(node, self.unreadable_pods[node] > 0);
        }
        for term in &pod.spec.affinity.apart.required {
            let key = (term.clone(), pod.key.namespace.clone());
            let Some(nodes) = self.repellers.get_mut(&key) else { continue };
            nodes.iter().position(|&other| other == node).map(|at| nodes.swap_remove(at));
            if nodes.is_empty() {
                self.repellers.remove(&key);
            }
        }
    }

    fn prefilter(&self, attempt: &Attempt, sieve: &mut Sieve) {
        if let Some(cause) = &attempt.pod.unreadable {
            sieve
                .refuse_pod(Reason::new("pod could not be read").detail(format!("Berth stopped at {cause}")));
        } else if let Some(rule) = unsupported_rule(attempt.pod) {
            let reason = Reason::new(format!("pod uses {rule}, which Berth does not support"));
            sieve.refuse_pod(reason.detail("Remove it, or leave this pod to another scheduler"));
        }
    }

    fn filter(&self, attempt: &Attempt, sieve: &mut Sieve) {
        sieve.reject(sieve.nodes().and(&self.unreadable_nodes), |_| Reason::new("node(s) could not be read"));
        sieve.reject(sieve.nodes().and(&self.with_unreadable_pods), |_| {
            Reason::new("node(s) held a pod that could not be read").cured_by(Changes::POD_REMOVED)
        });

        for ((term, _), nodes) in
            self.repellers.iter().filter(|((term, owner), _)| repels(term, owner, attempt.pod))
        {
            let domain = |node| attempt.cluster.node(node)?.labels.get(&term.topology_key);
            let closed: FxHashSet<_> = nodes.iter().filter_map(|&node| domain(node)).collect();
            sieve.reject_if(
                |node| domain(node).is_some_and(|domain| closed.contains(domain)),
                |_| {
                    Reason::new("node(s) didn't satisfy existing pods anti-affinity rules")
                        .cured_by(Changes::POD_REMOVED)
                },
            );
        }
    }

    fn reconcile(&self, _: &Cluster, node: NodeId, _: Timestamp, chores: &mut Chores) {
        if self.unreadable_nodes.contains(node) || self.with_unreadable_pods.contains(node) {
            let text = "takes no pods while it, or a pod on it, cannot be read".into();
            chores.problems.push(Problem { kind: "unreadable_object", text });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{World, node, pod};

    #[test]
    fn each_hard_rule_that_is_not_enforced_is_refused_by_name() {
        let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
        let restart_all =
            json!([{"name": "app", "restartPolicyRules": [{"action": "RestartAllContainers"}]}]);
        let mut world = World::new([node("n1")]);
        for (pod, name) in [
            (pod("a").spec("affinity", json!({"podAffinity": terms})), "podAffinity"),
            (pod("a").spec("affinity", json!({"podAntiAffinity": terms})), "podAntiAffinity"),
            (
                pod("a").spec("topologySpreadConstraints", json!([{"whenUnsatisfiable": "DoNotSchedule"}])),
                "Spread",
            ),
            (
                pod("a").spec("volumes", json!([{"name": "data", "persistentVolumeClaim": {}}])),
                "volume \"data\"",
            ),
            (pod("a").spec("resourceClaims", json!([{"name": "gpu"}])), "resourceClaims"),
            (pod("a").spec("schedulingGroup", json!({"podGroupName": "job"})), "schedulingGroup"),
            (pod("a").spec("containers", restart_all), "RestartAllContainers"),
            (pod("a").label("scheduling.x-k8s.io/pod-group", "job"), "scheduling.x-k8s.io/pod-group"),
            (pod("a").annotation("scheduling.k8s.io/group-name", "job"), "scheduling.k8s.io/group-name"),
        ] {
            let message = world.refusal(pod);
            assert!(
                message.starts_with("0/1 nodes are available: pod uses ") && message.contains(name),
                "{message}"
            );
        }
    }

    #[test]
    fn soft_rules_and_volumes_that_any_node_can_supply_pass() {
        let soft = pod("a")
            .spec("topologySpreadConstraints", json!([{"whenUnsatisfiable": "ScheduleAnyway"}]))
            .spec(
                "volumes",
                json!([{"name": "config", "configMap": {}}, {"name": "scratch", "emptyDir": {}}]),
            );
        assert!(World::new([node("n1")]).fits(soft));
    }

    #[test]
    fn another_pods_anti_affinity_closes_its_domain_to_the_pods_that_it_selects() {
        let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
        let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let zoned = |name, zone| node(name).label("zone", zone);
        let mut world = World::new([zoned("n1", "a"), zoned("n2", "a"), zoned("n3", "b")]);
        world.apply(pod("db").spec("affinity", apart).on("n1"));
        let web = pod("a").label("app", "web");
        assert_eq!(world.feasible(web.clone()), ["n3"]);
        assert_eq!(world.feasible(web.clone().namespace("other")).len(), 3);
        assert_eq!(world.feasible(pod("unlabelled")).len(), 3);
        world.delete_pod("db");
        assert_eq!(world.feasible(web).len(), 3);
    }

    #[test]
    fn an_unreadable_pod_or_node_closes_that_node_alone() {
        let mut world =
            World::new([node("n1"), node("n2"), node("n3").cpu("many"), pod("odd").cpu("lots").on("n1")]);
        assert_eq!(world.feasible(pod("a")), ["n2"]);
        assert!(
            world
                .refusal(pod("b").cpu("lots"))
                .contains("pod could not be read. Berth stopped at spec.containers[0]")
        );
        world.delete_pod("odd");
        assert_eq!(world.feasible(pod("a")), ["n1", "n2"]);
    }
}
