//! Placing a gang's members in one trial: its minimum fits, or no member gets a node.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::{
    group::{PendingGang, size},
    placed::{Placed, Plan},
    refusal::Refusal,
};
use crate::{
    cluster::Placement,
    cycle::{Answer, Cycle},
    framework::{BindStep, ClusterEvents, Reason, Rejection},
    nodes::NodeSet,
    state::{State, Trial},
};

/// One member may need another beside it, or be ruled out by a later one. This many passes settle most such cases.
const PASSES: usize = 3;

/// A member's reason may expire at once and yet recur in every trial. This keeps that from becoming a busy loop.
const SHORTEST_REFUSAL: SignedDuration = SignedDuration::from_secs(1);

/// Up to this size, each new member has the others' messages rewritten at once. In a larger gang that would take a
/// write for every pair of members.
const LARGEST_EXACT_COUNT: usize = 16;

/// Gets a pod's index in its group, and the nodes on which it fits. Fails with the question that an extender has.
pub(crate) type Ask<'a, Q> = &'a dyn Fn(usize, &Cycle, &State, &NodeSet) -> Result<(), Q>;

/// Members are named by their index in `gang.waiting`.
pub(super) struct GangSearch<'a, Q> {
    gang: &'a PendingGang,
    answers: &'a [&'a [Answer]],
    ask: Ask<'a, Q>,
    now: Timestamp,
}

