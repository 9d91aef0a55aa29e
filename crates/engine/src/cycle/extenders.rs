//! Which question an extender still has about a pod, and what its answers rule out.

use super::{Asker, Cycle};
use crate::{
    framework::{Candidates, Question, Reason},
    nodes::NodeSet,
    state::State,
};

impl Cycle<'_> {
    /// The first open question about `nodes`: those from [`Cycle::feasible`], or those to preempt on. For preemption,
    /// only the extenders that filter are asked.
    ///
    /// Placing the rest of a gang can make more nodes feasible, as with spreading. So for a member, an extender that
    /// filters is asked about every node that passes the cacheable filters.
    pub(crate) fn next_question(
        &self,
        state: &State,
        nodes: &NodeSet,
        in_gang: bool,
    ) -> Option<(Asker, Question)> {
        if nodes.is_empty() {
            return None;
        }
        state.profiles[self.profile].enabled.iter().find_map(|&plugin| {
            let extender = state.plugins[plugin].plugin.extension_points().extender?;
            let asker = Asker { plugin, is_preempting: self.is_preempting };
            let answered = self.answers.iter().filter(|(other, _)| *other == asker).count();
            let filters = extender.filter_questions(self.pod);
            let ask = |nodes| Some((asker, extender.ask(&self.context(state), nodes, answered)?));
            let mut wider = Candidates::quiet(match (self.is_preempting, in_gang) {
                (true, _) if answered >= filters => return None,
                (true, _) => nodes.clone(),
                (false, true) if filters > 0 => state.cache.latest()?.passed.clone(),
                (false, _) => return ask(nodes),
            });
            wider.nodes.remove_all(&state.cluster.outside_pool);
            self.apply_filter_results(state, &mut wider);
            ask(&wider.nodes)
        })
    }

    pub(super) fn apply_filter_results(&self, state: &State, candidates: &mut Candidates) {
        let cluster = &state.cluster;
        let answers = self.answers.iter().filter(|(asker, _)| asker.is_preempting == self.is_preempting);
        for result in answers.filter_map(|(_, advice)| advice.filter_result.as_ref()) {
            for (reason, names) in &result.failed {
                let failed: NodeSet = names.iter().filter_map(|name| cluster.node_id(name)).collect();
                candidates.reject(candidates.nodes.and(&failed), |_| reason.clone().unpreemptable());
            }
            let reason = |_: &_| {
                Reason::new("node(s) became available after the extender was asked").expires(self.now).wait()
            };
            candidates.reject_if(|node| !result.passed.contains(cluster.node_name(node)), reason);
        }
    }
}
