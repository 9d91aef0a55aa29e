//! Estimates how much of a node's free cards future pods could use, assuming that they resemble the mix.

use berth_engine::{CardShare, CardState};
use berth_model::Amount;

use super::{
    class_set::{ClassSet, Frequencies, MAX_CLASSES, Thresholds},
    cost::FreeCapacity,
    mix::{Class, tally, thin},
    prices::{self, RequestSize, STEPS},
};
use crate::devices::{
    cards::{Card, ContainerRequest, CoreUnit, Memory},
    shapes::CpuAndMemory,
};

/// How many sizes of request the linear programme tells apart.
const MAX_REQUEST_SIZES: usize = 32;
/// The limit on a card type's scarcity. At this value, pods that have a choice already avoid it.
const MAX_SCARCITY: f64 = 3.0;

/// The mix until a real request is seen.
static ASSUMED: Class = Class::whole(1);
/// Requests for these numbers of whole cards are expected even if none has been seen, each as this share of all
/// requests. This keeps small pods that come first from fragmenting every node.
const UNSEEN_WIDTHS: [usize; 3] = [2, 4, 8];
const UNSEEN_SHARE: f64 = 0.05;

/// The cluster's cards of one model and size.
pub(super) struct Supply<'a> {
    pub(super) sample: &'a Card,
    pub(super) count: f64,
    /// Their free memory, in cards.
    pub(super) free: f64,
    pub(super) most_on_a_node: usize,
}

/// The forecast for one family of cards.
pub(super) struct Forecast {
    types: Vec<CardType>,
    cpu: Thresholds,
    memory: Thresholds,
    /// The classes that need several cards, with how many.
    wide: Vec<(ClassSet, usize)>,
    frequencies: Frequencies,
    /// The CPU and memory that pods take for each card that they fill, on average.
    cpu_per_card: f64,
    memory_per_card: f64,
}

/// The forecast for the cards of one model and size.
struct CardType {
    sample: Card,
    memory: Thresholds,
    cores: Thresholds,
    /// The price of a card's free part, by its number of steps.
    prices: Vec<f64>,
    /// The expected demand for this type divided by its free capacity, less that of the least wanted type.
    scarcity: f64,
    /// The classes that fit this type, but not every type.
    needed_by: ClassSet,
}

/// One card's part in a [`FreeCapacity`]. The unit is one card.
#[derive(Clone, Copy, Default)]
pub(super) struct FreeCard {
    free: f64,
    /// The part of `free` for which there are cores and a slot too.
    open: f64,
    /// The classes that fit on it.
    classes: ClassSet,
    price: f64,
    scarce: f64,
}

pub(super) fn same_type(a: &Card, b: &Card) -> bool {
    size(a) == size(b) && a.model == b.model
}

fn size(card: &Card) -> (Amount, Amount) {
    (card.total.memory, card.total.cores)
}

pub(super) fn part(amount: Amount, of: Amount) -> f64 {
    if of > 0 { (amount as f64 / of as f64).clamp(0.0, 1.0) } else { 0.0 }
}

/// A part of a card in steps. It rounds down, but tolerates the MiB that a percentage loses to rounding.
fn steps(part: f64) -> usize {
    (part * STEPS as f64 + 0.05) as usize
}

/// The steps that a request takes of a card, by the larger of its memory and its cores. `None` if it does not fit.
fn steps_on(card: &Card, memory: Memory, cores: Amount) -> Option<usize> {
    let (memory, cores, total) = (memory.of(card), card.cores_for(cores), card.total);
    let taken = part(memory, total.memory).max(part(cores, total.cores));
    (memory <= total.memory && cores <= total.cores).then(|| steps(taken).max(1))
}

