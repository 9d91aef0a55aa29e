//! Whether waiting would help a pod that fits nowhere.

use berth_model::Text;

use crate::{
    cycle::Cycle,
    framework::ClusterEvents,
    nodes::NodeId,
    plan::{Refusal, Rule, Victim, make_room},
    state::{FailedSearch, State},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitVerdict {
    /// What keeps it off some node ends by itself, as a lock or a high load does.
    Temporary,
    /// It would fit on this node once other pods had left.
    Room(Text),
    /// No departure of other pods would make it fit.
    Never,
    /// The refusal does not depend on any node.
    PodRefused,
    /// A filter's search was cut off on some node.
    Unknown,
}

pub(super) fn wait_verdict(
    mut cycle: Cycle,
    state: &mut State,
    refusal: &Refusal,
    nearest_first: &[NodeId],
) -> WaitVerdict {
    if refusal.is_wait() {
        return WaitVerdict::Temporary;
    }
    if refusal.rejections.iter().any(|rejection| rejection.nodes.is_none()) {
        return WaitVerdict::PodRefused;
    }
    let is_full =
        |&node: &NodeId| refusal.reasons_for(node).all(|it| it.retry_on.contains(ClusterEvents::POD_REMOVED));
    let full: Vec<_> = nearest_first.iter().copied().filter(is_full).collect();
    let mut failure = FailedSearch::default();
    let mut plan = make_room(&cycle, state, &full, &AnyPod, &mut failure);
    if plan.is_none() && !state.nominations.is_empty() {
        // A nominated pod takes its room first, and leaves it in the end like any other.
        cycle.respects_nominations = false;
        plan = make_room(&cycle, state, &full, &AnyPod, &mut failure);
    }
    let expires = |&node: &NodeId| refusal.reasons_for(node).all(|reason| reason.expires.is_some());
    match plan.and_then(|mut plan| plan.placements.pop()) {
        Some(placed) => WaitVerdict::Room(placed.node_name),
        None if failure.failed_among_others || nearest_first.iter().any(expires) => WaitVerdict::Temporary,
        None if refusal.reasons().any(|reason| reason.is_inconclusive) => WaitVerdict::Unknown,
        None => WaitVerdict::Never,
    }
}

/// The rule that every pod may leave, except those that belong to the node. It takes the first node with room.
struct AnyPod;

impl Rule for AnyPod {
    /// Only a complete search can say "never", and no other pod waits for `explain`.
    const MOST_STEPS: usize = usize::MAX;
    type Cost = ();

    fn victims(&self, state: &State, node: NodeId) -> Vec<Victim> {
        Victim::all_on(state, node, |pod| !pod.belongs_to_node())
    }

    fn cost(&self, _: &[Victim]) {}

    fn is_enough(&self, _: usize, (): &()) -> bool {
        true
    }
}
