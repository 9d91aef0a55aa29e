//! Each team's guarantee, max, use, borrowing and queue, as JSON, as a table and as a sentence.

use std::{collections::BTreeMap, io};

use berth_engine::{Figure, Planner, TeamAmount, TeamUsage};
use berth_model::{Pod, Text};
use serde::{Serialize, Serializer};
use serde_json::Number;

use crate::output::{Printer, Tone, clipped, counted};

/// How many teams get rows in a table.
const MOST_SHOWN: usize = 20;

#[derive(PartialEq)]
pub(crate) struct Team(pub(crate) TeamUsage);

impl Serialize for Team {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        type Amounts<'a> = BTreeMap<&'a Text, Option<Number>>;
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Json<'a> {
            name: &'a Text,
            parent: &'a Option<Text>,
            weight: u32,
            guarantee: Amounts<'a>,
            max: Amounts<'a>,
            used: Amounts<'a>,
            borrowed: Amounts<'a>,
            pending_pods: usize,
        }
        let Self(TeamUsage { name, parent, weight, amounts, pending_pods, .. }) = self;
        let column = |figure: fn(&TeamAmount) -> Option<&Figure>| {
            amounts
                .iter()
                .filter_map(|it| Some((&it.name, figure(it)?.value.to_string().parse().ok())))
                .collect()
        };
        let (guarantee, max) = (column(|it| it.guarantee.as_ref()), column(|it| it.max.as_ref()));
        let (used, borrowed) = (column(|it| Some(&it.used)), column(|it| it.borrowed.as_ref()));
        Json { name, parent, weight: *weight, guarantee, max, used, borrowed, pending_pods: *pending_pods }
            .serialize(serializer)
    }
}

impl Team {
    /// Empty if the plugin is off.
    pub(crate) fn all(planner: &Planner) -> Vec<Self> {
        planner.team_usage().into_iter().map(Self).collect()
    }

    pub(crate) fn of<'a>(pod: &Pod, teams: &'a [Self], planner: &Planner) -> Option<&'a Self> {
        let name = planner.team_of(pod)?;
        teams.iter().find(|team| team.0.name == name)
    }

    /// Such as `Team lab uses 9 cards (guarantee 8, 1 borrowed, max 24), and has 3 pods pending`.
    pub(crate) fn sentence(&self) -> String {
        let Self(TeamUsage { name, amounts, pending_pods, .. }) = self;
        let amount = |TeamAmount { name, guarantee, max, used, borrowed }: &TeamAmount| {
            let notes = [
                guarantee.as_ref().map(|it| format!("guarantee {}", it.text)),
                borrowed.as_ref().filter(|it| it.value > 0.0).map(|it| format!("{} borrowed", it.text)),
                max.as_ref().map(|it| format!("max {}", it.text)),
            ];
            let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
            let name = if name == "cards" && used.value == 1.0 { "card" } else { name };
            format!("{} {name}{}", used.text, if notes.is_empty() { notes } else { format!(" ({notes})") })
        };
        let amounts = amounts.iter().map(amount).collect::<Vec<_>>().join(", ");
        format!("Team {name} uses {amounts}, and has {} pending", counted(*pending_pods, "pod"))
    }
}

/// A row for each team's cards, and one for each other resource that it names. Prints nothing if there is no team.
pub(crate) fn table(printer: &mut Printer, teams: &[Team]) -> io::Result<()> {
    if teams.is_empty() {
        return Ok(());
    }
    let mut rows =
        vec![["TEAM", "RESOURCE", "GUARANTEE", "MAX", "USED", "BORROWED", "PENDING"].map(String::from)];
    for Team(TeamUsage { name, depth, amounts, pending_pods, .. }) in teams.iter().take(MOST_SHOWN) {
        let mut first =
            Some((clipped(&format!("{}{name}", "  ".repeat(*depth)), 16), pending_pods.to_string()));
        for TeamAmount { name, guarantee, max, used, borrowed } in amounts {
            let (team, waiting) = first.take().unwrap_or_default();
            let [guarantee, max, borrowed] =
                [guarantee, max, borrowed].map(|it| it.as_ref().map_or("-".into(), |it| it.text.clone()));
            rows.push([team, clipped(name, 17), guarantee, max, used.text.clone(), borrowed, waiting]);
        }
    }
    printer.line("")?;
    printer.table(&rows)?;
    match teams.len().saturating_sub(MOST_SHOWN) {
        0 => Ok(()),
        more => printer.spans(&[(Tone::Dim, &format!("and {more} more; see -o json"))]),
    }
}
