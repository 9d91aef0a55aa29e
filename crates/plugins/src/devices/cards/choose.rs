//! Finding cards for a pod on one node.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_model::{Amount, Role};

use super::{
    Card, CardState, Pool, Share,
    demand::{Ask, Demand, Memory, Wishes},
    policy::CardPolicy,
    shortfall::{Lack, Shortfall},
};

/// For each of a demand's asks, the positions of its cards in the pool.
pub(crate) type Picks = Vec<Vec<usize>>;

/// What packing makes of putting an ask on each card, given the cards' use. Less is better.
pub(crate) type Ranks<'a> = &'a dyn Fn(&Ask, &[Share]) -> Vec<f64>;

/// The search for the best-linked set is exhaustive, so it looks at no more cards than this.
const MOST_LINKED_CARDS: usize = 16;

/// How many ways of putting a pod's containers on cards are tried. Their number grows with the factorial.
const MOST_ARRANGEMENTS: usize = 100;

/// Where this finds room, so does [`choose`], whatever the ranks. It is much quicker for the usual pod.
pub(crate) fn fits(pool: &Pool, demand: &Demand) -> Result<(), Shortfall> {
    let wishes = &demand.wishes;
    if let [ask] = demand.asks.as_slice()
        && !(wishes.one_numa_node || wishes.pairs)
        && check_slicing(pool, demand).is_ok()
        && pool
            .cards
            .iter()
            .filter(|card| check(card, card.used, ask, wishes).is_ok())
            .nth(ask.cards - 1)
            .is_some()
    {
        return Ok(());
    }
    choose(pool, demand, &|_, _| Vec::new()).map(drop)
}

pub(crate) fn choose(pool: &Pool, demand: &Demand, ranks: Ranks) -> Result<Picks, Shortfall> {
    check_slicing(pool, demand)?;
    choose_by(pool, demand, demand.policy.card, ranks, &[]).or_else(|shortfall| match shortfall.ask {
        0 => Err(shortfall),
        _ => rearrange(pool, demand),
    })
}

/// An earlier container may take the only card that a later one fits on. This backtracks from Binpack's choice,
/// which leaves the most room. The error is what that choice lacks.
fn rearrange(pool: &Pool, demand: &Demand) -> Result<Picks, Shortfall> {
    let attempt = |skips: &[usize]| choose_by(pool, demand, CardPolicy::Binpack, &|_, _| Vec::new(), skips);
    attempt(&[]).or_else(|shortfall| {
        let (mut skips, mut stuck) = (Vec::new(), shortfall.ask);
        for _ in 1..MOST_ARRANGEMENTS {
            skips.resize(stuck, 0);
            let Some(skip) = skips.last_mut() else { break };
            *skip += 1;
            match attempt(&skips) {
                Ok(picks) => return Ok(picks),
                Err(next) => stuck = next.ask,
            }
        }
        Err(shortfall)
    })
}

/// A partial card must be cut the way that the node cuts them.
fn check_slicing(pool: &Pool, Demand { wishes, asks, .. }: &Demand) -> Result<(), Lack> {
    match (pool.soft, wishes.soft) {
        (false, true) => Err(Lack::SoftMode),
        (true, true) if pool.needs_limiter && !wishes.has_limiter => Err(Lack::Limiter),
        (true, false) if asks.iter().any(|ask| ask.memory != Memory::WHOLE) => Err(Lack::Templates),
        _ => Ok(()),
    }
}

/// Containers are placed in order, each seeing the earlier ones that still run. `skips` says how many of its best
/// cards each passes over, where cards with the same room count as one.
fn choose_by(
    pool: &Pool,
    demand: &Demand,
    policy: CardPolicy,
    ranks: Ranks,
    skips: &[usize],
) -> Result<Picks, Shortfall> {
    let mut used: Vec<_> = pool.cards.iter().map(|card| card.used).collect();
    let mut picks = Vec::new();
    for (position, ask) in demand.asks.iter().enumerate() {
        let verdicts: Vec<_> = pool
            .cards
            .iter()
            .zip(&used)
            .map(|(card, &used)| check(card, used, ask, &demand.wishes))
            .collect();
        let mut fitting: Vec<_> = (0..verdicts.len()).filter(|&at| verdicts[at].is_ok()).collect();
        if fitting.len() < ask.cards {
            return Err(Shortfall::nearest(position, ask.cards, &verdicts));
        }
        let has_choice = policy == CardPolicy::Packing && fitting.len() > ask.cards;
        let ranks = if has_choice { ranks(ask, &used) } else { Vec::new() };
        let preference = |&at: &usize| {
            let card = &pool.cards[at];
            let load = demand.policy.load(used[at].plus(ask.share_of(card)), card.total);
            let numa = if demand.policy.numa_first { f64::from(card.numa) } else { 0.0 };
            let towards =
                if matches!(policy, CardPolicy::Packing | CardPolicy::Binpack) { 1.0 } else { -1.0 };
            (!demand.wishes.name_exactly(card), towards * numa, ranks.get(at), -towards * load, card.index)
        };
        fitting
            .sort_by(|a, b| preference(a).partial_cmp(&preference(b)).unwrap_or(std::cmp::Ordering::Equal));
        let room = |at: usize| (pool.cards[at].total, used[at]);
        let alike = fitting.chunk_by(|&a, &b| room(a) == room(b));
        let fitting = &fitting[alike.take(skips.get(position).copied().unwrap_or(0)).map(<[_]>::len).sum()..];
        if fitting.len() < ask.cards {
            return Err(Shortfall { ask: position, ..Lack::Cards.into() });
        }
        let chosen = group(pool, fitting, ask.cards, &demand.wishes, policy)
            .map_err(|(lack, most)| Shortfall { lack, ask: position, most: most as Amount })?;
        for &at in chosen.iter().filter(|_| ask.role != Role::Init) {
            used[at] = used[at].plus(ask.share_of(&pool.cards[at]));
        }
        picks.push(chosen);
    }
    Ok(picks)
}

