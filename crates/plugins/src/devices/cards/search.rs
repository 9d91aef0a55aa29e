//! Searches all ways of putting a pod's containers on a node's cards.
//!
//! This is bin packing, so the search has a budget. Three things keep real pods far below it: the largest
//! containers go first, cards with the same size and use count as one, and a branch ends as soon as the remaining
//! containers need more than the cards have left.

use std::{cell::Cell, cmp::Reverse};

use berth_engine::CardShare;
use berth_model::{Amount, Role};
use rustc_hash::FxHashSet;

use super::{
    card::{Card, Pool},
    check::{check_room, cut},
    group::group,
    policy::CardPolicy,
    request::CardRequest,
    slice::{CardChoice, Cut, Slice},
};

/// The steps that all nodes share in one scheduling cycle, with its preemption. A step is one look at one card.
const STEPS_PER_CYCLE: usize = 1_000_000;
/// What each node still gets when those are spent, so that hard nodes do not hide an easy one.
const LEAST_STEPS_PER_NODE: usize = 2_000;

/// How many more steps searches may take. The default has only what every node gets.
#[derive(Default)]
pub(crate) struct SearchBudget(Cell<usize>);

impl SearchBudget {
    pub(crate) fn full() -> Self {
        Self(Cell::new(STEPS_PER_CYCLE))
    }

    fn spend(&self, steps: usize) -> Result<(), CutOff> {
        let left = self.0.get().checked_sub(steps);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or(CutOff)
    }
}

/// The budget ran out, so whether the pod fits is not known.
pub(super) struct CutOff;

/// Finds an arrangement on the `allowed` cards, or `None` if there is none.
pub(super) fn search(
    pool: &Pool,
    request: &CardRequest,
    allowed: Vec<usize>,
    budget: &SearchBudget,
) -> Result<Option<CardChoice>, CutOff> {
    budget.0.update(|left| left.max(LEAST_STEPS_PER_NODE));
    let containers = &request.containers;
    let Some(smallest) = allowed.iter().map(|&at| &pool.cards[at]).min_by_key(|card| card.total.memory)
    else {
        return Ok(None);
    };
    let least: Vec<_> = containers.iter().map(|container| container.share_of(smallest)).collect();

    // Order matters to an init container, which sees only the sidecars before it, and to a container without
    // cores, which needs some to be left. So only neighbours that are alike in these respects change places.
    let mut order: Vec<_> = (0..containers.len()).collect();
    let kind = |at: usize| (containers[at].role == Role::Init, containers[at].cores == 0);
    for run in order.chunk_by_mut(|&a, &b| kind(a) == kind(b)) {
        run.sort_by_key(|&at| {
            let CardShare { memory, cores, .. } = least[at];
            let percent = memory.saturating_mul(100) / smallest.total.memory.max(1);
            Reverse((percent.max(cores), memory, cores, containers[at].cards))
        });
    }

    let used = pool.cards.iter().map(Card::usage).collect();
    let (choice, seen) = (vec![Vec::new(); containers.len()], FxHashSet::default());
    let mut search = Search { pool, request, allowed, order, least, used, choice, seen, budget };
    let each_fits_alone = (0..containers.len()).all(|position| search.any_cards(position).is_some());
    Ok((each_fits_alone && search.place(0)?).then_some(search.choice))
}

/// All that tells one allowed card from another: its free memory, cores and slots, its size, its NUMA node, and the
/// parts and tags in use. Sorting puts the fullest card first.
type CardKey = [Amount; 9];

struct Search<'a> {
    pool: &'a Pool,
    request: &'a CardRequest,
    allowed: Vec<usize>,
    /// The containers' positions in the request, in the order in which they are placed.
    order: Vec<usize>,
    /// The least that each container takes of any card.
    least: Vec<CardShare>,
    used: Vec<Slice>,
    choice: CardChoice,
    /// The depths and sorted cards that were reached before, and so lead nowhere.
    seen: FxHashSet<(usize, Vec<CardKey>)>,
    budget: &'a SearchBudget,
}

