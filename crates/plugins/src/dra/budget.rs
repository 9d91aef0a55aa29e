//! The limits on the work for one attempt. Work is counted rather than timed, so that a decision depends on no clock.

use std::cell::Cell;

/// A step is one look at a device, and takes about 20 ns.
const STEPS_FOR_ALL_NODES: usize = 2_000_000;
const MOST_STEPS_ON_A_NODE: usize = 200_000;
/// What each node gets once the steps for all are spent, so that a hard node cannot hide an easy one.
const LEAST_STEPS_ON_A_NODE: usize = 2_000;

/// In the units of `cel::Selector::cost`.
const MOST_SELECTOR_COST: u64 = 5_000_000;

#[derive(Default)]
pub(super) struct Budget {
    steps: Cell<usize>,
    /// The count of steps at which the present node is given up.
    node_ends_at: Cell<usize>,
    selector_cost: Cell<u64>,
}

impl Budget {
    pub(super) fn start_node(&self) {
        let left = STEPS_FOR_ALL_NODES.saturating_sub(self.steps.get());
        self.node_ends_at.set(self.steps.get() + left.clamp(LEAST_STEPS_ON_A_NODE, MOST_STEPS_ON_A_NODE));
    }

    /// Returns whether the search on this node may go on.
    pub(super) fn step(&self, steps: usize) -> bool {
        self.steps.update(|done| done + steps);
        self.steps.get() <= self.node_ends_at.get()
    }

    /// Whether the next node gets fewer steps than it would in an attempt of its own.
    pub(super) fn is_running_out(&self) -> bool {
        self.steps.get() + MOST_STEPS_ON_A_NODE > STEPS_FOR_ALL_NODES
    }

    pub(super) fn may_evaluate(&self) -> bool {
        self.selector_cost.get() < MOST_SELECTOR_COST
    }

    pub(super) fn evaluated(&self, cost: u64) {
        self.selector_cost.update(|spent| spent + cost);
    }

    /// All the work so far, in the engine's steps.
    pub(super) fn engine_steps(&self) -> usize {
        self.steps.get() / 50 + self.selector_cost.get() as usize / 10
    }
}
