//! Evicting the gangs that stay below their minimum.

use std::sync::Arc;

use berth_model::Pod;
use jiff::Timestamp;

use super::{
    engine::Engine,
    eviction::deletion,
    protocol::{Action, Eviction, KubeEvent, Request},
};
use crate::{
    framework::PreemptionMode,
    plan::EvictionCause,
    queue::Task,
    usage::{IncompleteGang, incomplete_gangs},
};

const TASK: Task = Task::ReconcileGangs;
const CAUSE: &str = "its gang has stayed below its minimum for longer than releaseAfterSeconds";

impl Engine {
    /// The next write for each pod that is due.
    pub(super) fn release_requests(&mut self, now: Timestamp) -> Vec<Request> {
        let message = |pod: &Pod| format!("{}: evicting, since {CAUSE}", pod.scheduler);
        self.members_to_release(now).iter().map(|pod| deletion(pod.clone(), message(pod), now)).collect()
    }

    /// The time counts from when this process first saw the gang incomplete. A gang is spared while pods are being
    /// evicted for a missing member.
    fn members_to_release(&mut self, now: Timestamp) -> Vec<Arc<Pod>> {
        let (state, known) = (&self.planner.state, std::mem::take(&mut self.incomplete_since));
        let is_on = |profile| {
            let mut groupings = state.extension_points().filter_map(|it| it.grouping);
            groupings.any(|it| it.settings(profile).releases_after.is_some())
        };
        let gangs = if (0..state.profiles.len()).any(is_on) { incomplete_gangs(state) } else { Vec::new() };
        let mut due_pods = Vec::new();
        for IncompleteGang { gang, waiting, .. } in gangs {
            let runs = |pod: &&Arc<Pod>| pod.node.is_some() && pod.is_active();
            let running: Vec<_> =
                state.cluster.members(&gang).filter(runs).filter(|it| state.cluster.serves(it)).collect();
            let Some((first, after)) =
                running.first().and_then(|it| Some((it, state.gang_settings(it).releases_after?)))
            else {
                continue;
            };
            let since = *known.get(&gang).unwrap_or(&now);
            self.incomplete_since.insert(gang, since);
            let due = since.checked_add(after).unwrap_or(Timestamp::MAX);
            if now < due || waiting.iter().any(|pod| state.is_preempting(pod)) {
                self.work.push_by(TASK, if now < due { due } else { now + after });
            } else if state.preemption_settings(state.profile_of(first)).mode == PreemptionMode::Evict {
                due_pods.extend(running.into_iter().cloned());
            } else {
                let new = running.into_iter().filter(|pod| self.shadow.reported.insert(pod.key.clone()));
                let cause = EvictionCause::Release;
                let report = |victim| Eviction { victim, beneficiary: None, cause, is_done: false };
                self.actions.extend(new.cloned().map(report).map(Action::Evicted));
            }
        }
        due_pods
    }

    pub(super) fn record_release(&mut self, pod: &Arc<Pod>, now: Timestamp) {
        let event = KubeEvent::new(pod, "Released", "Releasing", format!("Evicted, since {CAUSE}"), now);
        self.record_eviction(pod, None, event, EvictionCause::Release);
    }
}
