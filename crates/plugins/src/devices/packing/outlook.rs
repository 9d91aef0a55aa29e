//! What the pods to come could make of a node's cards, if they are like the pods seen.

use berth_model::Amount;

use super::{
    Stock,
    mix::{Class, tally, thin},
    takers::{Ladder, MOST_CLASSES, Popularity, Takers},
    worth::{self, Piece, STEPS},
};
use crate::devices::{
    cards::{
        Card, CardState, Share,
        demand::{Ask, Memory},
    },
    shapes::Room,
};

/// How many sizes of request the linear programme tells apart.
const MOST_PIECES: usize = 32;
/// Beyond this, a model is simply one to keep clear of.
const HIGHEST_PRICE: f64 = 3.0;

/// Stands in until a real request is seen.
static ASSUMED: Class = Class::whole(1);
/// Pods of so many whole cards are expected even if none has been seen, each as this share of the requests. So
/// small pods that come first do not break up every node.
const UNSEEN_WIDTHS: [usize; 3] = [2, 4, 8];
const UNSEEN_SHARE: f64 = 0.05;

/// The cluster's cards of one model and size.
pub(super) struct Supply<'a> {
    pub(super) sample: &'a Card,
    pub(super) count: f64,
    /// In cards.
    pub(super) free: f64,
    pub(super) most_on_a_node: usize,
}

/// For one family of cards.
pub(super) struct Outlook {
    kinds: Vec<Kind>,
    cpu: Ladder,
    memory: Ladder,
    /// The classes that need several cards, with how many.
    wide: Vec<(Takers, usize)>,
    popularity: Popularity,
    /// What one card's worth of pods takes of a node, on average.
    cpu_per_card: f64,
    memory_per_card: f64,
}

struct Kind {
    sample: Card,
    memory: Ladder,
    cores: Ladder,
    /// By free steps.
    worth: Vec<f64>,
    /// How much more of it is wanted by pods that have no choice, than of the least wanted kind; as a share of
    /// what is free.
    price: f64,
    /// The classes that it suits, and that some other kind does not.
    needed_by: Takers,
}

/// One card's part in a [`Stock`]. Amounts are in cards.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    free: f64,
    /// The part of `free` for which there are cores and a slot too.
    open: f64,
    takers: Takers,
    worth: f64,
    scarce: f64,
}

pub(super) fn are_one_kind(a: &Card, b: &Card) -> bool {
    size(a) == size(b) && a.model == b.model
}

fn size(card: &Card) -> (Amount, Amount) {
    (card.total.memory, card.total.cores)
}

pub(super) fn part(amount: Amount, of: Amount) -> f64 {
    if of > 0 { (amount as f64 / of as f64).clamp(0.0, 1.0) } else { 0.0 }
}

/// Rounded down, but not for the MiB that a percentage loses.
fn steps(part: f64) -> usize {
    (part * STEPS as f64 + 0.05) as usize
}

/// By whichever of memory and cores the request takes more of.
fn steps_on(card: &Card, memory: Memory, cores: Amount) -> Option<usize> {
    let (memory, total) = (memory.of(card), card.total);
    let taken = part(memory, total.memory).max(part(cores, total.cores));
    (memory <= total.memory && cores <= total.cores).then(|| steps(taken).max(1))
}

impl Outlook {
    /// No `supplies` is empty, and the `classes` are in order.
    pub(super) fn new(supplies: &[Supply], mut classes: Vec<(&Class, f64)>) -> Self {
        classes.retain(|(class, _)| supplies.iter().any(|supply| class.suits(supply.sample)));
        if classes.is_empty() {
            classes.push((&ASSUMED, 1.0));
        }
        let demands: Vec<_> =
            classes.iter().map(|&(class, count)| count * cards_taken(class, supplies)).collect();
        let per_card = |need: fn(Room) -> Amount| {
            let needs = classes.iter().map(|(class, count)| count * need(class.room) as f64);
            needs.sum::<f64>() / demands.iter().sum::<f64>()
        };

        let widest = supplies.iter().map(|supply| supply.most_on_a_node).max().unwrap_or(0);
        let unseen = UNSEEN_WIDTHS.iter().filter(|&&cards| cards <= widest);
        let unseen: Vec<_> = unseen.map(|&cards| Class::whole(cards)).collect();
        let weight = UNSEEN_SHARE * classes.iter().map(|(_, count)| count).sum::<f64>();
        let common = thin(&classes, MOST_CLASSES - unseen.len()).into_iter();
        let (common, counts): (Vec<_>, Vec<_>) =
            common.chain(unseen.iter().map(|class| (class, weight))).unzip();
        let ladder = |need: &dyn Fn(&Class) -> Option<Amount>| Ladder::new(common.iter().map(|it| need(it)));
        let is_choosy = |class: &Class| !supplies.iter().all(|supply| class.suits(supply.sample));
        let kind = |((Supply { sample, .. }, worth), price): ((&Supply, _), _)| Kind {
            sample: Card::clone(sample),
            memory: ladder(&|class| class.suits(sample).then(|| class.memory.of(sample))),
            cores: ladder(&|class| Some(class.cores)),
            worth,
            price,
            needed_by: ladder(&|class| (class.suits(sample) && is_choosy(class)).then_some(0)).within(0),
        };
        let kinds = supplies.iter().zip(worths(supplies, &classes)).zip(prices(supplies, &classes, &demands));
        let widths = common.iter().enumerate().map(|(at, class)| (1 << at, class.cards));
        Self {
            kinds: kinds.map(kind).collect(),
            cpu: ladder(&|class| Some(class.room.cpu)),
            memory: ladder(&|class| Some(class.room.memory)),
            wide: widths.filter(|&(_, cards)| cards > 1).collect(),
            popularity: Popularity::new(&counts),
            cpu_per_card: per_card(|room| room.cpu),
            memory_per_card: per_card(|room| room.memory),
        }
    }

