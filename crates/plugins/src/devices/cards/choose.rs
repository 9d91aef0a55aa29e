//! Chooses cards for a pod on one node.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_engine::{CardShare, CardState};
use berth_model::{Amount, Role};

use super::{
    card::{Card, Pool},
    policy::CardPolicy,
    request::{CardRequest, CardSelector, ContainerRequest},
    shortfall::{Lack, Shortfall},
};

/// For each container of a request, the positions of its cards in the pool.
pub(crate) type CardChoice = Vec<Vec<usize>>;

/// Packing's rank of each card for one container, given the cards' use. Lower is better.
pub(crate) type Ranks<'a> = &'a dyn Fn(&ContainerRequest, &[CardShare]) -> Vec<f64>;

/// The search for the best-linked set is exhaustive, so it looks at no more cards than this.
const MAX_LINKED_CARDS: usize = 16;

/// How many ways of putting a pod's containers on cards are tried. Their number grows with the factorial.
const MAX_ARRANGEMENTS: usize = 100;

/// Whether [`choose`] would succeed, whatever the ranks. This is much quicker for a pod with one container.
pub(crate) fn fits(pool: &Pool, request: &CardRequest) -> Result<(), Shortfall> {
    let selector = &request.selector;
    if let [container] = request.containers.as_slice()
        && !(selector.one_numa_node || selector.pairs)
        && check_slicing(pool, request).is_ok()
        && pool
            .cards
            .iter()
            .filter(|card| check(card, card.used, container, selector).is_ok())
            .nth(container.cards - 1)
            .is_some()
    {
        return Ok(());
    }
    choose(pool, request, &|_, _| Vec::new()).map(drop)
}

pub(crate) fn choose(pool: &Pool, request: &CardRequest, ranks: Ranks) -> Result<CardChoice, Shortfall> {
    check_slicing(pool, request)?;
    choose_by(pool, request, request.policy.card, ranks, &[]).or_else(|shortfall| match shortfall.container {
        0 => Err(shortfall),
        _ => rearrange(pool, request),
    })
}

/// Searches other arrangements, since an earlier container may take the only card that a later one fits on. It
/// backtracks from `Binpack`'s choice, which leaves the most room. The error is what that choice lacks.
fn rearrange(pool: &Pool, request: &CardRequest) -> Result<CardChoice, Shortfall> {
    let choose_skipping =
        |skips: &[usize]| choose_by(pool, request, CardPolicy::Binpack, &|_, _| Vec::new(), skips);
    choose_skipping(&[]).or_else(|shortfall| {
        let (mut skips, mut stuck) = (Vec::new(), shortfall.container);
        for _ in 1..MAX_ARRANGEMENTS {
            skips.resize(stuck, 0);
            let Some(skip) = skips.last_mut() else { break };
            *skip += 1;
            match choose_skipping(&skips) {
                Ok(choice) => return Ok(choice),
                Err(next) => stuck = next.container,
            }
        }
        Err(shortfall)
    })
}

/// Rejects a pool whose plugin does not slice cards the way that the request needs.
fn check_slicing(pool: &Pool, request: &CardRequest) -> Result<(), Lack> {
    let mismatch = request.mismatches.iter().position(|mismatch| mismatch.applies_to(pool));
    mismatch.map_or(Ok(()), |at| Err(Lack::Mismatch(at as u8)))
}

/// Places the containers in order, each beside the earlier ones that still run. `skips` says how many of its best
/// cards each passes over, where cards with the same size and use count as one.
fn choose_by(
    pool: &Pool,
    request: &CardRequest,
    policy: CardPolicy,
    ranks: Ranks,
    skips: &[usize],
) -> Result<CardChoice, Shortfall> {
    let mut used: Vec<_> = pool.cards.iter().map(|card| card.used).collect();
    let mut choice = Vec::new();
    for (position, container) in request.containers.iter().enumerate() {
        let checks: Vec<_> = pool
            .cards
            .iter()
            .zip(&used)
            .map(|(card, &used)| check(card, used, container, &request.selector))
            .collect();
        let mut fitting: Vec<_> = (0..checks.len()).filter(|&at| checks[at].is_ok()).collect();
        if fitting.len() < container.cards {
            return Err(Shortfall::nearest(position, container.cards, &checks));
        }
        let has_choice = policy == CardPolicy::Packing && fitting.len() > container.cards;
        let ranks = if has_choice { ranks(container, &used) } else { Vec::new() };
        let preference = |&at: &usize| {
            let card = &pool.cards[at];
            let load = request.policy.load(used[at].plus(container.share_of(card)), card.total);
            let numa = if request.policy.numa_first { f64::from(card.numa) } else { 0.0 };
            let towards =
                if matches!(policy, CardPolicy::Packing | CardPolicy::Binpack) { 1.0 } else { -1.0 };
            (
                !request.selector.names_exactly(card),
                towards * numa,
                ranks.get(at),
                -towards * load,
                card.index,
            )
        };
        fitting
            .sort_by(|a, b| preference(a).partial_cmp(&preference(b)).unwrap_or(std::cmp::Ordering::Equal));
        let room = |at: usize| (pool.cards[at].total, used[at]);
        let alike = fitting.chunk_by(|&a, &b| room(a) == room(b));
        let fitting = &fitting[alike.take(skips.get(position).copied().unwrap_or(0)).map(<[_]>::len).sum()..];
        if fitting.len() < container.cards {
            return Err(Shortfall { container: position, ..Lack::Cards.into() });
        }
        let chosen = group(pool, fitting, container.cards, &request.selector, policy)
            .map_err(|(lack, most)| Shortfall { lack, container: position, most: most as Amount })?;
        if container.role != Role::Init {
            chosen.iter().for_each(|&at| used[at] = used[at].plus(container.share_of(&pool.cards[at])));
        }
        choice.push(chosen);
    }
    Ok(choice)
}

