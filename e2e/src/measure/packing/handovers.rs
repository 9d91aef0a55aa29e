//! The hand-overs of a burst. Each node serves one pod at a time, and the clock is the number of the latest arrival,
//! in milliseconds.

use std::collections::BTreeMap;

use berth_engine::{Placed, Plan, Planner};
use berth_model::{Object, Pod, Text};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Handovers {
    /// How long each takes.
    millis: usize,
    /// When each node has served its last pod.
    free_at: FxHashMap<Text, usize>,
    /// The pods that wait, by when they start and then by arrival.
    waiting: BTreeMap<(usize, usize), Plan>,
    pub(super) longest_queue: usize,
}

impl Handovers {
    pub(super) fn taking(millis: usize) -> Self {
        Self { millis, ..Self::default() }
    }

    /// Binds the plan's pod. If it has cards, it then waits for its node's plugin.
    pub(super) fn join(&mut self, clock: usize, plan: &Plan, planner: &mut Planner, now: Timestamp) {
        let Placed { pod, node_name, assignment, .. } = &plan.placements[0];
        if assignment.annotations.is_empty() {
            return planner.assume(plan, now);
        }
        let free_at = self.free_at.entry(node_name.clone()).or_default();
        *free_at = clock.max(*free_at) + self.millis;
        self.longest_queue = self.longest_queue.max((*free_at - clock).div_ceil(self.millis));
        self.waiting.insert((*free_at, clock), plan.clone());

        let annotations = pod.annotations.merged(&assignment.for_binding(now));
        let bound = Pod { node: Some(node_name.clone()), annotations, created: now, ..Pod::clone(pod) };
        planner.apply(Object::Pod(Box::new(bound)), now);
    }

    /// Starts the pods that have been served, unless they have ended.
    pub(super) fn advance(&mut self, clock: usize, planner: &mut Planner, now: Timestamp) {
        for (_, plan) in self.waiting.extract_if(..(clock + 1, 0), |_, _| true) {
            if planner.cluster().pod(&plan.placements[0].pod.key).is_some() {
                planner.assume(&plan, now);
            }
        }
    }
}
