//! Chooses cards for a pod on one node.

use std::{cmp::Ordering, ops::Range};

use berth_engine::CardShare;
use berth_model::{Amount, Role};

use super::{
    card::{Card, CardChoice, Pool},
    check::{check_allowed, check_room},
    group::group,
    policy::CardPolicy,
    request::{CardRequest, ContainerRequest},
    search::{CutOff, SearchBudget, search},
    shortfall::{Lack, Shortfall},
};

/// Packing's rank of each card for one container, given the cards' use. Lower is better.
pub(crate) type Ranks<'a> = &'a dyn Fn(&ContainerRequest, &[CardShare]) -> Vec<f64>;

/// Checks that the pod fits. If it does, [`choose`] succeeds with any policy and ranks.
pub(crate) fn fits(pool: &Pool, request: &CardRequest, budget: &SearchBudget) -> Result<(), Shortfall> {
    check_slicing(pool, request)?;
    let selector = &request.selector;
    if let [container] = request.containers.as_slice()
        && !(selector.one_numa_node || selector.pairs)
    {
        let takes = |card: &&Card| {
            check_allowed(card, selector).is_ok() && check_room(card, card.used, container, selector).is_ok()
        };
        if pool.cards.iter().filter(takes).nth(container.cards - 1).is_some() {
            return Ok(());
        }
    }
    Chooser::new(pool, request).in_any_way(budget).map(drop)
}

/// Chooses by `policy` where that works, and otherwise in any way. It takes the card of a `mutex` pod only if the
/// other cards are not enough.
pub(crate) fn choose(
    pool: &Pool,
    request: &CardRequest,
    policy: CardPolicy,
    ranks: Ranks,
) -> Option<CardChoice> {
    check_slicing(pool, request).ok()?;
    let attempt = |chooser: Chooser, budget| {
        chooser.in_order(policy, ranks).or_else(|_| chooser.in_any_way(&budget)).ok()
    };
    if pool.has_mutex_pod()
        && let Some(choice) =
            attempt(Chooser::new(pool, request).avoiding_mutex_pods(), SearchBudget::default())
    {
        return Some(choice);
    }
    attempt(Chooser::new(pool, request), SearchBudget::full())
}

/// Rejects a pool whose plugin does not slice cards the way that the request needs.
fn check_slicing(pool: &Pool, request: &CardRequest) -> Result<(), Lack> {
    let mismatch = request.mismatches.iter().position(|mismatch| mismatch.applies_to(pool));
    mismatch.map_or(Ok(()), |at| Err(Lack::Mismatch(at as u8)))
}

struct Chooser<'a> {
    pool: &'a Pool,
    request: &'a CardRequest,
    /// For each card, why the pod may not have it, or else whether it is exactly a model that the pod names.
    /// The pod's lists are thus read once for a card, however many containers it has.
    allowed: Vec<Result<bool, Lack>>,
}

impl<'a> Chooser<'a> {
    fn new(pool: &'a Pool, request: &'a CardRequest) -> Self {
        let selector = &request.selector;
        let allowed = |card| check_allowed(card, selector).map(|()| selector.names_exactly(card));
        Self { pool, request, allowed: pool.cards.iter().map(allowed).collect() }
    }

    fn avoiding_mutex_pods(mut self) -> Self {
        for (card, allowed) in self.pool.cards.iter().zip(&mut self.allowed) {
            if card.has_mutex_pod {
                *allowed = Err(Lack::Idle);
            }
        }
        self
    }

    /// Tries `Binpack`, which leaves the most room, and then searches, since an earlier container may have taken
    /// the only card that a later one fits on.
    fn in_any_way(&self, budget: &SearchBudget) -> Result<CardChoice, Shortfall> {
        self.in_order(CardPolicy::Binpack, &|_, _| Vec::new()).or_else(|shortfall| {
            // The search knows no pairs: the plugin that has them serves only one container of a pod.
            if shortfall.container == 0 || self.request.selector.pairs {
                return Err(shortfall);
            }
            let allowed = (0..self.allowed.len()).filter(|&at| self.allowed[at].is_ok()).collect();
            match search(self.pool, self.request, allowed, budget) {
                Ok(choice) => choice.ok_or_else(|| self.shortfall_of_several()),
                Err(CutOff) => Err(Lack::FinishedSearch.into()),
            }
        })
    }

    /// What a container lacks by itself, or else what all lack together. What is left beside the pod's own
    /// containers is no figure of the node.
    fn shortfall_of_several(&self) -> Shortfall {
        let alone = |at| self.place(at..at + 1, CardPolicy::Binpack, &|_, _| Vec::new()).err();
        (0..self.request.containers.len()).find_map(alone).unwrap_or_else(|| {
            let cards = self.pool.cards.iter().zip(&self.allowed).filter(|(_, allowed)| allowed.is_ok());
            let free = cards.map(|(card, _)| card.total.minus(card.used).memory.max(0));
            Shortfall { lack: Lack::Together, container: 0, most: free.fold(0, Amount::saturating_add) }
        })
    }

    fn in_order(&self, policy: CardPolicy, ranks: Ranks) -> Result<CardChoice, Shortfall> {
        self.place(0..self.request.containers.len(), policy, ranks)
    }

    /// Gives each of these containers in turn its best cards, beside the earlier ones that still run.
    fn place(
        &self,
        positions: Range<usize>,
        policy: CardPolicy,
        ranks: Ranks,
    ) -> Result<CardChoice, Shortfall> {
        let Self { pool, request, allowed } = self;
        let mut used: Vec<_> = pool.cards.iter().map(|card| card.used).collect();
        let mut choice = Vec::new();
        for position in positions {
            let container = &request.containers[position];
            let check = |at: usize| match allowed[at] {
                Ok(_) => check_room(&pool.cards[at], used[at], container, &request.selector),
                Err(lack) => Err((lack, 0)),
            };
            let mut fitting: Vec<_> = (0..used.len()).filter(|&at| check(at).is_ok()).collect();
            if fitting.len() < container.cards {
                let checks: Vec<_> = (0..used.len()).map(check).collect();
                return Err(Shortfall::nearest(position, container.cards, &checks));
            }
            let has_choice = policy == CardPolicy::Packing && fitting.len() > container.cards;
            let ranks = if has_choice { ranks(container, &used) } else { Vec::new() };
            let towards =
                if matches!(policy, CardPolicy::Packing | CardPolicy::Binpack) { 1.0 } else { -1.0 };
            let preference = |&at: &usize| {
                let card = &pool.cards[at];
                let load = request.policy.load(used[at].plus(container.share_of(card)), card.total);
                let numa = if request.policy.numa_first { f64::from(card.numa) } else { 0.0 };
                let is_inexact = allowed[at] != Ok(true);
                (card.has_mutex_pod, is_inexact, towards * numa, ranks.get(at), -towards * load, card.index)
            };
            fitting.sort_by(|a, b| preference(a).partial_cmp(&preference(b)).unwrap_or(Ordering::Equal));
            let chosen = group(pool, &fitting, container.cards, &request.selector, policy)
                .map_err(|(lack, most)| Shortfall { lack, container: position, most: most as Amount })?;
            if container.role != Role::Init {
                chosen.iter().for_each(|&at| used[at] = used[at].plus(container.share_of(&pool.cards[at])));
            }
            choice.push(chosen);
        }
        Ok(choice)
    }
}
