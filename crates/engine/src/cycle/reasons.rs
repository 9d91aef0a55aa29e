//! Asking the filters more than a decision needs. A decision drops a node at the first filter that it fails.

use super::Cycle;
use crate::{
    framework::{Candidates, Distance, Filter, Rejection},
    nodes::{NodeId, NodeSet},
    state::State,
};

impl Cycle<'_> {
    /// What the later filters say of the nodes that `first` rejects. Excluded nodes are not looked at again. Waits are
    /// left out, since a pod is said to wait only where it would otherwise fit.
    pub(crate) fn later_rejections(&self, state: &State, first: &[Rejection]) -> Vec<Rejection> {
        let (mut rejected, mut excluded, mut later) = (NodeSet::default(), NodeSet::default(), Vec::new());
        for (name, filter) in self.enabled(state, |it| it.filter) {
            let mut found = self.run_one(state, name, filter, rejected.clone());
            found.retain(|it| !it.reason.is_wait && it.nodes.is_some());
            for Rejection { reason, nodes } in
                first.iter().filter(|it| it.reason.plugin == name).chain(&found)
            {
                let set = if reason.distance == Distance::Excluded { &mut excluded } else { &mut rejected };
                nodes.iter().for_each(|nodes| set.add_all(nodes));
            }
            rejected.remove_all(&excluded);
            later.append(&mut found);
        }
        later
    }

    /// What every filter says of one node, even if an earlier one excludes it.
    pub(crate) fn all_rejections_on(&self, state: &State, node: NodeId) -> Vec<Rejection> {
        let filters = self.enabled(state, |it| it.filter);
        filters.flat_map(|(name, filter)| self.run_one(state, name, filter, node.into())).collect()
    }

    /// One plugin's reasons, with the figures of `nodes` alone.
    pub(crate) fn rejections_by(&self, state: &State, plugin: &str, nodes: &NodeSet) -> Vec<Rejection> {
        let found = self.enabled(state, |it| it.filter).find(|(name, _)| *name == plugin);
        found.map(|(name, filter)| self.run_one(state, name, filter, nodes.clone())).unwrap_or_default()
    }

    fn run_one(
        &self,
        state: &State,
        name: &'static str,
        filter: &dyn Filter,
        nodes: NodeSet,
    ) -> Vec<Rejection> {
        let mut candidates = Candidates::recording(nodes);
        candidates.run(name, |candidates| filter.filter(&self.context(state), candidates));
        state.count_steps(candidates.steps);
        candidates.rejections.unwrap_or_default()
    }
}
