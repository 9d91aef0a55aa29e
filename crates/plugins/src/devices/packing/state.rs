//! What packing keeps between cycles: the mix, the forecasts made from it, and cached ranks.

use berth_engine::{CardShare, CardState, NodeId, PerNode};
use berth_model::Pod;

use super::{
    forecast::{Forecast, Supply, part, same_type},
    mix::Mix,
    siblings::Replicas,
};
use crate::devices::{
    cards::{CardRequest, Family, Pool},
    ledger::Ledger,
    shapes::{CpuAndMemory, ShapeCache, Shapes},
};

/// How many families, and how many types of card in each, get a forecast. Nodes can register any number, and the
/// cost of a forecast grows with the square of its types. Packing counts no loss on the other cards.
const MAX_FORECASTS: usize = 32;
const MAX_CARD_TYPES: usize = 64;

#[derive(Default)]
pub(crate) struct Packing {
    mix: Mix,
    pub(crate) replicas: Replicas,
    /// One for each family of which some node has cards.
    forecasts: Vec<(Family, Forecast)>,
    has_new_inventory: bool,
    /// A node that keeps this much is packed by its cards alone.
    pub(super) ample_room: CpuAndMemory,
    /// Node scores. The request is `None` for a pod that wants no cards.
    pub(super) ranks: ShapeCache<(Option<CardRequest>, CpuAndMemory), f64>,
    /// What a pod would hold over all its cards, for quotas.
    pub(super) totals: ShapeCache<(CardRequest, CpuAndMemory), CardShare>,
}

impl Packing {
    pub(crate) fn learn(&mut self, pod: &Pod, requests: &[CardRequest]) {
        // A request that only a node's cards can put in MiB and cores tells nothing by itself.
        let sized = requests.iter().filter(|request| request.rules.resize.is_none());
        sized.for_each(|request| self.mix.learn(request, CpuAndMemory::taken_by(pod)));
    }

    pub(crate) fn inventory_changed(&mut self) {
        self.has_new_inventory = true;
    }

    /// Rebuilds the forecasts if the mix or the cards have changed.
    pub(crate) fn refresh(&mut self, shapes: &Shapes, ledgers: &PerNode<Ledger>) {
        if !(std::mem::take(&mut self.has_new_inventory) || self.mix.has_changed()) {
            return;
        }
        self.mix.mark_read();
        let forecast = |(family, supplies): (&Family, Vec<_>)| {
            (family.clone(), Forecast::new(&supplies, self.mix.classes(family)))
        };
        let pools = pools_on(shapes.tally_cards(), ledgers);
        self.forecasts = supplies(&pools).into_iter().map(forecast).collect();
        let widest = pools.iter().map(|(_, pool, _)| pool.cards.len()).max().unwrap_or(0);
        let rooms = self.forecasts.iter().map(|(_, forecast)| forecast.ample_room(widest));
        self.ample_room = rooms.fold(CpuAndMemory::default(), CpuAndMemory::at_least);
        self.ranks.clear();
        self.totals.clear();
    }

    /// Whether packing ranks nodes for a pod that wants no cards, to keep it from stranding any. A pod with
    /// preferences of its own is scored as upstream scores it instead.
    pub(crate) fn ranks_without_cards(&self, pod: &Pod) -> bool {
        let (spec, affinity) = (&pod.spec, &pod.spec.affinity);
        !self.forecasts.is_empty()
            && CpuAndMemory::taken_by(pod) != CpuAndMemory::default()
            && affinity.node.preferred.is_empty()
            && [&affinity.near, &affinity.apart].iter().all(|rules| rules.preferred.is_empty())
            && spec.spread.iter().all(|constraint| constraint.is_hard())
    }

    pub(super) fn forecast(&self, family: &Family) -> Option<&Forecast> {
        self.forecasts.iter().find(|(known, _)| known == family).map(|(_, forecast)| forecast)
    }
}

/// The pools of these nodes. Each comes with the number of nodes that have one like it.
fn pools_on(nodes: Vec<(NodeId, usize)>, ledgers: &PerNode<Ledger>) -> Vec<(&Family, &Pool, usize)> {
    let pools =
        |(node, alike)| ledgers[node].readable_pools().map(move |(family, pool)| (family, pool, alike));
    nodes.into_iter().flat_map(pools).collect()
}

/// The cards in service, by family and type.
fn supplies<'a>(pools: &[(&'a Family, &'a Pool, usize)]) -> Vec<(&'a Family, Vec<Supply<'a>>)> {
    let mut families = Vec::<(_, Vec<Supply>)>::new();
    for &(family, pool, alike) in pools {
        for card in pool.cards.iter().filter(|card| card.state == CardState::Usable && card.total.memory > 0)
        {
            let supplies = match families.iter().position(|&(known, _)| known == family) {
                Some(at) => &mut families[at].1,
                None if families.len() == MAX_FORECASTS => break,
                None => &mut families.push_mut((family, Vec::new())).1,
            };
            let supply = match supplies.iter().position(|supply| same_type(supply.sample, card)) {
                Some(at) => &mut supplies[at],
                None if supplies.len() == MAX_CARD_TYPES => continue,
                None => supplies.push_mut(Supply { sample: card, count: 0.0, free: 0.0, most_on_a_node: 0 }),
            };
            supply.count += alike as f64;
            supply.most_on_a_node = supply.most_on_a_node.max(pool.cards.len());
            supply.free += alike as f64 * part(card.total.minus(card.used).memory, card.total.memory);
        }
    }
    families
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;
    use crate::{
        devices::{holder::Holder, vendors::Vendors},
        testing::{World, node, pod},
    };

    #[test]
    fn counting_alike_nodes_together_gives_the_supplies_of_counting_each() {
        let vendors = Vendors::default();
        for seed in 0..20 {
            let mut rng = Rng::with_seed(seed);
            let world = World::new((0..40).map(|index| {
                let card = json!({
                    "id": "a", "count": 10, "devmem": 8000 << rng.u8(..2), "devcore": 100, "type": "NVIDIA-A10",
                    "health": rng.u8(..5) > 0,
                });
                node(&format!("n{index}")).annotation("hami.io/node-nvidia-register", &json!([card]).to_string())
            }));
            let (cluster, mut ledgers) = (world.planner.cluster(), PerNode::<Ledger>::default());
            let mut shapes = Shapes::default();
            for id in cluster.nodes().iter() {
                let record = format!("a,NVIDIA,{},0:;", 2000 << rng.u8(..2));
                let holder = pod("p")
                    .resource("nvidia.com/gpu", "1")
                    .annotation("hami.io/vgpu-devices-allocated", &record);
                ledgers[id].register(cluster.node(id), &vendors, &[]);
                ledgers[id].add(Holder::of(&holder.to_pod(), &vendors).unwrap());
                shapes.invalidate(id);
            }
            shapes.refresh(cluster, &ledgers);
            let figures = |nodes: Vec<_>| {
                let supplies = supplies(&pools_on(nodes, &ledgers)).remove(0).1;
                Vec::from_iter(supplies.iter().map(|it| (it.sample.total.memory, it.count, it.free)))
            };
            assert!(shapes.tally_cards().len() < 20, "too few nodes are alike");
            let each = cluster.nodes().iter().map(|id| (id, 1)).collect();
            assert_eq!(figures(shapes.tally_cards()), figures(each), "seed {seed}");
        }
    }
}
