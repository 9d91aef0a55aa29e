//! Chooses a pod's cards on a node, ranks the nodes, and explains both.

use berth_engine::{CardShare, CycleContext, NodeId, NodeSet, PerNode, Scores};
use berth_model::{Amount, Role};

use super::{
    cost::{ABOVE_ANY_COST, ABOVE_ANY_RANK, Cost},
    forecast::{Forecast, FreeCard, part, same_type},
    siblings::Siblings,
    state::Packing,
};
use crate::{
    devices::{
        cards::{
            Card, CardChoice, CardPolicy, CardRequest, ContainerRequest, CoreUnit, Memory, NodePolicy, Pool,
            Slice, choose, peak_by_card,
        },
        ledger::Ledger,
        shapes::{CpuAndMemory, Shapes, Sharing, with_listed_cards},
    },
    words::some_of,
};

/// The size, in millicores, from which a pod without cards takes the node with the least CPU left, among those
/// where it strands nothing. That keeps large gaps for other large pods. Smaller pods spread as usual.
const LARGE_POD: Amount = 4000;

/// One pod's cards on one node.
struct ChosenCards<'a> {
    pool: &'a Pool,
    choice: CardChoice,
    /// What the pod holds of each card, at its peak.
    held: Vec<(usize, Slice)>,
    /// How many of its siblings hold the same cards.
    siblings: u32,
}

impl ChosenCards<'_> {
    fn joins_mutex_pod(&self) -> bool {
        self.held.iter().any(|&(at, _)| self.pool.cards[at].has_mutex_pod)
    }

    fn has_busy_card(&self, request: &CardRequest) -> bool {
        self.held.iter().any(|&(at, _)| request.avoids(&self.pool.cards[at]))
    }
}

/// The free part of a card's memory. A card that registers none is measured by its cores, or else by its slots.
fn free_part(card: &Card) -> f64 {
    let (free, total) = (card.total.minus(card.used), card.total);
    let amounts = [(free.memory, total.memory), (free.cores, total.cores), (free.slots, total.slots)];
    amounts.into_iter().find(|&(_, total)| total > 0).map_or(0.0, |(free, total)| part(free, total))
}

/// A node's cards, and the CPU and memory that it has left before and after the pod.
struct NodeCards<'a> {
    forecast: &'a Forecast,
    pool: &'a Pool,
    before: CpuAndMemory,
    after: CpuAndMemory,
}

impl NodeCards<'_> {
    fn free_cards(&self) -> Vec<FreeCard> {
        self.pool.cards.iter().map(|card| self.forecast.free_card(card, card.used)).collect()
    }

    fn cost(&self, held: &[(usize, Slice)], containers: &[ContainerRequest]) -> Cost {
        let (forecast, mut free_cards) = (self.forecast, self.free_cards());
        let before = forecast.free_capacity(&free_cards, self.before);
        for &(at, Slice { share, .. }) in held {
            let card = &self.pool.cards[at];
            free_cards[at] = forecast.free_card(card, card.used.plus(share));
        }
        let least_price = containers.iter().map(|container| forecast.least_price(container)).sum();
        Cost::between(before, forecast.free_capacity(&free_cards, self.after), least_price)
    }

    /// For each card, the cost of putting the container's share there. Only the differences between cards are
    /// meaningful.
    fn cost_by_card(&self, container: &ContainerRequest, used: &[CardShare]) -> Vec<Cost> {
        let (forecast, cards) = (self.forecast, &self.pool.cards);
        let mut free_cards: Vec<_> =
            cards.iter().zip(used).map(|(card, &used)| forecast.free_card(card, used)).collect();
        let before = forecast.free_capacity(&free_cards, self.before);
        let mut costs = vec![Cost::default(); cards.len()];
        for (at, card) in cards.iter().enumerate() {
            let after = used[at].plus(container.share_of(card));
            if at > 0
                && used[at] == used[at - 1]
                && card.state == cards[at - 1].state
                && same_type(card, &cards[at - 1])
            {
                costs[at] = costs[at - 1];
            } else if after.memory <= card.total.memory {
                let unchanged = std::mem::replace(&mut free_cards[at], forecast.free_card(card, after));
                costs[at] = Cost::between(before, forecast.free_capacity(&free_cards, self.after), 0.0);
                free_cards[at] = unchanged;
            }
        }
        costs
    }
}

/// Chooses cards and ranks nodes for one request.
pub(crate) struct Packer<'a> {
    ranker: NodeRanker<'a>,
    request: &'a CardRequest,
    room: CpuAndMemory,
    siblings: Siblings<'a>,
}

impl<'a> Packer<'a> {
    fn node_cards(&self, node: NodeId, pool: &'a Pool) -> Option<NodeCards<'a>> {
        let forecast = self.ranker.packing.forecast(&self.request.family)?;
        let before = self.ranker.shapes.room(self.ranker.cycle.cluster, node);
        Some(NodeCards { forecast, pool, before, after: before.minus(self.room) })
    }

    /// Chooses the pod's cards. `None` where the pod does not fit, and on a node that serves whole devices.
    fn choose(&self, node: NodeId) -> Option<ChosenCards<'a>> {
        self.choose_by(self.request.policy.card, node)
    }

