//! Reporting what would be done: in shadow mode, and for evictions under `reportOnly`.

use berth_model::{Object, Pod};
use jiff::Timestamp;

use super::{
    engine::Engine,
    protocol::{Action, Eviction},
};
use crate::{
    explain::apply_and_review,
    plan::{Decision, Group, Preemption, Refusal},
};

impl Engine {
    /// Applies a pod in shadow mode.
    pub(super) fn observe_as_shadow(&mut self, pod: Box<Pod>, now: Timestamp) {
        let old = self.planner.cluster().pod(&pod.key).filter(|old| old.uid == pod.uid);
        let is_refused = pod.needs_node() && pod.scheduled.as_ref().is_some_and(|it| !it.holds);
        if is_refused && old.is_none_or(|old| old.scheduled != pod.scheduled) {
            self.shadow.refused.insert(pod.key.clone());
        }
        if let Some(node) = &pod.node
            && pod.preempted
            && old.is_some_and(|old| !old.preempted)
        {
            self.actions
                .push(Action::Inform(format!("Another scheduler is evicting {} from {node}.", pod.key)));
        }
        if self.unlisted.is_empty() {
            self.actions.extend(apply_and_review(&mut self.planner.state, pod, now).map(Action::Reviewed));
        } else {
            self.planner.apply(Object::Pod(pod), now);
        }
    }

    /// Tries the next pod that another scheduler has refused. Returns false if there was none.
    pub(super) fn step_as_shadow(&mut self, now: Timestamp) -> bool {
        self.planner.state.take_changes();
        let Some(key) = self.unlisted.is_empty().then(|| self.shadow.refused.pop_first()).flatten() else {
            return false;
        };
        let pod = self.planner.cluster().pod(&key).filter(|pod| pod.needs_node()).cloned();
        if let Some(pod) =
            pod.filter(|pod| !self.shadow.reported.contains(&key) && self.planner.state.may_have_victims(pod))
        {
            let group = self.planner.group_of(&pod);
            if let Decision::Refuse(refusal) = self.planner.decide(&group, now) {
                self.report_victims(&group, &refusal);
            }
        }
        true
    }

    /// Reports the evictions that would let the group in, unless they are to be carried out.
    pub(super) fn report_victims(&mut self, group: &Group, refusal: &Refusal) {
        let Some(Preemption::Possible(plan, _)) = &refusal.preemption else { return };
        let is_carried_out = !self.is_shadow && refusal.preemption_plan().is_some();
        let keys = || group.pods().iter().map(|pod| &pod.key);
        if is_carried_out || plan.evictions.is_empty() || keys().any(|key| self.shadow.reported.contains(key))
        {
            return;
        }
        self.shadow.reported.extend(keys().cloned());
        for victim in plan.evictions.iter().filter(|victim| victim.node.is_some()) {
            let beside =
                plan.placements.iter().find(|placed| Some(&placed.node_name) == victim.node.as_ref());
            self.actions.push(Action::Evicted(Eviction {
                victim: victim.clone(),
                beneficiary: beside.map(|placed| &placed.pod.key).or(keys().next()).cloned(),
                cause: plan.cause,
                is_done: false,
            }));
        }
    }
}
