//! Synthetic workloads, independent of the trace. Each seed draws its own classes of pod.

use fastrand::Rng;

use super::{
    protocol::{Order, Workload},
    world::{Host, Request, Slice},
};

const GIB: i64 = 1024;
const CLASSES: usize = 30;
const PODS: usize = 2000;

#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub(super) name: &'static str,
    /// Draws what one class asks of cards.
    cards: fn(&mut Rng) -> Request,
    /// In MiB, for the four kinds of node.
    sizes: [i64; 4],
    order: Order,
}

const ONE_SIZE: [i64; 4] = [24 * GIB; 4];
const FOUR_SIZES: [i64; 4] = [40 * GIB, 80 * GIB, 24 * GIB, 16 * GIB];
/// Model, cards, CPUs, GiB of memory, and how many there are.
const NODES: [(&str, usize, i64, i64, usize); 4] =
    [("A100", 8, 96, 768, 80), ("H100", 8, 128, 1024, 30), ("L4", 4, 48, 192, 100), ("T4", 2, 48, 256, 90)];

pub(super) const RECIPES: [Recipe; 11] = [
    Recipe::new("any share", any_share, ONE_SIZE),
    Recipe::new("small slices", small_slice, ONE_SIZE),
    Recipe::new("training", training, ONE_SIZE),
    Recipe::new("named models", named_model, ONE_SIZE),
    Recipe::new("four card sizes", served_model, FOUR_SIZES),
    Recipe::new("four card sizes, with cores", with_cores, FOUR_SIZES),
    Recipe { order: Order::SmallFirst, ..Recipe::new("small pods first", mixed, ONE_SIZE) },
    Recipe { order: Order::WithDepartures, ..Recipe::new("departures", mixed, ONE_SIZE) },
    Recipe::new("fractions", fraction, ONE_SIZE),
    Recipe { order: Order::WithDepartures, ..Recipe::new("named models, departures", named_model, ONE_SIZE) },
    Recipe { order: Order::WithDepartures, ..Recipe::new("with cores, departures", with_cores, FOUR_SIZES) },
];

fn slices(cards: usize, memory: i64) -> Request {
    Request { cards, share: Slice { memory, cores: 0 }, ..Request::default() }
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn any_share(rng: &mut Rng) -> Request {
    slices(1, rng.i64(GIB..=ONE_SIZE[0]))
}

fn small_slice(rng: &mut Rng) -> Request {
    slices(1, GIB * rng.i64(2..=10))
}

fn fraction(rng: &mut Rng) -> Request {
    slices(one_of(rng, &[1, 1, 1, 1, 2, 4]), ONE_SIZE[0] / one_of(rng, &[1, 2, 3, 4, 6, 8]))
}

fn training(rng: &mut Rng) -> Request {
    slices(one_of(rng, &[1, 1, 1, 2, 2, 4, 8]), ONE_SIZE[0])
}

fn mixed(rng: &mut Rng) -> Request {
    one_of(rng, &[any_share as fn(&mut Rng) -> _, small_slice, training])(rng)
}

fn named_model(rng: &mut Rng) -> Request {
    let request = mixed(rng);
    let models = NODES.iter().filter(|(_, cards, ..)| *cards >= request.cards && rng.u8(..8) == 0);
    Request { models: models.map(|(model, ..)| (*model).into()).collect(), ..request }
}

fn served_model(rng: &mut Rng) -> Request {
    let gib = one_of(rng, &[2, 3, 4, 6, 7, 8, 10, 12, 14, 16, 20, 24, 30, 40, 70]);
    slices(one_of(rng, &[1, 1, 1, 1, 1, 2]), gib * GIB)
}

/// Cores go roughly with memory, from half to one and a half times its share of an average card.
fn with_cores(rng: &mut Rng) -> Request {
    let mut request = served_model(rng);
    request.share.cores = (request.share.memory * rng.i64(50..=150) / (40 * GIB)).clamp(5, 95);
    request
}

impl Recipe {
    const fn new(name: &'static str, cards: fn(&mut Rng) -> Request, sizes: [i64; 4]) -> Self {
        Self { name, cards, sizes, order: Order::Shuffled }
    }

    /// A cluster of 300 nodes and 1,460 cards, or one `shrunk` so many times.
    pub(super) fn workload(self, seed: u64, shrunk: usize) -> Workload {
        let mut rng = Rng::with_seed(seed);
        let hosts = NODES.iter().zip(self.sizes).flat_map(|(&(model, cards, cpus, gib, count), size)| {
            vec![Host::empty(1000 * cpus, gib * GIB, model, cards, size); count / shrunk]
        });
        let mut pods = Vec::new();
        for rank in 1..=CLASSES {
            let mut class = if rank % 8 == 4 { Request::default() } else { (self.cards)(&mut rng) };
            // From 2 to 16 CPUs for each card's worth, with 2 to 8 GiB for each CPU.
            let demand = if class.cards == 0 { self.sizes[0] } else { class.demand() };
            class.cpu = (rng.i64(2000..=16000) * demand / self.sizes[0]).clamp(500, 90_000);
            class.memory = class.cpu * rng.i64(2..=8);
            // Popularity falls off as by Zipf's law.
            pods.extend(vec![class; PODS / 4 / rank]);
        }
        Workload { hosts: hosts.collect(), pods, order: self.order, in_percent: false }
    }
}
