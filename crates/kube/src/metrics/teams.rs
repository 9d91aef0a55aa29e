//! The gauges of teams. There are none while the plugin is off.

use berth_engine::{Figure, Gauge, Gauges, Planner, TeamAmount};

const AMOUNTS: [Gauge; 4] = [
    Gauge::new("berth_team_guarantee", &["team", "resource"], "What the team is promised"),
    Gauge::new("berth_team_max", &["team", "resource"], "The most that the team may use"),
    Gauge::new(
        "berth_team_used",
        &["team", "resource"],
        "What its pods and those of the teams below it hold",
    ),
    Gauge::new("berth_team_borrowed", &["team", "resource"], "What it holds beyond its guarantee"),
];
const QUEUE: [Gauge; 1] =
    [Gauge::new("berth_team_pending_pods", &["team"], "Its pods that have no node yet")];

pub(super) fn write(planner: &Planner, gauges: &mut Gauges) {
    for team in planner.team_usage() {
        gauges.add(&QUEUE, [team.name.clone()], [team.pending_pods as f64]);
        for TeamAmount { name, guarantee, max, used, borrowed } in team.amounts {
            let value = |figure: Option<Figure>| figure.map_or(Gauges::ABSENT, |it| it.value);
            gauges.add(
                &AMOUNTS,
                [team.name.clone(), name],
                [guarantee, max, Some(used), borrowed].map(value),
            );
        }
    }
}
