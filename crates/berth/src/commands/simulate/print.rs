//! Prints a report as tables, or as JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use berth_model::some_of;
use serde_json::{Value, json};

use super::report::{Drain, Eviction, Fill, NO_WORKLOAD, Report, Row};
use crate::{
    output::{self, Printer, Tone},
    views::teams,
};

/// Prints each warning once for a workload.
pub(super) fn warnings(report: &Report) {
    let mut warnings = BTreeSet::new();
    for Row { namespace, name, workload, warnings: own, .. } in
        report.pods.iter().filter(|row| !row.warnings.is_empty())
    {
        let subject =
            if workload == NO_WORKLOAD { format!("Pod {namespace}/{name}") } else { workload.clone() };
        warnings.extend(own.iter().map(|warning| format!("{subject}: {warning}")));
    }
    warnings.iter().for_each(output::warn);
}

pub(super) fn json(
    printer: &mut Printer,
    Report { pods, teams, evictions, drain, fill }: &Report,
) -> io::Result<()> {
    let teams = json!((!teams.is_empty()).then_some(teams));
    let parts =
        [("evictions", json!(evictions)), ("drain", json!(drain)), ("fill", json!(fill)), ("teams", teams)];
    let head: Value = parts.into_iter().filter(|(_, part)| !part.is_null()).collect();
    printer.json_list(&head, "pods", pods.iter())
}

/// The answer to a flag's question comes last, where a long list of pods does not hide it.
pub(super) fn tables(
    printer: &mut Printer,
    report @ Report { pods, teams, evictions, drain, fill }: &Report,
) -> io::Result<()> {
    let mut is_first = true;
    let mut next_part =
        |printer: &mut Printer| if std::mem::take(&mut is_first) { Ok(()) } else { printer.line("") };
    if !pods.is_empty() {
        next_part(printer)?;
        print_pods(printer, pods)?;
        print_summary(printer, pods)?;
        printer.spans(&[(tone(pods.iter().all(|pod| pod.node.is_some())), &report.count())])?;
    } else if drain.is_none() && fill.is_none() {
        printer.line(report.count())?;
    }
    teams::table(printer, teams)?;
    match evictions.as_deref() {
        Some([]) if drain.is_none() => {
            next_part(printer).and_then(|()| printer.line("No pod is evicted."))?
        }
        Some([]) | None => {}
        Some(evictions) => next_part(printer).and_then(|()| print_evictions(printer, evictions))?,
    }
    drain.iter().try_for_each(|drain| next_part(printer).and_then(|()| print_drain(printer, drain)))?;
    fill.iter().try_for_each(|fill| next_part(printer).and_then(|()| print_fill(printer, fill)))
}

fn print_pods(printer: &mut Printer, pods: &[Row]) -> io::Result<()> {
    let mut rows = vec![["NAMESPACE", "POD", "NODE", "MESSAGE"].map(String::from)];
    let mut above = "";
    for Row { namespace, name, node, claims, message, .. } in pods {
        let (message, devices) = (message.as_deref().unwrap_or(""), some_of(claims.values().flatten(), 4));
        let shown = match message {
            "" => &devices,
            _ if message == above => "As above.",
            _ => message,
        };
        rows.push([namespace, name, node.as_deref().unwrap_or("<none>"), shown].map(String::from));
        above = message;
    }
    printer.table(&rows)?;
    printer.line("")
}

/// Prints totals by workload, so that a new one can be told from the pods that were already pending in a snapshot.
fn print_summary(printer: &mut Printer, pods: &[Row]) -> io::Result<()> {
    let mut workloads = BTreeMap::<&str, Vec<&Row>>::new();
    pods.iter().for_each(|pod| workloads.entry(&pod.workload).or_default().push(pod));
    let mut rows = vec![["WORKLOAD", "PLACED", "NODES"].map(String::from)];
    for (workload, pods) in workloads {
        let mut nodes: Vec<_> = pods.iter().filter_map(|pod| pod.node.as_ref()).collect();
        let count = format!("{}/{}", nodes.len(), pods.len());
        nodes.sort();
        nodes.dedup();
        rows.push([workload.into(), count, some_of(nodes, 3)]);
    }
    if pods.iter().any(|pod| pod.workload != NO_WORKLOAD) {
        printer.table(&rows)?;
        printer.line("")?;
    }
    Ok(())
}

fn print_evictions(printer: &mut Printer, evictions: &[Eviction]) -> io::Result<()> {
    let mut rows = vec![["EVICTED", "FROM", "CAUSE", "FOR", "THEN"].map(String::from)];
    for Eviction { namespace, name, node, cause, r#for, fate } in evictions {
        let (beneficiary, then) = (r#for.clone().unwrap_or("-".into()), fate.to_string());
        rows.push([format!("{namespace}/{name}"), node.to_string(), cause.to_string(), beneficiary, then]);
    }
    printer.table(&rows)
}

fn print_drain(printer: &mut Printer, drain: &Drain) -> io::Result<()> {
    printer.spans(&[(tone(drain.safe), &drain.message)])?;
    drain.findings.iter().try_for_each(|finding| printer.line(&finding.message))
}

fn print_fill(
    printer: &mut Printer,
    fill @ Fill { copies, message, nodes, original, .. }: &Fill,
) -> io::Result<()> {
    printer
        .spans(&[(tone(*copies > 0), &fill.count()), (Tone::Plain, &format!(" A copy is {original}."))])?;
    if !nodes.is_empty() {
        let nodes = nodes.iter().map(|(node, pods)| format!("{pods} on {node}"));
        printer.line(format!("Their pods: {}.", some_of(nodes, 8)))?;
    }
    printer.line(format!("The next: {message}"))
}

fn tone(is_good: bool) -> Tone {
    if is_good { Tone::Good } else { Tone::Bad }
}
