//! Placing a gang's members in one trial: its minimum fits, or no member gets a node.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    arrange::{Entry, STEPS_FOR_BACKTRACKING, arrange},
    attempt::{Attempt, MOST_STEPS},
    domains::domains,
    gang_refusal::{Shortfall, gang_refusal, refusal_over_max},
    group::{PendingGang, size},
    members::Members,
    placed::{Placed, Plan},
    refusal::Refusal,
    topology::{Scope, scopes},
};
use crate::{
    cluster::Placement,
    cycle::{Cycle, over_max_anywhere},
    framework::BindStep,
    nodes::NodeSet,
    state::{State, Trial},
};

/// One member may need another beside it, or be ruled out by a later one. This many passes settle most such cases.
const PASSES: usize = 3;

/// The most work that goes into other orders and domains after the first has failed.
const MOST_STEPS_FOR_RETRIES: usize = MOST_STEPS / 4;

/// Tries the hardest members first, in each domain of the gang's topology. Then it tries the reverse order, and each
/// domain of the members' own affinity.
pub(super) fn place_gang<Q>(
    state: &mut State,
    gang: &PendingGang,
    attempt: &Attempt<Q>,
) -> Result<Result<Plan, Refusal>, Q> {
    let members =
        Members { answers: attempt.answers, ..Members::new(state, &gang.waiting, gang.need(), attempt.now) };
    if gang.is_complete()
        && let Some(plan) = as_nominated(state, &members)
    {
        return Ok(Ok(plan));
    }
    let search = GangSearch { gang, members: &members, attempt, started: state.steps() };
    let (order, nodes) = search.hardest_first(state)?;
    let scopes = if gang.is_complete() { scopes(state, &members, &order) } else { vec![Scope::default()] };
    let mut best = search.try_order(state, &order, &scopes[0], None)?;
    let mut untried = 0;
    if !members.is_enough(&best) && gang.is_complete() {
        let (pods, reversed) = (&gang.waiting, Vec::from_iter(order.iter().rev().copied()));
        let mut is_tied = false;
        if let Some(&left_out) = order.iter().find(|&&member| best[member].is_none()) {
            let mut alone = members.cycle(state, left_out).feasible(state);
            best.iter().flatten().for_each(|placed| alone.set(placed.node, false));
            is_tied = !alone.is_empty();
        }
        let (domains, anywhere) = (domains(state, pods, &nodes, is_tied), Scope::default());
        // The small members first may work where not all are needed, or where all want the same few nodes.
        let retry_reversed =
            pods.iter().any(|pod| pod.spec != pods[0].spec).then_some((&reversed, &scopes[0], None));
        // The scopes have every domain that could hold members that are all alike and have no affinity.
        let is_covered =
            members.are_all_alike() && pods.iter().all(|pod| pod.spec.affinity.near.required.is_empty());
        let is_covered = is_covered && members.topologies.iter().any(|it| it.required.is_some());
        let mut retries = (retry_reversed.into_iter())
            .chain(scopes[1..].iter().map(|scope| (&order, scope, None)))
            .chain(domains.iter().filter(|_| !is_covered).map(|domain| (&order, &anywhere, Some(domain))));
        let until = state.steps() + MOST_STEPS_FOR_RETRIES;
        while !members.is_enough(&best)
            && state.steps() < until
            && let Some((tried, scope, domain)) = retries.next()
        {
            let other = search.try_order(state, tried, scope, domain)?;
            let is_nearer = *tried == order && other.iter().flatten().count() > best.iter().flatten().count();
            if members.is_enough(&other) || is_nearer {
                best = other;
            }
        }
        untried = retries.filter(|(tried, ..)| **tried == order).count();
    }
    Ok(match members.is_enough(&best) && gang.is_complete() {
        true => Ok(Plan { placements: best.into_iter().flatten().collect(), ..Plan::default() }),
        false => Err(search.refusal(state, &order, &best, untried)),
    })
}

