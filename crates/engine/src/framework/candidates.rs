//! Narrowing a set of nodes, and recording why.

use super::reason::Reason;
use crate::nodes::{NodeId, NodeSet};

#[derive(Clone, Debug)]
pub(crate) struct Rejection {
    pub(crate) reason: Reason,
    /// `None` when the pod is refused as a whole.
    pub(crate) nodes: Option<NodeSet>,
}

/// The nodes that no filter has rejected yet.
///
/// Most pods find a node and need no explanation, so reasons are closures. They are called only on a second
/// pass, which is made for a pod that fits nowhere.
pub struct Candidates {
    pub(crate) nodes: NodeSet,
    pub(crate) rejections: Option<Vec<Rejection>>,
    pub(crate) steps: usize,
}

impl Candidates {
    pub(crate) fn quiet(nodes: NodeSet) -> Self {
        Self { nodes, rejections: None, steps: 0 }
    }

    pub(crate) fn recording(nodes: NodeSet) -> Self {
        Self { nodes, rejections: Some(Vec::new()), steps: 0 }
    }

    /// Runs one plugin's filter unless no node is left, and sets the plugin's name on the reasons that it gives.
    pub(crate) fn run(&mut self, plugin: &'static str, filter: impl FnOnce(&mut Self)) {
        if self.nodes.is_empty() {
            return;
        }
        filter(self);
        let reasons = self.rejections.iter_mut().flatten().rev().map(|rejection| &mut rejection.reason);
        for reason in reasons.take_while(|reason| reason.plugin.is_empty()) {
            reason.plugin = plugin;
        }
    }

    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    /// The nodes for a filter to narrow by itself, if no reasons are recorded in this pass.
    pub fn without_reasons(&mut self) -> Option<&mut NodeSet> {
        self.rejections.is_none().then_some(&mut self.nodes)
    }

    /// Counts a filter's own search towards the limits on work. A step takes about a microsecond.
    pub fn count_steps(&mut self, steps: usize) {
        self.steps += steps;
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

    /// Refuses the pod for a reason that does not depend on the node.
    pub fn refuse_pod(&mut self, reason: Reason) {
        self.nodes = NodeSet::default();
        if let Some(rejections) = &mut self.rejections {
            *rejections = vec![Rejection { reason, nodes: None }];
        }
    }
}
