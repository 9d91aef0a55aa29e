//! Keeping each team within its max.
//!
//! What a pod holds depends on the cards that it gets. So nodes are first ruled out by an estimate for each card model,
//! and a node that is left is then checked with the very cards that the pod would get there.

use std::{slice, sync::Arc};

use berth_model::Pod;
use jiff::Timestamp;

use super::Cycle;
use crate::{
    cluster::Placement,
    framework::{Candidates, ClusterEvents, Reason, TeamMax},
    nodes::{NodeId, NodeSet},
    state::{State, Trial},
    teams::{Excess, TeamId, TeamView},
};

const ON_NODES: &str = "node(s) had cards that would exceed the team's max";

impl Cycle<'_> {
    /// Refuses a pod that would pass a max on every model.
    pub(super) fn refuse_over_max(&self, state: &State, candidates: &mut Candidates) {
        if let Some(reason) = over_max_anywhere(state, slice::from_ref(self.pod), "pod", self.now) {
            candidates.run(reason.plugin, |candidates| candidates.refuse_pod(reason));
        }
    }

    /// Rejects the nodes on each of whose models the pod would pass a max.
    pub(super) fn reject_models_over_max(&self, state: &State, candidates: &mut Candidates) {
        let pods = slice::from_ref(self.pod);
        let Some((teams, team)) = team_with_max(state, pods) else { return };
        let (mut open, mut capped) = (NodeSet::default(), Vec::new());
        for choice in teams.choices(pods) {
            let Some(nodes) = choice.nodes else { return };
            match teams.over_max(team, (pods, &choice.charges), self.now) {
                Some(excess) => capped.push((nodes, excess)),
                None => open.add_all(nodes),
            }
        }
        for (nodes, excess) in capped {
            let is_capped = |node| !open.contains(node);
            candidates.run(teams.plugin, |it| {
                it.reject_among(nodes, is_capped, |_| reason(ON_NODES, "pod", &excess))
            });
        }
    }

    /// Rejects the nodes on which the cards that the pod would get pass a max. It costs a trial for each.
    pub(super) fn reject_cards_over_max(&self, state: &mut State, candidates: &mut Candidates) {
        let Some(plugin) = team_with_max(state, slice::from_ref(self.pod)).map(|(teams, _)| teams.plugin)
        else {
            return;
        };
        let (mut over, mut first) = (NodeSet::default(), None);
        for node in candidates.nodes.iter().filter(|_| self.class.picks_devices) {
            if let Some(reason) = self.over_max_on(state, node) {
                over.insert(node);
                first.get_or_insert(reason);
            }
        }
        first.into_iter().for_each(|reason| candidates.run(plugin, |it| it.reject(over.clone(), |_| reason)));
    }

    /// Those of `nodes`, on all of which the pod fits, where its cards pass no max.
    pub(crate) fn within_max(&self, state: &mut State, nodes: NodeSet) -> NodeSet {
        let mut candidates = Candidates::quiet(nodes);
        self.reject_cards_over_max(state, &mut candidates);
        candidates.nodes
    }

    fn over_max_on(&self, state: &mut State, node: NodeId) -> Option<Reason> {
        let booked = Arc::new(self.assign(state, node).applied_to(self.pod));
        let mut trial = Trial::new(state);
        trial.remove(&self.pod.key);
        trial.add(Placement::new(booked, node));
        let (team, charge) = trial.teams()?.charge_of(&self.pod.key).map(|(team, it)| (team, it.clone()))?;
        trial.undo_last();
        let teams = trial.teams()?;
        let excess = teams.over_max(team, (slice::from_ref(self.pod), &[charge]), self.now)?;
        Some(reason(ON_NODES, "pod", &excess))
    }
}

/// Why these unplaced pods, which are a `subject`, would together pass a max on every model. It needs no free room, so
/// they are shown as waiting even in a full cluster.
pub(crate) fn over_max_anywhere(
    state: &State,
    pods: &[Arc<Pod>],
    subject: &str,
    now: Timestamp,
) -> Option<Reason> {
    let (teams, team) = team_with_max(state, pods)?;
    let choices = teams.choices(pods);
    let excesses = choices
        .iter()
        .map(|it| teams.over_max(team, (pods, &it.charges), now))
        .collect::<Option<Vec<_>>>()?;
    let summary = format!("{subject} would exceed its team's max");
    Some(Reason {
        plugin: teams.plugin,
        ..reason(&summary, subject, excesses.iter().min_by_key(|it| it.need)?)
    })
}

fn team_with_max<'s>(state: &'s State, pods: &[Arc<Pod>]) -> Option<(TeamView<'s>, TeamId)> {
    let teams = state.teams()?;
    let team = teams.team_of_all(pods)?;
    teams.account(team).has_max.then_some((teams, team))
}

fn reason(
    summary: &str,
    subject: &str,
    &Excess { account, unit, need, used, allowed, expires }: &Excess,
) -> Reason {
    let (team, max) = (&account.team.name, unit.show(allowed));
    let mut reason = Reason::new(summary).retry_on(ClusterEvents::OBJECT).wait().unpreemptable();
    let mut detail =
        format!("The {subject} needs {}; team {team} has a max of {max}", unit.show_with_name(need));
    // No departure helps a pod that is larger than the max.
    if need <= allowed {
        detail += &format!(", and uses {}", unit.show(used));
        reason = Reason { expires, ..reason.retry_on(ClusterEvents::POD_REMOVED) };
    }
    Reason {
        over_max: Some(TeamMax { team: team.clone(), unit: unit.name() }.into()),
        ..reason.detail(detail)
    }
}
