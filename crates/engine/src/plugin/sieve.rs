//! Narrowing a set of nodes, and saying why.

use jiff::Timestamp;

use crate::{NodeId, NodeSet};

bitflags::bitflags! {
    /// Kinds of change in the cluster.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Changes: u8 {
        /// A node came or went, or its labels, taints, cordon or resources changed.
        const NODE = 1;
        const NODE_ANNOTATIONS = 1 << 1;
        /// A pod came to a node. A pod that changes its size, labels or annotations both goes and comes.
        const POD_ADDED = 1 << 2;
        const POD_REMOVED = 1 << 3;
        /// A placed pod's status changed.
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
    /// A sentence with the numbers or the cure, without its full stop.
    pub detail: Option<String>,
    /// The part of `detail` whose change is worth telling at once.
    pub(crate) gist: String,
    pub(crate) cured_by: Changes,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) is_wait: bool,
    pub(crate) unpreemptable: bool,
    /// The filter that gave it; empty for the engine's own.
    pub(crate) plugin: &'static str,
    pub is_shortage: bool,
    pub(crate) is_unseen: bool,
}

impl Reason {
    /// A reason that holds until the pod or the nodes change.
    pub fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            detail: None,
            gist: String::new(),
            cured_by: Changes::NODE,
            expires: None,
            is_wait: false,
            unpreemptable: false,
            plugin: "",
            is_shortage: false,
            is_unseen: false,
        }
    }

    #[must_use]
    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// Retries the pod on these changes too.
    #[must_use]
    pub fn cured_by(self, changes: Changes) -> Self {
        Self { cured_by: self.cured_by | changes, ..self }
    }

    /// Retries the pod at this time even if nothing changes.
    #[must_use]
    pub fn expires(self, at: Timestamp) -> Self {
        Self { expires: Some(at), ..self }
    }

    /// Says that evicting pods would not help, even though their leaving is worth a retry.
    #[must_use]
    pub fn unpreemptable(self) -> Self {
        Self { unpreemptable: true, ..self }
    }

    /// Marks a lack of room, which a new node could end.
    #[must_use]
    pub fn shortage(self) -> Self {
        Self { is_shortage: true, ..self }
    }

    /// Marks a shortage that does not show in the node's allocatable resources, which are all that autoscalers see.
    #[must_use]
    pub fn unseen(self) -> Self {
        Self { is_unseen: true, ..self.shortage() }
    }

    /// Marks a delay that another node would not end, so that autoscalers do not buy one.
    #[must_use]
    pub fn wait(self) -> Self {
        Self { is_wait: true, ..self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rejection {
    pub(crate) reason: Reason,
    /// `None` when the pod is refused as a whole.
    pub(crate) nodes: Option<NodeSet>,
}

/// The nodes that are still in the running.
///
/// Most pods find a node and need no explanation, so reasons are closures. They are called only on a second
/// pass, which is made for a pod that fits nowhere.
pub struct Sieve {
    pub(crate) nodes: NodeSet,
    pub(crate) rejections: Option<Vec<Rejection>>,
}

impl Sieve {
    pub(crate) fn quiet(nodes: NodeSet) -> Self {
        Self { nodes, rejections: None }
    }

    pub(crate) fn recording(nodes: NodeSet) -> Self {
        Self { nodes, rejections: Some(Vec::new()) }
    }

    /// Puts a filter's name to the reasons that have none yet.
    pub(crate) fn sign(&mut self, plugin: &'static str) {
        let reasons = self.rejections.iter_mut().flatten().rev().map(|rejection| &mut rejection.reason);
        reasons.take_while(|reason| reason.plugin.is_empty()).for_each(|reason| reason.plugin = plugin);
    }

    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    /// Rejects `nodes`. One that this filter has rejected already gets a second reason.
    pub fn reject(&mut self, nodes: NodeSet, reason: impl FnOnce(&NodeSet) -> Reason) {
        self.nodes.remove_all(&nodes);
        if let Some(rejections) = &mut self.rejections
            && !nodes.is_empty()
        {
            rejections.push(Rejection { reason: reason(&nodes), nodes: Some(nodes) });
        }
    }

    /// Rejects the remaining nodes that are among `suspects` and are `unfit`.
    pub fn reject_among(
        &mut self,
        suspects: &NodeSet,
        unfit: impl Fn(NodeId) -> bool,
        reason: impl FnOnce(&NodeSet) -> Reason,
    ) {
        self.reject(self.nodes.and(suspects).select(unfit), reason);
    }

    /// Rejects the remaining nodes that are `unfit`.
    pub fn reject_if(&mut self, unfit: impl Fn(NodeId) -> bool, reason: impl FnOnce(&NodeSet) -> Reason) {
        self.reject(self.nodes.select(unfit), reason);
    }

    /// Refuses the pod for a reason that no node has a part in.
    pub fn refuse_pod(&mut self, reason: Reason) {
        self.nodes = NodeSet::default();
        if let Some(rejections) = &mut self.rejections {
            *rejections = vec![Rejection { reason, nodes: None }];
        }
    }
}
