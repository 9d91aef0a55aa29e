//! Chooses cards for a pod on one node.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeSet, ops::Range};

use berth_engine::CardShare;
use berth_model::Amount;

use super::{
    card::{Card, Pool},
    check::{check_allowed, check_room, cut},
    container::ContainerRequest,
    group::group,
    instances::{self, OneByOne},
    policy::CardPolicy,
    request::CardRequest,
    search::{CutOff, SearchBudget, search},
    shortfall::{Lack, Need, Shortfall},
    slice::{CardChoice, Cut, Slice},
};
use crate::devices::limits::MAX_INSTANCES;

/// Packing's rank of each card for one container, given the cards' use. Lower is better.
pub(crate) type Ranks<'a> = &'a dyn Fn(&ContainerRequest, &[CardShare]) -> Vec<f64>;

/// Checks that the pod fits. If it does, [`choose`] succeeds with any policy and ranks.
pub(crate) fn fits(pool: &Pool, request: &CardRequest, budget: &SearchBudget) -> Result<(), Shortfall> {
    let request = &*restate(pool, request)?;
    if has_enough_cards(pool, request) == Some(true) {
        return Ok(());
    }
    by_kind(pool, request, &|chooser| chooser.in_any_way(budget)).map(drop)
}

/// Whether [`fits`] is sure to fail. That is much quicker to tell than what the pool lacks.
pub(crate) fn is_too_full(pool: &Pool, request: &CardRequest) -> bool {
    // One MIG card can serve several of a container's instances.
    !pool.has_mig() && restate(pool, request).is_ok_and(|it| has_enough_cards(pool, &it) == Some(false))
}

/// Whether enough cards can take the request's container. `None` if it has several, or if its cards must go together.
fn has_enough_cards(pool: &Pool, request: &CardRequest) -> Option<bool> {
    let (selector, [container]) = (&request.selector, request.containers.as_slice()) else { return None };
    let takes = |card: &&Card| {
        check_room(card, card.usage(), container, selector).is_ok() && check_allowed(card, selector).is_ok()
    };
    (!(selector.one_numa_node || selector.pairs || request.rules.needs_group()))
        .then(|| pool.cards.iter().filter(takes).nth(container.cards - 1).is_some())
}

/// Chooses by `policy` where that works, and otherwise in any way. It takes a busy card, and after that the card of
/// a `mutex` pod, only if the other cards are not enough.
pub(crate) fn choose(
    pool: &Pool,
    request: &CardRequest,
    policy: CardPolicy,
    ranks: Ranks,
) -> Option<CardChoice> {
    let request = &*restate(pool, request).ok()?;
    let attempt =
        |chooser: Chooser, budget| chooser.in_order(policy, ranks).or_else(|_| chooser.in_any_way(&budget));
    let without = |avoids: &dyn Fn(&Card) -> bool| {
        let keeps = |_, card: &Card| !(card.has_mutex_pod || avoids(card));
        let on_others = |it: Chooser| attempt(it.only(keeps), SearchBudget::default());
        pool.cards.iter().any(avoids).then(|| by_kind(pool, request, &on_others).ok())?
    };
    without(&|card| request.avoids(card))
        .or_else(|| without(&|card| card.has_mutex_pod))
        .or_else(|| by_kind(pool, request, &|chooser| attempt(chooser, SearchBudget::full())).ok())
}

type Attempt<'a> = &'a dyn Fn(Chooser) -> Result<CardChoice, Shortfall>;

/// Makes an attempt on the cards that are not MIG, and then on those that are. A plugin cannot serve both at once.
fn by_kind(pool: &Pool, request: &CardRequest, attempt: Attempt) -> Result<CardChoice, Shortfall> {
    if !pool.has_mig() {
        return attempt(Chooser::new(pool, request));
    }
    attempt(Chooser::new(pool, request).only(|_, card| !card.is_mig))
        .or_else(|without_mig| on_mig(pool, request, attempt).map_err(|on_mig| without_mig.nearer(on_mig)))
}

/// Places each instance by itself. To keep a container's instances on one NUMA node, it keeps the pod's there.
fn on_mig(pool: &Pool, request: &CardRequest, attempt: Attempt) -> Result<CardChoice, Shortfall> {
    let instances = OneByOne::new(request, MAX_INSTANCES + 1);
    let is_bound = request.selector.one_numa_node && request.containers.iter().any(|it| it.cards > 1);
    let numa = |card: &Card| if is_bound { card.numa } else { 0 };
    let mut nearest = Shortfall::from(Lack::Cards);
    for node in BTreeSet::from_iter(pool.cards.iter().map(numa)) {
        let chooser =
            || Chooser::new(pool, &instances.request).only(|_, card| card.is_mig && numa(card) == node);
        let miss = match attempt(chooser()) {
            // One container's instances are alike, so placing them in order shows how many fit.
            Err(miss) if miss.lack == Lack::Together && request.containers.len() == 1 => {
                chooser().in_order(CardPolicy::Binpack, &|_, _| Vec::new()).err().unwrap_or(miss)
            }
            Ok(choice) if choice.len() <= MAX_INSTANCES => return Ok(instances.regroup(choice)),
            Ok(_) => Shortfall { container: MAX_INSTANCES, ..Lack::Slot.into() },
            Err(miss) => miss,
        };
        let container = instances.owners[miss.container];
        nearest =
            nearest.nearer(match miss.container - instances.owners.partition_point(|&it| it < container) {
                0 => Shortfall { container, ..miss },
                placed => Shortfall { container, most: placed as Amount, ..Lack::Instances.into() },
            });
    }
    Err(nearest)
}

