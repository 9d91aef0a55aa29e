//! Prints one pod's report as text: the answer, then a few nodes in each section. `-o json` has every node.

use std::{cmp::Reverse, collections::BTreeMap, io};

use berth_model::{Pod, some_of};

use crate::{
    output::{Printer, Tone},
    views::explanation::{NodeReport, PodReport},
};

const NODES_SHOWN: usize = 3;
const REASONS_SHOWN: usize = 10;

pub(super) fn pod(printer: &mut Printer, pod: &PodReport, replicas: &[Pod]) -> io::Result<()> {
    let name = format!("{}/{}", pod.namespace, pod.name);
    let first = pod.answer.first().map_or("", String::as_str);
    printer.spans(&[
        (if pod.will_be_placed { Tone::Good } else { Tone::Bad }, &name),
        (Tone::Plain, ": "),
        (Tone::Bold, first),
    ])?;
    pod.answer.iter().skip(1).try_for_each(|sentence| printer.line(sentence))?;
    for warning in &pod.warnings {
        printer.spans(&[(Tone::Warning, "Warning: "), (Tone::Plain, warning)])?;
    }
    if !replicas.is_empty() {
        let names = some_of(replicas.iter().map(|pod| &pod.key.name), 5);
        let caveat = if pod.will_be_placed { "; berth simulate tells whether all fit together" } else { "" };
        printer.line(format!("The same goes for {names}{caveat}."))?;
    }

    let (fitting, unfit): (Vec<_>, Vec<_>) = pod.nodes.iter().partition(|node| node.fits);
    if pod.nearest_first.is_empty() {
        best_nodes(printer, &fitting[..fitting.len().min(NODES_SHOWN)])?;
    }
    reasons(printer, &unfit, &format!("{}/{} nodes are available:", fitting.len(), pod.nodes.len()))?;
    nearest_misses(printer, pod)?;
    locks(printer, &pod.nodes)
}

fn heading(printer: &mut Printer, text: &str) -> io::Result<()> {
    printer.line("")?;
    printer.spans(&[(Tone::Bold, text)])
}

/// Prints the scores with a column for each node and a row for each scorer, since scorers have the longer names.
fn best_nodes(printer: &mut Printer, nodes: &[&NodeReport]) -> io::Result<()> {
    let Some(best) = nodes.first() else { return Ok(()) };
    let row = |name: &str, cell: &dyn Fn(&NodeReport) -> String| -> [String; NODES_SHOWN + 1] {
        std::array::from_fn(|at| match at.checked_sub(1) {
            None => format!("  {name}"),
            Some(at) => nodes.get(at).map(|node| cell(node)).unwrap_or_default(),
        })
    };
    let points = |points: Option<f64>| format!("{:.0}", points.unwrap_or_default());
    let mut rows = vec![row("SCORER", &|node| node.name.to_string())];
    for &scorer in best.scores.keys() {
        let share = |node: &NodeReport| node.scores.get(scorer).copied();
        if nodes.iter().any(|node| share(node) != Some(0.0)) {
            rows.push(row(scorer, &|node| points(share(node))));
        }
    }
    rows.push(row("Sum", &|node| points(node.score)));
    heading(printer, "Best nodes, in order:")?;
    printer.table(&rows)?;
    if nodes.windows(2).any(|pair| pair[0].score < pair[1].score) {
        printer.line(
            "  The sum only breaks ties here: a device pod's wishes, load limits and packing come first.",
        )?;
    }
    let mut remarks = nodes.iter().filter(|node| !node.details.is_empty());
    remarks.try_for_each(|node| printer.line(format!("  {}: {}.", node.name, node.details.join(". "))))
}

fn reasons(printer: &mut Printer, unfit: &[&NodeReport], title: &str) -> io::Result<()> {
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for node in unfit {
        node.reasons.iter().for_each(|reason| groups.entry(reason).or_default().push(&node.name));
    }
    if groups.is_empty() {
        return Ok(());
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    heading(printer, title)?;
    let width = groups[0].1.len().to_string().len();
    for (reason, nodes) in groups.iter().take(REASONS_SHOWN) {
        printer.line(format!("  {:width$} {reason}: {}", nodes.len(), some_of(nodes, NODES_SHOWN)))?;
    }
    more(printer, groups.len(), REASONS_SHOWN)
}

fn nearest_misses(printer: &mut Printer, pod: &PodReport) -> io::Result<()> {
    let unfit: BTreeMap<_, _> =
        pod.nodes.iter().filter(|node| !node.fits).map(|node| (&node.name, node)).collect();
    let nearest = pod.nearest_first.iter().filter_map(|name| unfit.get(name).copied()).take(NODES_SHOWN);
    let why = |node: &NodeReport| {
        if node.details.is_empty() { node.reasons.join(", ") } else { node.details.join(". ") }
    };
    let rows: Vec<_> = nearest.map(|node| [format!("  {}", node.name), why(node)]).collect();
    // Skips the table if the answer already contains every row's text.
    if rows.iter().all(|[_, why]| pod.answer.iter().any(|sentence| sentence.contains(why))) {
        return Ok(());
    }
    heading(printer, "Nearest misses:")?;
    printer.table(&rows)
}

fn locks(printer: &mut Printer, nodes: &[NodeReport]) -> io::Result<()> {
    let rows = nodes
        .iter()
        .flat_map(|node| node.locks.iter().map(|lock| [format!("  {}", node.name), lock.clone()]));
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return Ok(());
    }
    heading(printer, "Locks and hand-overs:")?;
    printer.table(&rows[..rows.len().min(REASONS_SHOWN)])?;
    more(printer, rows.len(), REASONS_SHOWN)
}

fn more(printer: &mut Printer, all: usize, shown: usize) -> io::Result<()> {
    if all <= shown {
        Ok(())
    } else {
        printer.line(format!("  and {} more; -o json has every node.", all - shown))
    }
}
