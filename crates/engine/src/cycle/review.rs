//! Judging a placement that another scheduler made.

use berth_model::{Key, Object, Pod, Text};
use jiff::Timestamp;

use super::{Case, Decision, Planner};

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

impl Planner {
    /// Applies a pod. If that shows it newly bound to one of our candidates, judges the choice by the cluster as
    /// it was just before.
    pub(crate) fn apply_and_review(&mut self, pod: Box<Pod>, now: Timestamp) -> Option<Review> {
        let cluster = self.cluster();
        let unbound = cluster.pod(&pod.key).filter(|old| old.uid == pod.uid && old.node.is_none()).cloned();
        let is_candidate = |&node: &_| cluster.nodes().contains(node) && !cluster.outside_pool.contains(node);
        let node = pod.node.as_ref().and_then(|name| cluster.node_id(name)).filter(is_candidate);
        let Some((unbound, node)) = unbound.zip(node) else {
            self.apply(Object::Pod(pod), now);
            return None;
        };

        let our_choice = match self.decide(&unbound, now) {
            Decision::Place { node, .. } => Some(self.cluster().node_name(node).clone()),
            Decision::Refuse(_) => None,
        };
        let case = Case::open(&mut self.state, &self.profiles, &unbound, now);
        let refusal = case.refusal(&mut self.state, [node].into_iter().collect());
        // A delay breaks no rule: the lock on the node is likely this very pod's.
        let mut breaches = Vec::from_iter(refusal.reasons().any(|it| !it.is_wait).then(|| refusal.causes()));

        // The filters cannot judge the cards, which are known only from the bound pod.
        let known = self.chores(node, now).problems;
        self.apply(Object::Pod(pod), now);
        let caused = self.chores(node, now).problems.into_iter().filter(|problem| !known.contains(problem));
        breaches.extend(caused.map(|problem| problem.text));

        let (pod, scheduler) = (unbound.key.clone(), unbound.scheduler.clone());
        Some(Review { pod, scheduler, node: self.cluster().node_name(node).clone(), our_choice, breaches })
    }
}
