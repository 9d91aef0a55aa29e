//! Prints one pod's report as text: the answer, then a few nodes in each section. `--verbose` and `-o json` have every node.

use std::{cmp::Reverse, collections::BTreeMap, io};

use berth_model::{Text, some_of};

use crate::{
    output::{Printer, Tone},
    views::explanation::{NodeReport, PodReport, Subject},
};

const NODES_SHOWN: usize = 3;
const REASONS_SHOWN: usize = 5;

/// `others` are the pods that have the same answer.
pub(super) fn pod(printer: &mut Printer, pod: &PodReport, others: &[Text], verbose: bool) -> io::Result<()> {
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
    if !others.is_empty() {
        let caveat = if pod.will_be_placed { "; berth simulate tells whether all fit together" } else { "" };
        printer.line(format!("The same goes for {}{caveat}.", some_of(others, NODES_SHOWN)))?;
    }

    let (fitting, unfit): (Vec<_>, Vec<_>) = pod.nodes.iter().partition(|node| node.fits);
    let best = &fitting[..fitting.len().min(NODES_SHOWN)];
    match pod.subject {
        Subject::Choice => best_nodes(printer, best, verbose)?,
        // The headline has the figures of a single node already.
        Subject::Refusal if pod.nearest.len() > 1 => table(printer, "Nearest nodes:", pod.nearest.clone())?,
        _ => {}
    }
    if verbose {
        table(
            printer,
            "Nodes that do not fit:",
            unfit.iter().map(|node| (node.name.clone(), why(node))).collect(),
        )?;
        return table(printer, "Locks and hand-overs:", locks(pod.nodes.iter()).collect());
    }
    if pod.subject == Subject::Choice || !pod.nearest.is_empty() {
        reasons(printer, &unfit, &format!("{}/{} nodes are available:", fitting.len(), pod.nodes.len()))?;
    }
    let is_concerned = |node: &&NodeReport| match pod.subject {
        Subject::Choice => node.rank == Some(1),
        _ => pod.nearest.iter().any(|(name, _)| *name == node.name),
    };
    let concerned = pod.nodes.iter().filter(|_| pod.picks_devices).filter(is_concerned);
    table(printer, "Locks and hand-overs:", locks(concerned).take(NODES_SHOWN).collect())
}

fn why(node: &NodeReport) -> String {
    [node.reasons.join(", ")].iter().chain(&node.details).cloned().collect::<Vec<_>>().join(". ")
}

fn locks<'a>(nodes: impl Iterator<Item = &'a NodeReport>) -> impl Iterator<Item = (Text, String)> {
    nodes.flat_map(|node| node.locks.iter().map(|lock| (node.name.clone(), lock.clone())))
}

/// Prints a line of text for each node, or nothing if there is no node.
fn table(printer: &mut Printer, title: &str, rows: Vec<(Text, String)>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    heading(printer, title)?;
    printer.table(&rows.into_iter().map(|(node, text)| [format!("  {node}"), text]).collect::<Vec<_>>())
}

fn heading(printer: &mut Printer, text: &str) -> io::Result<()> {
    printer.line("")?;
    printer.spans(&[(Tone::Bold, text)])
}

/// Prints the scores with a column for each node and a row for each scorer, since scorers have the longer names.
fn best_nodes(printer: &mut Printer, nodes: &[&NodeReport], verbose: bool) -> io::Result<()> {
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
    let mut remarks = nodes.iter().filter(|node| verbose && !node.details.is_empty());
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
    match groups.len().saturating_sub(REASONS_SHOWN) {
        0 => Ok(()),
        more => printer.line(format!("  and {more} more; --verbose shows every node.")),
    }
}
