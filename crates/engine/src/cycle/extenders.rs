//! Which question an extender still has about a pod, and what its answers rule out.

use super::Cycle;
use crate::{
    framework::{Candidates, Question, Reason},
    nodes::NodeSet,
    state::State,
};

impl Cycle<'_> {
    /// Whether an extender may reject a node that passes every filter. It cannot be asked about a trial, so no room
    /// is made for such a pod.
    pub(crate) fn is_filtered_by_extender(&self, state: &State) -> bool {
        self.enabled(state, |it| it.extender).any(|(_, extender)| extender.filters(self.pod))
    }

    /// The first open question about the nodes from [`Cycle::feasible`], with the index of the plugin that has it.
    ///
    /// Placing the rest of a gang can make more nodes feasible, as with spreading. So for a member, an extender that
    /// filters is asked about every node that passes the cacheable filters.
    pub(crate) fn next_question(
        &self,
        state: &State,
        feasible: &NodeSet,
        in_gang: bool,
    ) -> Option<(usize, Question)> {
        if feasible.is_empty() {
            return None;
        }
        state.profiles[self.profile].enabled.iter().find_map(|&index| {
            let extender = state.plugins[index].plugin.extension_points().extender?;
            let answered = self.answers.iter().filter(|(asker, _)| *asker == index).count();
            let ask = |nodes| Some((index, extender.ask(&self.context(state), nodes, answered)?));
            if !(in_gang && extender.filters(self.pod)) {
                return ask(feasible);
            }
            let mut wider = Candidates::quiet(state.cache.latest()?.passed.clone());
            wider.nodes.remove_all(&state.cluster.outside_pool);
            self.apply_filter_results(state, &mut wider);
            ask(&wider.nodes)
        })
    }

    pub(super) fn apply_filter_results(&self, state: &State, candidates: &mut Candidates) {
        let cluster = &state.cluster;
        for result in self.answers.iter().filter_map(|(_, advice)| advice.filter_result.as_ref()) {
            for (reason, names) in &result.failed {
                let failed: NodeSet = names.iter().filter_map(|name| cluster.node_id(name)).collect();
                candidates.reject(candidates.nodes.and(&failed), |_| reason.clone());
            }
            let reason = |_: &_| {
                Reason::new("node(s) became available after the extender was asked").expires(self.now).wait()
            };
            candidates.reject_if(|node| !result.passed.contains(cluster.node_name(node)), reason);
        }
    }
}
