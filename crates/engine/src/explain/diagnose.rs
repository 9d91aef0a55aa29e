//! What `explain` adds to a refusal: whether waiting helps, what would place the pod, and the nearest nodes' figures.

use std::sync::Arc;

use berth_model::{Key, Pod, Text};
use jiff::Timestamp;

use super::{
    remedies::{Remedy, remedies},
    wait_verdict::{self, WaitVerdict},
};
use crate::{
    cycle::Cycle,
    nodes::NodeId,
    plan::{
        Group, Plan, Preemption, Refusal, find_moves, old_replica_in_the_way, reasons_on, size, statement,
    },
    state::{State, Trial},
};

const MOST_NEAREST: usize = 3;

#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// Whether it is about the pod's whole gang, and so holds for every waiting member.
    pub is_of_gang: bool,
    pub wait_verdict: WaitVerdict,
    /// For [`WaitVerdict::Room`]: the fewest pods that were found whose departure is enough.
    pub departures: Vec<Key>,
    /// The moves that would make room, if the refusal has no plan of its own.
    pub moves: Option<Plan>,
    /// Whether the pod's profile has pods moved.
    pub defragments: bool,
    /// Alternatives, the smallest first.
    pub remedies: Vec<Remedy>,
    /// A few of the nodes that the headline is about, each with all that it lacks.
    pub nearest: Vec<(Text, String)>,
    /// A pod of its own Deployment's earlier revision, whose removal would make room.
    pub old_replica: Option<Key>,
    /// Set if the nearest nodes are full, and an autoscaler cannot tell. It has what the pod asks for and no node
    /// lists as allocatable, which may be nothing.
    pub hidden_shortage: Option<Vec<Text>>,
}

/// What a pod's diagnosis is about.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Pod,
    /// A member that a gang which can start leaves out. A change to it might stop the others, so none is proposed.
    SpareMember,
    Gang,
}

pub(super) fn diagnose(
    state: &mut State,
    pod: &Arc<Pod>,
    refusal: &Refusal,
    scope: Scope,
    now: Timestamp,
) -> Diagnosis {
    let state = &mut Trial::new(state);
    state.remove(&pod.key);
    let is_of_gang = scope == Scope::Gang;
    let group = if is_of_gang { Group::of(state, pod) } else { Group::Pod(pod.clone()) };
    // A gang's largest member is the one with most to give up.
    let pod = group.pods().iter().max_by_key(|member| size(member)).unwrap_or(pod);
    let (wait_verdict, departures) = if is_of_gang {
        wait_verdict::of_gang(state, &group, refusal, now)
    } else {
        wait_verdict::of_pod(state, pod, now)
    };
    let is_incomplete = is_of_gang && wait_verdict == WaitVerdict::PodRefused;
    let has_remedies = scope != Scope::SpareMember && !is_incomplete;
    let remedies = if has_remedies { remedies(state, pod, is_of_gang, now) } else { Vec::new() };

    let has_plan = matches!(refusal.preemption, Some(Preemption::Possible(..)));
    let may_move = has_remedies && !has_plan && matches!(wait_verdict, WaitVerdict::Room(_));
    let moves = may_move.then(|| find_moves(state, &group, now)).flatten();

    let cycle = Cycle::start(state, pod, now);
    // A new node is no use to a pod that is tied to the old ones.
    let is_short = matches!(wait_verdict, WaitVerdict::Room(_)) && !refusal.headline.is_tied;
    Diagnosis {
        // A gang's figures are those beside its other members, which are not in place here.
        nearest: if is_of_gang {
            Vec::new()
        } else {
            nearest(&cycle, state, refusal, &wait_verdict, &remedies)
        },
        old_replica: if is_of_gang { None } else { old_replica_in_the_way(&cycle, state) },
        hidden_shortage: hidden_shortage(&cycle, state, refusal).filter(|_| is_short),
        defragments: state.defragments(cycle.profile),
        moves,
        is_of_gang,
        wait_verdict,
        departures,
        remedies,
    }
}

/// The nodes that the answer names come first.
fn nearest(
    cycle: &Cycle,
    state: &mut State,
    refusal: &Refusal,
    verdict: &WaitVerdict,
    remedies: &[Remedy],
) -> Vec<(Text, String)> {
    if refusal.headline.has_mistake {
        return Vec::new();
    }
    let misses = refusal.headline.misses.iter().enumerate();
    let mut nodes: Vec<_> =
        misses.flat_map(|(at, miss)| miss.nodes.iter().map(move |node| (at, node))).collect();
    nodes.sort_by_cached_key(|&(miss, node)| {
        let name = state.cluster.node_name(node);
        let is_named = matches!(verdict, WaitVerdict::Room(room) if room == name)
            || remedies.iter().any(|it| it.node == *name);
        (!is_named, miss, name.clone())
    });
    let row = |(_, node): (usize, NodeId)| {
        let reasons = reasons_on(cycle, state, node);
        (state.cluster.node_name(node).clone(), statement(&reasons, "It", 1).0)
    };
    nodes.into_iter().take(MOST_NEAREST).map(row).filter(|(_, why)| !why.is_empty()).collect()
}

fn hidden_shortage(cycle: &Cycle, state: &State, refusal: &Refusal) -> Option<Vec<Text>> {
    let (cluster, reasons) = (&state.cluster, &refusal.headline.misses.first()?.reasons);
    let is_listed = |resource: &Text| {
        let mut all = cluster.nodes().iter().filter_map(|node| cluster.node(node));
        all.any(|node| node.allocatable.amount(resource) > 0)
    };
    let unlisted: Vec<_> =
        cycle.class.managed_resources.iter().filter(|it| !is_listed(it)).cloned().collect();
    let is_hidden = !unlisted.is_empty() || reasons.iter().all(|it| it.is_hidden_from_autoscalers);
    (is_hidden && reasons.iter().all(|it| it.is_shortage && it.may_end_by_departure())).then_some(unlisted)
}
