//! The allocatable and requested amounts on every node, with a column for each resource.

use berth_engine::{NodeId, NodeSet, PerNode};
use berth_model::{Amount, Node, Text};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct ResourceTable {
    columns: FxHashMap<Text, Column>,
    empty: Column,
}

#[derive(Default)]
pub(super) struct Column {
    /// Written only for the nodes that list the resource. A pod can name thousands of resources that no node has,
    /// and each would otherwise take memory for every node.
    pub(super) usage: PerNode<Usage>,
    pub(super) float_usage: PerNode<FloatUsage>,
    /// The nodes whose allocatable lists the resource, even as zero.
    pub(super) listed: NodeSet,
    /// The requests that `usage` leaves out: all on a node that does not list the resource, and what would overflow
    /// on one that does. With them, removing a pod exactly undoes adding it.
    excess: FxHashMap<NodeId, i128>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) allocatable: Amount,
    pub(super) used: Amount,
}

impl Usage {
    /// What is left, which is negative on an overcommitted node. Neither term is negative, so this cannot overflow.
    pub(super) fn free(self) -> Amount {
        self.allocatable - self.used
    }

    /// Whether less than `need` is free. It tests signs, since baseline x86-64 cannot compare these in a vector. The
    /// second difference can wrap only if the first is negative.
    #[inline]
    pub(super) fn lacks(self, need: Amount) -> bool {
        let spare = self.allocatable - need;
        (spare | spare.wrapping_sub(self.used)) < 0
    }
}

/// A [`Usage`] in floating point, for scoring: divisions can be vectorized, and no product overflows. Percentages
/// are exact below 70 TB.
#[derive(Clone, Copy, Default)]
pub(super) struct FloatUsage {
    pub(super) allocatable: f64,
    used: f64,
}

impl FloatUsage {
    /// The amount in use once `request` is added, capped at allocatable.
    #[inline]
    pub(super) fn used_with(self, request: f64) -> f64 {
        let used = self.used + request;
        if used < self.allocatable { used } else { self.allocatable }
    }

    #[inline]
    pub(super) fn share_with(self, request: f64) -> f64 {
        self.used_with(request) / self.allocatable
    }
}

impl ResourceTable {
    pub(super) fn column(&self, resource: &str) -> &Column {
        self.columns.get(resource).unwrap_or(&self.empty)
    }

    pub(super) fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        for name in old.into_iter().chain(new).flat_map(|node| node.allocatable.names()) {
            let listing = new.filter(|node| node.allocatable.get(name).is_some());
            self.update(name, |column| {
                column.listed.set(id, listing.is_some());
                column.write(id, listing.map_or(0, |node| node.allocatable.amount(name)), 0);
            });
        }
    }

    /// Adds `requests` for a `sign` of 1, and takes them away for -1.
    pub(super) fn update_pod<'a>(
        &mut self,
        node: NodeId,
        requests: impl Iterator<Item = (&'a Text, Amount)>,
        sign: i128,
    ) {
        for (name, amount) in requests {
            let change = sign * i128::from(amount);
            self.update(name, |column| column.write(node, column.usage[node].allocatable, change));
        }
    }

    fn update(&mut self, resource: &Text, change: impl FnOnce(&mut Column)) {
        let column = match self.columns.get_mut(resource) {
            Some(column) => column,
            None => self.columns.entry(resource.clone()).or_default(),
        };
        change(column);
        if column.excess.is_empty() && column.listed.is_empty() {
            self.columns.remove(resource);
        }
    }
}

impl Column {
    /// Sets what a node has, and adds `change` to its requests.
    fn write(&mut self, node: NodeId, allocatable: Amount, change: i128) {
        let old = self.usage[node];
        let excess = if self.excess.is_empty() { None } else { self.excess.remove(&node) };
        let total = i128::from(old.used) + excess.unwrap_or(0) + change;
        let used = if self.listed.contains(node) { total.try_into().unwrap_or(Amount::MAX) } else { 0 };
        if total != used.into() {
            self.excess.insert(node, total - i128::from(used));
        }
        if (old.allocatable, old.used) != (allocatable, used) {
            self.usage[node] = Usage { allocatable, used };
            self.float_usage[node] = FloatUsage { allocatable: allocatable as f64, used: used as f64 };
        }
    }
}
