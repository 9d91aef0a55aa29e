//! Bugs planted between the engine and the cluster, to show that the invariants can fail.

use berth_engine::{Event, Outcome, Patch, Request};
use berth_model::{Kind, Object, Pod};
use serde_json::Value;

use crate::{
    SEEDS,
    cluster::{ASSIGNED, INTERRUPTED, LOCK, PHASE, RIVAL},
    state::{Bug, Invariant, Shape},
    world::World,
};

impl World {
    pub(crate) fn tamper_with_event(&self, mut event: Event) -> Event {
        match (self.bug, &mut event) {
            (Some(Bug::TimeoutIsRefusal), Event::Written(_, outcome @ Outcome::Unknown(_))) => {
                *outcome = Outcome::Refused("timed out".into());
            }
            (Some(Bug::TerminatingPodIsGone), Event::Applied(Object::Pod(pod))) if pod.deletion.is_some() => {
                return Event::Deleted(Kind::POD, pod.key.clone());
            }
            (Some(Bug::FinishedPodKeepsItsRoom), Event::Applied(Object::Pod(pod))) if pod.is_finished() => {
                pod.phase = berth_model::Phase::Running;
            }
            (Some(Bug::GpuShareIsAssignedAtOnce), Event::Applied(Object::Pod(pod))) => {
                pod.annotations.retain(|key| key != ASSIGNED);
            }
            (Some(Bug::ServedPodIsAdmitted), Event::Applied(Object::Pod(pod)))
                if pod.annotations.get(PHASE) == Some("success")
                    || pod.annotations.get(ASSIGNED) == Some("true") =>
            {
                pod.started.get_or_insert(pod.created);
            }
            (Some(Bug::RivalIsUnseen), Event::Applied(Object::Other(it)))
                if it.key.name.starts_with(RIVAL) =>
            {
                return Event::Deleted(it.kind, it.key.clone());
            }
            (Some(Bug::GangIsUnnoticed), Event::Applied(Object::Pod(pod))) => pod.labels = Default::default(),
            (Some(Bug::TeamIsUnnoticed), Event::Applied(Object::Pod(pod))) if pod.node.is_some() => {
                pod.annotations.retain(|key| !key.ends_with("queue-name"));
            }
            (Some(Bug::InstanceIsMisplaced), Event::Applied(Object::Pod(pod))) => {
                let moved = |text: &str| text.replace("-0]", "-1]").replace(r#""start":0"#, r#""start":4"#);
                pod.annotations = pod.annotations.iter().map(|(key, text)| (key, moved(text))).collect();
            }
            (Some(Bug::RelistKeepsDeletedPods), Event::Listed(watch, keys)) if watch.kind == Kind::POD => {
                let known = self.process.iter().flat_map(|process| process.engine.planner().cluster().pods());
                keys.extend(known.map(|pod| pod.key.clone()));
            }
            _ => {}
        }
        event
    }

    pub(crate) fn tamper_with_request(&self, request: &mut Request) {
        match (self.bug, request) {
            (Some(Bug::BindingHasNoPreconditions), Request::Bind { pod, .. }) => {
                if let Some(latest) = self.server.pods.get(&pod.key.name) {
                    *pod = Pod::clone(latest).into();
                }
            }
            (Some(Bug::MoveIsADeletion), request @ Request::Evict { .. }) => {
                let Request::Evict { pod } = request.clone() else { return };
                *request = Request::Delete { pod };
            }
            (Some(Bug::LockHasNoVersion), Request::Patch(patch)) if patch.kind == Kind::NODE => {
                patch.body["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
            }
            _ => {}
        }
    }

    pub(crate) fn tamper_with_replacement(&self, shape: Shape) -> Shape {
        if self.bug == Some(Bug::ReplacementOutranksAll) {
            Shape { priority: shape.priority + 10, ..shape }
        } else {
            shape
        }
    }

    pub(crate) fn tamper_with_queues(&self, mut queues: Vec<Value>) -> Vec<Value> {
        if self.bug == Some(Bug::GuaranteeIsUnseen) {
            queues[0]["spec"]["deserved"].take();
        }
        queues
    }

    /// Takes the finalizer off a claim that has just been allocated.
    pub(crate) fn tamper_with_claim(&mut self, patch: &Patch) {
        if self.bug == Some(Bug::FinalizerIsLost)
            && patch.body["status"]["allocation"].is_object()
            && let Some(claim) = self.server.claims.get_mut(&patch.key.name)
        {
            claim["metadata"]["finalizers"].take();
        }
    }

    /// Removes what the last process recorded on the nodes, as if it had kept that only in memory.
    pub(crate) fn tamper_with_restart(&mut self) {
        if self.bug != Some(Bug::RestartForgetsInterruption) {
            return;
        }
        for node in self.server.nodes.values_mut() {
            node.annotations.retain(|key| key != INTERRUPTED);
        }
    }

    /// Whether the write is reported done without being sent.
    pub(crate) fn swallows(&self, request: &Request) -> bool {
        match (self.bug, request) {
            (Some(Bug::LockIsNeverCleared), Request::Patch(patch)) => {
                patch.body["metadata"]["annotations"].get(LOCK) == Some(&Value::Null)
            }
            (Some(Bug::ConditionIsNotWritten), Request::Condition { .. }) => true,
            _ => false,
        }
    }
}

#[test]
fn each_planted_bug_breaks_the_invariant_that_guards_against_it() {
    // The search starts at the seed that last caught the bug, which saves minutes. Any seed will do.
    for (bug, invariant, first) in [
        (Bug::TimeoutIsRefusal, Invariant::NoOverbooking, 3),
        (Bug::BindingHasNoPreconditions, Invariant::NoOverbooking, 1),
        (Bug::TerminatingPodIsGone, Invariant::NoOverbooking, 0),
        (Bug::LockHasNoVersion, Invariant::OwnDevices, 308),
        (Bug::GpuShareIsAssignedAtOnce, Invariant::OwnDevices, 10),
        (Bug::LockIsNeverCleared, Invariant::ComesToRest, 1),
        (Bug::RelistKeepsDeletedPods, Invariant::EqualsRebuild, 16),
        (Bug::FinishedPodKeepsItsRoom, Invariant::BoundIfItFits, 0),
        (Bug::ConditionIsNotWritten, Invariant::SaysWhy, 0),
        (Bug::GangIsUnnoticed, Invariant::GangsStartWhole, 0),
        (Bug::RoomIsNeverHeld, Invariant::SoundHolds, 0),
        (Bug::ServedPodIsAdmitted, Invariant::OwnDevices, 7),
        (Bug::RestartForgetsInterruption, Invariant::NoNeedlessRejection, 127),
        (Bug::GangIsUnnoticed, Invariant::CompletePlans, 369),
        (Bug::ReplacementOutranksAll, Invariant::NoEvictionCycle, 751),
        (Bug::MoveIsADeletion, Invariant::MovesKeepBudgets, 88),
        (Bug::RivalIsUnseen, Invariant::NoOverbooking, 0),
        (Bug::FinalizerIsLost, Invariant::NoDeviceLeaked, 0),
        (Bug::TeamIsUnnoticed, Invariant::WithinMax, 1),
        (Bug::GuaranteeIsUnseen, Invariant::GuaranteesHold, 1),
        (Bug::InstanceIsMisplaced, Invariant::NoOverbooking, 1004),
    ] {
        let breaks = |&seed: &u64| {
            World::new(seed, Some(bug), false)
                .run()
                .violation
                .is_some_and(|violation| violation.invariant == invariant)
        };
        let seed = (first..SEEDS.end)
            .chain(0..first)
            .find(breaks)
            .unwrap_or_else(|| panic!("no seed caught {bug:?}"));
        println!("{bug:?} breaks {invariant:?} at seed {seed}");
    }
}
