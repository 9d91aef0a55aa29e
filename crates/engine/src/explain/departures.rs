//! Which pods must leave so that a refused pod or gang fits.

use std::cmp::Reverse;

use berth_model::{Key, Pod};
use jiff::Timestamp;

use super::subject::place;
use crate::{
    cluster::Placement,
    cycle::Cycle,
    nodes::{NodeId, NodeSet},
    plan::{Group, Rule, Victim, make_room, size},
    state::{FailedSearch, State, Trial},
};

/// The work that goes into finding fewer departures, once some are known to be enough.
const MOST_STEPS_FOR_FEWER: usize = 100_000;
const MOST_STEPS_FOR_PUTTING_BACK: usize = 4_000_000;

pub(super) struct Room {
    pub(super) nodes: NodeSet,
    pub(super) departures: Vec<Key>,
}

/// Every pod ends some day, except those that belong to their node.
fn may_leave(pod: &Pod) -> bool {
    !pod.belongs_to_node()
}

/// The fewest departures from one of `nodes` that make room on it.
pub(super) fn on_one_node(
    cycle: &Cycle,
    state: &mut State,
    nodes: &[NodeId],
    failure: &mut FailedSearch,
) -> Option<Room> {
    let plan = make_room(cycle, state, nodes, &AnyPod, failure)?;
    // Putting pods back one by one leaves a set with none to spare, but another set may be smaller.
    let until = state.steps() + MOST_STEPS_FOR_FEWER;
    for count in 1..plan.awaits.len() {
        for &node in nodes.iter().filter(|&&node| !failure.too_small.contains(node)) {
            if state.steps() > until {
                break;
            }
            let pods = state.cluster.pods_on(node).iter().filter(|pod| may_leave(pod));
            let mut pods: Vec<_> = pods.map(|pod| pod.key.clone()).collect();
            pods.sort();
            if let Some(departures) = choose(cycle, state, node, &pods, count, until) {
                return Some(Room { nodes: node.into(), departures });
            }
        }
    }
    let departures = plan.awaits.iter().map(|pod| pod.key.clone()).collect();
    Some(Room { nodes: plan.placements.iter().map(|placed| placed.node).collect(), departures })
}

/// Any `count` of `pods` without which the cycle's pod fits on the node.
fn choose(
    cycle: &Cycle,
    state: &mut State,
    node: NodeId,
    pods: &[Key],
    count: usize,
    until: usize,
) -> Option<Vec<Key>> {
    if count == 0 {
        return (cycle.fits(state, node) && cycle.fits_among_all(state, node)).then(Vec::new);
    }
    for (at, pod) in pods.iter().enumerate() {
        if state.steps() > until {
            break;
        }
        let mut trial = Trial::new(state);
        trial.remove(pod);
        if let Some(mut others) = choose(cycle, &mut trial, node, &pods[at + 1..], count - 1, until) {
            others.push(pod.clone());
            return Some(others);
        }
    }
    None
}

/// The rule that every pod may leave.
struct AnyPod;

impl Rule for AnyPod {
    /// Only a complete search can say "never", and no other pod waits for `explain`.
    const MOST_STEPS: usize = usize::MAX;
    type Cost = usize;

    /// Small pods are put back first, so that few large ones leave.
    fn victims(&self, state: &State, node: NodeId) -> Vec<Victim> {
        let mut victims = Victim::all_on(state, node, may_leave);
        victims.sort_by_cached_key(|victim| (size(victim.pod()), victim.pod().key.clone()));
        victims
    }

    fn cost(&self, victims: &[Victim]) -> usize {
        victims.len()
    }

    fn is_enough(&self, found: usize, &fewest: &usize) -> bool {
        fewest <= 1 || found >= 100
    }
}

/// Removes every pod that may leave, from all nodes. Those of the fullest nodes come first in the result.
pub(super) fn empty_cluster(trial: &mut Trial) -> Vec<Placement> {
    let cluster = &trial.cluster;
    let placed = cluster.pods().filter(|pod| may_leave(pod)).filter_map(|pod| cluster.placement(&pod.key));
    let mut removed: Vec<_> = placed.cloned().collect();
    removed.sort_by_cached_key(|it| {
        (
            Reverse(cluster.pods_on(it.node).len()),
            cluster.node_name(it.node).clone(),
            size(&it.pod),
            it.pod.key.clone(),
        )
    });
    removed.iter().for_each(|it| trial.remove(&it.pod.key));
    removed
}

/// For a group that fits without the `removed` pods: puts back as many as it still fits beside, and returns the rest.
pub(super) fn anywhere(
    trial: &mut Trial,
    group: &Group,
    removed: &[Placement],
    now: Timestamp,
) -> Option<Room> {
    let (mut nodes, mut departures) = (place(trial, group, now)?, Vec::new());
    let (until, mut parts) = (trial.steps() + MOST_STEPS_FOR_PUTTING_BACK, vec![removed]);
    while let Some(part) = parts.pop() {
        let may_try = trial.steps() < until;
        if may_try {
            part.iter().for_each(|it| trial.add(it.clone()));
            if let Some(found) = place(trial, group, now) {
                nodes = found;
                continue;
            }
            part.iter().for_each(|_| trial.undo_last());
        }
        if may_try && part.len() > 1 {
            let (first, second) = part.split_at(part.len() / 2);
            parts.extend([second, first]);
        } else {
            departures.extend(part.iter().map(|it| it.pod.key.clone()));
        }
    }
    Some(Room { nodes, departures })
}