/// The first thing that a card lacks, and how much of it the card has.
#[inline]
fn check(card: &Card, used: Share, ask: &Ask, wishes: &Wishes) -> Result<(), (Lack, Amount)> {
    let (need, free) = (ask.share_of(card), card.total.minus(used));
    let takes_all_cores = need.cores == 100 && card.total.cores == 100;
    Err(match card.state {
        CardState::Mig => (Lack::NotMig, 0),
        _ if !wishes.allow_model(card) => (Lack::Model, 0),
        _ if !wishes.allow_id(card) => (Lack::Id, 0),
        _ if !wishes.allow_mode(card) => (Lack::Mode, 0),
        CardState::Unhealthy => (Lack::Health, 0),
        CardState::Cordoned => (Lack::NotCordoned, 0),
        _ if free.memory < need.memory => (Lack::Memory, free.memory.max(0)),
        // Even a pod that asks for no cores needs some left.
        _ if free.cores < need.cores.max(card.total.cores.min(1)) => (Lack::Cores, free.cores.max(0)),
        _ if free.slots < 1 => (Lack::Slot, 0),
        _ if (takes_all_cores && used.slots > 0) || (wishes.idle && card.used.slots > 0) => (Lack::Idle, 0),
        CardState::Usable => return Ok(()),
    })
}

/// Takes `count` of the `fitting` cards, which come best first. The error has the most that belong together.
fn group(
    pool: &Pool,
    fitting: &[usize],
    count: usize,
    wishes: &Wishes,
    policy: CardPolicy,
) -> Result<Vec<usize>, (Lack, usize)> {
    let alike = |key: fn(&Card) -> i64| {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        fitting.iter().for_each(|&at| groups.entry(key(&pool.cards[at])).or_default().push(at));
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| fitting.iter().position(|&at| at == group[0]));
        groups
    };
    let mut cards = if wishes.one_numa_node {
        let groups = alike(|card| card.numa.into());
        let most = groups.iter().map(Vec::len).max().unwrap_or(0);
        groups.into_iter().find(|group| group.len() >= count).ok_or((Lack::Numa, most))?
    } else if wishes.pairs {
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
    if policy == CardPolicy::TopologyAware && count <= MOST_LINKED_CARDS && !wishes.pairs {
        cards.truncate(MOST_LINKED_CARDS);
        cards = by_links(pool, &cards, count).unwrap_or(cards);
    }
    cards.truncate(count);
    Ok(cards)
}

/// `None` if the node publishes no links.
fn by_links(pool: &Pool, cards: &[usize], count: usize) -> Option<Vec<usize>> {
    let link = |from: usize, to: usize| {
        let links = &pool.cards[from].links;
        links.iter().find(|(id, _)| *id == pool.cards[to].id).map_or(0, |&(_, score)| i64::from(score))
    };
    let links: Vec<Vec<_>> =
        cards.iter().map(|&from| cards.iter().map(|&to| link(from, to)).collect()).collect();
    links.iter().flatten().find(|&&score| score != 0)?;
    let members = |set: u32| (0..cards.len()).filter(move |at| set >> at & 1 == 1);
    let worth = |&set: &u32| match count {
        1 => -members(set).flat_map(|at| &links[at]).sum::<i64>(),
        _ => members(set)
            .flat_map(|from| members(set).map(move |to| (from, to)))
            .map(|(from, to)| links[from][to])
            .sum(),
    };
    let sets = (0..1u32 << cards.len()).filter(|set| set.count_ones() as usize == count);
    Some(members(sets.rev().max_by_key(worth)?).map(|at| cards[at]).collect())
}