    /// Chooses cards for comparing nodes. Links are left out: they differ between nodes of one shape, take long to
    /// search, and do not decide whether the pod fits.
    fn choose_without_links(&self, node: NodeId) -> Option<ChosenCards<'a>> {
        match self.request.policy.card {
            CardPolicy::TopologyAware => self.choose_by(CardPolicy::Spread, node),
            policy => self.choose_by(policy, node),
        }
    }

    fn choose_by(&self, policy: CardPolicy, node: NodeId) -> Option<ChosenCards<'a>> {
        let (request, ledger) = (self.request, &self.ranker.ledgers[node]);
        let pool = ledger.pool(&request.family).ok()??;
        let siblings = self.siblings.on_cards(node, ledger, request, pool);
        let siblings_on = |at: usize| siblings.get(at).copied().unwrap_or(0);
        let ranks = |container: &ContainerRequest, used: &[CardShare]| {
            let costs =
                self.node_cards(node, pool).map(|it| it.cost_by_card(container, used)).unwrap_or_default();
            let rank = |(at, cost): (_, Cost)| cost.rank(siblings_on(at), self.siblings.gang.is_some(), 0.0);
            costs.into_iter().enumerate().map(rank).collect()
        };
        let choice = choose(pool, request, policy, &ranks)?;
        let held =
            peak_by_card(request.containers.iter().zip(&choice).flat_map(|(container, cuts)| {
                cuts.iter().map(move |cut| (container.role, cut.card, cut.slice))
            }));
        let siblings = held.iter().map(|&(at, _)| siblings_on(at)).sum();
        Some(ChosenCards { pool, choice, held, siblings })
    }

    fn cost(&self, node: NodeId, chosen: &ChosenCards<'a>) -> Cost {
        self.node_cards(node, chosen.pool)
            .map(|it| it.cost(&chosen.held, &self.request.containers))
            .unwrap_or_default()
    }

    fn sharing(&self, nodes: &NodeSet) -> Sharing<'a> {
        let NodeRanker { packing, shapes, ledgers, .. } = self.ranker;
        let mut uncached = with_listed_cards(self.request, ledgers, nodes);
        uncached.add_all(&self.siblings.nodes);
        Sharing { shapes, uncached, ample: packing.ample_room.plus(self.room) }
    }

    fn pool(&self, node: NodeId) -> Option<&'a Pool> {
        self.ranker.ledgers[node].pool(&self.request.family).ok().flatten()
    }

    /// Whether the node's links can change what the pod holds over all its cards: an init container may or may not
    /// share a card with the others, and a percentage depends on the card's size.
    fn links_affect_total(&self, node: NodeId) -> bool {
        let containers = || self.request.containers.iter();
        let has_several_sizes = |pool: &Pool| pool.cards.windows(2).any(|it| it[0].total != it[1].total);
        self.request.policy.card == CardPolicy::TopologyAware
            && (containers().any(|it| it.role == Role::Init)
                || (containers().any(|it| matches!(it.memory, Memory::Percent(_)))
                    && self.pool(node).is_some_and(has_several_sizes)))
    }

    pub(crate) fn choice(&self, node: NodeId) -> Option<(&'a Pool, CardChoice)> {
        self.choose(node).map(|chosen| (chosen.pool, chosen.choice))
    }

    /// Passes to `take` what the pod would hold on each node, over all its cards.
    pub(crate) fn each_total(&self, nodes: &NodeSet, take: impl FnMut(NodeId, CardShare)) {
        let by_links = nodes.select(|node| self.links_affect_total(node));
        let total = |node| {
            let chosen =
                if by_links.contains(node) { self.choose(node) } else { self.choose_without_links(node) };
            let Some(ChosenCards { held, .. }) = chosen else { return CardShare::default() };
            let total: CardShare = held.iter().map(|(_, slice)| slice.share).sum();
            // A quota counts the cores as the pod asks for them.
            if self.request.family.spec().core_unit == CoreUnit::ComputeUnits {
                return CardShare { cores: ContainerRequest::peak_cores(&self.request.containers), ..total };
            }
            total
        };
        let (key, mut sharing) = ((self.request.clone(), self.room), self.sharing(nodes));
        sharing.uncached.add_all(&by_links);
        self.ranker.packing.totals.for_each(key, &sharing, nodes, total, take);
    }

    /// Scores nodes by the pod's node policy, where packing puts the `crowded` ones after the others. Then come those
    /// where it would get a busy card, and last those where it would join a `mutex` pod.
    pub(crate) fn rank(&self, nodes: &NodeSet, crowded: &NodeSet, scores: &mut Scores) {
        let policy = &self.request.policy;
        let packs = policy.node == Some(NodePolicy::Packing);
        let score = |node| {
            let pool = self.pool(node);
            let is_avoided = |card: &Card| card.has_mutex_pod || self.request.avoids(card);
            let needs_cards = packs || pool.is_some_and(|pool| pool.cards.iter().any(is_avoided));
            let chosen = if needs_cards { self.choose_without_links(node) } else { None };
            let score = match &chosen {
                Some(chosen) if packs => {
                    let free = chosen.pool.cards.iter().map(free_part);
                    -self.cost(node, chosen).rank(chosen.siblings, self.siblings.gang.is_some(), free.sum())
                }
                _ => policy.rank_node(pool),
            };
            match chosen {
                Some(chosen) if chosen.joins_mutex_pod() => score - ABOVE_ANY_RANK,
                Some(chosen) if chosen.has_busy_card(self.request) => score - ABOVE_ANY_RANK / 2.0,
                _ => score,
            }
        };
        let (key, sharing) = ((Some(self.request.clone()), self.room), self.sharing(nodes));
        let add = |node, score| scores.add(node, score);
        self.ranker.packing.ranks.for_each(key, &sharing, nodes, score, add);
        if packs {
            crowded.iter().for_each(|node| scores.add(node, -ABOVE_ANY_COST));
        }
    }

    pub(crate) fn remark(&self, node: NodeId) -> Option<String> {
        let (chosen, policy) = (self.choose(node)?, &self.request.policy);
        let cards = some_of(chosen.choice.concat().into_iter().map(|cut| &chosen.pool.cards[cut.card].id));
        let whose = if self.siblings.gang.is_some() { "gang" } else { "workload" };
        let beside = if chosen.siblings > 0 {
            format!(", beside {} of its own {whose}", chosen.siblings)
        } else {
            String::new()
        };
        let mutex = if chosen.joins_mutex_pod() { ", beside a mutex pod" } else { "" };
        let busy = if chosen.has_busy_card(self.request) { ", though its load is high" } else { "" };
        let verdict = match policy.node {
            Some(NodePolicy::Packing) => format!(", and {}", self.cost(node, &chosen)),
            Some(_) => format!(", and its node policy scores {:.1}", policy.rank_node(Some(chosen.pool))),
            None => String::new(),
        };
        Some(format!("There is room on card {cards}{busy}{beside}{mutex}{verdict}"))
    }
}

