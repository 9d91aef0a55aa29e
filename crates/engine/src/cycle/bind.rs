//! What a pod gets on its node, and what must happen before its Binding.

use super::Cycle;
use crate::{
    framework::{Assignment, BindStep, Patch},
    nodes::NodeId,
    state::{State, Trial},
};

impl Cycle<'_> {
    /// Has the plugins choose the pod's cards and volumes. They avoid those kept for nominated pods if they can, even
    /// where the pod may take that room: a nominated pod that loses its card for no need evicts twice.
    pub(crate) fn assign(&self, state: &mut State, node: NodeId) -> Assignment {
        let mut trial = Trial::new(state);
        self.nominees(&trial, node).into_iter().for_each(|nominee| trial.add(nominee));
        let ahead = trial.len();
        self.outranked_nominees(&trial, node).into_iter().for_each(|nominee| trial.add(nominee));
        for kept in [ahead, 0] {
            if trial.len() > kept && self.passing(&trial, node.into()).is_empty() {
                trial.undo_to(kept);
            }
        }
        let mut assignment = Assignment::default();
        for (_, plugin) in self.enabled(&trial, |it| it.pre_bind) {
            plugin.assign(&self.context(&trial), node, &mut assignment);
        }
        assignment
    }

    /// The step of the first plugin that is not ready. Until `gang_is_ready`, skips the plugins that wait for that.
    pub(crate) fn pre_bind(&self, state: &State, node: NodeId, gang_is_ready: bool) -> BindStep {
        let plugins =
            self.enabled(state, |it| it.pre_bind).filter(|(_, it)| gang_is_ready || !it.waits_for_gang());
        let mut steps = plugins.map(|(_, plugin)| plugin.pre_bind(&self.context(state), node));
        steps.find(|step| *step != BindStep::Ready).unwrap_or(BindStep::Ready)
    }

    /// The next write that takes back something which was written for the pod.
    pub(crate) fn unreserve(&self, state: &State) -> Option<Patch> {
        self.enabled(state, |it| it.pre_bind).find_map(|(_, plugin)| plugin.unreserve(&self.context(state)))
    }
}
