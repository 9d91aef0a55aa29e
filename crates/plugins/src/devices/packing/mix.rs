//! The workload mix: what the latest pods asked of cards.
//!
//! It affects only scores. Trials do not change it, and a restart learns it again from the pods present.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use berth_model::{Amount, Role};

use crate::devices::{
    cards::{Card, CardRequest, CardSelector, Family, Memory},
    shapes::CpuAndMemory,
};

/// How many requests are remembered.
const WINDOW: usize = 8192;
/// Forecasts are rebuilt once an eighth of the mix is new, or this many requests are.
const MAX_UNREAD: usize = 256;
/// How many of a pod's containers are learned, so that a few odd pods cannot replace the mix.
const MAX_LEARNED_CONTAINERS: usize = 8;
/// A pod that lists more models is learned as one that lists none. The mix outlives its pods, so it must stay small.
const MAX_LEARNED_MODELS: usize = 16;

/// A class of requests that packing treats alike. Sorting puts similar classes side by side.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// The request's selection of models, if it has one.
    selector: Option<Arc<CardSelector>>,
    pub(super) cards: usize,
    pub(super) memory: Memory,
    pub(super) cores: Amount,
    pub(super) room: CpuAndMemory,
}

impl Class {
    /// A request for whole cards, with the least CPU and memory that could keep one busy.
    pub(super) const fn whole(cards: usize) -> Self {
        Self { selector: None, cards, memory: Memory::WHOLE, cores: 0, room: CpuAndMemory::LEAST }
    }

    /// Whether it would fit on the card if that were empty.
    pub(super) fn suits(&self, card: &Card) -> bool {
        self.memory.of(card) <= card.total.memory
            && card.cores_for(self.cores) <= card.total.cores
            && self.selector.as_ref().is_none_or(|selector| selector.allows_model(card))
    }
}

#[derive(Default)]
pub(super) struct Mix {
    latest: VecDeque<(Family, Class)>,
    unread: usize,
}

impl Mix {
    /// Adds a pod to the mix. Each container but plain init containers counts as one request, with an equal part of
    /// the pod's CPU and memory.
    pub(super) fn learn(&mut self, request: &CardRequest, room: CpuAndMemory) {
        let CardSelector { models, barred_models, .. } = &request.selector;
        let selector = (1..=MAX_LEARNED_MODELS).contains(&(models.len() + barred_models.len())).then(|| {
            let (models, barred_models) = (models.clone(), barred_models.clone());
            Arc::new(CardSelector { models, barred_models, ..CardSelector::default() })
        });
        let containers = || request.containers.iter().filter(|container| container.role != Role::Init);
        let parts = Amount::try_from(containers().count().max(1)).unwrap_or(Amount::MAX);
        let room = CpuAndMemory { cpu: room.cpu / parts, memory: room.memory / parts };
        for container in containers().take(MAX_LEARNED_CONTAINERS) {
            if self.latest.len() == WINDOW {
                self.latest.pop_front();
            }
            let class = Class {
                selector: selector.clone(),
                cards: container.cards,
                memory: container.memory,
                cores: container.cores,
                room,
            };
            self.latest.push_back((request.family.clone(), class));
            self.unread += 1;
        }
    }

    pub(super) fn has_changed(&self) -> bool {
        self.unread >= (self.latest.len() / 8).clamp(1, MAX_UNREAD)
    }

    pub(super) fn mark_read(&mut self) {
        self.unread = 0;
    }

    /// A family's classes, sorted, each with its count.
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

/// Merges neighbours until at most `most` items are left. A merged run becomes its heaviest item, with the run's
/// total weight.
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
