//! Why a pod cannot go to a node, and what could change that.

use berth_model::Text;
use jiff::Timestamp;

bitflags::bitflags! {
    /// Kinds of change in the cluster. A refused pod is retried on those that its reasons name.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ClusterEvents: u8 {
        /// A node came or went, or its labels, taints, cordon or resources changed.
        const NODE = 1;
        const NODE_ANNOTATIONS = 1 << 1;
        /// A pod came to a node. A change of a pod's size, labels or annotations is a removal and an addition.
        const POD_ADDED = 1 << 2;
        const POD_REMOVED = 1 << 3;
        /// A placed pod's status changed, or a [hand-over](crate::Plugin::tracks_handover) took a step.
        const POD_STATUS = 1 << 4;
        /// An object of some plugin's watch changed.
        const OBJECT = 1 << 5;
    }
}

/// Why a pod cannot go to some nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    /// The entry in kube-scheduler's sentence. It holds no number that changes with the cluster.
    pub summary: String,
    /// A sentence with the numbers or the cure, without its full stop. One that starts with "The pod" must make sense
    /// alone, and stands for the reason in a headline. Any other is shown after the summary.
    pub detail: Option<String>,
    /// The part of `detail` whose change rewrites the pod's message at once.
    pub(crate) fingerprint: String,
    pub(crate) retry_on: ClusterEvents,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) is_wait: bool,
    pub(crate) is_brief: bool,
    pub(crate) is_inconclusive: bool,
    pub(crate) unpreemptable: bool,
    /// The filter that gave it. Empty for the engine's own reasons.
    pub(crate) plugin: &'static str,
    pub is_shortage: bool,
    pub(crate) is_hidden_from_autoscalers: bool,
    pub(crate) is_node_local: bool,
    /// The max that the pod would pass.
    pub(crate) over_max: Option<Box<TeamMax>>,
    pub(crate) distance: Distance,
    /// What confines the pod to the other nodes, as the subject of a sentence.
    pub(crate) tie: Option<String>,
}

/// The names of a team and of a unit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TeamMax {
    pub(crate) team: Text,
    pub(crate) unit: Text,
}

/// How far from fitting a reason puts a node. One of a later kind outweighs any number of an earlier kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Distance {
    OneRule,
    OtherKind,
    Excluded,
}

impl Reason {
    /// A reason that holds until the pod or the nodes change.
    pub fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            detail: None,
            fingerprint: String::new(),
            retry_on: ClusterEvents::NODE,
            expires: None,
            is_wait: false,
            is_brief: false,
            is_inconclusive: false,
            unpreemptable: false,
            plugin: "",
            is_shortage: false,
            is_hidden_from_autoscalers: false,
            is_node_local: false,
            over_max: None,
            distance: Distance::OneRule,
            tie: None,
        }
    }

    #[must_use]
    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// Retries the pod on these changes too.
    #[must_use]
    pub fn retry_on(self, changes: ClusterEvents) -> Self {
        Self { retry_on: self.retry_on | changes, ..self }
    }

    /// Retries the pod at this time even if nothing changes.
    #[must_use]
    pub fn expires(self, at: Timestamp) -> Self {
        Self { expires: Some(at), ..self }
    }

    /// Rules out preemption, even though the pod is retried when other pods leave.
    #[must_use]
    pub fn unpreemptable(self) -> Self {
        Self { unpreemptable: true, ..self }
    }

    /// Marks a search that was cut off. The pod may fit as things are, so nobody is evicted for it.
    #[must_use]
    pub fn inconclusive(self) -> Self {
        Self { is_inconclusive: true, ..self.unpreemptable() }
    }

    /// Marks a lack of room, which a new node could end.
    #[must_use]
    pub fn shortage(self) -> Self {
        Self { is_shortage: true, ..self }
    }

    /// Marks a shortage that does not show in the node's allocatable resources, which are all that autoscalers see.
    #[must_use]
    pub fn hidden_from_autoscalers(self) -> Self {
        Self { is_hidden_from_autoscalers: true, ..self.shortage() }
    }

    /// Marks a reason that follows only from the pod's spec and annotations, the node, and the pods on the node, and
    /// that no added pod can end. Preemption then need not search the node again until it changes.
    #[must_use]
    pub fn node_local(self) -> Self {
        Self { is_node_local: true, ..self }
    }

    /// Marks a delay that another node would not end, so that autoscalers do not buy one.
    #[must_use]
    pub fn wait(self) -> Self {
        Self { is_wait: true, ..self }
    }

    /// Marks a wait that every such pod has just after its creation. It is reported only if it lasts.
    #[must_use]
    pub fn brief(self) -> Self {
        Self { is_brief: true, ..self.wait() }
    }

    /// Marks nodes that are not of the kind that the pod asks for: they lack its label, its model or its device
    /// altogether. A message is about such nodes only if there are no others.
    #[must_use]
    pub fn other_kind(self) -> Self {
        Self { distance: Distance::OtherKind, ..self }
    }

    /// Marks nodes that `subject`, such as "Claim data", rules out for good. The message names the tie, and goes on to
    /// what the remaining nodes lack.
    #[must_use]
    pub fn tied_by(self, subject: impl Into<String>) -> Self {
        Self { tie: Some(subject.into()), ..self.excluded() }
    }

    pub(crate) fn excluded(self) -> Self {
        Self { distance: Distance::Excluded, ..self }
    }

    /// Whether it ends with time, or as another pod makes progress.
    pub(crate) fn ends_by_itself(&self) -> bool {
        self.expires.is_some() || self.retry_on.contains(ClusterEvents::POD_STATUS)
    }

    pub(crate) fn may_end_by_departure(&self) -> bool {
        self.retry_on.contains(ClusterEvents::POD_REMOVED)
    }

    pub(crate) fn retry_hint(&self) -> RetryHint {
        RetryHint { retry_on: self.retry_on, expires: self.expires }
    }
}

/// When a refused pod is worth another try: on one of these events, or at this time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetryHint {
    pub(crate) retry_on: ClusterEvents,
    pub(crate) expires: Option<Timestamp>,
}

impl RetryHint {
    pub(crate) fn on(events: ClusterEvents) -> Self {
        Self { retry_on: events, expires: None }
    }

    pub(crate) fn at(time: Option<Timestamp>) -> Self {
        Self { retry_on: ClusterEvents::empty(), expires: time }
    }

    /// Retries whenever either hint would.
    #[must_use]
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            retry_on: self.retry_on | other.retry_on,
            expires: self.expires.into_iter().chain(other.expires).min(),
        }
    }
}
