//! What goes into the engine and what comes out.

use std::{collections::HashSet, sync::Arc};

use berth_model::{Key, Kind, Labels, Object, Pod, Text};
use jiff::{SignedDuration, Timestamp};

use crate::{
    cycle::Asker,
    explain::Review,
    framework::{Advice, Patch, Question, Watch},
    plan::EvictionCause,
    queue::{QueueKey, Task},
};

#[derive(Debug)]
pub enum Event {
    Applied(Object),
    Deleted(Kind, Key),
    /// A watch has broken. Nothing is decided until it has listed again.
    Interrupted(Watch),
    /// A full list has been applied. Whatever else the watch covers is gone.
    Listed(Watch, HashSet<Key>),
    /// Every [`Write`] must come back exactly once.
    Written(Write, Outcome),
    /// So must every [`PendingQuestion`].
    Answered(PendingQuestion, Advice),
}

#[derive(Debug)]
pub enum Action {
    Write(Write),
    Ask(PendingQuestion, Question),
    Record(KubeEvent),
    /// Something for the operator's log.
    Warn(String),
    /// A line for the log that reports no trouble.
    Inform(String),
    /// A pod that was waiting for us has been bound, and not by us.
    BoundByAnother(Arc<Pod>),
    /// In shadow mode, the verdict on another scheduler's Binding.
    Reviewed(Review),
    Evicted(Eviction),
    /// This step ran the filters and scores for a pod.
    Decided,
    /// A scheduling attempt has ended; for a pod that found a node, with its Binding.
    Attempted {
        profile: Text,
        result: AttemptResult,
        took: SignedDuration,
    },
}

/// An eviction, for the operator's log and metrics. Unlike the victim's event, those may name both pods.
#[derive(Clone, Debug)]
pub struct Eviction {
    pub victim: Arc<Pod>,
    /// The pod that is to get the room, if there is one.
    pub beneficiary: Option<Key>,
    pub cause: EvictionCause,
    /// False in shadow mode and under `reportOnly`, where the victim stays.
    pub is_done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    /// `waited` runs from when the pod could first be placed.
    Scheduled {
        attempts: u32,
        waited: SignedDuration,
    },
    Unschedulable,
    Error,
}

/// Which pod has asked an extender. It comes back with the answer.
#[derive(Debug)]
pub struct PendingQuestion {
    pub pod: Arc<Pod>,
    pub server: Text,
    pub(super) key: QueueKey,
    pub(super) asker: Asker,
}

/// A single request to the API server.
#[derive(Debug)]
pub struct Write {
    pub request: Request,
    pub(super) sender: Task,
}

/// A request about a pod carries its UID as a precondition, and the first two also its version.
#[derive(Clone, Debug)]
pub enum Request {
    Bind {
        pod: Arc<Pod>,
        node: Text,
        annotations: Labels,
    },
    /// Sets the `PodScheduled` condition to false.
    Condition {
        pod: Arc<Pod>,
        reason: &'static str,
        message: String,
        since: Timestamp,
        nominated: Option<Text>,
    },
    /// Sets the `DisruptionTarget` condition.
    MarkVictim {
        pod: Arc<Pod>,
        message: String,
        since: Timestamp,
    },
    Delete {
        pod: Arc<Pod>,
    },
    /// Asks the Eviction API, which refuses to break a disruption budget.
    Evict {
        pod: Arc<Pod>,
    },
    Patch(Patch),
}

impl Request {
    /// The object that it writes, and the version that it was worked out from.
    pub fn target(&self) -> (Kind, &Key, &Text) {
        match self {
            Self::Bind { pod, .. }
            | Self::Condition { pod, .. }
            | Self::MarkVictim { pod, .. }
            | Self::Delete { pod }
            | Self::Evict { pod } => (Kind::POD, &pod.key, &pod.version),
            Self::Patch(patch) => (patch.kind, &patch.key, &patch.seen),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The object has changed or is gone, perhaps through a duplicate of this write. Its watch will show which.
    Stale(String),
    /// Not applied.
    Refused(String),
    /// It may have been applied, or may still be.
    Unknown(String),
}

/// A Kubernetes event about a pod.
#[derive(Clone, Debug)]
pub struct KubeEvent {
    pub pod: PodReference,
    pub related: Option<Box<PodReference>>,
    pub warning: bool,
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
    pub first: Timestamp,
    /// For a repeat: how often it has happened, and when last.
    pub series: Option<(u32, Timestamp)>,
}

/// What an event needs of a pod. Thousands of events wait during a burst, and must not keep old versions of their pods.
#[derive(Clone, Debug)]
pub struct PodReference {
    pub key: Key,
    pub uid: Text,
    pub version: Text,
    pub scheduler: Text,
}

impl PodReference {
    pub(super) fn to(Pod { key, uid, version, scheduler, .. }: &Pod) -> Self {
        Self { key: key.clone(), uid: uid.clone(), version: version.clone(), scheduler: scheduler.clone() }
    }
}

impl KubeEvent {
    pub(super) fn new(
        pod: &Pod,
        reason: &'static str,
        action: &'static str,
        note: String,
        now: Timestamp,
    ) -> Self {
        Self {
            pod: PodReference::to(pod),
            related: None,
            warning: false,
            reason,
            action,
            note,
            first: now,
            series: None,
        }
    }

    pub(super) fn request_ignored(pod: &Pod, note: String, now: Timestamp) -> Self {
        Self { warning: true, ..Self::new(pod, "PlacementWarning", "Scheduling", note, now) }
    }

    pub(super) fn advice_ignored(pod: &Pod, cause: String, now: Timestamp) -> Self {
        Self { warning: true, ..Self::new(pod, "AdviceIgnored", "Scheduling", cause, now) }
    }
}
