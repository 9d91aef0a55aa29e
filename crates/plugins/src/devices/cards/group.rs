//! Which cards go together: those of one NUMA node, module or network, or with the best links.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    card::{Card, Pool},
    container::ContainerRequest,
    policy::CardPolicy,
    request::CardRequest,
    shortfall::Lack,
};

/// The search for the best-linked set is exhaustive, so it looks at no more cards than this.
const MAX_LINKED_CARDS: usize = 16;

/// Takes the container's cards from the `fitting` ones, which come best first, keeping to the vendor's rule and to a
/// NUMA node, modules or a network. The error has the size of the largest such group.
pub(super) fn group(
    pool: &Pool,
    fitting: &[usize],
    container: &ContainerRequest,
    CardRequest { selector, rules, .. }: &CardRequest,
    policy: CardPolicy,
) -> Result<Vec<usize>, (Lack, usize)> {
    let count = container.cards;
    let narrowed = rules.narrow.map(|narrow| narrow(pool, fitting, container, selector));
    let fitting = narrowed.as_deref().unwrap_or(fitting);
    if fitting.len() < count {
        return Err((Lack::Group, fitting.len()));
    }
    let alike = |key: fn(&Card) -> i64| {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        fitting.iter().for_each(|&at| groups.entry(key(&pool.cards[at])).or_default().push(at));
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_cached_key(|group| fitting.iter().position(|&at| at == group[0]));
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

/// A figure for each of the cards that [`by_links`] compares.
type PerCard = [i64; MAX_LINKED_CARDS];

/// The `count` cards that `TopologyAware` takes. `None` if the node publishes no links.
fn by_links(pool: &Pool, cards: &[usize], count: usize) -> Option<Vec<usize>> {
    let link = |from: usize, to: usize| pool.cards[from].links.get(to).map_or(0, |&score| i64::from(score));
    let row = |score: &dyn Fn(usize) -> i64| -> PerCard {
        std::array::from_fn(|at| cards.get(at).map_or(0, |&to| score(to)))
    };
    let both_ways: Vec<_> = cards.iter().map(|&from| row(&|to| link(from, to) + link(to, from))).collect();
    both_ways.iter().flatten().find(|&&score| score != 0)?;
    if count == 1 {
        let worst = cards.iter().min_by_key(|&&from| cards.iter().map(|&to| link(from, to)).sum::<i64>());
        return worst.map(|&at| vec![at]);
    }
    let (_, set) = best_set(&both_ways, count, &PerCard::default());
    Some((0..cards.len()).filter(|at| set >> at & 1 == 1).map(|at| cards[at]).collect())
}

/// The highest score that `count` more of these cards add, and those cards as bits. `gains` has each card's links
/// to the cards already taken. Of equal sets, that with the earliest cards wins.
fn best_set(links: &[PerCard], count: usize, gains: &PerCard) -> (i64, u32) {
    let mut best = (i64::MIN, 0);
    for last in count - 1..links.len() {
        let (score, set) = match count {
            1 => (0, 0),
            _ => best_set(&links[..last], count - 1, &std::array::from_fn(|at| gains[at] + links[last][at])),
        };
        if score + gains[last] > best.0 {
            best = (score + gains[last], set | 1 << last);
        }
    }
    best
}
