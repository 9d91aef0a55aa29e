//! Finding the least harmful pods to evict so that a pod fits.

use std::{cmp::Reverse, sync::Arc};

use berth_model::{Pod, Text};
use jiff::{SignedDuration, Timestamp};

use super::{Case, Refusal};
use crate::{
    Assignment, Changes, NodeId, Placement, Preempts,
    state::{Hindrance, State, Trial},
};

/// As upstream: the search ends once it has this many candidates, or a tenth of the nodes if that is more.
const ENOUGH_CANDIDATES: usize = 100;
/// How many sets of victims are compared on one node for a pod that needs a particular card cleared.
const ALTERNATIVES: usize = 16;
/// Filtering this many nodes counts for as much work as lifting one pod.
const NODES_PER_LIFTED_POD: usize = 100;
/// A pod that is still there this long after its grace period is not expected to go.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug)]
pub enum Preemption {
    /// The pod's own `preemptionPolicy` forbids it.
    Forbidden,
    Useless(Hindrance),
    Possible(Plan),
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub node: Text,
    /// Empty if it is enough to wait for pods that are terminating already.
    pub victims: Vec<Arc<Pod>>,
    /// What the pod would get there.
    pub(crate) assignment: Assignment,
    pub(crate) mode: Preempts,
    /// When one of the terminating pods there will count as stuck.
    pub(super) expires: Option<Timestamp>,
}

/// Upstream's order of what matters. Less is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Harm {
    broken_budgets: usize,
    /// Evicting one stops its whole job.
    gang_members: usize,
    top_priority: Option<i32>,
    priority_sum: i64,
    victims: usize,
    /// Of the oldest victim with the top priority: the later, the less work is lost.
    start: Reverse<Timestamp>,
}

struct Candidate {
    node: NodeId,
    harm: Harm,
    /// The victims, and the terminating pods whose room is needed.
    leavers: Vec<Arc<Pod>>,
    assignment: Assignment,
}

impl Candidate {
    fn victims(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.leavers.iter().filter(|pod| pod.deletion.is_none())
    }
}

pub(super) fn stuck_at(pod: &Pod) -> Option<Timestamp> {
    pod.deletion?.checked_add(STUCK_AFTER).ok()
}

/// A pod that may go, and whether its going would break a disruption budget.
type Expendable = (Placement, bool);

