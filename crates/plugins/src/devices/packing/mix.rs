//! The workload mix: what the latest pods asked of cards.
//!
//! This is a hint. It steers only scores, no trial touches it, and a restart learns it again from the pods present.

use std::collections::{BTreeMap, VecDeque};

use berth_model::{Amount, Role};

use crate::devices::{
    cards::{
        Card, Family,
        demand::{Demand, Memory, Wishes},
    },
    shapes::Room,
};

/// How many requests are remembered.
const WINDOW: usize = 8192;
/// The mix is read again once an eighth of it is new, or this many requests are.
const MOST_UNREAD: usize = 256;

/// Requests that are the same to packing. The order puts similar ones side by side.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// Only those that name models.
    wishes: Option<Box<Wishes>>,
    pub(super) cards: usize,
    pub(super) memory: Memory,
    pub(super) cores: Amount,
    pub(super) room: Room,
}

impl Class {
    /// Whole cards, and the least that could keep one busy.
    pub(super) const fn whole(cards: usize) -> Self {
        Self { wishes: None, cards, memory: Memory::WHOLE, cores: 0, room: Room::LEAST }
    }

    /// Whether it would fit on the card if that were empty.
    pub(super) fn suits(&self, card: &Card) -> bool {
        self.memory.of(card) <= card.total.memory
            && self.cores <= card.total.cores
            && self.wishes.as_ref().is_none_or(|wishes| wishes.allow_model(card))
    }
}

#[derive(Default)]
pub(super) struct Mix {
    latest: VecDeque<(Family, Class)>,
    unread: usize,
}

impl Mix {
    /// Each container that keeps its cards counts as a request, with an equal part of the pod's CPU and memory.
    pub(super) fn learn(&mut self, demand: &Demand, room: Room) {
        let Wishes { models, barred_models, .. } = demand.wishes.clone();
        let wishes = Wishes { models, barred_models, ..Wishes::default() };
        let wishes = wishes.restrict().then(|| Box::new(wishes));
        let asks = || demand.asks.iter().filter(|ask| ask.role != Role::Init);
        let parts = Amount::try_from(asks().count().max(1)).unwrap_or(Amount::MAX);
        let room = Room { cpu: room.cpu / parts, memory: room.memory / parts };
        for ask in asks() {
            if self.latest.len() == WINDOW {
                self.latest.pop_front();
            }
            let class = Class {
                wishes: wishes.clone(),
                cards: ask.cards,
                memory: ask.memory,
                cores: ask.cores,
                room,
            };
            self.latest.push_back((demand.family.clone(), class));
            self.unread += 1;
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.unread >= (self.latest.len() / 8).clamp(1, MOST_UNREAD)
    }

    pub(super) fn mark_read(&mut self) {
        self.unread = 0;
    }

    /// In order, each with its count.
    pub(super) fn classes(&self, family: &Family) -> Vec<(&Class, f64)> {
        tally(self.latest.iter().filter(|(other, _)| other == family).map(|(_, class)| (class, 1.0)))
    }
}

/// Adds up the weights of equal items, and sorts them.
pub(super) fn tally<T: Ord>(items: impl Iterator<Item = (T, f64)>) -> Vec<(T, f64)> {
    let mut sums = BTreeMap::new();
    items.for_each(|(item, weight)| *sums.entry(item).or_default() += weight);
    sums.into_iter().collect()
}

/// Merges neighbours until at most `most` items are left. The heaviest of a run stands for it, with its weight.
pub(super) fn thin<T: Copy>(items: &[(T, f64)], most: usize) -> Vec<(T, f64)> {
    let mut thinned = items.to_vec();
    let mut limit = items.iter().map(|(_, weight)| weight).sum::<f64>() / (64 * most) as f64;
    while thinned.len() > most {
        thinned.clear();
        let mut heaviest = 0.0;
        for &(item, weight) in items {
            match thinned.last_mut().filter(|(_, sum)| sum + weight <= limit) {
                Some(run) if weight > heaviest => (*run, heaviest) = ((item, run.1 + weight), weight),
                Some(run) => run.1 += weight,
                None => heaviest = thinned.push_mut((item, weight)).1,
            }
        }
        limit *= 1.25;
    }
    thinned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_common_items_and_all_the_weight() {
        let items: Vec<_> = (0..1000).map(|item| (item, if item == 500 { 1000.0 } else { 1.0 })).collect();
        let thinned = thin(&items, 16);
        assert!((10..=16).contains(&thinned.len()) && thinned.contains(&(500, 1000.0)), "{thinned:?}");
        assert_eq!(thinned.iter().map(|(_, weight)| weight).sum::<f64>(), 1999.0);
        assert_eq!(thin(&items[..16], 16), items[..16]);
    }
}
