//! The cluster at a glance. Amounts are in cards.

use berth_engine::{Figure, TeamAmount, TeamUsage};
use berth_model::Text;
use maud::{Markup, html};

use super::{
    nodes::NodeData,
    tables::{finder, table},
};
use crate::commands::top::{
    nodes::{in_words, rounded},
    overview::{Model, Namespace, Overview, Quota},
};
use crate::views::teams::Team;

pub(super) fn draw(overview: &Overview, data: &NodeData) -> Markup {
    html! {
        (totals(overview))
        .tables {
            .stack.wide {
                @if !overview.models.is_empty() { (models(overview)) }
                @if !overview.teams.is_empty() { (teams(&overview.teams)) }
            }
            .stack {
                @if !overview.namespaces.is_empty() { (namespaces(&overview.largest_namespaces(), data)) }
                @if !overview.quotas.is_empty() { (quotas(&overview.quotas)) }
            }
        }
    }
}

fn totals(
    overview @ Overview { models, pending_pods, pending_cards, idle_holders, .. }: &Overview,
) -> Markup {
    let sum = |of: fn(&Model) -> f64| rounded(models.iter().map(of).sum());
    let pending: usize = pending_pods.iter().map(|it| it.pods).sum();
    let whole: usize = models.iter().map(|it| it.idle_cards).sum();
    let asked = rounded(pending_cards.iter().map(|it| it.cards).sum());
    let total = |kind: &str, name: &str, value: f64, remark: String| {
        html! { div { dt { @if !kind.is_empty() { i.key.(kind) {} } (name) } dd { b { (short(value)) } (remark) } } }
    };
    html! {
        dl.totals {
            (total("", "Cards", sum(|it| it.cards as f64), format!("on {}", overview.node_count())))
            (total("booked", "Booked", sum(|it| it.booked_cards), match idle_holders {
                Some(idle) => format!("{} seen idle for {}", short(idle.booked_cards()), idle.window()),
                None => "promised to pods".into(),
            }))
            (total("free", "Free", sum(|it| it.free_cards), format!("{whole} of them whole")))
            (total("stranded", "Stranded", sum(|it| it.stranded_cards), "memory out of reach".into()))
            (total("blocked", "Blocked", sum(|it| it.blocked() as f64), "take no new pods".into()))
            (total("", "Pending pods", pending as f64, format!("asking for {}", in_words(short(asked)))))
        }
    }
}

fn models(Overview { models, pending_cards, .. }: &Overview) -> Markup {
    let pending = |family: &Text, model: Option<&Text>| {
        pending_cards.iter().find(|it| it.family == *family && it.model.as_ref() == model).map(|it| it.cards)
    };
    let headings = ["Cards", "Booked", "Free", "Stranded", "Blocked", "Pending", "Most free"];
    let row = |it: &Model| {
        let asked = pending(&it.family, Some(&it.model)).unwrap_or(0.0);
        let amounts =
            [it.cards as f64, it.booked_cards, it.free_cards, it.stranded_cards, it.blocked() as f64, asked];
        html! {
            th scope="row" { (finder(&it.model)) (model_bar(it)) }
            @for cards in amounts { (cell(cards)) }
            td { @if it.memory.total > 0 { (it.largest_free) " " (it.unit) } }
        }
    };
    let rows = models.chunk_by(|a, b| a.family == b.family).flat_map(|of_family| {
        let family = &of_family[0].family;
        let any =
            |cards| html! { th.dim scope="row" { "any " (family) } td colspan="5" {} (cell(cards)) td {} };
        of_family.iter().map(row).chain(pending(family, None).map(any))
    });
    html! {
        section.panel {
            (table("Model", &headings, rows))
            p.note {
                "A slice counts as the larger of its shares of a card's memory and cores. So memory that is stranded "
                "for lack of cores is also booked, and a blocked card may be too."
            }
        }
    }
}