impl<'a, Q> GangSearch<'a, Q> {
    pub(super) fn new(
        gang: &'a PendingGang,
        answers: &'a [&'a [Answer]],
        ask: Ask<'a, Q>,
        now: Timestamp,
    ) -> Self {
        // Skips extenders until enough members exist.
        match gang.is_complete() {
            true => Self { gang, answers, ask, now },
            false => Self { gang, answers: &[], ask: &|_, _, _, _| Ok(()), now },
        }
    }

    pub(super) fn place(&self, state: &mut State) -> Result<Result<Plan, Refusal>, Q> {
        let mut order = self.hardest_first(state)?;
        let (first, pods) = (self.try_order(state, &order)?, &self.gang.waiting);
        if first.is_ok() || !self.gang.is_complete() || pods.iter().all(|pod| pod.spec == pods[0].spec) {
            return Ok(first);
        }
        // The small members first may work where not all are needed, or where all want the same few nodes.
        order.reverse();
        Ok(self.try_order(state, &order)?.or(first))
    }

    fn cycle(&self, state: &mut State, member: usize) -> Cycle<'a> {
        let answers = self.answers.get(member).copied().unwrap_or_default();
        Cycle { answers, ..Cycle::start(state, &self.gang.waiting[member], self.now) }
    }

    fn feasible(&self, state: &mut State, member: usize) -> Result<(Cycle<'a>, NodeSet), Q> {
        let cycle = self.cycle(state, member);
        let feasible = cycle.feasible(state);
        (self.ask)(member, &cycle, state, &feasible)?;
        Ok((cycle, feasible))
    }

    /// Orders the members by how few nodes they fit on, and then by size. One that fits nowhere yet comes last.
    fn hardest_first(&self, state: &mut State) -> Result<Vec<usize>, Q> {
        let mut order = Vec::new();
        for (member, pod) in self.gang.waiting.iter().enumerate() {
            let choices = self.feasible(state, member)?.1.len();
            order.push((choices == 0, choices, Reverse(size(pod)), member));
        }
        order.sort_unstable();
        Ok(order.into_iter().map(|(.., member)| member).collect())
    }

    fn try_order(&self, state: &mut State, order: &[usize]) -> Result<Result<Plan, Refusal>, Q> {
        let mut trial = Trial::new(state);
        let mut placed: Vec<Option<Placed>> = vec![None; order.len()];
        for _ in 0..PASSES {
            let mut has_changed = false;
            for &member in order {
                if placed[member].is_some() {
                    continue;
                }
                let (cycle, feasible) = self.feasible(&mut trial, member)?;
                if let Some(best) = Placed::best(&cycle, &mut trial, &feasible) {
                    trial.add(best.placement());
                    (placed[member], has_changed) = (Some(best), true);
                }
            }
            if !has_changed {
                break;
            }
            // Removing one member can invalidate another that needed it.
            while self.remove_unfit(&mut trial, order, &mut placed) {}
        }
        let left_out = order.iter().copied().find(|&member| placed[member].is_none());
        let placements: Vec<_> = placed.into_iter().flatten().collect();
        Ok(match placements.len() >= self.gang.missing() {
            true => Ok(Plan { placements, ..Plan::default() }),
            false => Err(self.refusal(&mut trial, placements.len(), left_out)),
        })
    }

    /// Removes the members that fail the filters beside all the others, since each is rechecked that way before its
    /// Binding. Returns whether it removed any.
    fn remove_unfit(&self, trial: &mut Trial, order: &[usize], placed: &mut [Option<Placed>]) -> bool {
        let mut has_changed = false;
        for &member in order {
            if let Some(Placed { pod, node, .. }) = &placed[member]
                && !self.cycle(trial, member).fits_where_booked(trial, *node)
            {
                trial.remove(&pod.key);
                (placed[member], has_changed) = (None, true);
            }
        }
        has_changed
    }

    /// Every member's message: how many exist, how many `fit`, and what the first one `left_out` lacks.
    fn refusal(&self, state: &mut State, fit: usize, left_out: Option<usize>) -> Refusal {
        let PendingGang { name, minimum, waiting, booked } = self.gang;
        let (exist, fit, all) =
            (waiting.len() + booked.len(), fit + booked.len(), state.cluster.nodes().clone());
        let trouble = if exist < *minimum { "waits for more members" } else { "does not fit as a whole" };
        let mut sentences = vec![format!("The gang needs {minimum} members; {exist} exist and {fit} fit")];
        let mut reason = Reason::new(format!("gang {name} {trouble}"))
            .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT)
            .unpreemptable();
        reason.is_wait = exist < *minimum;
        reason.fingerprint = exist.min(LARGEST_EXACT_COUNT).to_string();
        if let Some(obstacle) = self.gang.obstacle(state) {
            sentences.push(obstacle);
            reason.fingerprint += " blocked";
        }
        if let Some(member) = left_out {
            let (pod, refusal) =
                (&waiting[member], Refusal::among(&self.cycle(state, member), state, all.clone()));
            let beside = if fit > 0 { " beside those" } else { "" };
            sentences.push(format!("For {}{beside}: {}", pod.key.name, refusal.causes()));
            if state.cluster.has_lower_priority_than(pod) {
                sentences.push("Gangs do not preempt".into());
            }
            reason.fingerprint += &refusal.fingerprint();
            reason.is_wait |= refusal.is_wait();
            reason.retry_on |= refusal.retry_hint().retry_on;
            reason.expires = refusal.retry_hint().expires.map(|at| at.max(self.now + SHORTEST_REFUSAL));
        }
        let rejections = vec![Rejection { reason: reason.detail(sentences.join(". ")), nodes: None }];
        Refusal { considered: all.len(), rejections, preemption: None }
    }
}

/// What a booked pod needs next. A gang's members skip the steps that wait for the gang until its minimum is ready for
/// them, so that one volume which cannot be provisioned leaves no member bound.
pub(crate) fn pre_bind(state: &State, booked: &Placement, now: Timestamp) -> BindStep {
    let step = |it: &Placement, gang_is_ready| {
        Cycle::unprepared(state, &it.pod, now).pre_bind(state, it.node, gang_is_ready)
    };
    if let Some(gang) = PendingGang::of(state, &booked.pod) {
        let own = step(booked, false);
        if own != BindStep::Ready {
            return own;
        }
        let ready = gang.booked.iter().filter(|member| step(member, false) == BindStep::Ready);
        if ready.take(gang.minimum).count() < gang.minimum {
            return BindStep::Wait {
                why: format!("other members of gang {} to be ready", gang.name),
                until: None,
            };
        }
    }
    step(booked, true)
}
