//! Carrying out the chores that plugins find on a node.

use jiff::Timestamp;

use super::{Action, Engine, Request, agenda::Task};
use crate::{Chores, NodeId};

impl Engine {
    pub(super) fn reconcile(&mut self, node: NodeId, now: Timestamp) {
        let task = Task::Reconcile(node);
        // A node outside the pool is another instance's to tend.
        let Chores { patches, problems, revisit } = match self.planner.cluster().outside_pool.contains(node) {
            true => Chores::default(),
            false => self.planner.chores(node, now),
        };
        revisit.into_iter().for_each(|at| self.agenda.push_by(task, at));

        // One write a step, so that the caller's limit on writes in flight holds.
        let mut patches = patches.into_iter();
        if let Some(patch) = patches.find(|patch| self.may_write(patch.kind, &patch.key, task, now)) {
            self.send(Request::Patch(patch), task);
            if patches.next().is_some() {
                self.agenda.push(task);
            }
        }

        let known = self.problems.remove(&node).unwrap_or_default();
        let name = self.planner.cluster().node_name(node);
        let new = problems.iter().filter(|problem| !known.contains(problem));
        self.actions.extend(new.map(|problem| Action::Warn(format!("Node {name}: {}", problem.text))));
        if !problems.is_empty() {
            self.problems.insert(node, problems);
        }
    }
}
