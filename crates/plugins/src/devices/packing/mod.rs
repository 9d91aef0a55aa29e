//! GPUPacking: the node and the cards that cost the pods to come the least.
//!
//! ```text
//! pods seen ─► mix ─► outlook ─► a node's stock before and after ─► cost ─► rank
//! ```

mod cost;
mod kin;
mod mix;
mod outlook;
mod rank;
mod takers;
mod worth;

use berth_engine::{Cluster, NodeId, PerNode};
use berth_model::Pod;
use cost::Stock;
use kin::Replicas;
use mix::Mix;
use outlook::{Outlook, Supply, are_one_kind, part};

use super::{
    cards::{CardState, Family, Share, demand::Demand},
    ledger::Ledger,
    shapes::{Answers, Room},
};

#[derive(Default)]
pub(super) struct Packing {
    mix: Mix,
    replicas: Replicas,
    /// For each family of which some node has cards.
    outlooks: Vec<(Family, Outlook)>,
    has_new_inventory: bool,
    /// Without a demand for a pod that wants no cards.
    ranks: Answers<(Option<Demand>, Room), f64>,
    totals: Answers<(Demand, Room), Share>,
}

impl Packing {
    pub(super) fn learn(&mut self, pod: &Pod, demands: &[Demand]) {
        demands.iter().for_each(|demand| self.mix.learn(demand, Room::taken_by(pod)));
    }

    pub(super) fn inventory_changed(&mut self) {
        self.has_new_inventory = true;
    }

    pub(super) fn add_holder(&mut self, pod: &Pod, node: NodeId) {
        self.replicas.add(pod, node);
    }

    pub(super) fn remove_holder(&mut self, pod: &Pod, node: NodeId) {
        self.replicas.remove(pod, node);
    }

    pub(super) fn refresh(&mut self, cluster: &Cluster, ledgers: &PerNode<Ledger>) {
        if !(std::mem::take(&mut self.has_new_inventory) || self.mix.has_news()) {
            return;
        }
        self.mix.mark_read();
        let outlook = |(family, supplies): (&Family, Vec<_>)| {
            (family.clone(), Outlook::new(&supplies, self.mix.classes(family)))
        };
        self.outlooks = supplies(cluster, ledgers).into_iter().map(outlook).collect();
        self.ranks.forget();
        self.totals.forget();
    }

    /// Whether a pod that wants no cards is to be kept from stranding any. Its own preferences come first, and
    /// those are weighed as upstream weighs them.
    pub(super) fn watches_over(&self, pod: &Pod) -> bool {
        let (spec, affinity) = (&pod.spec, &pod.spec.affinity);
        !self.outlooks.is_empty()
            && Room::taken_by(pod) != Room::default()
            && affinity.node.preferred.is_empty()
            && [&affinity.near, &affinity.apart].iter().all(|rules| rules.preferred.is_empty())
            && spec.spread.iter().all(|constraint| constraint.is_hard())
    }

    fn outlook(&self, family: &Family) -> Option<&Outlook> {
        self.outlooks.iter().find(|(known, _)| known == family).map(|(_, outlook)| outlook)
    }
}

/// The cards in service, by family and kind.
fn supplies<'a>(cluster: &Cluster, ledgers: &'a PerNode<Ledger>) -> Vec<(&'a Family, Vec<Supply<'a>>)> {
    let mut families = Vec::<(_, Vec<Supply>)>::new();
    for (family, pool) in cluster.nodes().iter().flat_map(|node| ledgers[node].readable_pools()) {
        for card in pool.cards.iter().filter(|card| card.state == CardState::Usable && card.total.memory > 0)
        {
            let supplies = match families.iter().position(|&(known, _)| known == family) {
                Some(at) => &mut families[at].1,
                None => &mut families.push_mut((family, Vec::new())).1,
            };
            let supply = match supplies.iter().position(|supply| are_one_kind(supply.sample, card)) {
                Some(at) => &mut supplies[at],
                None => supplies.push_mut(Supply { sample: card, count: 0.0, free: 0.0, most_on_a_node: 0 }),
            };
            supply.count += 1.0;
            supply.most_on_a_node = supply.most_on_a_node.max(pool.cards.len());
            supply.free += part(card.total.minus(card.used).memory, card.total.memory);
        }
    }
    families
}
