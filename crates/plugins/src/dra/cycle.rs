//! The plugin's part in choosing a node for one pod: filtering, ranking, and choosing its devices there.

use berth_engine::{
    Candidates, ClusterEvents, CycleContext, Filter, NodeId, NodeSet, Reason, Score, Scores, Tier,
};
use berth_model::Text;
use serde_json::Value;

use super::{
    allocator::Allocator,
    claims::key_of,
    needs::{Needs, Settled, retried},
    plugin::DynamicResources,
};

/// kube-scheduler's words.
const UNREACHABLE: &str = "resourceclaim not available on the node";

impl Filter for DynamicResources {
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        if let Err(reason) = self.needs(cycle) {
            candidates.refuse_pod(retried(reason));
        }
    }

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let Some(needs) = self.device_needs(cycle) else { return };
        needs.settled.iter().for_each(|settled| self.filter_by_reach(cycle, settled, candidates));
        let (allocator, spent) =
            (Allocator { kept: &needs.kept, ..self.allocator(cycle) }, self.budget.engine_steps());
        for (nodes, claims) in needs.by_node(cycle, candidates.nodes()) {
            let claims = claims.map_err(|name| {
                Reason::new(UNREACHABLE)
                    .detail(format!("Claim {name} is for other extended resources than those lack"))
            });
            match claims.and_then(|claims| self.check(&claims).map(|()| claims)) {
                Ok(claims) if claims.is_empty() => {}
                Ok(claims) => {
                    let mut cache = self.cache.borrow_mut();
                    cache.with(&claims, allocator, |it| {
                        it.filter(allocator, &claims, &nodes, cycle.now, candidates)
                    });
                }
                Err(reason) => candidates.reject(nodes, |_| retried(reason)),
            }
            if candidates.nodes().is_empty() {
                break;
            }
        }
        candidates.count_steps(self.budget.engine_steps() - spent);
    }
}

impl Score for DynamicResources {
    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let Some(needs) = (tier != Tier::Load).then(|| self.device_needs(cycle)).flatten() else { return };
        let allocator = Allocator { kept: &needs.kept, ..self.allocator(cycle) };
        for (nodes, claims) in needs.by_node(cycle, nodes) {
            let Some(claims) = claims.ok().filter(|claims| !claims.is_empty()) else { continue };
            self.cache.borrow_mut().with(&claims, allocator, |verdicts| match tier {
                Tier::Stated => verdicts.rank_by_preference(allocator, &nodes, scores),
                _ => verdicts.rank_by_cost(allocator, &nodes, scores),
            });
        }
    }
}

impl DynamicResources {
    /// `None` for a pod that has no claims, or that the prefilter refuses.
    pub(super) fn device_needs<'a>(&'a self, cycle: &CycleContext<'a>) -> Option<Needs<'a>> {
        let has_claims =
            !cycle.pod.spec.resource_claims.is_empty() || !cycle.class.supplied_resources.is_empty();
        has_claims.then(|| self.needs(cycle).ok()).flatten()
    }

    /// The name of each unallocated claim, and the `status.allocation` that it would get on a node.
    pub(super) fn choose(
        &self,
        cycle: &CycleContext,
        needs: &Needs,
        node: NodeId,
    ) -> Option<Vec<(Text, Value)>> {
        let claims = needs.by_node(cycle, &node.into()).pop()?.1.ok().filter(|claims| !claims.is_empty())?;
        let allocator = Allocator { kept: &needs.kept, ..self.allocator(cycle) };
        let seeds: Vec<_> =
            claims.iter().map(|(name, _)| (key_of(cycle.pod, name), &cycle.pod.uid)).collect();
        let allocations =
            self.cache.borrow_mut().with(&claims, allocator, |it| it.allocate(allocator, node, &seeds))??;
        Some(claims.into_iter().map(|(name, _)| name).zip(allocations).collect())
    }

    fn filter_by_reach(&self, cycle: &CycleContext, settled: &Settled, candidates: &mut Candidates) {
        const FEATURE: &str = "DRAOptionalNodeOperations";
        let Settled { name, allocation, plan } = settled;
        let reason = |need: String| {
            let reason = Reason::new(UNREACHABLE).detail(format!("The devices of claim {name} need {need}"));
            // A plan ends with its booking.
            let events = if plan.is_some() { ClusterEvents::POD_REMOVED } else { ClusterEvents::empty() };
            retried(reason).retry_on(events).unpreemptable()
        };
        if let Some(nodes) = &allocation.node_selector {
            candidates.reject_if(
                |node| !cycle.cluster.node(node).is_some_and(|node| nodes.matches(node)),
                |_| reason(format!("a node with {nodes}")).tied_by(format!("Claim {name}")),
            );
        }
        if allocation.skips_node_operations() {
            candidates.reject_if(
                |node| !cycle.cluster.node(node).is_some_and(|node| node.declares(FEATURE)),
                |_| reason(format!("a node that declares {FEATURE}")),
            );
        }
        // A nominated pod's plan has devices that its victims still hold.
        if let Some(device) = plan.and_then(|_| self.inventory.overbooked(allocation, |pool| &pool.usage)) {
            candidates
                .reject(candidates.nodes().clone(), |_| reason(format!("another claim to free {device}")));
        }
    }
}