/// Checks one card. The error is the first thing that it lacks, and how much of that it has.
#[inline]
fn check(
    card: &Card,
    used: CardShare,
    container: &ContainerRequest,
    selector: &CardSelector,
) -> Result<(), (Lack, Amount)> {
    let (need, free) = (container.share_of(card), card.total.minus(used));
    let takes_all_cores = need.cores == 100 && card.total.cores == 100;
    Err(match card.state {
        CardState::Mig => (Lack::NotMig, 0),
        _ if !selector.allows_model(card) => (Lack::Model, 0),
        _ if !selector.allows_id(card) => (Lack::Id, 0),
        _ if !selector.allows_mode(card) => (Lack::Mode, 0),
        CardState::Unhealthy => (Lack::Health, 0),
        CardState::Cordoned => (Lack::NotCordoned, 0),
        _ if free.memory < need.memory => (Lack::Memory, free.memory.max(0)),
        // Even a pod that asks for no cores needs some left.
        _ if free.cores < need.cores.max(card.total.cores.min(1)) => (Lack::Cores, free.cores.max(0)),
        _ if free.slots < 1 => (Lack::Slot, 0),
        _ if (takes_all_cores && used.slots > 0) || (selector.idle && card.used.slots > 0) => (Lack::Idle, 0),
        CardState::Usable => return Ok(()),
    })
}

/// Takes `count` of the `fitting` cards, which come best first, keeping to a NUMA node, modules or a network. The
/// error has the size of the largest such group.
fn group(
    pool: &Pool,
    fitting: &[usize],
    count: usize,
    selector: &CardSelector,
    policy: CardPolicy,
) -> Result<Vec<usize>, (Lack, usize)> {
    let alike = |key: fn(&Card) -> i64| {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        fitting.iter().for_each(|&at| groups.entry(key(&pool.cards[at])).or_default().push(at));
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| fitting.iter().position(|&at| at == group[0]));
        groups
    };
    let mut cards = if selector.one_numa_node {
        let groups = alike(|card| card.numa.into());
        let most = groups.iter().map(Vec::len).max().unwrap_or(0);
        groups.into_iter().find(|group| group.len() >= count).ok_or((Lack::Numa, most))?
    } else if selector.pairs {
        let modules = alike(|card| (card.index / 2).into()).into_iter().filter(|module| module.len() == 2);
        let cards: Vec<_> = modules.flatten().collect();
        if cards.len() < count {
            return Err((Lack::Pairs, cards.len()));
        }
        cards
    } else if count > 1 && fitting.iter().any(|&at| pool.cards[at].network.is_some()) {
        let mut networks = alike(|card| card.network.unwrap_or(0).into());
        networks.sort_by_key(|network| Reverse(network.len()));
        networks.concat()
    } else {
        fitting.to_vec()
    };
    if policy == CardPolicy::TopologyAware && count <= MAX_LINKED_CARDS && !selector.pairs {
        cards.truncate(MAX_LINKED_CARDS);
        cards = by_links(pool, &cards, count).unwrap_or(cards);
    }
    cards.truncate(count);
    Ok(cards)
}

/// The `count` cards that `TopologyAware` takes. `None` if the node publishes no links.
fn by_links(pool: &Pool, cards: &[usize], count: usize) -> Option<Vec<usize>> {
    let link = |from: usize, to: usize| {
        let links = &pool.cards[from].links;
        links.iter().find(|(id, _)| *id == pool.cards[to].id).map_or(0, |&(_, score)| i64::from(score))
    };
    let links: Vec<Vec<_>> =
        cards.iter().map(|&from| cards.iter().map(|&to| link(from, to)).collect()).collect();
    links.iter().flatten().find(|&&score| score != 0)?;
    let members = |set: u32| (0..cards.len()).filter(move |at| set >> at & 1 == 1);
    let score = |&set: &u32| match count {
        1 => -members(set).flat_map(|at| &links[at]).sum::<i64>(),
        _ => members(set)
            .flat_map(|from| members(set).map(move |to| (from, to)))
            .map(|(from, to)| links[from][to])
            .sum(),
    };
    let sets = (0..1u32 << cards.len()).filter(|set| set.count_ones() as usize == count);
    Some(members(sets.rev().max_by_key(score)?).map(|at| cards[at]).collect())
}
