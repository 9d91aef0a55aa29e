//! Nodes that look alike get the same answers, so each answer is worked out once.
//!
//! A node's *shape* is its cards with their use, and the CPU and memory that it has left. Most nodes of a large
//! cluster share theirs with others, and a placement changes the shape of one.

use std::cell::RefCell;

use berth_engine::{Cluster, NodeId, NodeSet, PerNode};
use berth_model::{Amount, CPU, MEMORY, Pod, Text, is_extended};
use rustc_hash::FxHashMap;

use super::ledger::{Ledger, Outline};

/// How many shapes may be out of use before all are numbered afresh.
const SPARE_SHAPES: usize = 1024;
/// Enough for the workloads that are scaling at one time.
const QUESTIONS: usize = 64;

/// CPU and memory: what a node has left, or what a pod takes of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Room {
    pub(super) cpu: Amount,
    pub(super) memory: Amount,
}

impl Room {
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

    /// Never below zero.
    pub(super) fn minus(self, other: Self) -> Self {
        let less = |all: Amount, part| all.saturating_sub(part).max(0);
        Self { cpu: less(self.cpu, other.cpu), memory: less(self.memory, other.memory) }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Shape {
    outline: Outline,
    room: Room,
    /// The extended resources of which some is allocatable.
    offers: Vec<Text>,
}

#[derive(Default)]
pub(super) struct Shapes {
    /// `None` for a node that has changed since [`Shapes::settle`], as in a trial. It shares no answers.
    by_node: PerNode<Option<usize>>,
    changed: NodeSet,
    numbers: FxHashMap<Shape, usize>,
    /// By number.
    rooms: Vec<Room>,
    /// How many were in use when they were last numbered afresh.
    in_use: usize,
    /// Rises whenever numbers change their meaning.
    era: u64,
}

impl Shapes {
    pub(super) fn unsettle(&mut self, node: NodeId) {
        self.by_node[node] = None;
        self.changed.insert(node);
    }

    pub(super) fn settle(&mut self, cluster: &Cluster, ledgers: &PerNode<Ledger>) {
        if self.rooms.len() > 2 * self.in_use + SPARE_SHAPES {
            *self = Self { changed: cluster.nodes().clone(), era: self.era + 1, ..Self::default() };
        }
        let is_afresh = self.rooms.is_empty();
        for id in std::mem::take(&mut self.changed).iter() {
            let mut shape =
                Shape { outline: ledgers[id].outline(), room: Room::default(), offers: Vec::new() };
            if let Some(node) = cluster.node(id).filter(|_| ledgers[id].readable_pools().next().is_some()) {
                let offered = node.allocatable.amounts().map(|(name, _)| name);
                shape.offers.extend(offered.filter(|name| is_extended(name)).cloned());
                shape.room = Room::left_on(cluster, id);
            }
            let room = shape.room;
            self.by_node[id] = Some(*self.numbers.entry(shape).or_insert_with(|| {
                self.rooms.push(room);
                self.rooms.len() - 1
            }));
        }
        if is_afresh {
            self.in_use = self.rooms.len();
        }
    }

    /// What a node that has cards has left.
    pub(super) fn room(&self, cluster: &Cluster, node: NodeId) -> Room {
        self.by_node[node].map_or_else(|| Room::left_on(cluster, node), |number| self.rooms[number])
    }
}

/// What each shape answered to the latest questions, the most recent last.
pub(super) struct Answers<Q, A>(RefCell<Vec<Sheet<Q, A>>>);

struct Sheet<Q, A> {
    question: Q,
    era: u64,
    by_shape: Vec<Option<A>>,
}

impl<Q, A> Default for Answers<Q, A> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Q: PartialEq, A: Copy> Answers<Q, A> {
    pub(super) fn forget(&mut self) {
        self.0.get_mut().clear();
    }

    /// Hands each node's answer to `take`. Except on the `special` nodes, `work_out` must depend on nothing but
    /// the question and the node's shape.
    pub(super) fn ask(
        &self,
        question: Q,
        (shapes, special): (&Shapes, &NodeSet),
        nodes: &NodeSet,
        work_out: impl Fn(NodeId) -> A,
        mut take: impl FnMut(NodeId, A),
    ) {
        let mut sheets = self.0.borrow_mut();
        sheets.retain(|sheet| sheet.era == shapes.era);
        let known = sheets.iter().rposition(|sheet| sheet.question == question).map(|at| sheets.remove(at));
        let mut sheet = known.unwrap_or(Sheet { question, era: shapes.era, by_shape: Vec::new() });
        sheet.by_shape.resize(shapes.rooms.len(), None);
        nodes.iter().for_each(|node| match shapes.by_node[node].filter(|_| !special.contains(node)) {
            Some(number) => take(node, *sheet.by_shape[number].get_or_insert_with(|| work_out(node))),
            None => take(node, work_out(node)),
        });
        if sheets.len() == QUESTIONS {
            sheets.remove(0);
        }
        sheets.push(sheet);
    }
}
