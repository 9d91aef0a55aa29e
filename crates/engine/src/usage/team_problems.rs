//! What is wrong with the teams' settings: what their plugin finds, and guarantees that cannot all be kept.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::Text;

use crate::{
    state::State,
    teams::{Sum, TeamId, TeamView, Unit},
};

/// The problems that the operator has been told of.
#[derive(Default)]
pub(crate) struct ReportedProblems {
    identities: BTreeSet<String>,
    /// The ledger's generation and the cluster's totals at the last look.
    checked: (u64, [Sum; 3]),
}

impl ReportedProblems {
    /// The problems that have appeared since the last call.
    pub(crate) fn take_new(&mut self, state: &State) -> Vec<String> {
        let Some(teams) = state.teams().filter(|it| (it.generation, it.totals) != self.checked) else {
            return Vec::new();
        };
        self.checked = (teams.generation, teams.totals);
        let (known, mut problems) = (std::mem::take(&mut self.identities), team_problems(&teams));
        self.identities.extend(problems.iter().map(|(identity, _)| identity.clone()));
        problems.retain(|(identity, _)| !known.contains(identity));
        problems.into_iter().map(|(_, text)| text).collect()
    }
}

/// Each problem: a text that does not change with the cluster's size, and its sentence.
pub(crate) fn team_problems(teams: &TeamView) -> Vec<(String, String)> {
    let mut problems: Vec<_> =
        teams.sources.teams.problems().iter().map(|it| (it.clone(), it.clone())).collect();
    for account in teams.accounts.iter().filter(|_| !teams.sources.cluster.nodes().is_empty()) {
        for limit in account.limits.iter().filter(|it| it.max.is_some() && it.unit != Unit::Cards(None)) {
            if teams.total(&limit.unit) == 0 {
                let (source, name) = (&account.team.source, limit.unit.name());
                let text = format!("{source}: its max of {name} limits nothing, since no node has any");
                problems.push((text.clone(), text));
            }
        }
    }
    // By parent and unit. A team that does not name a unit passes its children's guarantees on to its own parent.
    let mut promised = BTreeMap::<(TeamId, Text), (&Unit, Sum, Vec<&str>)>::new();
    for account in &teams.accounts {
        for (limit, guarantee) in account.guarantees() {
            let names_it =
                |team: &TeamId| teams.account(*team).guarantees().any(|(it, _)| it.unit == limit.unit);
            let above = account.parent.into_iter().flat_map(|parent| teams.path(parent)).find(names_it);
            let key = (above.unwrap_or(TeamId::ROOT), limit.unit.name());
            let (_, sum, sources) = promised.entry(key).or_insert((&limit.unit, 0, Vec::new()));
            *sum += guarantee;
            sources.extend((guarantee > 0).then_some(account.team.source.as_str()));
        }
    }
    for ((above, name), (unit, sum, sources)) in promised {
        let account = teams.account(above);
        let (has, whose) = match account.guarantees().find(|(it, _)| it.unit == *unit) {
            Some((_, guarantee)) => (guarantee, format!("their parent {} is guaranteed", account.team.name)),
            None => (teams.total(unit), "the cluster has".into()),
        };
        if sum > has {
            let (sources, sum, has) =
                (berth_model::some_of(sources, 3), unit.show_with_name(sum), unit.show(has));
            let text =
                format!("{sources}: the guarantees come to {sum}, and {whose} {has}, so not all can be kept");
            problems.push((format!("{} {name}", account.team.name), text));
        }
    }
    problems
}
