//! Each team's guarantee, max, use and queue.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::Text;

use crate::{
    state::State,
    teams::{Account, Sum, TeamId, Unit},
};

#[derive(Clone, Debug, PartialEq)]
pub struct TeamUsage {
    pub name: Text,
    pub parent: Option<Text>,
    /// How many teams are above it.
    pub depth: usize,
    pub weight: u32,
    /// Cards, and then each other unit that its guarantee or max names.
    pub amounts: Vec<TeamAmount>,
    /// The pods that Berth serves and that have no node yet. Like the amounts, it includes the teams below.
    pub pending_pods: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TeamAmount {
    pub name: Text,
    pub guarantee: Option<Figure>,
    pub max: Option<Figure>,
    pub used: Figure,
    /// What it uses beyond its guarantee. A team borrows all its cards if neither it nor one below it has a guarantee.
    pub borrowed: Option<Figure>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    /// In cards, CPUs, bytes, or the unit in which pods ask for the resource.
    pub value: f64,
    /// As a manifest would have it.
    pub text: String,
}

/// Each team before those below it, by name. The pods of no team come last. Empty if there is no plugin for teams.
pub(crate) fn team_usage(state: &State) -> Vec<TeamUsage> {
    let Some(teams) = state.teams() else { return Vec::new() };
    let mut waiting = vec![0; teams.accounts.len()];
    for pod in state.cluster.pods().filter(|pod| pod.needs_node() && state.cluster.serves(pod)) {
        let own = teams.team_of(pod);
        teams
            .path(own)
            .filter(|&team| team == own || team != TeamId::ROOT)
            .for_each(|team| waiting[team.0] += 1);
    }
    let guaranteed = teams.accounts.iter().enumerate().filter(|(_, it)| !it.team.guarantee.is_empty());
    let mut guaranteed: BTreeSet<_> = guaranteed.flat_map(|(id, _)| teams.path(TeamId(id))).collect();
    guaranteed.remove(&TeamId::ROOT);
    let mut rows = BTreeMap::new();
    for (id, account) in teams.accounts.iter().enumerate() {
        let above = teams.path(TeamId(id)).filter(|&team| team != TeamId::ROOT);
        let mut names: Vec<_> = above.map(|team| &teams.account(team).team.name).collect();
        let usage = TeamUsage {
            name: account.team.name.clone(),
            parent: names.get(1).map(|&name| name.clone()),
            depth: names.len().saturating_sub(1),
            weight: account.team.weight,
            amounts: amounts(account, guaranteed.contains(&TeamId(id))),
            pending_pods: waiting[id],
        };
        names.reverse();
        rows.insert((names.is_empty(), names), usage);
    }
    rows.into_values().collect()
}

/// `has_guarantee` is whether the team or one below it has any.
fn amounts(account: &Account, has_guarantee: bool) -> Vec<TeamAmount> {
    let row = |unit: &Unit, used: Sum, guarantee: Option<Sum>, max: Option<Sum>| {
        let figure = |amount| Figure { value: unit.value(amount), text: unit.show(amount) };
        let has_none = !has_guarantee && *unit == Unit::Cards(None);
        TeamAmount {
            name: unit.name(),
            guarantee: guarantee.map(figure),
            max: max.map(figure),
            used: figure(used),
            borrowed: guarantee.or(has_none.then_some(0)).map(|guarantee| figure((used - guarantee).max(0))),
        }
    };
    let (cards, others): (Vec<_>, Vec<_>) =
        account.limits.iter().partition(|it| it.unit == Unit::Cards(None));
    let [used, ..] = if account.parent.is_some() { account.used } else { account.own };
    let (guarantee, max) = cards.first().map_or((None, None), |it| (it.guarantee, it.max));
    let others = others.into_iter().map(|it| row(&it.unit, it.used, it.guarantee, it.max));
    [row(&Unit::Cards(None), used, guarantee, max)].into_iter().chain(others).collect()
}
