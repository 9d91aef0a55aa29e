//! Packing's answers to the engine: which cards on a node, which node, and why.

use berth_engine::{CycleContext, NodeId, NodeSet, Scores};
use berth_model::Amount;

use super::{
    cost::Cost,
    kin::Kin,
    outlook::{Outlook, Reading, are_one_kind, part},
};
use crate::{
    devices::{
        Devices,
        cards::{
            Pool, Share,
            choose::{Picks, choose},
            demand::{Ask, Demand},
            peak_by_card,
            policy::NodePolicy,
        },
        shapes::Room,
    },
    words::some_of,
};

/// In millicores. Among nodes where it strands nothing, a pod without cards that is this large takes the one with
/// the least CPU left, which keeps the large gaps for others like it. Smaller pods spread as usual.
const LARGE_POD: Amount = 4000;

/// One pod's cards on one node.
struct Offer<'a> {
    pool: &'a Pool,
    picks: Picks,
    /// What the pod holds of each, at its peak.
    held: Vec<(usize, Share)>,
    /// How many of its kin hold the same cards.
    kin: u32,
}

/// A node's cards and what it would have left with the pod.
struct Site<'a> {
    outlook: &'a Outlook,
    pool: &'a Pool,
    before: Room,
    after: Room,
}

impl Site<'_> {
    fn readings(&self) -> Vec<Reading> {
        self.pool.cards.iter().map(|card| self.outlook.read(card, card.used)).collect()
    }

    fn cost(&self, held: &[(usize, Share)], asks: &[Ask]) -> Cost {
        let (outlook, mut readings) = (self.outlook, self.readings());
        let before = outlook.stock(&readings, self.before);
        for &(at, share) in held {
            let card = &self.pool.cards[at];
            readings[at] = outlook.read(card, card.used.plus(share));
        }
        let least_worth = asks.iter().map(|ask| outlook.least_worth(ask)).sum();
        Cost::between(before, outlook.stock(&readings, self.after), least_worth)
    }

    /// For each card, the cost of putting one card's part of `ask` there. Only the differences mean anything.
    fn cost_by_card(&self, ask: &Ask, used: &[Share]) -> Vec<Cost> {
        let (outlook, cards) = (self.outlook, &self.pool.cards);
        let mut readings: Vec<_> =
            cards.iter().zip(used).map(|(card, &used)| outlook.read(card, used)).collect();
        let before = outlook.stock(&readings, self.before);
        let mut costs = vec![Cost::default(); cards.len()];
        for (at, card) in cards.iter().enumerate() {
            let with_ask = used[at].plus(ask.share_of(card));
            if at > 0
                && used[at] == used[at - 1]
                && card.state == cards[at - 1].state
                && are_one_kind(card, &cards[at - 1])
            {
                costs[at] = costs[at - 1];
            } else if with_ask.memory <= card.total.memory {
                let reading = std::mem::replace(&mut readings[at], outlook.read(card, with_ask));
                costs[at] = Cost::between(before, outlook.stock(&readings, self.after), 0.0);
                readings[at] = reading;
            }
        }
        costs
    }
}

/// Everything that is the same for all nodes, for one pod's demand.
pub(in crate::devices) struct Packer<'a> {
    devices: &'a Devices,
    cycle: &'a CycleContext<'a>,
    demand: &'a Demand,
    room: Room,
    kin: Kin<'a>,
}

impl<'a> Packer<'a> {
    fn site(&self, node: NodeId, pool: &'a Pool) -> Option<Site<'a>> {
        let outlook = self.devices.packing.outlook(&self.demand.family)?;
        let before = self.devices.shapes.room(self.cycle.cluster, node);
        Some(Site { outlook, pool, before, after: before.minus(self.room) })
    }

    /// `None` where the pod does not fit, and on a node that serves whole devices.
    fn offer(&self, node: NodeId) -> Option<Offer<'a>> {
        let (demand, ledger) = (self.demand, &self.devices.ledgers[node]);
        let pool = ledger.pool(&demand.family).ok()??;
        let kin = self.kin.on_cards(node, ledger, demand, pool);
        let kin_on = |at: usize| kin.get(at).copied().unwrap_or(0);
        let ranks = |ask: &Ask, used: &[Share]| {
            let costs = self.site(node, pool).map(|site| site.cost_by_card(ask, used)).unwrap_or_default();
            let rank = |(at, cost): (_, Cost)| cost.rank(kin_on(at), self.kin.gang.is_some(), 0.0);
            costs.into_iter().enumerate().map(rank).collect()
        };
        let picks = choose(pool, demand, &ranks).ok()?;
        let held = peak_by_card(demand.asks.iter().zip(&picks).flat_map(|(ask, cards)| {
            cards.iter().map(move |&at| (ask.role, at, ask.share_of(&pool.cards[at])))
        }));
        let kin = held.iter().map(|&(at, _)| kin_on(at)).sum();
        Some(Offer { pool, picks, held, kin })
    }

