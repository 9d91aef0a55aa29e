//! Draws the cluster on one screen. Amounts are in cards, and memory is never added across families.

use std::{cmp::Reverse, collections::BTreeMap, io};

use berth_model::some_of;
use jiff::Timestamp;

use super::text::{model_name, wrapped};
use crate::{
    commands::top::{
        idle::IdleHolders,
        measured::percent,
        overview::{Model, Namespace, Overview, PendingPods, Quota, causes},
    },
    output::{Printer, Tone, age, clipped, counted},
    views::teams,
};

/// How many namespaces, quotas or idle holders get a row.
const ROWS: usize = 6;
const MODEL_COLUMNS: usize = 22;

pub(super) fn draw(printer: &mut Printer, overview: &Overview, now: Timestamp) -> io::Result<()> {
    wrapped(printer, Tone::Bold, "", &headline(overview))?;
    if !overview.pending_pods.is_empty() {
        wrapped(printer, Tone::Warning, "", &pending(&overview.pending_pods, now))?;
    }
    models(printer, overview)?;
    teams::table(printer, &overview.teams)?;
    namespaces(printer, &overview.largest_namespaces())?;
    quotas(printer, &overview.quotas)?;
    overview.idle_holders.iter().try_for_each(|idle| idle_holders(printer, idle))
}

fn headline(overview @ Overview { node_counts, models, pending_pods, .. }: &Overview) -> String {
    let mut text =
        if node_counts.is_empty() { "No nodes.".into() } else { format!("{}.", overview.node_count()) };
    let (cards, idle) =
        models.iter().fold((0, 0), |(cards, idle), it| (cards + it.cards, idle + it.idle_cards));
    if cards > 0 {
        text += &format!(" {}, {idle} idle.", counted(cards, "card"));
    }
    if pending_pods.is_empty() { text + " No pod is pending." } else { text }
}

fn pending(namespaces: &[PendingPods], now: Timestamp) -> String {
    let mut largest: Vec<_> = namespaces.iter().collect();
    largest.sort_by_key(|it| Reverse(it.pods));
    let oldest = namespaces.iter().filter_map(|it| it.since).min();
    format!(
        "{} pending{}: {}. See berth explain {}.",
        counted(namespaces.iter().map(|it| it.pods).sum(), "pod"),
        oldest.map(|at| format!(", the oldest for {}", age(now.duration_since(at)))).unwrap_or_default(),
        some_of(largest.iter().map(|it| format!("{} in {}", it.pods, it.namespace)), 4),
        if let [only] = namespaces { format!("-n {}", only.namespace) } else { "-A".into() },
    )
}

fn models(printer: &mut Printer, Overview { models, pending_cards, .. }: &Overview) -> io::Result<()> {
    if models.is_empty() {
        return Ok(());
    }
    let name =
        |Model { family, model, .. }: &Model| match models.iter().filter(|it| it.model == *model).count() {
            1 => model_name(family, model, MODEL_COLUMNS),
            _ => clipped(&format!("{family} {model}"), MODEL_COLUMNS),
        };
    let pending: BTreeMap<_, _> =
        pending_cards.iter().map(|it| ((&it.family, it.model.as_ref()), it.cards)).collect();
    let mut rows =
        vec![["MODEL", "CARDS", "BOOKED", "IDLE", "BLOCKED", "PENDING", "MOST FREE"].map(String::from)];
    for of_family in models.chunk_by(|a, b| a.family == b.family) {
        rows.extend(of_family.iter().map(|it| {
            [
                name(it),
                it.cards.to_string(),
                it.booked_cards.to_string(),
                it.idle_cards.to_string(),
                it.blocked().to_string(),
                pending.get(&(&it.family, Some(&it.model))).unwrap_or(&0.0).to_string(),
                if it.memory.total > 0 { format!("{} {}", it.largest_free, it.unit) } else { "-".into() },
            ]
        }));
        let family = &of_family[0].family;
        if let Some(cards) = pending.get(&(family, None)) {
            let name = clipped(&format!("any {family}"), MODEL_COLUMNS);
            rows.push([&name, "", "", "", "", &cards.to_string(), ""].map(String::from));
        }
    }
    printer.line("")?;
    printer.table(&rows)?;

    let blocked = models.iter().filter(|it| !it.blocked_cards.is_empty());
    let blocked = blocked.map(|it| format!("{}: {}", name(it), causes(it.blocked_cards.clone())));
    let stranded = models.iter().filter(|it| it.stranded > 0);
    let stranded = stranded.map(|it| format!("{}: {} {}", name(it), it.stranded, it.unit));
    for (title, parts) in [("Blocked", blocked.collect::<Vec<_>>()), ("Stranded", stranded.collect())] {
        if !parts.is_empty() {
            wrapped(printer, Tone::Warning, "", &format!("{title} on {}.", parts.join("; on ")))?;
        }
    }
    Ok(())
}

fn namespaces(printer: &mut Printer, largest: &[&Namespace]) -> io::Result<()> {
    let rows = largest.iter().map(|it| {
        let memory = if it.memory > 0 { format!("{} {}", it.memory, it.unit) } else { "-".into() };
        let (namespace, family) = (clipped(&it.namespace, 24), clipped(&it.family, 16));
        [namespace, family, it.pods.to_string(), it.booked_cards.to_string(), memory]
    });
    first_rows(printer, ["NAMESPACE", "FAMILY", "PODS", "BOOKED", "MEMORY"], rows)
}

fn quotas(printer: &mut Printer, quotas: &[Quota]) -> io::Result<()> {
    let fullness = |it: &Quota| it.booked as f64 / it.allowed.max(1) as f64;
    let mut fullest: Vec<_> = quotas.iter().collect();
    fullest.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
    let rows = fullest.iter().map(|Quota { namespace, name, resource, unit, booked, allowed }| {
        let amounts = clipped(&format!("{booked}/{allowed} {unit}"), 22);
        [clipped(&format!("{namespace}/{name}"), 24), clipped(resource, 28), amounts]
    });
    first_rows(printer, ["QUOTA", "RESOURCE", "BOOKED"], rows)
}

fn idle_holders(printer: &mut Printer, idle: &IdleHolders) -> io::Result<()> {
    printer.line("")?;
    wrapped(printer, if idle.pods.is_empty() { Tone::Plain } else { Tone::Warning }, "", &idle.headline())?;
    let rows = idle.pods.iter().map(|it| {
        let name = clipped(&format!("{}/{}", it.namespace, it.name), 36);
        [name, clipped(&it.node, 20), it.booked_cards.to_string(), percent(it.peak_load)]
    });
    first_rows(printer, ["IDLE HOLDER", "NODE", "BOOKED", "PEAK LOAD"], rows)
}

/// Draws a table of the first few rows, and counts the others.
fn first_rows<const N: usize>(
    printer: &mut Printer,
    heading: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> io::Result<()> {
    let count = rows.len();
    if count == 0 {
        return Ok(());
    }
    let shown = if count > ROWS + 1 { ROWS } else { count };
    printer.line("")?;
    printer.table(&[heading.map(String::from)].into_iter().chain(rows.take(shown)).collect::<Vec<_>>())?;
    if shown < count {
        printer.spans(&[(Tone::Dim, &format!("and {} more; see -n or -o json", count - shown))])?;
    }
    Ok(())
}
