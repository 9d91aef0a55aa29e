//! What the teams' guarantees mean for a search: whom its newcomers may evict beyond their priority, and whom never.

use std::{cell::OnceCell, slice, sync::Arc};

use berth_model::{Key, Pod};
use rustc_hash::FxHashSet;

use crate::{
    nodes::NodeSet,
    plan::{members::Members, placed::Plan},
    state::{State, Trial},
    teams::{Charge, Losses, TeamId},
};

/// The priority of `system-cluster-critical`.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;
/// Glancing at this many pods counts as one step of work.
pub(super) const PODS_PER_STEP: usize = 50;

/// The newcomers' team.
pub(super) struct Claimant {
    pub(super) team: TeamId,
    /// The nodes on which a guarantee would cover the newcomers, and whose guarantee. `None` stands for all nodes.
    covers: Vec<(Option<NodeSet>, TeamId)>,
    /// What each kind of waiting pod would hold, in the teams that have a guarantee.
    waiting: OnceCell<Vec<(TeamId, Vec<Charge>)>>,
}

/// How a placed pod stands to the newcomers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// Only its priority counts: it is of their own team, or no guarantee bears on it.
    ByPriority,
    /// Its team's guarantee covers it.
    Covered,
    /// It borrows what the newcomers' team was promised.
    Borrower,
}

impl Claimant {
    /// `None` if there are no teams.
    pub(super) fn of(state: &State, members: &Members) -> Option<Self> {
        let teams = state.teams()?;
        let covers =
            teams.covers(&members.fewest()).into_iter().map(|(it, cover)| (it.nodes.cloned(), cover));
        Some(Self {
            team: teams.team_of(members.pods.first()?),
            covers: covers.collect(),
            waiting: OnceCell::new(),
        })
    }

    pub(super) fn may_reclaim(&self) -> bool {
        !self.covers.is_empty()
    }

    /// A `known` victim was uncovered when it was chosen. Its team has counted it as gone since.
    pub(super) fn standing(&self, state: &State, pod: &Pod, known: bool) -> Standing {
        let (Some(teams), Some(placement)) = (state.teams(), state.cluster.placement(&pod.key)) else {
            return Standing::ByPriority;
        };
        let Some((team, _)) = teams.charge_of(&pod.key).filter(|&(team, _)| team != self.team) else {
            return Standing::ByPriority;
        };
        if !known && teams.is_covered(&pod.key, self.team, &Losses::default()) {
            return Standing::Covered;
        }
        let borrows = self.covers.iter().any(|(nodes, cover)| {
            nodes.as_ref().is_none_or(|nodes| nodes.contains(placement.node))
                && !teams.is_within(team, *cover)
                && teams.holds_what_is_guaranteed(&pod.key, *cover)
        });
        if borrows && state.cluster.serves(pod) && pod.spec.priority < SYSTEM_CRITICAL {
            Standing::Borrower
        } else {
            Standing::ByPriority
        }
    }

    /// Judges victims in this order, each with the uncovered ones before it gone. Returns whether each is covered then.
    /// An item has several pods if they can only go together.
    pub(super) fn covered_in_turn(&self, state: &State, victims: &[Vec<&Key>]) -> Vec<bool> {
        let (teams, mut losses) = (state.teams(), Losses::default());
        let is_covered = |pods: &Vec<&Key>| {
            let Some(teams) = &teams else { return false };
            let is_covered = pods.iter().any(|pod| teams.is_covered(pod, self.team, &losses));
            pods.iter().filter(|_| !is_covered).for_each(|pod| teams.add_loss(pod, &mut losses));
            is_covered
        };
        victims.iter().map(is_covered).collect()
    }

    /// Whether uncovered newcomers would lose the room again at once: to a victim's team, which falls below its
    /// guarantee, or to a covered pod of another team, if they displace their own team's covered pods. Evictions could
    /// then go round for ever.
    pub(super) fn would_be_taken_back<'a>(
        &self,
        state: &State,
        victims: impl Iterator<Item = &'a Key>,
    ) -> bool {
        let (Some(teams), mut losses) = (state.teams(), Losses::default()) else { return false };
        let mut displaces_covered = false;
        for pod in victims {
            teams.add_loss(pod, &mut losses);
            displaces_covered |= teams.charge_of(pod).is_some_and(|(team, _)| team == self.team)
                && teams.is_covered(pod, TeamId::ROOT, &Losses::default());
        }
        let waiting = || {
            state.count_steps(state.cluster.pods().len() / PODS_PER_STEP);
            let (mut seen, mut waiting) = (FxHashSet::default(), Vec::new());
            for pod in state
                .cluster
                .pods()
                .filter(|pod| pod.needs_node() && !pod.spec.never_preempts && state.cluster.serves(pod))
            {
                let team = teams.team_of(pod);
                if teams.account(team).has_guarantee
                    && state.cluster.placement(&pod.key).is_none()
                    && seen.insert((team, Arc::as_ptr(&pod.spec)))
                {
                    state.count_steps(1);
                    waiting
                        .extend(teams.choices(slice::from_ref(pod)).into_iter().map(|it| (team, it.charges)));
                }
            }
            waiting
        };
        let is_covered = |(team, charges): &(TeamId, Vec<Charge>)| {
            teams.is_covered_after(*team, charges, self.team, &losses)
        };
        let may_reclaim = |(team, charges): &(TeamId, Vec<Charge>)| {
            *team != self.team && teams.would_cover(*team, &[], charges).is_some()
        };
        let waiting = || self.waiting.get_or_init(waiting).iter();
        let is_retaken = || teams.covers_a_replacement(self.team, &losses) || waiting().any(is_covered);
        !self.may_reclaim()
            && ((teams.takes_below_guarantee(self.team, &losses) && is_retaken())
                || (displaces_covered && waiting().any(may_reclaim)))
    }

    /// Whether a guarantee covers the plan's pods against these borrowers, with the very cards that they get. If it did
    /// not, a borrower's replacement could evict them in turn.
    pub(super) fn confirms(&self, state: &mut State, plan: &Plan, borrowers: &[Arc<Pod>]) -> bool {
        let mut trial = Trial::new(state);
        plan.evictions.iter().chain(&plan.awaits).for_each(|pod| trial.remove(&pod.key));
        let mark = trial.len();
        plan.placements.iter().for_each(|placed| trial.add(placed.placement()));
        let pods: Vec<_> = plan.placements.iter().map(|placed| placed.pod.clone()).collect();
        let charge = |pod: &Arc<Pod>| Some(trial.teams()?.charge_of(&pod.key)?.1.clone());
        let charges: Vec<_> = pods.iter().filter_map(charge).collect();
        trial.undo_to(mark);
        trial.teams().is_some_and(|teams| {
            let cover = teams.would_cover(self.team, &pods, &charges);
            cover.is_some_and(|cover| borrowers.iter().all(|pod| !teams.is_within(teams.team_of(pod), cover)))
        })
    }
}
