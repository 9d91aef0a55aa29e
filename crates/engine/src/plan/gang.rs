//! Placing a gang's members in one trial: its minimum fits, or no member gets a node.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    attempt::{Attempt, MOST_STEPS},
    domains::domains,
    gang_refusal::{Shortfall, gang_refusal},
    group::{PendingGang, size},
    placed::{Placed, Plan},
    refusal::Refusal,
};
use crate::{
    cluster::Placement,
    cycle::Cycle,
    framework::BindStep,
    nodes::NodeSet,
    state::{State, Trial},
};

/// One member may need another beside it, or be ruled out by a later one. This many passes settle most such cases.
const PASSES: usize = 3;

/// The most work that goes into other orders and domains after the first has failed.
const MOST_STEPS_FOR_RETRIES: usize = MOST_STEPS / 4;

/// Tries the hardest members first, then the reverse, and then each topology domain.
pub(super) fn place_gang<Q>(
    state: &mut State,
    gang: &PendingGang,
    attempt: &Attempt<Q>,
) -> Result<Result<Plan, Refusal>, Q> {
    let search = GangSearch { gang, attempt, started: state.steps() };
    let (order, nodes) = search.hardest_first(state)?;
    let mut best = search.try_order(state, &order, None)?;
    let is_enough = |placed: &Members| placed.iter().flatten().count() >= gang.missing();
    let mut untried = 0;
    if !is_enough(&best) && gang.is_complete() {
        let (pods, reversed) = (&gang.waiting, Vec::from_iter(order.iter().rev().copied()));
        let mut is_tied = false;
        if let Some(&left_out) = order.iter().find(|&&member| best[member].is_none()) {
            let mut alone = search.cycle(state, left_out).feasible(state);
            best.iter().flatten().for_each(|placed| alone.set(placed.node, false));
            is_tied = !alone.is_empty();
        }
        let domains = domains(pods, &nodes, is_tied, &state.cluster);
        // The small members first may work where not all are needed, or where all want the same few nodes.
        let retry_reversed = pods.iter().any(|pod| pod.spec != pods[0].spec).then_some((&reversed, None));
        let mut retries =
            retry_reversed.into_iter().chain(domains.iter().map(|domain| (&order, Some(domain))));
        let until = state.steps() + MOST_STEPS_FOR_RETRIES;
        while !is_enough(&best)
            && state.steps() < until
            && let Some((order, domain)) = retries.next()
        {
            let other = search.try_order(state, order, domain)?;
            if is_enough(&other)
                || (domain.is_some() && other.iter().flatten().count() > best.iter().flatten().count())
            {
                best = other;
            }
        }
        untried = retries.filter(|(_, domain)| domain.is_some()).count();
    }
    Ok(match is_enough(&best) {
        true => Ok(Plan { placements: best.into_iter().flatten().collect(), ..Plan::default() }),
        false => Err(search.refusal(state, &order, &best, untried)),
    })
}

/// Where each of the gang's waiting members goes, if it fits.
type Members = Vec<Option<Placed>>;

/// Members are named by their index in `gang.waiting`.
struct GangSearch<'a, Q> {
    gang: &'a PendingGang,
    attempt: &'a Attempt<'a, Q>,
    /// The count of steps when the search began.
    started: usize,
}

impl<'a, Q> GangSearch<'a, Q> {
    fn is_stopped(&self, state: &State) -> bool {
        state.steps() - self.started > MOST_STEPS
    }

    fn cycle(&self, state: &mut State, member: usize) -> Cycle<'a> {
        let answers = self.attempt.answers_for(member);
        Cycle { answers, ..Cycle::start(state, &self.gang.waiting[member], self.attempt.now) }
    }

    fn feasible(&self, state: &mut State, member: usize) -> Result<(Cycle<'a>, NodeSet), Q> {
        let cycle = self.cycle(state, member);
        let feasible = cycle.feasible(state);
        // Skips extenders until enough members exist.
        if self.gang.is_complete() {
            (self.attempt.ask)(member, &cycle, state, &feasible)?;
        }
        Ok((cycle, feasible))
    }

    /// Orders the members by how few nodes they fit on, and then by size. One that fits nowhere yet comes last. Also
    /// returns the nodes on which any member fits.
    fn hardest_first(&self, state: &mut State) -> Result<(Vec<usize>, NodeSet), Q> {
        let (mut order, mut nodes) = (Vec::new(), NodeSet::default());
        for (member, pod) in self.gang.waiting.iter().enumerate() {
            let feasible =
                if self.is_stopped(state) { NodeSet::default() } else { self.feasible(state, member)?.1 };
            order.push((feasible.is_empty(), feasible.len(), Reverse(size(pod)), member));
            nodes.add_all(&feasible);
        }
        order.sort_unstable();
        Ok((order.into_iter().map(|(.., member)| member).collect(), nodes))
    }

    /// Places the members in this order. Each goes to a node of `domain` if it fits on one.
    fn try_order(&self, state: &mut State, order: &[usize], domain: Option<&NodeSet>) -> Result<Members, Q> {
        let mut trial = Trial::new(state);
        let mut placed: Members = vec![None; order.len()];
        for _ in 0..PASSES {
            let mut has_changed = false;
            for &member in order {
                if placed[member].is_some() || self.is_stopped(&trial) {
                    continue;
                }
                let (cycle, feasible) = self.feasible(&mut trial, member)?;
                let within = domain.map(|domain| feasible.and(domain)).filter(|within| !within.is_empty());
                if let Some(best) = Placed::best(&cycle, &mut trial, &within.unwrap_or(feasible)) {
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
        Ok(placed)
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

    /// Every member's message: how many exist, how many fit, and what the first one left out lacks.
    fn refusal(
        &self,
        state: &mut State,
        order: &[usize],
        placed: &Members,
        untried_domains: usize,
    ) -> Refusal {
        let (is_stopped, fit) = (self.is_stopped(state), placed.iter().flatten().count());
        let state = &mut Trial::new(state);
        placed.iter().flatten().for_each(|member| state.add(member.placement()));
        let left_out = order.iter().find(|&&member| placed[member].is_none());
        let left_out = left_out.map(|&member| self.cycle(state, member));
        let shortfall = Shortfall { fit, left_out: left_out.as_ref(), is_stopped, untried_domains };
        gang_refusal(state, self.gang, shortfall, self.attempt.now)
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
