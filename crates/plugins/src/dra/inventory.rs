//! Every pool, and the nodes that reach each.

use std::collections::BTreeSet;

use berth_engine::{Cluster, NodeId, NodeSet, PerNode};
use berth_model::{Node, Text};
use rustc_hash::FxHashMap;

use super::{
    objects::{Allocation, DeviceResult, PoolName, Reach, Slice},
    pool::{Holding, Pool, Usage},
};
use crate::index::{Delta, MultiMap};

#[derive(Default)]
pub(super) struct Inventory {
    /// Those that have a slice or a holding.
    pools: FxHashMap<PoolName, Pool>,
    pool_of_slice: FxHashMap<Text, PoolName>,
    on_node: PerNode<BTreeSet<PoolName>>,
    /// The local pools, by the name of their node, which may not exist.
    local: MultiMap<Text, PoolName>,
    /// The other pools that have a slice.
    remote: BTreeSet<PoolName>,
    last_id: u64,
    pub(super) devices: usize,
}

impl Inventory {
    pub(super) fn pool(&self, name: &PoolName) -> Option<&Pool> {
        self.pools.get(name)
    }

    pub(super) fn pool_of(&self, slice: &Text) -> Option<&Pool> {
        self.pool(self.pool_of_slice.get(slice)?)
    }

    /// In order of name.
    pub(super) fn pools_on(&self, node: NodeId) -> impl Iterator<Item = &Pool> {
        self.on_node[node].iter().filter_map(|name| self.pool(name))
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.values()
    }

    pub(super) fn remote_pools(&self) -> impl Iterator<Item = &Pool> {
        self.remote.iter().filter_map(|name| self.pool(name))
    }

    pub(super) fn node_changed(&mut self, id: NodeId, node: Option<&Node>) {
        if self.pools.is_empty() {
            return;
        }
        let local = node.map_or(&[][..], |node| self.local.get(&node.name));
        let before = std::mem::take(&mut self.on_node[id]);
        for name in before.iter().chain(local).chain(&self.remote) {
            let Some(pool) = self.pools.get_mut(name) else { continue };
            let is_reached = node.is_some_and(|node| pool.reaches.iter().any(|reach| reach.includes(node)));
            pool.nodes.set(id, is_reached);
            self.on_node[id].extend(is_reached.then(|| name.clone()));
        }
    }

    /// Returns each pool that has changed, with the nodes that reached it before or do now.
    pub(super) fn set_slice(
        &mut self,
        cluster: &Cluster,
        name: &Text,
        slice: Option<Slice>,
    ) -> Vec<(PoolName, NodeSet)> {
        let old = self.pool_of_slice.get(name).and_then(|pool| self.pools.get_mut(pool));
        if old.as_ref().and_then(|pool| pool.slices.get(name)) == slice.as_ref() {
            return Vec::new();
        }
        let mut changed = Vec::from_iter(old.and_then(|pool| pool.slices.remove(name)).map(|old| old.pool));
        self.pool_of_slice.remove(name);
        if let Some(slice) = slice {
            changed.push(slice.pool.clone());
            self.pool_of_slice.insert(name.clone(), slice.pool.clone());
            self.entry(&slice.pool).slices.insert(name.clone(), slice);
        }
        changed.dedup();
        changed.into_iter().map(|pool| (pool.clone(), self.rebuild(cluster, &pool))).collect()
    }

    fn rebuild(&mut self, cluster: &Cluster, name: &PoolName) -> NodeSet {
        let Some(pool) = self.pools.get_mut(name) else { return NodeSet::default() };
        if let [Reach::Node(node)] = &pool.reaches[..] {
            self.local.update(node.clone(), name.clone(), Delta::Remove);
        }
        self.remote.remove(name);
        self.devices -= pool.layout.members.len();
        let mut nodes = std::mem::take(&mut pool.nodes);
        nodes.iter().for_each(|node| _ = self.on_node[node].remove(name));

        pool.rebuild(&mut self.last_id);
        self.devices += pool.layout.members.len();
        match &pool.reaches[..] {
            [] => {}
            [Reach::Node(node)] => self.local.update(node.clone(), name.clone(), Delta::Add),
            _ => _ = self.remote.insert(name.clone()),
        }
        for reach in &pool.reaches {
            let is_reached = |id| cluster.node(id).is_some_and(|node| reach.includes(node));
            pool.nodes.add_all(&match reach {
                Reach::Node(node) => cluster.node_id(node).into_iter().filter(|&id| is_reached(id)).collect(),
                _ => cluster.nodes().select(is_reached),
            });
        }
        pool.nodes.iter().for_each(|node| _ = self.on_node[node].insert(name.clone()));
        nodes.add_all(&pool.nodes);
        self.drop_if_unused(name);
        nodes
    }

    /// Adds or removes a holding in each pool that it takes from, and shows each such pool to `changed`.
    pub(super) fn update(&mut self, holding: &Holding, delta: Delta, mut changed: impl FnMut(&Pool)) {
        for name in holding.allocation.pools() {
            let pool = self.entry(&name);
            pool.update(holding, delta);
            changed(pool);
            self.drop_if_unused(&name);
        }
    }

    /// A device of a plan that is overbooked in its pool's `usage`.
    pub(super) fn overbooked<'a>(
        &self,
        plan: &'a Allocation,
        usage: fn(&Pool) -> &Usage,
    ) -> Option<&'a DeviceResult> {
        plan.taken().find(|result| {
            self.pool(&result.pool()).is_some_and(|pool| {
                pool.layout.find(result).is_some_and(|(at, _)| usage(pool).is_overbooked(&pool.layout, at))
            })
        })
    }

    /// A device of a written allocation that the server's claims hold more of than it has.
    pub(super) fn collision<'a>(&self, allocation: &'a Allocation) -> Option<&'a DeviceResult> {
        allocation.taken().find(|result| self.pool(&result.pool()).is_some_and(|pool| pool.collides(result)))
    }

    fn entry(&mut self, name: &PoolName) -> &mut Pool {
        self.pools.entry(name.clone()).or_insert_with(|| Pool { name: name.clone(), ..Pool::default() })
    }

    fn drop_if_unused(&mut self, name: &PoolName) {
        if self.pool(name).is_some_and(|pool| pool.slices.is_empty() && pool.holdings.is_empty()) {
            self.pools.remove(name);
        }
    }
}