    fn cost(&self, node: NodeId, offer: &Offer<'a>) -> Cost {
        self.site(node, offer.pool).map(|site| site.cost(&offer.held, &self.demand.asks)).unwrap_or_default()
    }

    /// The nodes whose shape does not tell all.
    fn special<'s>(&'s self, nodes: &'s NodeSet) -> &'s NodeSet {
        if self.demand.tells_cards_apart() { nodes } else { &self.kin.nodes }
    }

    pub(in crate::devices) fn picks(&self, node: NodeId) -> Option<(&'a Pool, Picks)> {
        self.offer(node).map(|offer| (offer.pool, offer.picks))
    }

    /// What the pod would hold on each node, over all its cards.
    pub(in crate::devices) fn each_total(&self, nodes: &NodeSet, take: impl FnMut(NodeId, Share)) {
        let total = |node| self.offer(node).iter().flat_map(|it| &it.held).map(|&(_, share)| share).sum();
        let Devices { packing, shapes, .. } = self.devices;
        packing.totals.ask(
            (self.demand.clone(), self.room),
            (shapes, self.special(nodes)),
            nodes,
            total,
            take,
        );
    }

    pub(in crate::devices) fn rank(&self, nodes: &NodeSet, scores: &mut Scores) {
        let (Devices { packing, shapes, ledgers, .. }, policy) = (self.devices, &self.demand.policy);
        let score = |node| match policy.node {
            Some(NodePolicy::Packing) => self.offer(node).map_or(0.0, |offer| {
                let cards = offer.pool.cards.iter();
                let free = cards.map(|card| part(card.total.minus(card.used).memory, card.total.memory));
                -self.cost(node, &offer).rank(offer.kin, self.kin.gang.is_some(), free.sum())
            }),
            _ => policy.rank_node(ledgers[node].pool(&self.demand.family).ok().flatten()),
        };
        let (question, special) = ((Some(self.demand.clone()), self.room), self.special(nodes));
        packing.ranks.ask(question, (shapes, special), nodes, score, |node, score| scores.add(node, score));
    }

    pub(in crate::devices) fn remark(&self, node: NodeId) -> Option<String> {
        let (offer, policy) = (self.offer(node)?, &self.demand.policy);
        let cards = some_of(offer.picks.concat().into_iter().map(|at| &offer.pool.cards[at].id));
        let whose = if self.kin.gang.is_some() { "gang" } else { "workload" };
        let beside =
            if offer.kin > 0 { format!(", beside {} of its own {whose}", offer.kin) } else { String::new() };
        let verdict = match policy.node {
            Some(NodePolicy::Packing) => format!(", and {}", self.cost(node, &offer)),
            Some(_) => format!(", and its node policy scores {:.1}", policy.rank_node(Some(offer.pool))),
            None => String::new(),
        };
        Some(format!("There is room on card {cards}{beside}{verdict}"))
    }
}

impl Devices {
    pub(in crate::devices) fn packer<'a>(
        &'a self,
        cycle: &'a CycleContext<'a>,
        demand: &'a Demand,
    ) -> Packer<'a> {
        let (room, kin) = (Room::taken_by(cycle.pod), Kin::of(cycle, demand, &self.packing.replicas));
        Packer { devices: self, cycle, demand, room, kin }
    }

    /// For a pod that wants no cards: its cost, and the CPU that it leaves. `None` on a node without cards.
    fn cardless_cost(&self, cycle: &CycleContext, node: NodeId) -> Option<(Cost, Amount)> {
        let mut pools = self.ledgers[node].readable_pools().peekable();
        let before = pools.peek().map(|_| self.shapes.room(cycle.cluster, node))?;
        let after = before.minus(Room::taken_by(cycle.pod));
        let sites = pools.filter_map(|(family, pool)| {
            Some(Site { outlook: self.packing.outlook(family)?, pool, before, after })
        });
        Some((sites.map(|site| site.cost(&[], &[])).fold(Cost::default(), Cost::plus), after.cpu))
    }

    pub(in crate::devices) fn rank_cardless(
        &self,
        cycle: &CycleContext,
        nodes: &NodeSet,
        scores: &mut Scores,
    ) {
        let room = Room::taken_by(cycle.pod);
        let score = |node| {
            self.cardless_cost(cycle, node).map_or(0.0, |(cost, cpu)| {
                -cost.rank(0, false, if room.cpu >= LARGE_POD { 1.0 + cpu as f64 / 1000.0 } else { 0.0 })
            })
        };
        let shapes = (&self.shapes, &NodeSet::default());
        self.packing.ranks.ask((None, room), shapes, nodes, score, |node, score| scores.add(node, score));
    }

    pub(in crate::devices) fn remark_cardless(&self, cycle: &CycleContext, node: NodeId) -> Option<String> {
        let (cost, _) = self.cardless_cost(cycle, node).filter(|(cost, _)| !cost.is_nil())?;
        Some(format!("The node's free cards need its CPU and memory, so {cost}"))
    }
}
