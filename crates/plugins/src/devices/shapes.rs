//! Caches results by node shape, so that nodes which look alike are evaluated once.
//!
//! A node's *shape* is its cards with their use, and the CPU and memory that it has left. Most nodes of a large
//! cluster share a shape with others, and a placement changes the shape of only one.

use std::cell::RefCell;

use berth_engine::{Cluster, NodeId, NodeSet, PerNode};
use berth_model::{Amount, CPU, MEMORY, Pod, Text, is_extended};
use rustc_hash::FxHashMap;

use super::{
    cards::CardRequest,
    ledger::{Ledger, LedgerShape},
};

/// How many shapes may be out of use before all are renumbered.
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

    pub(super) fn taken_by(pod: &Pod) -> Self {
        Self { cpu: pod.spec.requests.amount(CPU), memory: pod.spec.requests.amount(MEMORY) }
    }

    pub(super) fn left_on(cluster: &Cluster, id: NodeId) -> Self {
        let allocatable = |resource| cluster.node(id).map_or(0, |node| node.allocatable.amount(resource));
        let all = Self { cpu: allocatable(CPU), memory: allocatable(MEMORY) };
        cluster.pods_on(id).iter().fold(all, |left, pod| left.minus(Self::taken_by(pod)))
    }

    /// Subtracts, stopping at zero.
    pub(super) fn minus(self, other: Self) -> Self {
        let less = |all: Amount, part| all.saturating_sub(part).max(0);
        Self { cpu: less(self.cpu, other.cpu), memory: less(self.memory, other.memory) }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Shape {
    ledger: LedgerShape,
    room: CpuAndMemory,
    /// The extended resources of which some is allocatable.
    offers: Vec<Text>,
}

#[derive(Default)]
pub(super) struct Shapes {
    /// Each node's shape number. `None` if the node has changed since [`Shapes::refresh`], as in a trial; its
    /// results are then not cached.
    by_node: PerNode<Option<usize>>,
    changed: NodeSet,
    numbers: FxHashMap<Shape, usize>,
    /// The CPU and memory left, by shape number.
    rooms: Vec<CpuAndMemory>,
    /// How many shapes there were just after the last renumbering.
    in_use: usize,
    /// Rises with each renumbering, which invalidates every cache.
    generation: u64,
}

impl Shapes {
    pub(super) fn invalidate(&mut self, node: NodeId) {
        self.by_node[node] = None;
        self.changed.insert(node);
    }

    pub(super) fn refresh(&mut self, cluster: &Cluster, ledgers: &PerNode<Ledger>) {
        if self.rooms.len() > 2 * self.in_use + SPARE_SHAPES {
            *self =
                Self { changed: cluster.nodes().clone(), generation: self.generation + 1, ..Self::default() };
        }
        let is_renumbered = self.rooms.is_empty();
        for id in std::mem::take(&mut self.changed).iter() {
            let mut shape =
                Shape { ledger: ledgers[id].shape(), room: CpuAndMemory::default(), offers: Vec::new() };
            if let Some(node) = cluster.node(id).filter(|_| ledgers[id].readable_pools().next().is_some()) {
                let offered = node.allocatable.amounts().map(|(name, _)| name);
                shape.offers.extend(offered.filter(|name| is_extended(name)).cloned());
                shape.room = CpuAndMemory::left_on(cluster, id);
            }
            let room = shape.room;
            self.by_node[id] = Some(*self.numbers.entry(shape).or_insert_with(|| {
                self.rooms.push(room);
                self.rooms.len() - 1
            }));
        }
        if is_renumbered {
            self.in_use = self.rooms.len();
        }
    }

    /// The CPU and memory left on a node that has cards.
    pub(super) fn room(&self, cluster: &Cluster, node: NodeId) -> CpuAndMemory {
        self.by_node[node].map_or_else(|| CpuAndMemory::left_on(cluster, node), |number| self.rooms[number])
    }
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
    by_shape: Vec<Option<V>>,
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

    /// Passes each node's result to `take`. Except on the `uncached` nodes, `compute` must depend only on the key
    /// and the node's shape.
    pub(super) fn for_each(
        &self,
        key: K,
        (shapes, uncached): (&Shapes, &NodeSet),
        nodes: &NodeSet,
        compute: impl Fn(NodeId) -> V,
        mut take: impl FnMut(NodeId, V),
    ) {
        let mut entries = self.0.borrow_mut();
        entries.retain(|entry| entry.generation == shapes.generation);
        let known = entries.iter().rposition(|entry| entry.key == key).map(|at| entries.remove(at));
        let mut entry = known.unwrap_or(Entry { key, generation: shapes.generation, by_shape: Vec::new() });
        entry.by_shape.resize(shapes.rooms.len(), None);
        nodes.iter().for_each(|node| match shapes.by_node[node].filter(|_| !uncached.contains(node)) {
            Some(number) => take(node, *entry.by_shape[number].get_or_insert_with(|| compute(node))),
            None => take(node, compute(node)),
        });
        if entries.len() == MAX_KEYS {
            entries.remove(0);
        }
        entries.push(entry);
    }
}