impl Search<'_> {
    /// Places the containers from `order[depth]` on.
    fn place(&mut self, depth: usize) -> Result<bool, CutOff> {
        let Some(&position) = self.order.get(depth) else { return Ok(true) };
        self.budget.spend(2 * self.allowed.len())?;
        let mut cards: Vec<_> = self.allowed.iter().map(|&at| self.key(at)).collect();
        cards.sort_unstable();
        if !self.seen.insert((depth, cards)) || !self.may_hold_rest(depth)? {
            return Ok(false);
        }
        if self.request.containers[position].role == Role::Init {
            // It leaves nothing behind, so its cards do not affect the other containers.
            let Some(cards) = self.any_cards(position) else { return Ok(false) };
            self.choice[position] = cards;
            return self.place(depth + 1);
        }
        let mut fitting = self.fitting(position);
        fitting.sort_by_key(|&at| self.key(at));
        self.pick(depth, &fitting)
    }

    /// Tries each distinct way of taking the container's missing cards from `fitting`, and goes on from each.
    fn pick(&mut self, depth: usize, fitting: &[usize]) -> Result<bool, CutOff> {
        let position = self.order[depth];
        let container = &self.request.containers[position];
        let missing = container.cards - self.choice[position].len();
        if missing == 0 {
            return self.place(depth + 1);
        }
        let numa = self.choice[position].first().map(|first| self.numa(first.card));
        for (passed, &at) in fitting.iter().enumerate().take((fitting.len() + 1).saturating_sub(missing)) {
            self.budget.spend(1)?;
            let is_repeat = passed > 0 && self.key(fitting[passed - 1]) == self.key(at);
            if is_repeat || numa.is_some_and(|numa| numa != self.numa(at)) {
                continue;
            }
            let (before, Some(cut)) = (self.used[at], self.cut(position, at)) else { continue };
            self.used[at] = before.plus(cut.slice);
            self.choice[position].push(cut);
            if self.pick(depth, &fitting[passed + 1..])? {
                return Ok(true);
            }
            self.choice[position].pop();
            self.used[at] = before;
        }
        Ok(false)
    }

    /// False if the containers from `depth` on certainly do not fit. The first few of them need a number of shares
    /// and a sum of amounts, and only the cards with room for the smallest of those few can give any.
    fn may_hold_rest(&self, depth: usize) -> Result<bool, CutOff> {
        let containers = &self.request.containers;
        let lasting = self.order[depth..].iter().filter(|&&at| containers[at].role != Role::Init);
        let mut lasting = lasting.enumerate().peekable();
        let (mut need, mut memory, mut cores) = (CardShare::default(), Amount::MAX, Amount::MAX);
        while let Some((before, &position)) = lasting.next() {
            self.budget.spend(1)?;
            let least = self.least[position];
            need = need.plus(containers[position].on_all_cards(least));
            (memory, cores) = (memory.min(least.memory), cores.min(least.cores));
            if lasting.peek().is_some_and(|&(_, &next)| self.least[next] == least) {
                continue;
            }
            self.budget.spend(self.allowed.len())?;
            let usable = |&at: &usize| {
                let free = self.pool.cards[at].total.minus(self.used[at].share);
                let times = |free: Amount, each| free.checked_div(each).unwrap_or(Amount::MAX);
                // A container has at most one share on a card.
                let most = free.slots.min(before as Amount + 1);
                let slots = most.min(times(free.memory, memory)).min(times(free.cores, cores));
                (slots > 0).then_some(CardShare { slots, ..free.max(CardShare::default()) })
            };
            if need.exceeds(self.allowed.iter().filter_map(usable).sum()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn cut(&self, position: usize, card: usize) -> Option<Cut> {
        cut(&self.pool.cards, card, self.used[card], &self.request.containers[position])
    }

    fn fitting(&self, position: usize) -> Vec<usize> {
        let (container, selector) = (&self.request.containers[position], &self.request.selector);
        let fits = |&at: &usize| check_room(&self.pool.cards[at], self.used[at], container, selector).is_ok();
        self.allowed.iter().copied().filter(fits).collect()
    }

    fn any_cards(&self, position: usize) -> Option<Vec<Cut>> {
        let (fitting, container) = (self.fitting(position), &self.request.containers[position]);
        let cards = group(self.pool, &fitting, container, self.request, CardPolicy::Binpack).ok()?;
        cards.into_iter().map(|at| self.cut(position, at)).collect()
    }

    fn key(&self, at: usize) -> CardKey {
        let (total, used) = (self.pool.cards[at].total, self.used[at]);
        let (free, parts, tags) =
            (total.minus(used.share), used.parts.cast_signed(), used.tags.cast_signed());
        [
            free.memory,
            free.cores,
            free.slots,
            total.memory,
            total.cores,
            total.slots,
            self.numa(at),
            parts,
            tags,
        ]
    }

    /// The same for all cards, unless the pod binds its containers to NUMA nodes.
    fn numa(&self, at: usize) -> Amount {
        if self.request.selector.one_numa_node { self.pool.cards[at].numa.into() } else { 0 }
    }
}