/// Places a gang on the nodes that were cleared for it. The search for victims may have found an arrangement that
/// the search here would miss.
fn as_nominated(state: &mut State, members: &Members) -> Option<Plan> {
    if !members.have_plan(state) || members.need_an_extender(state) {
        return None;
    }
    let mut entries = Entry::of_members(state, members);
    entries.sort_by_key(|entry| entry.preferred.is_none());
    let (scope, open) =
        (Scope::of(entries.iter().filter_map(|it| it.preferred).collect()), Vec::from_iter(0..entries.len()));
    let steps = if members.is_small() { STEPS_FOR_BACKTRACKING } else { 0 };
    let is_arranged = arrange(&mut Trial::new(state), (members, &scope), &mut entries, &open, steps);
    entries.sort_by_key(|entry| entry.member);
    is_arranged.then(|| Plan {
        placements: entries.into_iter().filter_map(|it| it.placed).collect(),
        ..Plan::default()
    })
}

/// Where each of the gang's waiting members goes, if it fits.
type Places = Vec<Option<Placed>>;

/// Members are named by their index in `gang.waiting`.
struct GangSearch<'a, Q> {
    gang: &'a PendingGang,
    members: &'a Members<'a>,
    attempt: &'a Attempt<'a, Q>,
    /// The count of steps when the search began.
    started: usize,
}

impl<'a, Q> GangSearch<'a, Q> {
    fn is_stopped(&self, state: &State) -> bool {
        state.steps() - self.started > MOST_STEPS
    }

    fn feasible(&self, state: &mut State, member: usize, scope: &Scope) -> Result<(Cycle<'a>, NodeSet), Q> {
        let nodes = scope.nodes_for(&state.cluster, &self.members.topologies[member]);
        let cycle = self.members.cycle(state, member);
        let feasible = cycle.feasible_within(state, &nodes);
        // Skips extenders until enough members exist.
        if self.gang.is_complete() {
            (self.attempt.ask)(member, &cycle, state, &feasible)?;
        }
        Ok((cycle, feasible))
    }

    /// Orders the members that roles need first, and then by how few nodes they fit on and by size. One that fits
    /// nowhere yet comes last. Also returns the nodes on which any member fits.
    fn hardest_first(&self, state: &mut State) -> Result<(Vec<usize>, NodeSet), Q> {
        let (mut order, mut nodes) = (Vec::new(), NodeSet::default());
        for (member, pod) in self.gang.waiting.iter().enumerate() {
            let feasible = match self.is_stopped(state) {
                true => NodeSet::default(),
                false => self.feasible(state, member, &Scope::default())?.1,
            };
            let is_optional = !self.members.is_mandatory(member);
            order.push((is_optional, feasible.is_empty(), feasible.len(), Reverse(size(pod)), member));
            nodes.add_all(&feasible);
        }
        order.sort_unstable();
        Ok((order.into_iter().map(|(.., member)| member).collect(), nodes))
    }

    /// Places the members in this order, within `scope`. Each goes to a node of `domain` if it fits on one.
    fn try_order(
        &self,
        state: &mut State,
        order: &[usize],
        scope: &Scope,
        domain: Option<&NodeSet>,
    ) -> Result<Places, Q> {
        let mut trial = Trial::new(state);
        let mut placed: Places = vec![None; order.len()];
        for _ in 0..PASSES {
            let mut has_changed = false;
            for &member in order {
                if placed[member].is_some() || self.is_stopped(&trial) {
                    continue;
                }
                let (cycle, feasible) = self.feasible(&mut trial, member, scope)?;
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
                && !self.members.cycle(trial, member).fits_where_booked(trial, *node)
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
        placed: &Places,
        untried_domains: usize,
    ) -> Refusal {
        let (is_stopped, fit) = (self.is_stopped(state), placed.iter().flatten().count());
        let over_max = over_max_anywhere(state, &self.members.fewest(), "gang", self.attempt.now);
        if let Some(reason) = over_max.filter(|_| self.gang.is_complete()) {
            return refusal_over_max(state, self.gang, reason);
        }
        let state = &mut Trial::new(state);
        placed.iter().flatten().for_each(|member| state.add(member.placement()));
        let left_out = order.iter().find(|&&member| placed[member].is_none());
        let left_out = left_out.map(|&member| self.members.cycle(state, member));
        let domain = placed.iter().zip(&self.members.topologies).find_map(|(placed, topology)| {
            let label = topology.required.as_ref()?;
            Some(format!("{label}={}", state.cluster.node(placed.as_ref()?.node)?.labels.get(label)?))
        });
        let shortfall = Shortfall { fit, domain, left_out: left_out.as_ref(), is_stopped, untried_domains };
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
