//! Topology domains: nodes grouped by the value of a label.

use std::{cell::RefCell, hash::Hash, rc::Rc};

use berth_engine::{Cluster, NodeId, NodeSet, PerNode};
use berth_model::{LabelSelector, Node, Text};
use rustc_hash::FxHashMap;

use super::node_counts::NodeCounts;

/// A bounded cache of values that depend only on nodes. Its owner must clear it when they change.
pub(super) struct Cache<K, V, const CAPACITY: usize = 128>(RefCell<FxHashMap<K, Rc<V>>>);

impl<K, V, const CAPACITY: usize> Default for Cache<K, V, CAPACITY> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Clone + Eq + Hash, V, const CAPACITY: usize> Cache<K, V, CAPACITY> {
    pub(super) fn get(&self, key: &K, compute: impl FnOnce() -> V) -> Rc<V> {
        if let Some(known) = self.0.borrow().get(key) {
            return known.clone();
        }
        let (value, mut known) = (Rc::new(compute()), self.0.borrow_mut());
        if known.len() == CAPACITY {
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

    /// The nodes of each domain that has any of the `weighted` nodes, and the sum of those nodes' weights.
    pub(super) fn sum_by_domain(
        &self,
        weighted: impl Iterator<Item = (NodeId, i64)>,
    ) -> impl Iterator<Item = (&[NodeId], i64)> {
        let mut sums = FxHashMap::<usize, i64>::default();
        weighted.for_each(|(node, weight)| *sums.entry(self.domain(node)).or_default() += weight);
        sums.remove(&0);
        sums.into_iter().map(|(domain, sum)| (self.members(domain), sum))
    }

    /// The nodes that share a domain with any of the counted pods.
    pub(super) fn nodes_in_same_domain<'a>(
        &self,
        counts: impl IntoIterator<Item = &'a NodeCounts>,
    ) -> NodeSet {
        let mut nodes = NodeSet::default();
        for (node, _) in counts.into_iter().flat_map(NodeCounts::iter) {
            if !nodes.contains(node) {
                self.members(self.domain(node)).iter().for_each(|&member| nodes.insert(member));
            }
        }
        nodes
    }

    fn labelled(&self, value: &str) -> &[NodeId] {
        self.numbers.get(value).map_or(&[], |&number| self.members(number as usize))
    }
}

/// The domains of each topology key, computed on first use.
#[derive(Default)]
pub(crate) struct Topologies {
    /// How many nodes have each label key.
    known_keys: FxHashMap<Text, usize>,
    /// Only the keys of nodes' labels get an entry, so pods alone cannot fill it.
    by_key: Cache<Text, Topology, 1024>,
}

impl Topologies {
    pub(crate) fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let [old, new] = [old, new].map(|node| node.map(|node| &*node.labels.0));
        if old == new {
            return;
        }
        self.by_key = Cache::default();
        for (key, _) in new.unwrap_or_default() {
            *self.known_keys.entry(key.clone()).or_default() += 1;
        }
        for (key, _) in old.unwrap_or_default() {
            match self.known_keys.get_mut(key) {
                Some(nodes @ 2..) => *nodes -= 1,
                _ => _ = self.known_keys.remove(key),
            }
        }
    }

    /// All keys that no node has share one topology.
    pub(super) fn of(&self, cluster: &Cluster, key: &Text) -> Rc<Topology> {
        let key = if self.known_keys.contains_key(key) { key } else { &Text::default() };
        self.by_key.get(key, || Topology::new(cluster, key))
    }

    /// The entries of `map` whose key some node has. Scans the smaller of the two sets of keys.
    pub(super) fn with_known_key<'a, T>(&self, map: &'a FxHashMap<Text, T>) -> Vec<(&'a Text, &'a T)> {
        if map.len() <= self.known_keys.len() {
            map.iter().filter(|(key, _)| self.known_keys.contains_key(*key)).collect()
        } else {
            self.known_keys.keys().filter_map(|key| map.get_key_value(key)).collect()
        }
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
