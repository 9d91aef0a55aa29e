//! Topology domains: nodes grouped by the value of a label.

use std::{cell::RefCell, hash::Hash, rc::Rc};

use berth_engine::{Cluster, NodeId, NodeSet, PerNode};
use berth_model::{LabelSelector, Node, Text};
use rustc_hash::FxHashMap;

use super::node_counts::NodeCounts;

/// A bounded cache of values that depend only on nodes. Its owner must clear it when they change.
pub(super) struct Cache<K, V>(RefCell<FxHashMap<K, Rc<V>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    const CAPACITY: usize = 128;

    pub(super) fn get(&self, key: &K, compute: impl FnOnce() -> V) -> Rc<V> {
        if let Some(known) = self.0.borrow().get(key) {
            return known.clone();
        }
        let (value, mut known) = (Rc::new(compute()), self.0.borrow_mut());
        if known.len() == Self::CAPACITY {
            known.clear();
        }
        known.insert(key.clone(), value.clone());
        value
    }
}

/// The domains of one label key, numbered from 1. The nodes that lack the label are in domain 0.
pub(super) struct Topology {
    domains: PerNode<u32>,
    numbers: FxHashMap<Text, u32>,
    members: Vec<Vec<NodeId>>,
    pub(super) unlabelled: NodeSet,
}

impl Topology {
    fn new(cluster: &Cluster, key: &str) -> Self {
        let (mut domains, mut numbers) = (PerNode::default(), FxHashMap::default());
        let (mut members, mut unlabelled) = (vec![Vec::new()], NodeSet::default());
        for node in cluster.nodes().iter() {
            let Some(value) = cluster.node(node).and_then(|node| node.labels.get(key)) else {
                unlabelled.insert(node);
                continue;
            };
            let number = *numbers.entry(Text::from(value)).or_insert_with(|| {
                members.push(Vec::new());
                members.len() as u32 - 1
            });
            domains[node] = number;
            members[number as usize].push(node);
        }
        Self { domains, numbers, members, unlabelled }
    }

    #[inline]
    pub(super) fn domain(&self, node: NodeId) -> usize {
        self.domains[node] as usize
    }

    pub(super) fn members(&self, domain: usize) -> &[NodeId] {
        &self.members[domain]
    }

    /// A zero for each domain.
    pub(super) fn zeros<T: Clone + Default>(&self) -> Vec<T> {
        vec![T::default(); self.members.len()]
    }

    /// How many domains `nodes` span. The nodes that lack the label count as one.
    pub(super) fn spanned_by(&self, nodes: &NodeSet) -> usize {
        let spanned = |members: &&Vec<NodeId>| members.iter().any(|&node| nodes.contains(node));
        self.members.iter().filter(spanned).count() + usize::from(!self.unlabelled.and(nodes).is_empty())
    }

    /// Each domain that has any of the counted pods: its nodes, and the number of those pods.
    pub(super) fn occupied(&self, per_node: &NodeCounts) -> impl Iterator<Item = (&[NodeId], u32)> + use<'_> {
        let mut pods = FxHashMap::<usize, u32>::default();
        per_node.iter().for_each(|(node, count)| *pods.entry(self.domain(node)).or_default() += count);
        pods.remove(&0);
        pods.into_iter().map(|(domain, pods)| (self.members(domain), pods))
    }

    /// The nodes that share a domain with any of the counted pods.
    pub(super) fn nodes_in_same_domain(&self, per_node: &NodeCounts) -> NodeSet {
        self.occupied(per_node).flat_map(|(members, _)| members).copied().collect()
    }

    fn labelled(&self, value: &str) -> &[NodeId] {
        self.numbers.get(value).map_or(&[], |&number| self.members(number as usize))
    }
}

/// The domains of each topology key, computed on first use.
#[derive(Default)]
pub(crate) struct Topologies(Cache<Text, Topology>);

impl Topologies {
    pub(crate) fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>) {
        if old.map(|node| &node.labels) != new.map(|node| &node.labels) {
            *self = Self::default();
        }
    }

    pub(super) fn of(&self, cluster: &Cluster, key: &Text) -> Rc<Topology> {
        self.0.get(key, || Topology::new(cluster, key))
    }

    /// The nodes in `among` that match one of `terms`, possibly repeated. A term that lists a label's values, such
    /// as a zone or a host, scans only the nodes with those values.
    pub(crate) fn select(&self, cluster: &Cluster, terms: &[LabelSelector], among: &NodeSet) -> Vec<NodeId> {
        let mut selected = Vec::new();
        for term in terms {
            let matches = |&node: &NodeId| {
                among.contains(node) && cluster.node(node).is_some_and(|node| term.matches(&node.labels))
            };
            let choices = term.choices().map(|(key, values)| (self.of(cluster, key), values));
            match choices.max_by_key(|(topology, _)| topology.members.len()) {
                Some((finest, values)) => {
                    selected.extend(
                        values.iter().flat_map(|value| finest.labelled(value)).copied().filter(matches),
                    );
                }
                None => selected.extend(among.iter().filter(matches)),
            }
        }
        selected
    }
}