    pub(super) fn read(&self, card: &Card, used: Share) -> Reading {
        let (total, left) = (card.total, card.total.minus(used));
        let is_in_play = left.memory > 0 && card.state == CardState::Usable;
        let kind = || self.kinds.iter().find(|kind| are_one_kind(&kind.sample, card));
        let Some(kind) = is_in_play.then(kind).flatten() else { return Reading::default() };
        let free = part(left.memory, total.memory);
        let open = match (left.slots, total.cores) {
            (..1, _) => 0.0,
            (_, ..1) => free,
            _ => free.min(part(left.cores, total.cores)),
        };
        let takers =
            if open > 0.0 { kind.memory.within(left.memory) & kind.cores.within(left.cores) } else { 0 };
        // A gap that is too small for the pods that need this kind is no loss to them.
        let useful = match kind.needed_by {
            0 => 1.0,
            needy => self.popularity.of(takers & needy) / self.popularity.of(needy),
        };
        Reading { free, open, takers, worth: kind.worth[steps(open)], scarce: free * useful * kind.price }
    }

    /// Of a node with these cards and this much CPU and memory left.
    pub(super) fn stock(&self, cards: &[Reading], room: Room) -> Stock {
        let mut takers = self.cpu.within(room.cpu) & self.memory.within(room.memory);
        for &(class, count) in &self.wide {
            if cards.iter().filter(|card| card.takers & class != 0).count() < count {
                takers &= !class;
            }
        }
        let (mut stock, mut open) = (Stock::default(), 0.0);
        for card in cards.iter().filter(|card| card.free > 0.0) {
            stock.stranded += card.free - card.open * self.popularity.of(card.takers & takers);
            stock.worth += card.worth;
            stock.scarce += card.scarce;
            open += card.open;
        }
        let feeds = |left: Amount, per_card: f64| if per_card > 0.0 { left as f64 / per_card } else { open };
        let fed = feeds(room.cpu, self.cpu_per_card).min(feeds(room.memory, self.memory_per_card));
        Stock { starved: (open - fed).max(0.0), ..stock }
    }

    /// The worth that an ask uses up wherever it fits best.
    pub(super) fn least_worth(&self, ask: &Ask) -> f64 {
        let on = |kind: &Kind| Some(kind.worth[steps_on(&kind.sample, ask.memory, ask.cores)?]);
        self.kinds.iter().filter_map(on).reduce(f64::min).unwrap_or(0.0) * ask.cards as f64
    }
}

/// On average, over the cards that suit it.
fn cards_taken(class: &Class, supplies: &[Supply]) -> f64 {
    let suitable = supplies.iter().filter(|supply| class.suits(supply.sample));
    let (taken, count) = suitable.fold((0.0, 0.0), |(taken, all), Supply { sample, count, .. }| {
        (taken + count * part(class.memory.of(sample), sample.total.memory), all + count)
    });
    class.cards as f64 * taken / count
}

/// Were the free cards to fill up with this mix, each class spreading over those that suit it, a kind would be
/// asked for so many times over.
fn prices(supplies: &[Supply], classes: &[(&Class, f64)], demands: &[f64]) -> Vec<f64> {
    let scale = supplies.iter().map(|supply| supply.free).sum::<f64>() / demands.iter().sum::<f64>();
    let mut prices = vec![0.0; supplies.len()];
    for ((class, _), demand) in classes.iter().zip(demands) {
        let suitable: Vec<_> = (0..supplies.len()).filter(|&at| class.suits(supplies[at].sample)).collect();
        let free: f64 = suitable.iter().map(|&at| supplies[at].free).sum();
        suitable.into_iter().for_each(|at| prices[at] += demand * scale / free.max(0.01));
    }
    let lowest = prices.iter().copied().fold(f64::INFINITY, f64::min);
    prices.iter().map(|price| (price - lowest).min(HIGHEST_PRICE)).collect()
}

/// A table for each supply. Models play no part, so those of one size have the same.
fn worths(supplies: &[Supply], classes: &[(&Class, f64)]) -> Vec<Vec<f64>> {
    let (sizes, counts): (Vec<_>, Vec<_>) =
        tally(supplies.iter().map(|supply| (size(supply.sample), supply.count))).into_iter().unzip();
    let blank = |&(memory, cores): &_| Card { total: Share { slots: 1, memory, cores }, ..Card::default() };
    let cards: Vec<_> = sizes.iter().map(blank).collect();
    let mean = |amount: &dyn Fn(&Card) -> Amount| {
        let amounts = cards.iter().zip(&counts).map(|(card, count)| amount(card) as f64 * count);
        (amounts.sum::<f64>() / counts.iter().sum::<f64>()).max(1.0)
    };
    let piece = |((memory, cores), count): ((Memory, Amount), f64)| Piece {
        count,
        reward: (mean(&|card| memory.of(card)) / mean(&|card| card.total.memory))
            .max(cores as f64 / mean(&|card| card.total.cores)),
        steps: cards.iter().map(|card| steps_on(card, memory, cores)).collect(),
    };
    let asked =
        classes.iter().map(|(class, count)| ((class.memory, class.cores), count * class.cards as f64));
    let pieces: Vec<_> = thin(&tally(asked), MOST_PIECES).into_iter().map(piece).collect();
    let tables = worth::tables(&pieces, &counts);
    supplies
        .iter()
        .map(|it| tables[sizes.partition_point(|&other| other < size(it.sample))].clone())
        .collect()
}
