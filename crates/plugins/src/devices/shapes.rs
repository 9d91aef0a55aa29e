//! Caches results by node shape, so that nodes which look alike are evaluated once.
//!
//! A node's *shape* is its cards with their use, and the CPU and memory that it has left. Most nodes of a large
//! cluster share a shape with others, and a placement changes the shape of only one. Where CPU and memory are ample,
//! the cards alone decide.

use std::{cell::RefCell, hash::Hash};

use berth_engine::{Cluster, NodeId, NodeSet, PerNode};
use berth_model::{Amount, CPU, MEMORY, Pod, Text, is_extended};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    cards::CardRequest,
    ledger::{Ledger, LedgerShape},
};

/// How many shapes may be out of use before their numbers are freed.
const SPARE_SHAPES: usize = 1024;
/// How many keys a cache keeps: enough for the workloads that are scaling at one time.
const MAX_KEYS: usize = 64;

/// What a node has left, or what a pod takes of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct CpuAndMemory {
    pub(super) cpu: Amount,
    pub(super) memory: Amount,
}

impl CpuAndMemory {
    /// With less than this left, a node has no room for a pod that could keep a card busy.
    pub(super) const LEAST: Self = Self { cpu: 1000, memory: 1 << 30 };

    /// More than any node has left.
    pub(super) const MAX: Self = Self { cpu: Amount::MAX, memory: Amount::MAX };

    pub(super) fn taken_by(pod: &Pod) -> Self {
        Self { cpu: pod.spec.requests.amount(CPU), memory: pod.spec.requests.amount(MEMORY) }
    }

    fn left_on(cluster: &Cluster, id: NodeId) -> Self {
        let allocatable = |resource| cluster.node(id).map_or(0, |node| node.allocatable.amount(resource));
        let all = Self { cpu: allocatable(CPU), memory: allocatable(MEMORY) };
        cluster.pods_on(id).iter().fold(all, |left, pod| left.minus(Self::taken_by(pod)))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { cpu: self.cpu.saturating_add(other.cpu), memory: self.memory.saturating_add(other.memory) }
    }

    /// The larger amount of each.
    pub(super) fn at_least(self, other: Self) -> Self {
        Self { cpu: self.cpu.max(other.cpu), memory: self.memory.max(other.memory) }
    }

    /// Subtracts, stopping at zero.
    pub(super) fn minus(self, other: Self) -> Self {
        let less = |all: Amount, part| all.saturating_sub(part).max(0);
        Self { cpu: less(self.cpu, other.cpu), memory: less(self.memory, other.memory) }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Cards {
    ledger: LedgerShape,
    /// The extended resources of which some is allocatable.
    offers: Vec<Text>,
}

/// Gives equal values the same small number.
struct Numbering<T> {
    numbers: FxHashMap<T, u32>,
    unused: Vec<u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), unused: Vec::new() }
    }
}

impl<T: Eq + Hash> Numbering<T> {
    fn of(&mut self, value: T) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(value).or_insert_with(|| self.unused.pop().unwrap_or(next))
    }

    /// Every number is below this.
    fn span(&self) -> usize {
        self.numbers.len() + self.unused.len()
    }

    /// Frees every other number for a new value.
    fn keep(&mut self, in_use: impl Iterator<Item = u32>) {
        let in_use: FxHashSet<_> = in_use.collect();
        let unused = self.numbers.extract_if(|_, number| !in_use.contains(number));
        self.unused.extend(unused.map(|(_, number)| number));
    }
}

#[derive(Default)]
pub(super) struct Shapes {
    /// The nodes whose entries in the columns are up to date. One that has changed since [`Shapes::refresh`], as in a
    /// trial, is left out, and its results are not cached.
    current: NodeSet,
    /// The number of each node's cards alone.
    cards_of: PerNode<u32>,
    /// The number of its cards and its room together.
    whole_of: PerNode<u32>,
    rooms: PerNode<CpuAndMemory>,
    changed: NodeSet,
    cards: Numbering<Cards>,
    wholes: Numbering<(u32, CpuAndMemory)>,
    /// How many shapes there were just after numbers were last freed.
    in_use: usize,
    /// Rises whenever numbers are freed, which invalidates every cache.
    generation: u64,
}

impl Shapes {
    pub(super) fn invalidate(&mut self, node: NodeId) {
        self.current.set(node, false);
        self.changed.insert(node);
    }

