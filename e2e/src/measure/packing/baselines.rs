//! The policies that Berth is compared with, as FGD's paper and its artifact define them.

use std::{cmp::Reverse, collections::BTreeMap};

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::world::{Contender, Host, Placement, Request};

/// The typical pods are the commonest classes that cover this percentage of all.
const TYPICAL: usize = 95;

fn feasible<'a>(request: &'a Request, hosts: &'a [Host]) -> impl Iterator<Item = usize> + 'a {
    (0..hosts.len()).filter(|&at| hosts[at].fits(request))
}

pub(super) struct Random(pub(super) Rng);

impl Contender for Random {
    fn place(&mut self, _: usize, request: &Request, hosts: &[Host]) -> Option<Placement> {
        let host = self.0.choice(feasible(request, hosts).collect::<Vec<_>>())?;
        Some(Placement { host, cards: self.0.choose_multiple(hosts[host].cards_for(request), request.cards) })
    }
}

/// The node with the least CPU and card memory left, each as a share of the largest node's; and its fullest cards.
pub(super) struct BestFit {
    most_cpu: f64,
    most_card_memory: f64,
}

impl BestFit {
    pub(super) fn new(hosts: &[Host]) -> Self {
        let most = |amount: fn(&Host) -> i64| hosts.iter().map(amount).fold(1, i64::max) as f64;
        Self { most_cpu: most(|host| host.cpu), most_card_memory: most(Host::card_memory) }
    }
}

impl Contender for BestFit {
    fn place(&mut self, _: usize, request: &Request, hosts: &[Host]) -> Option<Placement> {
        let score = |host: &Host| {
            let cpu = (host.cpu - request.cpu) as f64 / self.most_cpu;
            let cards = (host.card_memory() - request.demand()) as f64 / self.most_card_memory;
            (100.0 * (1.0 - (cpu + cards) / 2.0)) as i64
        };
        let host = feasible(request, hosts).min_by_key(|&at| Reverse(score(&hosts[at])))?;
        let mut cards: Vec<_> = hosts[host].cards_for(request).collect();
        cards.sort_by_key(|&at| hosts[host].cards[at].memory);
        cards.truncate(request.cards);
        Some(Placement { host, cards })
    }
}

/// Fragmentation Gradient Descent. It is told the whole mix in advance.
pub(super) struct Fgd {
    /// The typical pods, without their memory requests, each with its share of all pods.
    typical: Vec<(Request, f64)>,
    /// The size of the average card.
    card: f64,
    /// A number for each host's state. Scores depend on nothing else, so they are cached by it.
    states: Vec<usize>,
    numbers: FxHashMap<Host, usize>,
    offers: FxHashMap<Request, FxHashMap<usize, Offer>>,
}

/// A score, and the cards that earn it.
type Offer = (i64, Vec<usize>);

impl Fgd {
    pub(super) fn new(hosts: &[Host], pods: &[Request]) -> Self {
        let mut counts = BTreeMap::<_, usize>::new();
        pods.iter().for_each(|pod| *counts.entry(Request { memory: 0, ..pod.clone() }).or_default() += 1);
        let mut classes: Vec<_> = counts.into_iter().collect();
        classes.sort_by_key(|(class, count)| Reverse((*count, class.cpu, class.share, class.cards)));
        let mut covered = 0;
        classes.retain(|(_, count)| {
            let is_needed = covered * 100 < pods.len() * TYPICAL;
            covered += if is_needed { *count } else { 0 };
            is_needed
        });
        let cards = hosts.iter().map(|host| host.cards.len()).sum::<usize>() as f64;
        let mut fgd = Self {
            typical: classes
                .into_iter()
                .map(|(class, count)| (class, count as f64 / covered as f64))
                .collect(),
            card: hosts.iter().map(Host::card_memory).sum::<i64>() as f64 / cards,
            states: vec![0; hosts.len()],
            numbers: FxHashMap::default(),
            offers: FxHashMap::default(),
        };
        hosts.iter().enumerate().for_each(|(at, host)| fgd.note(at, host.clone()));
        fgd
    }

    fn note(&mut self, at: usize, host: Host) {
        let next = self.numbers.len();
        self.states[at] = *self.numbers.entry(host).or_insert(next);
    }

    fn fragmentation(&self, host: &Host) -> f64 {
        let unusable = |class: &Request| match class.cards > 0 && host.fits(class) {
            true => host.cards.iter().filter(|card| !card.holds(class.share)).map(|card| card.memory).sum(),
            false => host.card_memory(),
        };
        self.typical.iter().map(|(class, share)| share * unusable(class) as f64).sum()
    }

    fn offer(&self, request: &Request, host: &Host) -> Offer {
        let before = self.fragmentation(host);
        let offer = |cards: Vec<usize>| {
            let growth = self.fragmentation(&with(host, request, &cards)) - before;
            ((100.0 / (1.0 + (growth / self.card).exp())) as i64, cards)
        };
        if request.cards == 1
            && let Some(best) =
                host.cards_for(request).map(|at| offer(vec![at])).min_by_key(|(score, _)| Reverse(*score))
        {
            return best;
        }
        offer(host.cards_for(request).take(request.cards).collect())
    }
}

fn with(host: &Host, request: &Request, cards: &[usize]) -> Host {
    let mut host = host.clone();
    host.book(request, cards, 1);
    host
}

impl Contender for Fgd {
    fn place(&mut self, _: usize, request: &Request, hosts: &[Host]) -> Option<Placement> {
        let mut offers = self.offers.remove(request).unwrap_or_default();
        let best = feasible(request, hosts).min_by_key(|&at| {
            Reverse(offers.entry(self.states[at]).or_insert_with(|| self.offer(request, &hosts[at])).0)
        });
        let placement = best.map(|host| Placement { host, cards: offers[&self.states[host]].1.clone() });
        self.offers.insert(request.clone(), offers);
        placement.inspect(|Placement { host, cards }| self.note(*host, with(&hosts[*host], request, cards)))
    }

    fn depart(&mut self, _: usize, host: usize, hosts: &[Host]) {
        self.note(host, hosts[host].clone());
    }
}