impl Forecast {
    /// `supplies` must not be empty, and `classes` must be sorted.
    pub(super) fn new(supplies: &[Supply], mut classes: Vec<(&Class, f64)>) -> Self {
        classes.retain(|(class, _)| supplies.iter().any(|supply| class.suits(supply.sample)));
        if classes.is_empty() {
            classes.push((&ASSUMED, 1.0));
        }
        let loads: Vec<_> =
            classes.iter().map(|&(class, count)| count * cards_taken(class, supplies)).collect();
        let per_card = |need: fn(CpuAndMemory) -> Amount| {
            let needs = classes.iter().map(|(class, count)| count * need(class.room) as f64);
            needs.sum::<f64>() / loads.iter().sum::<f64>()
        };

        let widest = supplies.iter().map(|supply| supply.most_on_a_node).max().unwrap_or(0);
        let unseen = UNSEEN_WIDTHS.iter().filter(|&&cards| cards <= widest);
        let unseen: Vec<_> = unseen.map(|&cards| Class::whole(cards)).collect();
        let weight = UNSEEN_SHARE * classes.iter().map(|(_, count)| count).sum::<f64>();
        let common = thin(&classes, MAX_CLASSES - unseen.len()).into_iter();
        let (common, counts): (Vec<_>, Vec<_>) =
            common.chain(unseen.iter().map(|class| (class, weight))).unzip();
        let thresholds =
            |need: &dyn Fn(&Class) -> Option<Amount>| Thresholds::new(common.iter().map(|it| need(it)));
        let is_limited = |class: &Class| !supplies.iter().all(|supply| class.suits(supply.sample));
        let kind = |((Supply { sample, .. }, prices), scarcity): ((&Supply, _), _)| CardType {
            sample: Card::clone(sample),
            memory: thresholds(&|class| class.suits(sample).then(|| class.memory.of(sample))),
            cores: thresholds(&|class| Some(sample.cores_for(class.cores))),
            prices,
            scarcity,
            needed_by: thresholds(&|class| (class.suits(sample) && is_limited(class)).then_some(0)).within(0),
        };
        let types =
            supplies.iter().zip(price_tables(supplies, &classes)).zip(scarcities(supplies, &classes, &loads));
        let widths = common.iter().enumerate().map(|(at, class)| (1 << at, class.cards));
        Self {
            types: types.map(kind).collect(),
            cpu: thresholds(&|class| Some(class.room.cpu)),
            memory: thresholds(&|class| Some(class.room.memory)),
            wide: widths.filter(|&(_, cards)| cards > 1).collect(),
            frequencies: Frequencies::new(&counts),
            cpu_per_card: per_card(|room| room.cpu),
            memory_per_card: per_card(|room| room.memory),
        }
    }

    pub(super) fn free_card(&self, card: &Card, used: CardShare) -> FreeCard {
        let (total, left) = (card.total, card.total.minus(used));
        let is_usable = left.memory > 0 && card.state == CardState::Usable;
        let kind = || self.types.iter().find(|kind| same_type(&kind.sample, card));
        let Some(kind) = is_usable.then(kind).flatten() else { return FreeCard::default() };
        let free = part(left.memory, total.memory);
        let open = match (left.slots, total.cores) {
            (..1, _) => 0.0,
            (_, ..1) => free,
            _ => free.min(part(left.cores, total.cores)),
        };
        let classes =
            if open > 0.0 { kind.memory.within(left.memory) & kind.cores.within(left.cores) } else { 0 };
        // Only a gap that fits the pods that need this type counts as scarce.
        let useful = match kind.needed_by {
            0 => 1.0,
            needy => self.frequencies.of(classes & needy) / self.frequencies.of(needy),
        };
        FreeCard {
            free,
            open,
            classes,
            price: kind.prices[steps(open)],
            scarce: free * useful * kind.scarcity,
        }
    }

    /// The free capacity of a node with these cards and this much CPU and memory left.
    pub(super) fn free_capacity(&self, cards: &[FreeCard], room: CpuAndMemory) -> FreeCapacity {
        let mut classes = self.cpu.within(room.cpu) & self.memory.within(room.memory);
        for &(class, count) in &self.wide {
            if cards.iter().filter(|card| card.classes & class != 0).count() < count {
                classes &= !class;
            }
        }
        let (mut capacity, mut open) = (FreeCapacity::default(), 0.0);
        for card in cards.iter().filter(|card| card.free > 0.0) {
            capacity.stranded += card.free - card.open * self.frequencies.of(card.classes & classes);
            capacity.price += card.price;
            capacity.scarce += card.scarce;
            open += card.open;
        }
        let supports =
            |left: Amount, per_card: f64| if per_card > 0.0 { left as f64 / per_card } else { open };
        let supported =
            supports(room.cpu, self.cpu_per_card).min(supports(room.memory, self.memory_per_card));
        FreeCapacity { starved: (open - supported).max(0.0), ..capacity }
    }