    pub(super) fn refresh(&mut self, cluster: &Cluster, ledgers: &PerNode<Ledger>) {
        for id in std::mem::take(&mut self.changed).iter() {
            let (mut offers, mut room) = (Vec::new(), CpuAndMemory::default());
            if ledgers[id].readable_pools().next().is_some()
                && let Some(node) = cluster.node(id)
            {
                let offered = node.allocatable.amounts().map(|(name, _)| name);
                offers.extend(offered.filter(|name| is_extended(name)).cloned());
                room = CpuAndMemory::left_on(cluster, id);
            }
            let cards = self.cards.of(Cards { ledger: ledgers[id].shape(), offers });
            (self.cards_of[id], self.whole_of[id], self.rooms[id]) =
                (cards, self.wholes.of((cards, room)), room);
            self.current.set(id, cluster.nodes().contains(id));
        }
        if self.wholes.numbers.len() > 2 * self.in_use + SPARE_SHAPES {
            self.cards.keep(self.current.iter().map(|node| self.cards_of[node]));
            self.wholes.keep(self.current.iter().map(|node| self.whole_of[node]));
            (self.in_use, self.generation) = (self.wholes.numbers.len(), self.generation + 1);
        }
    }

    /// The CPU and memory left on a node that has cards.
    pub(super) fn room(&self, cluster: &Cluster, node: NodeId) -> CpuAndMemory {
        if self.current.contains(node) { self.rooms[node] } else { CpuAndMemory::left_on(cluster, node) }
    }

    /// Just after a refresh: the first of each group of nodes whose cards are alike, with the size of the group.
    pub(super) fn tally_cards(&self) -> Vec<(NodeId, usize)> {
        let (mut tally, mut positions) = (Vec::new(), vec![None; self.cards.span()]);
        for node in self.current.iter() {
            let at = *positions[self.cards_of[node] as usize].get_or_insert(tally.len());
            match tally.get_mut(at) {
                Some((_, count)) => *count += 1,
                None => tally.push((node, 1)),
            }
        }
        tally
    }

    /// For a result that depends on a node's cards alone, except on the `uncached` nodes.
    pub(super) fn by_cards(&self, uncached: NodeSet) -> Sharing<'_> {
        Sharing { shapes: self, uncached, ample: CpuAndMemory::default() }
    }
}

/// Which nodes share a result.
pub(super) struct Sharing<'a> {
    pub(super) shapes: &'a Shapes,
    /// The nodes whose result depends on more than their shape.
    pub(super) uncached: NodeSet,
    /// With this much left, more makes no difference to the result.
    pub(super) ample: CpuAndMemory,
}

/// Those of `nodes` with a card that the request lists by id. Shapes have no ids, so these cannot share results.
pub(super) fn with_listed_cards(
    request: &CardRequest,
    ledgers: &PerNode<Ledger>,
    nodes: &NodeSet,
) -> NodeSet {
    if !request.selector.has_ids() {
        return NodeSet::default();
    }
    nodes.select(|node| {
        let pool = ledgers[node].pool(&request.family).ok().flatten();
        pool.is_some_and(|pool| pool.cards.iter().any(|card| request.selector.lists(card)))
    })
}

/// A result for each shape, under each of the latest keys. The most recently used key is last.
pub(super) struct ShapeCache<K, V>(RefCell<Vec<Entry<K, V>>>);

struct Entry<K, V> {
    key: K,
    generation: u64,
    /// By the number of a whole shape, and by that of the cards of nodes with ample room.
    results: [Vec<Option<V>>; 2],
}

impl<K, V> Default for ShapeCache<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: PartialEq, V: Copy> ShapeCache<K, V> {
    pub(super) fn clear(&mut self) {
        self.0.get_mut().clear();
    }

    /// Passes each node's result to `take`, in no particular order. `compute` must depend only on the key and on what
    /// `sharing` says.
    pub(super) fn for_each(
        &self,
        key: K,
        sharing: &Sharing,
        nodes: &NodeSet,
        compute: impl Fn(NodeId) -> V,
        mut take: impl FnMut(NodeId, V),
    ) {
        let (mut entries, generation) = (self.0.borrow_mut(), sharing.shapes.generation);
        entries.retain(|entry| entry.generation == generation);
        let known = entries.iter().rposition(|entry| entry.key == key).map(|at| entries.remove(at));
        let mut entry = known.unwrap_or(Entry { key, generation, results: Default::default() });
        let Sharing { shapes, uncached, ample } = sharing;
        let mut cached = nodes.and(&shapes.current);
        cached.remove_all(uncached);
        let tight =
            cached.select_from(&shapes.rooms, |room| (room.cpu < ample.cpu) | (room.memory < ample.memory));
        let mut others = nodes.clone();
        others.remove_all(&cached);
        cached.remove_all(&tight);

        let groups = [
            (tight, &shapes.whole_of, shapes.wholes.span()),
            (cached, &shapes.cards_of, shapes.cards.span()),
        ];
        for ((nodes, numbers, span), results) in groups.into_iter().zip(&mut entry.results) {
            if !nodes.is_empty() {
                results.resize(span, None);
            }
            for node in nodes.iter() {
                let result = results[numbers[node] as usize].get_or_insert_with(|| {
                    std::hint::cold_path();
                    compute(node)
                });
                take(node, *result);
            }
        }
        others.iter().for_each(|node| take(node, compute(node)));
        if entries.len() == MAX_KEYS {
            entries.remove(0);
        }
        entries.push(entry);
    }
}
