//! Checks the teams' settings, and says how each team stands. It has no finding while the plugin is off.

use super::{context::Context, findings::Findings};
use crate::{output::counted, views::teams::Team};

/// How many problems, and how many teams, get a finding of their own.
const SHOWN: usize = 10;

pub(super) fn check(Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (mut check, problems) = (findings.of("teams"), loaded.planner.team_problems());
    for problem in problems.iter().take(SHOWN) {
        check.warn(problem, "Correct what is named, or remove it");
    }
    if let Some(more @ 1..) = problems.len().checked_sub(SHOWN) {
        check.warn(
            format!("{} like these", counted(more, "more problem")),
            "Cure those above, and run doctor again",
        );
    }
    // The last row is that of the pods in no team.
    match Team::all(&loaded.planner).split_last() {
        None => {}
        Some((_, [])) => check.warn(
            "The plugin Teams is on, and there is no team",
            "List some in its arguments, or create an ElasticQuota or a Queue",
        ),
        Some((_, teams)) => {
            teams.iter().take(SHOWN).for_each(|team| check.pass(team.sentence()));
            if let Some(more @ 1..) = teams.len().checked_sub(SHOWN) {
                check.pass(format!("berth top shows {}", counted(more, "more team")));
            }
        }
    }
}
