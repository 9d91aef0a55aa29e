//! Telling a refused pod or gang that no guarantee covers it.

use std::sync::Arc;

use berth_model::Pod;
use jiff::Timestamp;

use super::{group::Group, make_room::Victim, refusal::Refusal};
use crate::{
    cycle::Cycle,
    framework::{ClusterEvents, RetryHint},
    state::{State, Trial},
    teams::{TeamId, TeamView},
};

/// How many nodes are tried as if they were empty. The sentence is left out if the pod fits on none of them.
const MOST_EMPTIED: usize = 3;

/// Adds what the pods' team means for their refusal.
pub(super) fn add_team(state: &mut State, group: &Group, refusal: &mut Refusal, now: Timestamp) {
    if let Some(cause) = why_uncovered(state, group, refusal) {
        let effect = match group {
            Group::Pod(pod) => {
                may_get_room(state, pod, refusal, now).then_some("It waits its turn for room that is freed")
            }
            // Only emptying the whole cluster would show that a gang's turn can come, and that is left to `explain`.
            Group::Gang(_) => Some("It cannot reclaim room"),
        };
        if let Some(effect) = effect {
            refusal.headline =
                std::mem::take(&mut refusal.headline).with_text(|text| format!("{text}. {effect}: {cause}"));
        }
    }
    // Once the team has reached its max, no autoscaler must buy a node for these pods.
    let has_max = |(teams, pod): (TeamView, &Arc<Pod>)| teams.account(teams.team_of(pod)).has_max;
    if refusal.lacks_room() && state.teams().zip(group.pods().first()).is_some_and(has_max) {
        refusal.retry = refusal.retry.or(RetryHint::on(ClusterEvents::POD_ADDED));
    }
}

/// Whether the pod would fit on one of its nearest nodes, once that is empty. Otherwise its turn would never come.
fn may_get_room(state: &mut State, pod: &Arc<Pod>, refusal: &Refusal, now: Timestamp) -> bool {
    let Some(nearest) = refusal.headline.misses.first() else { return false };
    let cycle = Cycle { respects_nominations: false, ..Cycle::start(state, pod, now) };
    refusal.preemptable_nodes(&nearest.nodes).iter().take(MOST_EMPTIED).any(|node| {
        let (others, mut trial) = (Victim::all_on(state, node, |_| true), Trial::new(state));
        others.iter().for_each(|other| trial.remove(&other.pod().key));
        cycle.fits(&mut trial, node)
    })
}

/// Why no guarantee covers pods that only lack room. It names no other team and no other pod.
fn why_uncovered(state: &State, group: &Group, refusal: &Refusal) -> Option<String> {
    let teams = state.teams().filter(|teams| teams.accounts.len() > 1)?;
    let pods = group.pods().get(..group.needed())?;
    let nearest = refusal.headline.misses.first()?;
    if !refusal.lacks_room()
        || !nearest.reasons.iter().all(|reason| reason.is_shortage && reason.may_end_by_departure())
        || !teams.covers(pods).is_empty()
    {
        return None;
    }
    let team = teams.team_of_all(pods)?;
    let (name, mut choices) = (&teams.account(team).team.name, teams.choices(pods));
    // What a pod needs depends on the model, and figures are those of the nearest nodes.
    choices.sort_by_key(|it| it.nodes.is_some_and(|nodes| nodes.and(&nearest.nodes).is_empty()));
    let excesses = teams.path(team).flat_map(|team| choices.iter().map(move |choice| (team, choice)));
    let excess =
        excesses.filter_map(|(team, it)| teams.check_guarantee(team, pods, &it.charges).err()?).next();
    Some(match excess {
        Some(it) => {
            let (team, guarantee) = (&it.account.team.name, it.unit.show_with_name(it.allowed));
            let (used, need) = (it.unit.show(it.used), it.unit.show(it.need));
            format!(
                "team {team} is guaranteed {guarantee} and uses {used}, which leaves no room for {need} more"
            )
        }
        None if team == TeamId::ROOT => "it is in no team, so no guarantee covers it".into(),
        None => format!("the guarantee of team {name} names nothing that it needs"),
    })
}
