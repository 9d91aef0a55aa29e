//! Whether waiting would help a pod that fits nowhere.

use berth_model::{Key, Pod, Text};

use super::{Case, Refusal};
use crate::{
    Changes, NodeId, NodeSet,
    state::{State, Trial},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// It is only held up, or what keeps it off some node ends by itself.
    Passing,
    /// It would fit on this node once other pods had left.
    Room(Text),
    /// It would fit on no node even if that were empty.
    Never,
    /// No node has a part in the refusal.
    OwnFault,
}

impl Case<'_> {
    pub(super) fn prospect(self, state: &mut State, refusal: &Refusal, nearest_first: &[NodeId]) -> Prospect {
        if refusal.is_wait() {
            return Prospect::Passing;
        }
        if refusal.rejections.iter().any(|rejection| rejection.nodes.is_none()) {
            return Prospect::OwnFault;
        }
        let is_crowded = |&node: &NodeId| {
            refusal.reasons_for(node).all(|reason| reason.cured_by.contains(Changes::POD_REMOVED))
        };
        let mut crowded = nearest_first.iter().copied().filter(is_crowded);
        if let Some(node) = crowded.find(|&node| self.fits_once_emptied(state, node)) {
            return Prospect::Room(state.cluster.node_name(node).clone());
        }
        let ends = |&node: &NodeId| refusal.reasons_for(node).all(|reason| reason.expires.is_some());
        if nearest_first.iter().any(ends) { Prospect::Passing } else { Prospect::Never }
    }

    /// Whether the pod would fit with nothing else on the node but what belongs to the node itself.
    pub(super) fn fits_once_emptied(self, state: &mut State, node: NodeId) -> bool {
        let leaving = state.cluster.pods_on(node).iter().filter(|pod| !pod.belongs_to_node());
        let leaving: Vec<_> = leaving.map(|pod| pod.key.clone()).collect();
        let mut trial = Trial::new(state);
        leaving.iter().for_each(|key| trial.remove(key));
        self.fits(&mut trial, node)
    }

    /// A pod of an earlier revision of the same Deployment, whose going would make room. A rolling update may
    /// keep that one until this one runs.
    pub(super) fn old_replica(self, state: &mut State) -> Option<Key> {
        let (deployment, revision) = self.pod.rollout()?;
        let is_older = |pod: &Pod| {
            pod.key.namespace == self.pod.key.namespace
                && pod.deletion.is_none()
                && pod.rollout().is_some_and(|(name, other)| name == deployment && other != revision)
        };
        let cluster = &state.cluster;
        let old = cluster.pods().filter(|pod| is_older(pod)).filter_map(|pod| cluster.placement(&pod.key));
        let mut old: Vec<_> = old.map(|placed| (placed.pod.key.clone(), placed.node)).collect();
        old.sort();
        let mut trial = Trial::new(state);
        old.iter().for_each(|(key, _)| trial.remove(key));
        let nodes: NodeSet = old.iter().map(|&(_, node)| node).collect();
        let nodes = nodes.and(trial.cluster.nodes());
        let opened = self.feasible_among(&mut trial, nodes);
        old.into_iter().find(|&(_, node)| opened.contains(node)).map(|(key, _)| key)
    }
}
