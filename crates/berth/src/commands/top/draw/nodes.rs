//! Draws a node, its cards and their holders.

use std::io;

use unicode_width::UnicodeWidthStr;

use super::text::{COLUMNS, model_name, wrapped};
use crate::{
    commands::top::nodes::{Card, Gauge, Holder, Load, Node, by_model},
    output::{Printer, Tone, clipped},
};

const BAR: usize = 10;

pub(super) fn node(printer: &mut Printer, node: &Node) -> io::Result<()> {
    let groups: Vec<_> = by_model(&node.cards).collect();
    let only_group = groups.first().filter(|_| groups.len() == 1);
    let facts = only_group.map(|cards| heading(cards)).into_iter().chain(node.requested());
    let facts: String = facts.map(|fact| format!("   {fact}")).collect();
    let facts = clipped(&facts, COLUMNS - 12);
    printer.spans(&[(Tone::Bold, &clipped(&node.name, COLUMNS - facts.width())), (Tone::Plain, &facts)])?;
    if let Some(cause) = node.blocked_by {
        printer.spans(&[(Tone::Bad, &format!("  {cause}: takes no new pods"))])?;
    }

    let readings = node.load.iter().map(|load| {
        let remark = if load.stale {
            "(stale)"
        } else if load.is_over() {
            "(over)"
        } else {
            ""
        };
        let decimals = if load.value < 100.0 { 2 } else { 0 };
        format!("{}={:.decimals$}{remark}", load.metric, load.value)
    });
    if !node.load.is_empty() {
        let tone = if node.load.iter().any(Load::is_over) { Tone::Bad } else { Tone::Plain };
        wrapped(printer, tone, "  ", &format!("load {}", readings.collect::<Vec<_>>().join(" ")))?;
    }
    node.locks
        .iter()
        .chain(&node.problems)
        .try_for_each(|text| wrapped(printer, Tone::Warning, "  ", text))?;
    groups.iter().try_for_each(|cards| group(printer, cards, only_group.is_none(), node.blocked_by))
}

pub(super) fn cluster_cards(printer: &mut Printer, cards: &[Card]) -> io::Result<()> {
    printer.spans(&[(Tone::Bold, "Reached by several nodes")])?;
    by_model(cards).try_for_each(|cards| group(printer, cards, true, None))
}

fn heading(cards: &[Card]) -> String {
    format!("{} × {}", cards.len(), model_name(&cards[0].family, &cards[0].model, 28))
}

/// Draws cards of one model. `said` is the cause that blocks them all, if the node's line has given one.
fn group(printer: &mut Printer, cards: &[Card], has_heading: bool, said: Option<&str>) -> io::Result<()> {
    if has_heading {
        printer.line(format!("  {}", heading(cards)))?;
    }
    let shared = cards[0].blocked_by.filter(|&cause| cards.iter().all(|it| it.blocked_by == Some(cause)));
    if let Some(cause) = shared.filter(|_| shared != said && cards.len() > 1) {
        printer.spans(&[(Tone::Bad, &format!("  {cause}: these cards take no new pods"))])?;
        return cards.iter().try_for_each(|it| card(printer, it, shared));
    }
    cards.iter().try_for_each(|it| card(printer, it, said))
}

fn card(printer: &mut Printer, card: &Card, said: Option<&str>) -> io::Result<()> {
    let numbers =
        |Gauge { booked, total }, unit, width| format!(" {:>width$} {unit:5}", format!("{booked}/{total}"));
    let bar = |gauge| match bar(gauge) {
        (Tone::Good, bar) if card.blocked_by.is_some() => (Tone::Dim, bar),
        other => other,
    };
    let mut spans = vec![(Tone::Plain, format!("  {:<2}", card.index))];
    let memory = Some(card.memory).filter(|memory| memory.total > 0);
    for (gauge, unit, width) in [(memory, card.unit, 13), (card.cores, "cores", 7)] {
        if let Some(gauge) = gauge {
            spans.extend([(Tone::Plain, " ".into()), bar(gauge), (Tone::Plain, numbers(gauge, unit, width))]);
        }
    }
    if let Some(slots) = card.slots {
        spans.push((Tone::Plain, " ".into()));
        spans.extend((memory.is_none() && card.cores.is_none()).then(|| bar(slots)));
        spans.push((Tone::Plain, numbers(slots, "slots", 5)));
    }
    let line = spans.iter().map(|(_, text)| text.as_str()).collect::<String>();
    if line.width() > COLUMNS {
        wrapped(printer, Tone::Plain, "  ", line.trim())?;
    } else {
        // A card without cores leaves room for its name.
        let room = (COLUMNS - line.width()).saturating_sub(2);
        if card.cores.is_none() && card.id != card.index.to_string() && room >= 12 {
            spans.push((Tone::Dim, format!("  {}", clipped(&card.id, room))));
        } else if let Some((_, last)) = spans.last_mut() {
            last.truncate(last.trim_end().len());
        }
        printer.spans(&spans.iter().map(|(tone, text)| (*tone, text.as_str())).collect::<Vec<_>>())?;
    }

    if let Some(used) = card.used() {
        printer.line(format!("     {used}"))?;
    }
    if let Some(cause) = card.blocked_by.filter(|_| card.blocked_by != said) {
        printer.spans(&[(Tone::Bad, &format!("     {cause}: takes no new pods"))])?;
    }
    if let Some(cause) = card.stranded_by {
        let amount =
            if memory.is_some() { format!("{} {} ", card.stranded, card.unit) } else { String::new() };
        printer.spans(&[(Tone::Warning, &format!("     {amount}stranded: no {cause} left"))])?;
    } else if (1..card.memory.total.saturating_sub(card.memory.booked)).contains(&card.available) {
        printer.line(format!("     the largest free slice is {} {}", card.available, card.unit))?;
    }
    card.holders.iter().try_for_each(|it| holder(printer, it, card.unit))
}

fn holder(printer: &mut Printer, holder: &Holder, unit: &str) -> io::Result<()> {
    let (Holder { namespace, name, .. }, facts) = (holder, holder.facts(unit, clipped));
    let facts = if facts.is_empty() { facts } else { clipped(&format!("  {facts}"), COLUMNS - 20) };
    let name = if name.is_empty() { format!("{namespace} (no pod)") } else { format!("{namespace}/{name}") };
    let name = clipped(&name, COLUMNS - 5 - facts.width());
    printer.spans(&[(Tone::Plain, &format!("     {name}")), (Tone::Dim, &facts)])
}

/// A bar that is empty only if nothing is booked, and full only if nothing is free.
fn bar(Gauge { booked, total }: Gauge) -> (Tone, String) {
    let (tone, filled) = match booked {
        ..=0 => (Tone::Good, 0),
        _ if booked > total => (Tone::Bad, BAR),
        _ if booked == total => (Tone::Warning, BAR),
        _ => (Tone::Good, ((booked as f64 / total as f64 * BAR as f64).round() as usize).clamp(1, BAR - 1)),
    };
    (tone, "█".repeat(filled) + &"░".repeat(BAR - filled))
}
