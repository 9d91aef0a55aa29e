//! Telling a pod that no guarantee covers that it waits its turn.

use super::{group::Group, refusal::Refusal};
use crate::{state::State, teams::TeamId};

/// A sentence for a refusal that other pods' leaving could end. It names no other team and no other pod.
pub(super) fn turn_remark(state: &State, group: &Group, refusal: &Refusal) -> Option<String> {
    let teams = state.teams().filter(|teams| teams.accounts.len() > 1)?;
    let pods = group.pods().get(..group.needed())?;
    let mut nearest = refusal.headline.misses.first()?.reasons.iter();
    if !refusal.lacks_room()
        || !nearest.all(|reason| reason.is_shortage && reason.may_end_by_departure())
        || !teams.covers(pods).is_empty()
    {
        return None;
    }
    let team = teams.team_of(pods.first()?);
    let (name, choices) = (&teams.account(team).team.name, teams.choices(pods));
    let excesses = teams.path(team).flat_map(|team| choices.iter().map(move |choice| (team, choice)));
    let excess =
        excesses.filter_map(|(team, it)| teams.check_guarantee(team, pods, &it.charges).err()?).next();
    let cause = match excess {
        Some(it) => {
            let (team, guarantee) = (&it.account.team.name, it.unit.show_with_name(it.allowed));
            let (used, need) = (it.unit.show(it.used), it.unit.show(it.need));
            format!(
                "team {team} is guaranteed {guarantee} and uses {used}, which leaves no room for {need} more"
            )
        }
        None if team == TeamId::ROOT => "it is in no team, so no guarantee covers it".into(),
        None => format!("the guarantee of team {name} names nothing that it needs"),
    };
    Some(format!("It waits its turn for room that is freed: {cause}"))
}
