//! What every node has and uses of each resource, a column for each.

use berth_engine::{NodeId, NodeSet, PerNode};
use berth_model::{Amount, Node, Text};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Ledger {
    columns: FxHashMap<Text, Column>,
    absent: Column,
}

#[derive(Default)]
pub(super) struct Column {
    pub(super) cells: PerNode<Cell>,
    pub(super) levels: PerNode<Level>,
    /// The nodes that list the resource, if only as zero.
    pub(super) listed: NodeSet,
    /// Too wide to overflow, so that removing a pod undoes adding it whatever it asked for.
    exactly_used: PerNode<i128>,
    /// Over all nodes.
    all_used: i128,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    pub(super) allocatable: Amount,
    pub(super) used: Amount,
}

impl Cell {
    /// Negative on an overcommitted node. Neither term is negative, so this cannot overflow.
    pub(super) fn free(self) -> Amount {
        self.allocatable - self.used
    }
}

/// A [`Cell`] for scoring, in floating point: several are divided at once, and no product overflows.
/// Percentages are exact below 70 TB.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    pub(super) allocatable: f64,
    used: f64,
}

impl Level {
    /// The amount in use once `request` is added, capped at what there is.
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

impl Ledger {
    pub(super) fn column(&self, resource: &str) -> &Column {
        self.columns.get(resource).unwrap_or(&self.absent)
    }

    pub(super) fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        for name in old.into_iter().chain(new).flat_map(|node| node.allocatable.names()) {
            let listing = new.filter(|node| node.allocatable.get(name).is_some());
            self.update(name, id, |column| {
                column.cells[id].allocatable = listing.map_or(0, |node| node.allocatable.amount(name));
                column.listed.set(id, listing.is_some());
            });
        }
    }

    /// Adds `requests` for a `sign` of 1, and takes them away for -1.
    pub(super) fn count<'a>(
        &mut self,
        node: NodeId,
        requests: impl Iterator<Item = (&'a Text, Amount)>,
        sign: i128,
    ) {
        for (name, amount) in requests {
            self.update(name, node, |column| {
                column.all_used += sign * i128::from(amount);
                column.exactly_used[node] += sign * i128::from(amount);
                column.cells[node].used = column.exactly_used[node].try_into().unwrap_or(Amount::MAX);
            });
        }
    }

    fn update(&mut self, resource: &Text, node: NodeId, change: impl FnOnce(&mut Column)) {
        let column = self.columns.entry(resource.clone()).or_default();
        change(column);
        let Cell { allocatable, used } = column.cells[node];
        column.levels[node] = Level { allocatable: allocatable as f64, used: used as f64 };
        if column.all_used == 0 && column.listed.is_empty() {
            self.columns.remove(resource);
        }
    }
}
