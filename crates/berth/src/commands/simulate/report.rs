//! What a simulation found, as plain data. The fields that are not skipped are the keys of its JSON.

use std::{collections::BTreeMap, fmt};

use berth_engine::{Assignment, Placed};
use berth_model::{Key, Labels, Pod, Text};
use jiff::Timestamp;
use serde::Serialize;

use crate::{output::counted, views::teams::Team};

/// The bind time in annotations, 2000-01-01. It is fixed so that every run prints the same bytes.
const STAMPED_AT: Timestamp = Timestamp::constant(946_684_800, 0);

pub(super) const NO_WORKLOAD: &str = "single pods";

/// A part is `None` if no flag asked for it.
pub(super) struct Report {
    /// The pods that needed a node, with the replacements of evicted pods and without the copies of `--fill`.
    pub(super) pods: Vec<Row>,
    /// As they stand afterwards.
    pub(super) teams: Vec<Team>,
    pub(super) evictions: Option<Vec<Eviction>>,
    pub(super) drain: Option<Drain>,
    pub(super) fill: Option<Fill>,
}

/// A pod that is placed and has a `node`, or is not and has a `message`.
#[derive(Default, Serialize)]
pub(super) struct Row {
    pub(super) namespace: Text,
    pub(super) name: Text,
    pub(super) node: Option<Text>,
    pub(super) annotations: Labels,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) claims: BTreeMap<Text, Vec<String>>,
    pub(super) message: Option<String>,
    #[serde(skip)]
    pub(super) workload: String,
    #[serde(skip)]
    pub(super) warnings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Eviction {
    pub(super) namespace: Text,
    pub(super) name: Text,
    /// The node that it leaves.
    pub(super) node: Text,
    pub(super) cause: &'static str,
    /// The pod that gets the room. A drain has none.
    pub(super) r#for: Option<String>,
    #[serde(skip)]
    pub(super) fate: Fate,
}

/// What becomes of an evicted pod.
#[derive(Clone, PartialEq)]
pub(super) enum Fate {
    PlacedOn(Text),
    Pending,
    NotRecreated,
}

#[derive(Serialize)]
pub(super) struct Drain {
    pub(super) nodes: Vec<Text>,
    /// Whether the drain ends, and every pod that it evicts runs elsewhere.
    pub(super) safe: bool,
    pub(super) message: String,
    pub(super) findings: Vec<Finding>,
}

/// Something to know before a drain.
#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) kind: FindingKind,
    /// The evicted pods that it is about, as `namespace/name`.
    pub(super) pods: Vec<String>,
    pub(super) message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum FindingKind {
    Budget,
    Gang,
    NoController,
    ToleratesCordon,
    LocalData,
}

#[derive(Serialize)]
pub(super) struct Fill {
    pub(super) copies: usize,
    /// Why there is no further copy.
    pub(super) message: String,
    /// How many of the copies' pods each node has.
    pub(super) nodes: BTreeMap<Text, usize>,
    /// What one copy is, in words.
    #[serde(skip)]
    pub(super) original: String,
    #[serde(skip)]
    pub(super) pods: Vec<Key>,
}

impl Report {
    /// Such as `7 of 9 pods placed.`
    pub(super) fn count(&self) -> String {
        let placed = self.pods.iter().filter(|pod| pod.node.is_some()).count();
        match self.pods.len() {
            0 => "No unbound pods.".into(),
            pods => format!("{placed} of {} placed.", counted(pods, "pod")),
        }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PlacedOn(node) => write!(f, "placed on {node}"),
            Self::Pending => f.write_str("Pending"),
            Self::NotRecreated => f.write_str("not recreated"),
        }
    }
}

impl Fill {
    /// Such as `3 copies fit.`
    pub(super) fn count(&self) -> String {
        match self.copies {
            0 => "No copy fits.".into(),
            1 => "1 copy fits.".into(),
            copies => format!("{copies} copies fit."),
        }
    }
}

impl Row {
    pub(super) fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    pub(super) fn placed(Placed { pod, node_name, assignment, .. }: Placed) -> Self {
        let annotations = assignment.for_binding(STAMPED_AT);
        let Assignment { claims, warnings, .. } = assignment;
        Self { node: Some(node_name), annotations, claims, warnings, ..Self::of(&pod) }
    }

    pub(super) fn refused(pod: &Pod, message: String) -> Self {
        Self { message: Some(message), ..Self::of(pod) }
    }

    fn of(pod: &Pod) -> Self {
        let Key { namespace, name } = pod.key.clone();
        Self { namespace, name, workload: workload(pod).unwrap_or(NO_WORKLOAD.into()), ..Self::default() }
    }
}

/// The kind and name of the workload that has the pod.
pub(super) fn workload(pod: &Pod) -> Option<String> {
    let deployment = pod.rollout().map(|(name, _)| ("Deployment", name));
    let (kind, name) = deployment.or(pod.owner.as_ref().map(|owner| (&*owner.kind, &*owner.name)))?;
    Some(format!("{kind} {}/{name}", pod.key.namespace))
}
