//! Which nodes can give a pod its cards.

use std::collections::BTreeMap;

use berth_engine::{Attempt, Changes, NodeId, NodeSet, Reason, Sieve};
use berth_model::Amount;

use super::{
    Devices,
    cards::{
        Card, Family, Share,
        choose::{choose, fits},
        demand::Demand,
        peak_by_card,
        shortfall::{Lack, Shortfall},
    },
    hami::quota::Allowance,
    handover, pause,
};

impl Devices {
    /// Refuses a pod that is over its quota on any card, so that it reads as waiting even in a full cluster.
    pub(super) fn check_quota(&self, attempt: &Attempt, demand: &Demand) -> Result<(), Reason> {
        let Some(allowance) = self.allowance(attempt, demand).filter(|_| demand.is_slice) else {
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
    pub(super) fn filter_for(&self, attempt: &Attempt, demand: &Demand, sieve: &mut Sieve) {
        let family = &demand.family;
        if let Some(reason) = &demand.unshareable {
            // On its only card, gpushare's plugin serves a pod that it cannot match.
            let is_limited = |node| matches!(self.ledgers[node].pool(family), Ok(Some(pool)) if *family != Family::GpuShare || pool.cards.len() > 1);
            sieve.reject_if(is_limited, |_| reason.clone().cured_by(Changes::NODE_ANNOTATIONS));
        }
        self.filter_by_room(attempt, demand, sieve);

        if let Some(allowance) = self.allowance(attempt, demand) {
            let need = |node| self.need(demand, node);
            sieve.reject_if(
                |node| !allowance.covers(need(node)),
                |nodes| {
                    let least = nodes.iter().map(need).min_by_key(|need| need.memory).unwrap_or_default();
                    allowance.reason("node(s) had cards that would exceed the namespace's GPU quota", least)
                },
            );
        }
        let paused = |node| self.ledgers[node].pause.until(attempt.now);
        sieve.reject_if(
            |node| paused(node).is_some(),
            |nodes| pause::reason(nodes.iter().filter_map(paused).min().unwrap_or(attempt.now)),
        );
        let stuck = |node| handover::stuck_since(attempt, &self.ledgers[node], family);
        sieve.reject_among(
            &self.unsettled,
            |node| stuck(node).is_some(),
            |nodes| {
                handover::stuck_reason(family, nodes.iter().filter_map(stuck).min().unwrap_or(attempt.now))
            },
        );
    }

    fn filter_by_room(&self, attempt: &Attempt, demand: &Demand, sieve: &mut Sieve) {
        let mut misses = BTreeMap::<(Lack, usize), (NodeSet, Amount)>::new();
        for node in sieve.nodes().iter() {
            if let Err(Shortfall { lack, ask, most }) = self.has_room(attempt, demand, node) {
                let (nodes, best) = misses.entry((lack, ask)).or_default();
                nodes.insert(node);
                *best = most.max(*best);
            }
        }
        for ((lack, ask), (nodes, most)) in misses {
            sieve.reject(nodes, |_| Shortfall { lack, ask, most }.reason(demand));
        }
    }

    /// Registration decides, never the resource's name: a whole-device plugin uses the same names.
    fn has_room(&self, attempt: &Attempt, demand: &Demand, node: NodeId) -> Result<(), Shortfall> {
        match self.ledgers[node].pool(&demand.family)? {
            None if demand.is_slice => Err(Lack::Registration.into()),
            None => Ok(()),
            // A registration outlives its plugin.
            Some(_)
                if attempt
                    .cluster
                    .node(node)
                    .is_none_or(|node| node.allocatable.amount(&demand.resource) == 0) =>
            {
                Err(Lack::LivePlugin.into())
            }
            Some(pool) => fits(pool, demand),
        }
    }

    fn allowance(&self, attempt: &Attempt, demand: &Demand) -> Option<Allowance> {
        let applies = demand.family == Family::Nvidia;
        applies.then(|| {
            self.quotas.allowance(&attempt.pod.key.namespace, &self.vendors.catalog.nvidia, attempt.now)
        })?
    }

    /// What the pod would be charged on this node, over all its cards.
    fn need(&self, demand: &Demand, node: NodeId) -> Share {
        let Ok(Some(pool)) = self.ledgers[node].pool(&demand.family) else { return Share::default() };
        let picks = choose(pool, demand).unwrap_or_default();
        let shares = demand.asks.iter().zip(picks).flat_map(|(ask, cards)| {
            cards.into_iter().map(move |at| (ask.role, at, ask.share_of(&pool.cards[at])))
        });
        peak_by_card(shares).into_iter().map(|(_, share)| share).sum()
    }
}
