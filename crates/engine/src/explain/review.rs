//! Judging a Binding that another scheduler made.

use berth_model::{Key, Object, Pod, Text};
use jiff::Timestamp;

use crate::{
    cycle::Cycle,
    plan::{Decision, Group, Refusal, decide_without_extenders},
    state::State,
};

#[derive(Debug)]
pub struct Review {
    pub pod: Key,
    pub scheduler: Text,
    pub node: Text,
    /// `None` if we would have left the pod waiting.
    pub our_choice: Option<Text>,
    /// Why we would not have allowed that node, or those cards.
    pub breaches: Vec<String>,
}

/// Applies a pod. If it is newly bound to a node in our pool, judges that by the cluster as it was just before.
pub(crate) fn apply_and_review(state: &mut State, pod: Box<Pod>, now: Timestamp) -> Option<Review> {
    let cluster = &state.cluster;
    let unbound = cluster.pod(&pod.key).filter(|old| old.uid == pod.uid && old.node.is_none()).cloned();
    let is_candidate = |&node: &_| cluster.nodes().contains(node) && !cluster.outside_pool.contains(node);
    let node = pod.node.as_ref().and_then(|name| cluster.node_id(name)).filter(is_candidate);
    let Some((unbound, node)) = unbound.zip(node) else {
        state.apply(Object::Pod(pod), now);
        return None;
    };

    // A member that its gang's plan leaves out is decided alone.
    let groups = [Group::of(state, &unbound), Group::Pod(unbound.clone())];
    let our_choice = groups.iter().find_map(|group| match decide_without_extenders(state, group, now) {
        Decision::Place(plan) => plan.placement_of(&unbound.key).map(|placed| Some(placed.node_name.clone())),
        Decision::Refuse(_) => Some(None),
    });
    let refusal = Refusal::among(&Cycle::start(state, &unbound, now), state, node.into());
    // A wait breaks no rule: the lock on the node is probably this pod's own.
    let mut breaches = Vec::from_iter(refusal.reasons().any(|it| !it.is_wait).then(|| refusal.causes()));

    // The filters cannot judge the cards, which are known only from the bound pod.
    let known = state.reconcile(node, now).problems;
    state.apply(Object::Pod(pod), now);
    let caused = state.reconcile(node, now).problems.into_iter().filter(|problem| !known.contains(problem));
    breaches.extend(caused.map(|problem| problem.text));

    let (pod, scheduler, node) =
        (unbound.key.clone(), unbound.scheduler.clone(), state.cluster.node_name(node).clone());
    Some(Review { pod, scheduler, node, our_choice: our_choice.flatten(), breaches })
}
