//! Sending the repairs, and logging the problems, that plugins find on a node.

use jiff::Timestamp;

use super::{
    engine::Engine,
    protocol::{Action, KubeEvent, Request},
};
use crate::{
    framework::{PodWarning, ReconcileResult},
    nodes::NodeId,
    queue::Task,
};

impl Engine {
    pub(super) fn reconcile(&mut self, node: NodeId, now: Timestamp) {
        let task = Task::Reconcile(node);
        // A node outside the pool is reconciled by the instance that serves it.
        let ReconcileResult { patches, problems, warnings, revisit } =
            match self.planner.cluster().outside_pool.contains(node) {
                true => ReconcileResult::default(),
                false => self.planner.reconcile(node, now),
            };
        if let Some(at) = revisit {
            self.work.push_by(task, at);
        }

        // One write a step, so that the caller's limit on writes in flight holds.
        let mut patches = patches.into_iter();
        if let Some(patch) = patches.find(|patch| self.may_write(patch.kind, &patch.key, task, now)) {
            self.send(Request::Patch(patch), task);
            if patches.next().is_some() {
                self.work.push(task);
            }
        }

        let known = self.problems.remove(&node).unwrap_or_default();
        let name = self.planner.cluster().node_name(node);
        let new = problems.iter().filter(|problem| !known.contains(problem));
        self.actions.extend(new.map(|problem| Action::Warn(format!("Node {name}: {}", problem.text))));
        if !problems.is_empty() {
            self.problems.insert(node, problems);
        }
        self.warn_pods(node, warnings, now);
    }

    fn warn_pods(&mut self, node: NodeId, warnings: Vec<PodWarning>, now: Timestamp) {
        let known = self.warnings.remove(&node).unwrap_or_default();
        for PodWarning { pod, reason, note } in warnings.iter().filter(|it| !known.contains(it)) {
            let Some(pod) = self.planner.cluster().pod(pod) else { continue };
            let event = KubeEvent::new(pod, reason, "Monitoring", note.clone(), now);
            self.actions.push(Action::Record(KubeEvent { warning: true, ..event }));
        }
        if !warnings.is_empty() {
            self.warnings.insert(node, warnings);
        }
    }
}
