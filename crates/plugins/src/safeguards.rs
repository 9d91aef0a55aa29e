//! Safeguards: rejects pods and nodes that cannot be read, pods past a limit, and pods with a hard rule that Berth
//! does not implement.

use berth_engine::{
    Candidates, Cluster, ClusterEvents, CycleContext, Describe, ExtensionPoints, Filter, NodeId, NodeReport,
    NodeSet, PerNode, Plugin, Problem, Reason, Reconcile, ReconcileResult,
};
use berth_model::{Node, Pod};
use jiff::Timestamp;

use crate::{limits, other_schedulers};

#[derive(Default)]
pub(crate) struct Safeguards {
    unreadable_nodes: NodeSet,
    unreadable_pods: PerNode<u32>,
    with_unreadable_pods: NodeSet,
}

impl Plugin for Safeguards {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints {
            filter: Some(self),
            reconcile: Some(self),
            describe: Some(self),
            ..Default::default()
        }
    }

    fn reads_annotation(&self, key: &str) -> bool {
        other_schedulers::reads_annotation(key)
    }

    fn node_changed(&mut self, id: NodeId, _: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.unreadable_nodes.set(id, new.is_some_and(|node| node.unreadable.is_some()));
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        if pod.unreadable.is_some() {
            self.unreadable_pods[node] += 1;
            self.with_unreadable_pods.insert(node);
        }
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        if pod.unreadable.is_some() {
            self.unreadable_pods[node] -= 1;
            self.with_unreadable_pods.set(node, self.unreadable_pods[node] > 0);
        }
    }
}

impl Filter for Safeguards {
    fn is_cacheable(&self) -> bool {
        true
    }

    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Some(cause) = &cycle.pod.unreadable {
            candidates
                .refuse_pod(Reason::new("pod could not be read").detail(format!("Berth stopped at {cause}")));
        } else if let Err(reason) = limits::check_pod(cycle.pod) {
            candidates.refuse_pod(reason);
        } else if let Some(rule) = other_schedulers::request_in(cycle) {
            let reason = Reason::new(format!("pod uses {rule}, which Berth does not support"));
            candidates.refuse_pod(reason.detail("Remove it, or leave this pod to another scheduler"));
        }
    }

    fn filter(&self, _: &CycleContext, candidates: &mut Candidates) {
        candidates.reject(candidates.nodes().and(&self.unreadable_nodes), |_| {
            Reason::new("node(s) could not be read")
        });
        candidates.reject(candidates.nodes().and(&self.with_unreadable_pods), |_| {
            Reason::new("node(s) held a pod that could not be read").retry_on(ClusterEvents::POD_REMOVED)
        });
    }
}

impl Reconcile for Safeguards {
    fn reconcile(&self, _: &Cluster, node: NodeId, _: Timestamp, result: &mut ReconcileResult) {
        if self.unreadable_nodes.contains(node) || self.with_unreadable_pods.contains(node) {
            let text = "takes no pods while it, or a pod on it, cannot be read".into();
            result.problems.push(Problem { kind: "unreadable_object", text });
        }
    }
}

impl Describe for Safeguards {
    fn report(&self, _: &Cluster, node: NodeId, _: Timestamp, report: &mut NodeReport) {
        if self.unreadable_nodes.contains(node) || self.with_unreadable_pods.contains(node) {
            report.blocked_by = Some("unreadable");
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{World, node, pod};

    #[test]
    fn each_hard_rule_that_is_not_enforced_is_refused_by_name() {
        let mut world = World::new([node("n1")]);
        for (pod, name) in [
            (pod("a").label("pod-group.scheduling.sigs.k8s.io", "job"), "older PodGroup"),
            (pod("a").annotation("gang.scheduling.koordinator.sh/groups", "[]"), "Koordinator"),
        ] {
            let message = world.refusal(pod);
            assert!(
                message.starts_with("0/1 nodes are available: pod uses ") && message.contains(name),
                "{message}"
            );
        }
    }

    #[test]
    fn an_unreadable_pod_or_node_closes_that_node_alone() {
        let mut world =
            World::new([node("n1"), node("n2"), node("n3").cpu("many"), pod("odd").cpu("lots").on("n1")]);
        assert_eq!(world.feasible(pod("a")), ["n2"]);
        assert!(
            world
                .refusal(pod("b").cpu("lots"))
                .contains("pod could not be read: Berth stopped at spec.containers[0]")
        );
        world.delete_pod("odd");
        assert_eq!(world.feasible(pod("a")), ["n1", "n2"]);
    }
}