impl Case<'_> {
    /// `None` where preemption does not come into question.
    pub(super) fn preemption(self, state: &mut State, refusal: &Refusal) -> Option<Preemption> {
        state.cluster.lowest_priority().filter(|&lowest| lowest < self.pod.spec.priority)?;
        let stages = self.stages(state);
        let custody = &stages.attempt.custody;
        // An outside filter cannot be asked about a cluster that does not exist yet.
        let (mode, packed) = (custody.preempts.filter(|_| !custody.filtered_outside)?, custody.packed);
        let mut nodes: Vec<_> = refusal.preemptable_nodes(state.cluster.nodes()).iter().collect();
        if nodes.is_empty() {
            return None;
        }
        if self.pod.spec.never_preempts {
            return Some(Preemption::Forbidden);
        }
        let nominated = state.nominations.get(&self.pod.key).and_then(|it| state.cluster.node_id(&it.node));
        // A replica may have failed only for the room that is kept for this one.
        if let Some(hindrance) =
            state.futility.shared_with(self.pod, self.now).filter(|_| nominated.is_none())
        {
            return Some(Preemption::Useless(hindrance));
        }
        let lottery = stages.lottery();
        nodes.sort_by_key(|node| (Some(*node) != nominated, lottery.ticket(*node)));

        let enough = ENOUGH_CANDIDATES.max(nodes.len() / 10);
        let (mut found, mut best, mut hindrance) = (0, None::<Candidate>, Hindrance::default());
        let mut cycles_in_vain = 0;
        for &node in &nodes {
            let Some(candidate) = self.clear(state, node, packed, &mut hindrance) else { continue };
            let best = match &mut best {
                Some(best) if best.harm <= candidate.harm => best,
                _ if !self.would_be_taken(state, &candidate) => {
                    cycles_in_vain += 1;
                    continue;
                }
                best => best.insert(candidate),
            };
            found += 1;
            if best.harm.victims == 0
                || (found >= enough && best.harm.broken_budgets + best.harm.gang_members == 0)
            {
                break;
            }
        }
        let cluster = &state.cluster;
        let Some(best) = best else {
            let lesser =
                || nodes.iter().flat_map(|&node| cluster.pods_on(node)).filter(|pod| self.outranks(pod));
            hindrance.cured_by |= refusal.cured_by();
            // A pod whose Binding is on its way can be evicted once it has landed.
            if lesser().any(|pod| pod.node.is_none()) {
                hindrance.cured_by |= Changes::POD_STATUS;
            }
            let effort = lesser().count() + cycles_in_vain * cluster.nodes().len() / NODES_PER_LIFTED_POD;
            state.futility.record(self.pod, &hindrance, effort, self.now);
            return Some(Preemption::Useless(hindrance));
        };
        let victims = best.victims().cloned().collect();
        let Candidate { node, assignment, .. } = best;
        let expires =
            cluster.pods_on(node).iter().filter_map(|pod| stuck_at(pod)).filter(|&at| self.now < at).min();
        let node = cluster.node_name(node).clone();
        Some(Preemption::Possible(Plan { node, victims, assignment, mode, expires }))
    }

    /// A filter may excuse on a node alone what it refuses once there are others, so a candidate must also pass
    /// the cycle that will follow the evictions. That is too dear to run for every node.
    fn would_be_taken(self, state: &mut State, candidate: &Candidate) -> bool {
        let (all, mut trial) = (state.cluster.nodes().clone(), Trial::new(state));
        candidate.leavers.iter().for_each(|pod| trial.remove(&pod.key));
        self.feasible_among(&mut trial, all).contains(candidate.node)
    }

    fn outranks(self, pod: &Pod) -> bool {
        pod.spec.priority < self.pod.spec.priority
    }

    /// The pods that may go, in the order in which they are spared: those under a budget, members of gangs,
    /// then the important.
    fn expendable(self, state: &State, node: NodeId) -> Vec<Expendable> {
        let is_stuck = |pod: &Pod| stuck_at(pod).is_some_and(|at| at <= self.now);
        let pods = state.cluster.pods_on(node).iter().filter(|pod| self.outranks(pod) && !is_stuck(pod));
        let mut pods: Vec<_> = pods
            .filter_map(|pod| state.cluster.placement(&pod.key))
            .filter(|it| it.sent().is_none())
            .collect();
        pods.sort_by_key(|Placement { pod, .. }| {
            (
                pod.deletion.is_some(),
                Reverse(pod.spec.priority),
                pod.started.unwrap_or(self.now),
                pod.node.is_none(),
                &pod.key,
            )
        });

        let mut protected = vec![false; pods.len()];
        let living: Vec<_> =
            pods.iter().map(|it| &*it.pod).take_while(|pod| pod.deletion.is_none()).collect();
        state.plugins.iter().for_each(|named| named.plugin.protect(&living, &mut protected));
        let mut pods: Vec<_> = pods.into_iter().cloned().zip(protected).collect();
        let is_member = |pod: &Pod| pod.deletion.is_none() && state.cluster.gang_of(&pod.key).is_some();
        pods.sort_by_key(|(placement, protected)| (!protected, !is_member(&placement.pod)));
        pods
    }

    /// The best way to make room on one node, if there is any.
    fn clear(
        self,
        state: &mut State,
        node: NodeId,
        packed: bool,
        hindrance: &mut Hindrance,
    ) -> Option<Candidate> {
        let mut order = self.expendable(state, node);
        if order.is_empty() {
            return None;
        }
        let mut trial = Trial::new(state);
        order.iter().for_each(|(placement, _)| trial.remove(&placement.pod.key));
        let emptied = self.refusal(&mut trial, [node].into_iter().collect());
        if !emptied.rejections.is_empty() {
            hindrance.cured_by |= emptied.cured_by();
            hindrance.expires = hindrance.expires.into_iter().chain(emptied.expires()).min();
            return None;
        }
        let mut best = self.spare(&mut trial, node, &order);
        // Sparing pods in turn clears whichever card comes last, and another may cost less. Sparing one of the
        // last victims first rules their card out, so each round tries a new one.
        let mut last = best.victims().next().cloned();
        for round in (0..ALTERNATIVES).take_while(|_| packed) {
            let position = last.and_then(|last| order.iter().position(|(it, _)| it.pod.key == last.key));
            let Some(position) = position.filter(|&position| position >= round) else { break };
            order[round..=position].rotate_right(1);
            let other = self.spare(&mut trial, node, &order);
            last = other.victims().next().cloned();
            if other.harm < best.harm {
                best = other;
            }
        }
        Some(best)
    }

    /// Puts the pods back in order for as long as ours still fits. The rest are victims.
    fn spare(self, state: &mut State, node: NodeId, order: &[Expendable]) -> Candidate {
        let mut trial = Trial::new(state);
        let (mut leavers, mut broken_budgets) = (Vec::new(), 0);
        for (placement, protected) in order {
            trial.add(placement.clone());
            if !self.fits(&mut trial, node) {
                trial.undo_last();
                broken_budgets += usize::from(*protected);
                leavers.push(placement.pod.clone());
            }
        }
        let victims: Vec<_> = leavers.iter().filter(|pod| pod.deletion.is_none()).collect();
        let top_priority = victims.iter().map(|pod| pod.spec.priority).max();
        let starts = victims
            .iter()
            .filter(|pod| Some(pod.spec.priority) == top_priority)
            .map(|pod| pod.started.unwrap_or(self.now));
        let harm = Harm {
            broken_budgets,
            gang_members: victims.iter().filter(|pod| trial.cluster.gang_of(&pod.key).is_some()).count(),
            top_priority,
            // Shifted, so that one more victim is worse even if its priority is negative.
            priority_sum: victims.iter().map(|pod| i64::from(pod.spec.priority) + (1 << 31)).sum(),
            victims: victims.len(),
            start: Reverse(starts.min().unwrap_or(self.now)),
        };
        Candidate { node, harm, leavers, assignment: self.assign_beside_nominees(&mut trial, node) }
    }
}
