//! Which nodes can give a pod its cards.

use berth_engine::{Candidates, ClusterEvents, CycleContext, NodeId, NodeSet, Reason};
use berth_model::Amount;

use super::{
    Devices,
    cards::{
        Card, Family, Share,
        choose::fits,
        demand::Demand,
        peak_by_card,
        shortfall::{Lack, Shortfall},
    },
    hami::quota::Allowance,
    handover, pause,
};

impl Devices {
    /// Refuses a pod that is over its quota on any card, so that it reads as waiting even in a full cluster.
    pub(super) fn check_quota(&self, cycle: &CycleContext, demand: &Demand) -> Result<(), Reason> {
        let Some(allowance) = self.allowance(cycle, demand).filter(|_| demand.is_slice) else {
            return Ok(());
        };
        let smallest_card = Card::default();
        let per_container = demand.asks.iter().map(|ask| {
            let (share, cards) = (ask.share_of(&smallest_card), ask.cards.try_into().unwrap_or(Amount::MAX));
            let memory = if share.memory > 1 { share.memory.saturating_mul(cards) } else { 0 };
            (ask.role, (), Share { slots: cards, memory, cores: share.cores.saturating_mul(cards) })
        });
        let least = peak_by_card(per_container).into_iter().map(|((), share)| share).sum();
        if allowance.covers(least) {
            Ok(())
        } else {
            Err(allowance.reason("pod exceeded its namespace's GPU quota", least))
        }
    }

    /// Room comes first and delays last, so that a pod is called waiting only where it would otherwise fit.
    pub(super) fn filter_for(&self, cycle: &CycleContext, demand: &Demand, candidates: &mut Candidates) {
        let family = &demand.family;
        if let Some(reason) = &demand.unshareable {
            // On its only card, gpushare's plugin serves a pod that it cannot match.
            let is_limited = |node| matches!(self.ledgers[node].pool(family), Ok(Some(pool)) if *family != Family::GpuShare || pool.cards.len() > 1);
            candidates.reject_if(is_limited, |_| reason.clone().retry_on(ClusterEvents::NODE_ANNOTATIONS));
        }
        self.filter_by_room(cycle, demand, candidates);

        if let Some(allowance) = self.allowance(cycle, demand) {
            let (mut over, mut least) = (NodeSet::default(), None::<Share>);
            self.packer(cycle, demand).each_total(candidates.nodes(), |node, need| {
                if !allowance.covers(need) {
                    over.insert(node);
                    least = least.filter(|least| least.memory <= need.memory).or(Some(need));
                }
            });
            let summary = "node(s) had cards that would exceed the namespace's GPU quota";
            candidates.reject(over, |_| allowance.reason(summary, least.unwrap_or_default()));
        }
        let paused = |node| self.ledgers[node].pause.until(cycle.now);
        candidates.reject_if(
            |node| paused(node).is_some(),
            |nodes| pause::reason(nodes.iter().filter_map(paused).min().unwrap_or(cycle.now)),
        );
        let stuck = |node| handover::stuck_since(cycle, &self.ledgers[node], family);
        candidates.reject_among(
            &self.unsettled,
            |node| stuck(node).is_some(),
            |nodes| handover::stuck_reason(family, nodes.iter().filter_map(stuck).min().unwrap_or(cycle.now)),
        );
    }

    fn filter_by_room(&self, cycle: &CycleContext, demand: &Demand, candidates: &mut Candidates) {
        let mut misses = Vec::<(Shortfall, NodeSet)>::new();
        let note = |node, verdict: Result<(), Shortfall>| {
            let Err(miss) = verdict else { return };
            match misses.iter_mut().find(|(known, _)| (known.lack, known.ask) == (miss.lack, miss.ask)) {
                Some((nearest, nodes)) => {
                    nodes.insert(node);
                    nearest.most = nearest.most.max(miss.most);
                }
                None => misses.push((miss, [node].into_iter().collect())),
            }
        };
        let special = if demand.tells_cards_apart() { candidates.nodes() } else { &NodeSet::default() };
        let has_room = |node| self.has_room(cycle, demand, node);
        self.verdicts.ask(demand.clone(), (&self.shapes, special), candidates.nodes(), has_room, note);
        misses.sort_by_key(|(miss, _)| (miss.lack, miss.ask));
        misses.into_iter().for_each(|(miss, nodes)| candidates.reject(nodes, |_| miss.reason(demand)));
    }

    /// Registration decides, never the resource's name: a whole-device plugin uses the same names.
    fn has_room(&self, cycle: &CycleContext, demand: &Demand, node: NodeId) -> Result<(), Shortfall> {
        match self.ledgers[node].pool(&demand.family)? {
            None if demand.is_slice => Err(Lack::Registration.into()),
            None => Ok(()),
            // A registration outlives its plugin.
            Some(_)
                if cycle
                    .cluster
                    .node(node)
                    .is_none_or(|node| node.allocatable.amount(&demand.resource) == 0) =>
            {
                Err(Lack::LivePlugin.into())
            }
            Some(pool) => fits(pool, demand),
        }
    }

    fn allowance(&self, cycle: &CycleContext, demand: &Demand) -> Option<Allowance> {
        let applies = demand.family == Family::Nvidia;
        applies.then(|| {
            self.quotas.allowance(&cycle.pod.key.namespace, &self.vendors.catalog.nvidia, cycle.now)
        })?
    }
}
