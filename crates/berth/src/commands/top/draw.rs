//! Draws the output of `top` in 80 columns.

use std::{collections::BTreeSet, io};

use berth_model::{Amount, CPU, MEMORY, show_amount, some_of};
use textwrap::{Options, WordSplitter::NoHyphenation};
use unicode_width::UnicodeWidthStr;

use super::overview::{Card, Gauge, Load, Node, Overview};
use crate::output::{Printer, Tone, clipped};

const COLUMNS: usize = 80;
const BAR: usize = 10;

pub(super) fn overview(printer: &mut Printer, overview: &Overview) -> io::Result<()> {
    if overview.nodes.is_empty() {
        return printer.line("No nodes.");
    }
    // Nodes with cards come last, where they stay on the screen.
    let (with_cards, plain): (Vec<_>, Vec<_>) =
        overview.nodes.iter().partition(|node| !node.cards.is_empty());
    plain.iter().try_for_each(|it| node(printer, it))?;
    for (at, it) in with_cards.iter().enumerate() {
        if at + plain.len() > 0 {
            printer.line("")?;
        }
        node(printer, it)?;
    }
    totals(printer, overview)?;
    if overview.outdated {
        printer.spans(&[(Tone::Bad, "The server does not answer, so this may be out of date.")])?;
    }
    Ok(())
}

fn node(printer: &mut Printer, node: &Node) -> io::Result<()> {
    let show = |name, gauge: Gauge| {
        format!("{name} {}/{}", show_amount(name, gauge.booked), show_amount(name, gauge.total))
    };
    let models: BTreeSet<_> = node.cards.iter().map(|card| &card.model).collect();
    let facts = [
        (!models.is_empty()).then(|| format!("{} × {}", node.cards.len(), clipped(&some_of(models, 2), 28))),
        Some(show(CPU, node.millicores)),
        Some(show(MEMORY, node.memory_bytes)),
        node.cordoned.then(|| "cordoned".into()),
    ];
    let facts =
        clipped(&facts.iter().flatten().flat_map(|fact| ["   ", fact]).collect::<String>(), COLUMNS - 12);
    printer.spans(&[(Tone::Bold, &clipped(&node.name, COLUMNS - facts.width())), (Tone::Plain, &facts)])?;

    let is_over = |load: &Load| !load.stale && load.limit.is_some_and(|limit| load.value > limit);
    let readings = node.load.iter().map(|load| {
        let remark = if load.stale {
            "(stale)"
        } else if is_over(load) {
            "(over)"
        } else {
            ""
        };
        let decimals = if load.value < 100.0 { 2 } else { 0 };
        format!("{}={:.decimals$}{remark}", load.metric, load.value)
    });
    if !node.load.is_empty() {
        let tone = if node.load.iter().any(is_over) { Tone::Bad } else { Tone::Plain };
        wrapped(printer, tone, &format!("load {}", readings.collect::<Vec<_>>().join(" ")))?;
    }
    node.locks.iter().chain(&node.problems).try_for_each(|text| wrapped(printer, Tone::Warning, text))?;
    node.cards.iter().try_for_each(|it| card(printer, it))
}

fn wrapped(printer: &mut Printer, tone: Tone, text: &str) -> io::Result<()> {
    let words: Vec<_> = text.split(' ').map(|word| clipped(word, COLUMNS - 7)).collect();
    let options =
        Options::new(COLUMNS).initial_indent("  ").subsequent_indent("       ").word_splitter(NoHyphenation);
    textwrap::wrap(&words.join(" "), options).iter().try_for_each(|line| printer.spans(&[(tone, line)]))
}

fn card(printer: &mut Printer, card: &Card) -> io::Result<()> {
    let numbers =
        |Gauge { booked, total }, unit, width| format!(" {:>width$} {unit:5}", format!("{booked}/{total}"));
    let mut spans = vec![(Tone::Plain, format!("  {:<2} ", card.index)), bar(card.memory)];
    spans.push((Tone::Plain, numbers(card.memory, card.unit, 13)));
    if let Some(cores) = card.cores {
        spans.extend([(Tone::Plain, " ".into()), bar(cores), (Tone::Plain, numbers(cores, "cores", 7))]);
    }
    spans.extend(card.slots.map(|slots| (Tone::Plain, format!(" {}", numbers(slots, "slots", 5)))));
    let line = spans.iter().map(|(_, text)| text.as_str()).collect::<String>();
    if line.width() > COLUMNS {
        wrapped(printer, Tone::Plain, line.trim())?;
    } else {
        printer.spans(&spans.iter().map(|(tone, text)| (*tone, text.as_str())).collect::<Vec<_>>())?;
    }

    if card.state != "usable" {
        printer.spans(&[(Tone::Bad, &format!("     {}: takes no new pods", card.state))])?;
    }
    if let Some(cause) = card.stranded_by {
        let text = format!("     {} {} stranded: no {cause} left", card.stranded, card.unit);
        printer.spans(&[(Tone::Warning, &text)])?;
    }
    card.holders.iter().try_for_each(|holder| {
        let cores = if holder.cores > 0 { format!(", {} cores", holder.cores) } else { String::new() };
        let share = format!(
            "  {} {}{cores}{}",
            holder.memory,
            card.unit,
            if holder.recorded { "" } else { ", assumed" }
        );
        let name = clipped(
            &format!("{}/{}", holder.namespace, holder.name),
            (COLUMNS - 5).saturating_sub(share.len()),
        );
        printer.spans(&[(Tone::Plain, &format!("     {name}")), (Tone::Dim, &share)])
    })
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

fn totals(printer: &mut Printer, Overview { models, namespaces, .. }: &Overview) -> io::Result<()> {
    if models.is_empty() {
        return Ok(());
    }
    let percent = |Gauge { booked, total }| match total {
        ..=0 => "-".into(),
        _ => format!("{:.0}%", 100.0 * booked as f64 / total as f64),
    };
    let mut rows = vec![["MODEL", "CARDS", "MEMORY", "CORES", "LARGEST FREE", "STRANDED"].map(String::from)];
    rows.extend(models.iter().map(|it| {
        let [free, stranded] = [it.largest_free, it.stranded].map(|amount| memory(amount, it.unit));
        [clipped(&it.model, 24), it.cards.to_string(), percent(it.memory), percent(it.cores), free, stranded]
    }));
    printer.line("")?;
    printer.table(&rows)?;

    let mut rows = vec![["NAMESPACE", "PODS", "MEMORY", "CORES"].map(String::from)];
    rows.extend(namespaces.iter().map(|it| {
        [clipped(&it.namespace, 40), it.pods.to_string(), memory(it.memory, it.unit), it.cores.to_string()]
    }));
    if !namespaces.is_empty() {
        printer.line("")?;
        printer.table(&rows)?;
    }
    Ok(())
}

fn memory(amount: Amount, unit: &str) -> String {
    if unit == "MiB" && amount >= 1_000_000 {
        format!("{} GiB", amount / 1024)
    } else {
        format!("{amount} {unit}")
    }
}
