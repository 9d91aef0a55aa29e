//! Whether waiting would help a pod or a gang that fits nowhere.

use std::sync::Arc;

use berth_model::{Key, Pod, Text};
use jiff::Timestamp;

use super::{
    departures::{Room, anywhere, empty_cluster, on_one_node},
    subject::{names, place},
};
use crate::{
    cycle::Cycle,
    framework::{ClusterEvents, Rejection},
    nodes::NodeSet,
    plan::{Group, Refusal},
    state::{FailedSearch, State, Trial},
};

/// The work that goes into finding a pod that ours needs beside it.
const MOST_STEPS: usize = 4_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitVerdict {
    /// What keeps it off some node ends by itself, as a lock or a high load does.
    Temporary,
    /// It would fit on these nodes once other pods had left.
    Room(Text),
    /// No departure of other pods would make it fit.
    Never,
    /// The refusal depends on no node and no other pod's room.
    PodRefused,
    /// A search was cut off, or cannot prove that there is no way.
    Unknown,
}

/// The verdict, and for [`WaitVerdict::Room`] the pods that must leave.
type Outlook = (WaitVerdict, Vec<Key>);

fn outlook(state: &State, room: Result<Room, WaitVerdict>) -> Outlook {
    match room {
        Ok(Room { nodes, mut departures }) => {
            departures.sort();
            (WaitVerdict::Room(names(state, &nodes)), departures)
        }
        Err(verdict) => (verdict, Vec::new()),
    }
}

pub(super) fn of_pod(state: &mut State, pod: &Arc<Pod>, now: Timestamp) -> Outlook {
    let room = room_for_pod(state, pod, now);
    outlook(state, room)
}

pub(super) fn of_gang(state: &mut State, group: &Group, refusal: &Refusal, now: Timestamp) -> Outlook {
    let room = room_for_gang(state, group, refusal, now);
    outlook(state, room)
}

fn room_for_pod(state: &mut State, pod: &Arc<Pod>, now: Timestamp) -> Result<Room, WaitVerdict> {
    let (mut cycle, all) = (Cycle::start(state, pod, now), state.cluster.nodes().clone());
    let refusal = Refusal::among(&cycle, state, all.clone());
    let of_pod = refusal.rejections.iter().find(|it| it.nodes.is_none());
    if of_pod.is_some_and(|it| !it.reason.may_end_by_departure()) {
        return Err(WaitVerdict::PodRefused);
    }
    if ends_by_itself(&cycle, state, &refusal) {
        return Err(WaitVerdict::Temporary);
    }
    let mut hopeful = all.select(|node| refusal.reasons_for(node).all(|it| it.may_end_by_departure()));
    let mut order: Vec<_> = hopeful.iter().collect();
    order.sort_by_key(|&node| state.cluster.node_name(node));
    let mut failure = FailedSearch::default();
    if let Some(room) = on_one_node(&cycle, state, &order, &mut failure) {
        return Ok(room);
    }
    if !state.nominations.is_empty() {
        // A nominated pod takes its room first, and leaves it in the end like any other.
        (cycle.respects_nominations, failure) = (false, FailedSearch::default());
        if let Some(mut room) = on_one_node(&cycle, state, &order, &mut failure) {
            let nominees =
                room.nodes.iter().flat_map(|node| state.nominations.on(state.cluster.node_name(node)));
            let ahead = nominees.filter(|it| state.keeps_out(it, pod));
            room.departures.extend(ahead.map(|it| it.pod.key.clone()));
            return Ok(room);
        }
    }
    hopeful.remove_all(&failure.too_small);
    let is_cut_off = refusal.reasons().any(|reason| reason.is_inconclusive);
    match if hopeful.is_empty() { Err(WaitVerdict::Never) } else { room_anywhere(&cycle, state, &hopeful) } {
        Err(WaitVerdict::Never) if failure.failed_among_others => Err(WaitVerdict::Temporary),
        Err(WaitVerdict::Never) if is_cut_off => Err(WaitVerdict::Unknown),
        other => other,
    }
}

/// Quotas, claims, spreading and affinity also count the pods of other nodes.
fn room_anywhere(cycle: &Cycle, state: &mut State, hopeful: &NodeSet) -> Result<Room, WaitVerdict> {
    let (group, now, mut trial) = (Group::Pod(cycle.pod.clone()), cycle.now, Trial::new(state));
    let mut removed = empty_cluster(&mut trial);
    if let Some(room) = anywhere(&mut trial, &group, &removed, now) {
        return Ok(room);
    }
    let emptied = Refusal::among(cycle, &mut trial, hopeful.clone());
    // It fits, and only a nominated pod is ahead of it.
    let is_only_outranked = hopeful.iter().any(|node| emptied.reasons_for(node).next().is_none());
    if is_only_outranked || ends_by_itself(cycle, &trial, &emptied) {
        return Err(WaitVerdict::Temporary);
    }
    if emptied.retry_hint().retry_on.contains(ClusterEvents::POD_ADDED) {
        let until = trial.steps() + MOST_STEPS;
        for at in 0..removed.len() {
            if trial.steps() > until {
                return Err(WaitVerdict::Unknown);
            }
            trial.add(removed[at].clone());
            if place(&mut trial, &group, now).is_some() {
                removed.remove(at);
                return anywhere(&mut trial, &group, &removed, now).ok_or(WaitVerdict::Unknown);
            }
            trial.undo_last();
        }
        // It may need one pod for each of its terms.
        if cycle.pod.spec.affinity.near.required.len() > 1 {
            return Err(WaitVerdict::Unknown);
        }
    }
    Err(if emptied.reasons().any(|it| it.is_inconclusive) {
        WaitVerdict::Unknown
    } else {
        WaitVerdict::Never
    })
}

/// Whether some node fails only rules that end by themselves.
fn ends_by_itself(cycle: &Cycle, state: &State, refusal: &Refusal) -> bool {
    let later = cycle.later_rejections(state, &refusal.rejections);
    let (mut passing, mut lasting) = (NodeSet::default(), NodeSet::default());
    for Rejection { reason, nodes } in refusal.rejections.iter().chain(&later) {
        let set = if reason.ends_by_itself() { &mut passing } else { &mut lasting };
        nodes.iter().for_each(|nodes| set.add_all(nodes));
    }
    passing.remove_all(&lasting);
    !passing.is_empty()
}

fn room_for_gang(
    state: &mut State,
    group: &Group,
    refusal: &Refusal,
    now: Timestamp,
) -> Result<Room, WaitVerdict> {
    if matches!(group, Group::Gang(gang) if !gang.is_complete()) {
        return Err(WaitVerdict::PodRefused);
    }
    let mut trial = Trial::new(state);
    let removed = empty_cluster(&mut trial);
    if let Some(room) = anywhere(&mut trial, group, &removed, now) {
        return Ok(room);
    }
    // A gang is placed member by member. That proves that there is no way only if the members are alike, no other pod
    // is needed beside them, and nothing else is about to change.
    let pods = group.pods();
    let is_plain = |pod: &Arc<Pod>| {
        (&pod.spec, &pod.annotations) == (&pods[0].spec, &pods[0].annotations)
            && pod.volumes.is_empty()
            && pod.spec.affinity.near.required.is_empty()
            && pod.spec.spread.iter().all(|rule| !rule.is_hard())
    };
    let is_settled = refusal.reasons().all(|it| !it.ends_by_itself() && !it.is_inconclusive);
    let is_proven = pods.iter().all(is_plain) && is_settled && trial.nominations.is_empty();
    Err(if is_proven { WaitVerdict::Never } else { WaitVerdict::Unknown })
}