/// What packing reads in one cycle. By itself it ranks nodes for a pod that wants no cards.
#[derive(Clone, Copy)]
pub(crate) struct NodeRanker<'a> {
    pub(crate) packing: &'a Packing,
    pub(crate) shapes: &'a Shapes,
    pub(crate) ledgers: &'a PerNode<Ledger>,
    pub(crate) cycle: &'a CycleContext<'a>,
}

impl<'a> NodeRanker<'a> {
    pub(crate) fn for_request(self, request: &'a CardRequest) -> Packer<'a> {
        let siblings = Siblings::of(self.cycle, request, &self.packing.replicas);
        Packer { ranker: self, request, room: CpuAndMemory::taken_by(self.cycle.pod), siblings }
    }

    /// The cost of a pod that wants no cards, and the CPU that it leaves. `None` on a node without cards.
    fn cardless_cost(&self, node: NodeId) -> Option<(Cost, Amount)> {
        let mut pools = self.ledgers[node].readable_pools().peekable();
        let before = pools.peek().map(|_| self.shapes.room(self.cycle.cluster, node))?;
        let after = before.minus(CpuAndMemory::taken_by(self.cycle.pod));
        let families = pools.filter_map(|(family, pool)| {
            Some(NodeCards { forecast: self.packing.forecast(family)?, pool, before, after })
        });
        Some((families.map(|it| it.cost(&[], &[])).fold(Cost::default(), Cost::plus), after.cpu))
    }

    pub(crate) fn rank_cardless(&self, nodes: &NodeSet, scores: &mut Scores) {
        let room = CpuAndMemory::taken_by(self.cycle.pod);
        let is_large = room.cpu >= LARGE_POD;
        let score = |node| {
            self.cardless_cost(node).map_or(0.0, |(cost, cpu)| {
                -cost.rank(0, false, if is_large { 1.0 + cpu as f64 / 1000.0 } else { 0.0 })
            })
        };
        let ample = if is_large { CpuAndMemory::MAX } else { self.packing.ample_room.plus(room) };
        let sharing = Sharing { shapes: self.shapes, uncached: NodeSet::default(), ample };
        self.packing
            .ranks
            .for_each((None, room), &sharing, nodes, score, |node, score| scores.add(node, score));
    }

    pub(crate) fn remark_cardless(&self, node: NodeId) -> Option<String> {
        let (cost, _) = self.cardless_cost(node).filter(|(cost, _)| !cost.is_zero())?;
        Some(format!("The node's free cards need its CPU and memory, so {cost}"))
    }
}