fn model_bar(it: &Model) -> Markup {
    let others = [("stranded", it.stranded_cards), ("blocked", it.blocked_unbooked), ("free", it.free_cards)];
    let booked = it.cards as f64 - others.iter().map(|(_, cards)| cards).sum::<f64>();
    meter([("booked", booked)].into_iter().chain(others), it.cards as f64)
}

/// A bar of which each part has a class and an amount. The figures beside it say the same.
fn meter(parts: impl IntoIterator<Item = (&'static str, f64)>, all: f64) -> Markup {
    html! {
        .meter aria-hidden="true" {
            @for (kind, cards) in parts { @if cards >= 0.01 { i.(kind) style=(width(cards, all)) {} } }
        }
    }
}

/// A row for each team's cards, and one for each other resource that it names.
fn teams(teams: &[Team]) -> Markup {
    let value = |it: &Option<Figure>| it.as_ref().map_or(0.0, |it| it.value);
    let cards = teams.iter().filter_map(|team| team.0.amounts.first());
    let most = cards.map(|it| it.used.value.max(value(&it.guarantee))).fold(0.0, f64::max);
    let row = |TeamUsage { name, depth, pending_pods, .. }: &TeamUsage, is_cards: bool, it: &TeamAmount| {
        let (used, borrowed) = (it.used.value, value(&it.borrowed));
        let parts =
            [("booked", used - borrowed), ("borrowed", borrowed), ("free", value(&it.guarantee) - used)];
        let figures = [it.guarantee.as_ref(), it.max.as_ref(), Some(&it.used), it.borrowed.as_ref()];
        html! {
            th scope="row" style=(format!("padding-left:{depth}em")) {
                @if is_cards { (name) (meter(parts, most)) } @else { small { (name) ": " (it.name) } }
            }
            @for figure in figures {
                td.dim[figure.is_none_or(|it| it.value == 0.0)] { (figure.map_or("-", |it| &it.text)) }
            }
            td { @if is_cards { (pending_pods) } }
        }
    };
    let rows = teams
        .iter()
        .flat_map(|Team(team)| team.amounts.iter().enumerate().map(move |(at, it)| row(team, at == 0, it)));
    html! {
        section.panel #teams {
            (table("Team", &["Guarantee", "Max", "Used", "Borrowed", "Pending pods"], rows))
            p.note {
                "Cards: " i.key.booked {} "used within the guarantee, " i.key.borrowed {} "borrowed, "
                i.key.free {} "guaranteed and not used."
            }
        }
    }
}

fn namespaces(namespaces: &[&Namespace], data: &NodeData) -> Markup {
    let rows = namespaces.iter().map(|it| {
        let share = width(it.booked_cards, namespaces[0].booked_cards);
        html! {
            th scope="row" {
                (finder(&it.namespace))
                .meter aria-hidden="true" { i.held data-hue=[data.position(&it.namespace)] style=(share) {} }
            }
            td { (it.family) } td { (it.pods) } (cell(it.booked_cards))
        }
    });
    html! { section.panel { (table("Namespace", &["Family", "Pods", "Booked"], rows)) } }
}

fn quotas(quotas: &[Quota]) -> Markup {
    let rows = quotas.iter().map(|Quota { namespace, name, resource, unit, booked, allowed }| {
        html! {
            th scope="row" { (namespace) "/" (name) " " br; small { (resource) } }
            td { (booked) "/" (allowed) " " (unit) }
        }
    });
    html! { section.panel { (table("Quota", &["Booked"], rows)) } }
}

/// Hundredths only clutter a large amount.
fn short(cards: f64) -> f64 {
    if cards >= 100.0 { cards.round() } else { cards }
}

fn cell(cards: f64) -> Markup {
    html! { td.dim[cards == 0.0] { (short(cards)) } }
}

fn width(part: f64, all: f64) -> String {
    format!("width:{:.1}%", if all > 0.0 { (100.0 * part / all).min(100.0) } else { 0.0 })
}
