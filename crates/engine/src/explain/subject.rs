//! Trying out one pod, or the waiting members of a gang.

use std::sync::Arc;

use berth_model::{Pod, Text};
use jiff::Timestamp;

use crate::{
    cycle::Cycle,
    nodes::NodeSet,
    plan::{Attempt, Decision, Group, decide},
    state::State,
};

/// Where the group would go with nobody evicted: the nodes of a gang's members, or the first by name that takes a pod.
pub(super) fn place(state: &mut State, group: &Group, now: Timestamp) -> Option<NodeSet> {
    if let Group::Pod(pod) = group {
        let all = state.cluster.nodes().clone();
        let feasible = Cycle::start(state, pod, now).feasible_among(state, all);
        return feasible.iter().min_by_key(|&node| state.cluster.node_name(node)).map(NodeSet::from);
    }
    match decide(state, group, &Attempt { may_preempt: false, ..Attempt::without_extenders(now) }) {
        Ok(Decision::Place(plan)) => Some(plan.placements.iter().map(|placed| placed.node).collect()),
        Ok(Decision::Refuse(_)) => None,
    }
}

/// The group of `pod`, with `change` made to each of its pods.
pub(super) fn changed(state: &mut State, pod: &Arc<Pod>, is_gang: bool, change: impl Fn(&mut Pod)) -> Group {
    let mut group = if is_gang { Group::of(state, pod) } else { Group::Pod(pod.clone()) };
    let pods = match &mut group {
        Group::Pod(pod) => std::slice::from_mut(pod),
        Group::Gang(gang) => &mut gang.waiting,
    };
    for pod in pods {
        let mut new = Pod::clone(pod);
        change(&mut new);
        *pod = state.intern(new);
    }
    group
}

/// Names a few of the nodes, in order.
pub(super) fn names(state: &State, nodes: &NodeSet) -> Text {
    let mut names: Vec<_> = nodes.iter().map(|node| state.cluster.node_name(node)).collect();
    names.sort();
    berth_model::some_of(names, 4).into()
}
