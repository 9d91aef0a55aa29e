//! What goes into the engine and what comes out.

use std::{collections::HashSet, sync::Arc};

use berth_model::{Key, Kind, Labels, Object, Pod, Text};
use jiff::{SignedDuration, Timestamp};

use super::agenda::Task;
use crate::Patch;

#[derive(Debug)]
pub enum Event {
    Applied(Object),
    Deleted(Kind, Key),
    /// A watch has broken. Nothing is decided until its kind is listed again.
    Interrupted(Kind),
    /// A full list has been applied. Objects of this kind that were not in it are gone.
    Listed(Kind, HashSet<Key>),
    /// Every [`Write`] must come back exactly once.
    Written(Write, Outcome),
}

#[derive(Debug)]
pub enum Action {
    Write(Write),
    /// A Kubernetes event to record.
    Notice(Notice),
    /// Something for the operator's log.
    Warn(String),
    /// This step ran the filters and scores for a pod.
    Decided,
    /// A scheduling attempt has ended; for a pod that found a node, with its Binding.
    Attempted {
        profile: Text,
        result: AttemptResult,
        took: SignedDuration,
    },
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

/// A single request to the API server.
#[derive(Debug)]
pub struct Write {
    pub request: Request,
    pub(super) sender: Task,
}

/// A request about a pod must carry that pod's UID and version as preconditions.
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
    },
    Patch(Patch),
}

impl Request {
    /// The object that it writes, and the version that it was worked out from.
    pub fn target(&self) -> (Kind, &Key, &Text) {
        match self {
            Self::Bind { pod, .. } | Self::Condition { pod, .. } => (Kind::POD, &pod.key, &pod.version),
            Self::Patch(patch) => (patch.kind, &patch.key, &patch.seen),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Not applied, because the object has changed or is gone. Its watch will say how.
    Stale(String),
    /// Not applied.
    Refused(String),
    /// It may have been applied, or may still be.
    Unknown(String),
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub pod: Arc<Pod>,
    pub warning: bool,
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
    pub first: Timestamp,
    /// For a repeat: how often it has happened, and when last.
    pub series: Option<(u32, Timestamp)>,
}

/// The pods that we serve and have not placed, by kube-scheduler's queue names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
}