    /// The room from which more adds nothing to [`Forecast::free_capacity`] on a node with up to this many cards: every
    /// class fits, and no card is starved.
    pub(super) fn ample_room(&self, cards: usize) -> CpuAndMemory {
        // One card more covers any error of rounding.
        let ample = |needs: &Thresholds, per_card: f64| {
            needs.highest().max(((cards + 1) as f64 * per_card).ceil() as Amount)
        };
        CpuAndMemory {
            cpu: ample(&self.cpu, self.cpu_per_card),
            memory: ample(&self.memory, self.memory_per_card),
        }
    }

    /// The price of a container's request on the card type where it is lowest.
    pub(super) fn least_price(&self, container: &ContainerRequest) -> f64 {
        let on =
            |kind: &CardType| Some(kind.prices[steps_on(&kind.sample, container.memory, container.cores)?]);
        self.types.iter().filter_map(on).reduce(f64::min).unwrap_or(0.0) * container.cards as f64
    }
}

/// How many cards a request of the class fills, averaged over the cards that suit it.
fn cards_taken(class: &Class, supplies: &[Supply]) -> f64 {
    let suitable = supplies.iter().filter(|supply| class.suits(supply.sample));
    let (taken, count) = suitable.fold((0.0, 0.0), |(taken, all), Supply { sample, count, .. }| {
        (taken + count * part(class.memory.of(sample), sample.total.memory), all + count)
    });
    class.cards as f64 * taken / count
}

/// The scarcity of each supply. The mix is scaled to fill all free cards, and each class is spread over the free
/// cards that suit it. A type's scarcity is how many times over it is then requested, less the lowest such figure.
fn scarcities(supplies: &[Supply], classes: &[(&Class, f64)], loads: &[f64]) -> Vec<f64> {
    let scale = supplies.iter().map(|supply| supply.free).sum::<f64>() / loads.iter().sum::<f64>();
    let mut scarcities = vec![0.0; supplies.len()];
    for ((class, _), load) in classes.iter().zip(loads) {
        let suitable: Vec<_> = (0..supplies.len()).filter(|&at| class.suits(supplies[at].sample)).collect();
        let free: f64 = suitable.iter().map(|&at| supplies[at].free).sum();
        suitable.into_iter().for_each(|at| scarcities[at] += load * scale / free.max(0.01));
    }
    let lowest = scarcities.iter().copied().fold(f64::INFINITY, f64::min);
    scarcities.iter().map(|scarcity| (scarcity - lowest).min(MAX_SCARCITY)).collect()
}

/// A price table for each supply. Models play no part, so supplies of one size get the same table.
fn price_tables(supplies: &[Supply], classes: &[(&Class, f64)]) -> Vec<Vec<f64>> {
    let (sizes, counts): (Vec<_>, Vec<_>) =
        tally(supplies.iter().map(|supply| (size(supply.sample), supply.count))).into_iter().unzip();
    let core_unit = supplies[0].sample.core_unit;
    let blank = |&(memory, cores): &_| Card {
        total: CardShare { slots: 1, memory, cores },
        core_unit,
        ..Card::default()
    };
    let cards: Vec<_> = sizes.iter().map(blank).collect();
    let mean = |amount: &dyn Fn(&Card) -> Amount| {
        let amounts = cards.iter().zip(&counts).map(|(card, count)| amount(card) as f64 * count);
        (amounts.sum::<f64>() / counts.iter().sum::<f64>()).max(1.0)
    };
    let mean_cores = |cores| {
        if core_unit == CoreUnit::ComputeUnits { mean(&|card| card.cores_for(cores)) } else { cores as f64 }
    };
    let request_size = |((memory, cores), count): ((Memory, Amount), f64)| RequestSize {
        count,
        reward: (mean(&|card| memory.of(card)) / mean(&|card| card.total.memory))
            .max(mean_cores(cores) / mean(&|card| card.total.cores)),
        steps: cards.iter().map(|card| steps_on(card, memory, cores)).collect(),
    };
    let asked =
        classes.iter().map(|(class, count)| ((class.memory, class.cores), count * class.cards as f64));
    let requests: Vec<_> = thin(&tally(asked), MAX_REQUEST_SIZES).into_iter().map(request_size).collect();
    let tables = prices::tables(&requests, &counts);
    supplies
        .iter()
        .map(|it| tables[sizes.partition_point(|&other| other < size(it.sample))].clone())
        .collect()
}
