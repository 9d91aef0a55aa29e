//! The writes and waits that a plugin asks the engine for.

use std::collections::BTreeMap;

use berth_model::{Key, Kind, Labels, Pod, Text};
use jiff::Timestamp;
use serde_json::{Value, json};

/// The memo that holds [`Assignment::booked_at`].
const BOOKED_AT: &str = "booked at";

/// What a pod gets on its node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// They travel on the Binding, and so land in the same write as `nodeName`.
    pub annotations: Labels,
    /// Annotations that hold the time of the Binding.
    pub stamps: Vec<(&'static str, Stamp)>,
    /// Annotations of the booked pod that are never written: choices that some other object will record.
    pub memos: Labels,
    /// The present time, if a plugin's timeout runs from the booking. See [`Assignment::time_of`].
    pub booked_at: Option<Timestamp>,
    /// For reports: each claim that is allocated for the pod, with its devices.
    pub claims: BTreeMap<Text, Vec<String>>,
    /// Recorded as events once the pod is bound.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    UnixSeconds,
    UnixNanoseconds,
}

impl Assignment {
    /// The annotations of a Binding that is sent `at` this time.
    pub fn for_binding(&self, at: Timestamp) -> Labels {
        let stamp = |&(key, stamp): &(&str, Stamp)| match stamp {
            Stamp::UnixSeconds => (Text::from(key), at.as_second().to_string()),
            Stamp::UnixNanoseconds => (Text::from(key), at.as_nanosecond().to_string()),
        };
        self.annotations.merged(&self.stamps.iter().map(stamp).collect())
    }

    /// The `booked_at` of a booked pod's assignment.
    pub fn time_of(booked: &Pod) -> Option<Timestamp> {
        booked.annotations.get(BOOKED_AT)?.parse().ok()
    }

    /// The pod as plugins count it until it is seen bound.
    pub(crate) fn applied_to(&self, pod: &Pod) -> Pod {
        let annotations = pod.annotations.merged(&self.annotations).merged(&self.memos);
        let time = self.booked_at.map(|at| (BOOKED_AT, at.to_string()));
        Pod { annotations: annotations.merged(&time.into_iter().collect()), ..pod.clone() }
    }
}

/// The next step for a booked pod. It is asked for again whenever the node or a pod on it changes.
#[derive(Clone, Debug, PartialEq)]
pub enum BindStep {
    Ready,
    Write(Patch),
    /// `why` completes the sentence "The pod has room on its node and waits for ...".
    Wait {
        why: String,
        until: Option<Timestamp>,
    },
    /// Gives the booking up as an error, with this cause. The pod is tried again after a backoff.
    /// A plugin may report a failure only once, so the engine must act on it.
    Abort(String),
    /// What the pod was assigned is out of date. It is assigned anew, and if that does not help, this aborts.
    Reassign(String),
}

/// A write to a watched object.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    pub verb: Verb,
    pub kind: Kind,
    pub key: Key,
    /// Empty, or a slash and its name.
    pub subresource: &'static str,
    /// The version that it was worked out from. The engine sends one write for each version that it sees;
    /// to make the server insist on that version, put it in `body` too.
    pub seen: Text,
    pub body: Value,
}

impl Patch {
    /// A merge patch that the server applies only to this version of the object.
    pub fn at_version(kind: Kind, key: Key, version: &Text, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = version.as_str().into();
        Self { verb: Verb::Merge, kind, key, subresource: "", seen: version.clone(), body }
    }

    /// A merge patch of a pod's metadata. The server applies it to any version of the pod, but to no other of its name.
    pub fn of_pod(pod: &Pod, mut metadata: Value) -> Self {
        metadata["uid"] = pod.uid.as_str().into();
        let (key, seen, body) = (pod.key.clone(), pod.version.clone(), json!({"metadata": metadata}));
        Self { verb: Verb::Merge, kind: Kind::POD, key, subresource: "", seen, body }
    }
}

/// What a [`Patch`]'s body is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// A JSON merge patch.
    Merge,
    /// The object.
    Create,
    /// The options of the deletion.
    Delete,
}

/// What reconciling a node found.
#[derive(Debug, Default)]
pub struct ReconcileResult {
    pub patches: Vec<Patch>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<PodWarning>,
    pub(crate) revisit: Option<Timestamp>,
}

impl ReconcileResult {
    /// Reconciles the node again at this time, even if nothing changes.
    pub fn revisit_at(&mut self, at: Timestamp) {
        self.revisit = Some(self.revisit.map_or(at, |other| other.min(at)));
    }
}

/// Something wrong on a node. It is logged when it appears and counted for as long as it lasts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// A metric's label.
    pub kind: &'static str,
    pub text: String,
}

/// Something wrong that a pod's owner should know. It is recorded as an event on the pod when it appears.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodWarning {
    pub pod: Key,
    pub reason: &'static str,
    pub note: String,
}