/// The request in terms of the pool's cards, unless its plugin does not slice them the way that the request needs.
fn restate<'a>(pool: &Pool, request: &'a CardRequest) -> Result<Cow<'a, CardRequest>, Shortfall> {
    if let Some(at) = request.mismatches.iter().position(|mismatch| mismatch.applies_to(pool)) {
        return Err(Lack::Mismatch(at as u8).into());
    }
    request.on(pool).map_err(|container| Shortfall { container, ..Lack::Size.into() })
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

    /// A chooser to which the node has only some of its cards, given by position and card.
    fn only(&self, keeps: impl Fn(usize, &Card) -> bool) -> Self {
        let cards = self.pool.cards.iter().zip(&self.allowed).enumerate();
        let allowed = cards.map(|(at, (card, &it))| if keeps(at, card) { it } else { Err(Lack::Cards) });
        Self { allowed: allowed.collect(), ..*self }
    }

    /// Tries `Binpack`, which leaves the most room, and then searches, since an earlier container may have taken
    /// the only card that a later one fits on.
    fn in_any_way(&self, budget: &SearchBudget) -> Result<CardChoice, Shortfall> {
        self.in_order(CardPolicy::Binpack, &|_, _| Vec::new()).or_else(|shortfall| {
            // The search knows neither pairs nor a vendor's groups.
            let CardRequest { selector, rules, .. } = self.request;
            if shortfall.container == 0 || selector.pairs {
                return Err(shortfall);
            } else if rules.needs_group() {
                return Err(self.shortfall_of_several());
            }
            if selector.one_card {
                let on_card = |card| {
                    self.only(|at, _| at == card).in_order(CardPolicy::Binpack, &|_, _| Vec::new()).ok()
                };
                return (0..self.allowed.len()).find_map(on_card).ok_or_else(|| self.shortfall_of_several());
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
            Shortfall { most: free.fold(0, Amount::saturating_add), ..Lack::Together.into() }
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
        let mut used: Vec<_> = pool.cards.iter().map(Card::usage).collect();
        let mut choice = CardChoice::new();
        for position in positions {
            let container = &request.containers[position];
            let only = choice.first().filter(|_| request.selector.one_card).map(|cuts| cuts[0].card);
            let check = |at: usize| match allowed[at] {
                _ if only.is_some_and(|only| only != at) => Err((Lack::Cards, 0)),
                Ok(_) => check_room(&pool.cards[at], used[at], container, &request.selector),
                Err(lack) => Err((lack, 0)),
            };
            let need = || Need::of(container, pool);
            let mut fitting: Vec<_> = (0..used.len()).filter(|&at| check(at).is_ok()).collect();
            if fitting.len() < container.cards {
                let checks: Vec<_> = (0..used.len()).map(check).collect();
                return Err(Shortfall {
                    need: need(),
                    ..Shortfall::nearest(position, container.cards, &checks)
                });
            }
            let towards =
                if matches!(policy, CardPolicy::Packing | CardPolicy::Binpack) { 1.0 } else { -1.0 };
            let ranks = match policy {
                _ if fitting.len() == container.cards => Vec::new(),
                CardPolicy::Packing | CardPolicy::Binpack if !pool.cards[fitting[0]].profiles.is_empty() => {
                    self.rank_instances(container, &used)
                }
                CardPolicy::Packing => ranks(container, &Vec::from_iter(used.iter().map(|used| used.share))),
                _ => Vec::new(),
            };
            let preference = |&at: &usize| {
                let card = &pool.cards[at];
                let load = request.policy.load(used[at].share.plus(container.share_of(card)), card.total);
                let numa = if request.policy.numa_first { f64::from(card.numa) } else { 0.0 };
                let is_inexact = allowed[at] != Ok(true);
                (card.has_mutex_pod, is_inexact, towards * numa, ranks.get(at), -towards * load, card.index)
            };
            fitting.sort_by(|a, b| preference(a).partial_cmp(&preference(b)).unwrap_or(Ordering::Equal));
            let chosen = group(pool, &fitting, container, request, policy).map_err(|(lack, most)| {
                Shortfall { lack, container: position, most: most as Amount, need: need() }
            })?;
            let cuts = chosen.into_iter().map(|at| cut(&pool.cards, at, used[at], container));
            let cuts: Vec<_> = cuts.collect::<Option<_>>().ok_or(Lack::Slot)?;
            for Cut { card, slice, .. } in cuts.iter().filter(|cut| cut.slice.lasts(container.role)) {
                used[*card] = used[*card].plus(*slice);
            }
            choice.push(cuts);
        }
        Ok(choice)
    }

    /// Ranks the cards by how well the container's instance would spare their largest profiles.
    fn rank_instances(&self, container: &ContainerRequest, used: &[Slice]) -> Vec<f64> {
        let cards = &self.pool.cards;
        let rank = |at: usize| {
            Some(instances::rank(&cards[at], used[at], cut(cards, at, used[at], container)?.slice))
        };
        (0..cards.len()).map(|at| rank(at).unwrap_or(f64::MAX)).collect()
    }
}
