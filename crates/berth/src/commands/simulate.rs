//! `berth simulate`

use std::{cmp::Reverse, io};

use berth_engine::{Decision, Planner};
use berth_model::{Key, Labels, Object, Text};
use indicatif::ProgressIterator;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::{Format, Shared, Simulate},
    config::Config,
    failure::{Failure, Result},
    input,
    output::{self, Printer},
};

/// What annotations give as the time of a Binding, so that a run repeats to the byte: 2000-01-01.
const STAMPED_AT: Timestamp = Timestamp::constant(946_684_800, 0);

#[derive(Default, Serialize)]
struct Placed {
    namespace: Text,
    name: Text,
    node: Option<Text>,
    annotations: Labels,
    message: Option<String>,
}

pub(super) fn execute(args: &Simulate, shared: &Shared, mut config: Config) -> Result<()> {
    let mut planner = super::planner(&mut config)?;
    let objects = input::read_objects(&args.files, &planner.watches(), "default")?;
    if objects.is_empty() {
        let files: Vec<_> = args.files.iter().map(|file| file.display().to_string()).collect();
        return Err(Failure::BadInput(format!("{}: found no nodes, pods or workloads", files.join(", "))));
    }
    let now = Timestamp::now();
    let mut unbound = Vec::new();
    for object in objects {
        match object {
            // Held back, so that no plugin sees a pod before its turn.
            Object::Pod(pod) if pod.node.is_none() && !pod.is_finished() => unbound.push(pod),
            object => planner.apply(object, now),
        }
    }
    super::warn_of_problems(&mut planner, now);

    unbound.sort_by_key(|pod| Reverse(pod.spec.priority));
    let progress = output::progress("Placing", unbound.len());
    let place = |pod: Box<berth_model::Pod>| {
        let key = pod.key.clone();
        planner.apply(Object::Pod(pod), now);
        place(&mut planner, &key, now)
    };
    let placed: Vec<_> = unbound.into_iter().progress_with(progress).filter_map(place).collect();
    Ok(Printer::print(|printer| match shared.output {
        Format::Json => printer.json_pods(placed.iter()),
        Format::Table => print_table(printer, &placed),
    })?)
}

fn place(planner: &mut Planner, key: &Key, now: Timestamp) -> Option<Placed> {
    let pod = planner.cluster().pod(key)?.clone();
    let mut placed = Placed { namespace: key.namespace.clone(), name: key.name.clone(), ..Placed::default() };
    placed.message = super::held_back(&pod);
    if placed.message.is_none() {
        match planner.decide(&pod, now) {
            Decision::Refuse(refusal) => placed.message = Some(refusal.to_string()),
            Decision::Place { node, assignment } => {
                planner.pretend_running(&pod, node, &assignment, now);
                placed.node = Some(planner.cluster().node_name(node).clone());
                placed.annotations = assignment.for_binding(STAMPED_AT);
            }
        }
    }
    Some(placed)
}

fn print_table(printer: &mut Printer, placed: &[Placed]) -> io::Result<()> {
    if placed.is_empty() {
        return printer.line("No unbound pods.");
    }
    let mut rows = vec![["NAMESPACE", "POD", "NODE", "MESSAGE"].map(String::from)];
    for Placed { namespace, name, node, message, .. } in placed {
        rows.push(
            [namespace, name, node.as_deref().unwrap_or("<none>"), message.as_deref().unwrap_or("")]
                .map(String::from),
        );
    }
    printer.table(&rows)?;
    let count = placed.iter().filter(|pod| pod.node.is_some()).count();
    printer.line("")?;
    printer.line(format!("{count} of {} pods placed.", placed.len()))
}
