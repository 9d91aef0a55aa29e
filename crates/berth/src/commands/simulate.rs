//! `berth simulate`

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    sync::Arc,
};

use berth_engine::{Assignment, Decision, Group, Placed, Planner};
use berth_model::{Key, Kind, Labels, Object, Pod, Text};
use indicatif::ProgressIterator;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    cli::{Format, Shared, Simulate},
    cluster::LoadedCluster,
    config::Config,
    failure::Result,
    input::{Changes, Rejected},
    output::{self, Printer, Tone},
    views::status::skip_reason,
};

/// The bind time in annotations, 2000-01-01. It is fixed so that every run prints the same bytes.
const STAMPED_AT: Timestamp = Timestamp::constant(946_684_800, 0);

const NO_WORKLOAD: &str = "single pods";

#[derive(Default, Serialize)]
struct Row {
    namespace: Text,
    name: Text,
    node: Option<Text>,
    annotations: Labels,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    claims: BTreeMap<Text, Vec<String>>,
    message: Option<String>,
    #[serde(skip)]
    workload: String,
    #[serde(skip)]
    warnings: Vec<String>,
}

impl Row {
    fn of(pod: &Pod) -> Self {
        let Key { namespace, name } = pod.key.clone();
        Self { namespace, name, workload: workload(pod), ..Self::default() }
    }
}

pub(super) fn execute(args: &Simulate, shared: &Shared, config: Config) -> Result<()> {
    let (mut loaded, Changes { objects, rejected, replaces, .. }) =
        LoadedCluster::of_files(&args.files, config)?;
    let now = loaded.now;
    let mut unbound = Vec::new();
    for object in objects {
        match object {
            // No plugin sees a pod before its turn, unless the pod is nominated: its room is kept from the start.
            Object::Pod(pod) if pod.node.is_none() && !pod.is_finished() => {
                if pod.nominated.is_some() {
                    loaded.planner.apply(Object::Pod(pod.clone()), now);
                }
                unbound.push(*pod);
            }
            object => loaded.planner.apply(object, now),
        }
    }
    loaded.warn();
    let mut planner = loaded.planner;

    unbound.sort_by_key(|pod| Reverse(pod.spec.priority));
    let mut turns = turns(&planner, unbound);
    turns.sort_by_cached_key(|pods| {
        (Reverse(pods[0].spec.priority), !planner.is_needed_by_started_gang(&pods[0]))
    });
    let progress = output::progress("Placing", turns.len());
    let turns = turns.into_iter().progress_with(progress);
    let mut placed = Vec::new();
    for pods in turns {
        let rows = take_turn(&mut planner, pods, now);
        let old = |row: &Row| {
            row.node.as_ref().and(replaces.get(&Key::new(row.namespace.clone(), row.name.clone())))
        };
        rows.iter().filter_map(old).for_each(|old| planner.delete(Kind::POD, old, now));
        placed.extend(rows);
    }
    placed.extend(
        rejected.into_iter().map(|Rejected { pod, message }| Row { message: Some(message), ..Row::of(&pod) }),
    );
    warn(&placed);
    Ok(Printer::print(|printer| match shared.output {
        Format::Json => printer.json_list(&Value::Null, "pods", placed.iter()),
        Format::Table => print_table(printer, &placed),
    })?)
}

/// Each pod has its own turn, but a gang's members share that of the first.
fn turns(planner: &Planner, pods: Vec<Pod>) -> Vec<Vec<Pod>> {
    let (mut turns, mut of_gang) = (Vec::<Vec<_>>::new(), HashMap::new());
    for pod in pods {
        let turn =
            planner.gang_of(&pod).map_or(turns.len(), |gang| *of_gang.entry(gang).or_insert(turns.len()));
        match turns.get_mut(turn) {
            Some(members) => members.push(pod),
            None => turns.push(vec![pod]),
        }
    }
    turns
}

/// Schedules one pod, or the members of one gang.
fn take_turn(planner: &mut Planner, pods: Vec<Pod>, now: Timestamp) -> Vec<Row> {
    let keys: Vec<_> = pods.iter().map(|pod| pod.key.clone()).collect();
    pods.into_iter().for_each(|pod| planner.apply(Object::Pod(Box::new(pod)), now));
    let mut pods: Vec<_> = keys.iter().filter_map(|key| planner.cluster().pod(key).cloned()).collect();
    let mut rows = HashMap::new();
    if let Some(gang @ Group::Gang(_)) =
        pods.iter().find(|pod| pod.needs_node()).map(|pod| planner.group_of(pod))
    {
        rows.extend(schedule(planner, &gang, now));
        // The members that the gang's plan leaves out are decided afterwards, one by one.
        pods.sort_by_key(|pod| !rows.contains_key(&pod.key));
    }
    let row = |pod: &Arc<Pod>| {
        if let Some(message) = skip_reason(pod) {
            return Some(Row { message: Some(message), ..Row::of(pod) });
        }
        if !rows.contains_key(&pod.key) {
            rows.extend(schedule(planner, &planner.group_of(pod), now));
        }
        let mut row = rows.remove(&pod.key)?;
        row.warnings.extend(planner.warnings(pod));
        Some(row)
    };
    pods.iter().filter_map(row).collect()
}

fn schedule(planner: &mut Planner, group: &Group, now: Timestamp) -> Vec<(Key, Row)> {
    match planner.decide(group, now) {
        Decision::Refuse(refusal) => {
            let message = refusal.to_string();
            let row =
                |pod: &Arc<Pod>| (pod.key.clone(), Row { message: Some(message.clone()), ..Row::of(pod) });
            group.pods().iter().map(row).collect()
        }
        Decision::Place(plan) => {
            planner.assume(&plan, now);
            let row = |Placed { pod, node_name, assignment, .. }| {
                let annotations = assignment.for_binding(STAMPED_AT);
                let Assignment { claims, warnings, .. } = assignment;
                (
                    pod.key.clone(),
                    Row { node: Some(node_name), annotations, claims, warnings, ..Row::of(&pod) },
                )
            };
            plan.placements.into_iter().map(row).collect()
        }
    }
}

/// Prints each warning once for a workload.
fn warn(rows: &[Row]) {
    let mut warnings = BTreeSet::new();
    for Row { namespace, name, workload, warnings: own, .. } in
        rows.iter().filter(|row| !row.warnings.is_empty())
    {
        let subject =
            if workload == NO_WORKLOAD { format!("Pod {namespace}/{name}") } else { workload.clone() };
        warnings.extend(own.iter().map(|warning| format!("{subject}: {warning}")));
    }
    warnings.iter().for_each(output::warn);
}

fn workload(pod: &Pod) -> String {
    let deployment = pod.rollout().map(|(name, _)| ("Deployment", name));
    let owner = deployment.or(pod.owner.as_ref().map(|owner| (&*owner.kind, &*owner.name)));
    owner.map_or(NO_WORKLOAD.into(), |(kind, name)| format!("{kind} {}/{name}", pod.key.namespace))
}

fn print_table(printer: &mut Printer, placed: &[Row]) -> io::Result<()> {
    if placed.is_empty() {
        return printer.line("No unbound pods.");
    }
    let mut rows = vec![["NAMESPACE", "POD", "NODE", "MESSAGE"].map(String::from)];
    let mut above = "";
    for Row { namespace, name, node, claims, message, .. } in placed {
        let (message, devices) =
            (message.as_deref().unwrap_or(""), berth_model::some_of(claims.values().flatten(), 4));
        let shown = match message {
            "" => &devices,
            _ if message == above => "As above.",
            _ => message,
        };
        rows.push([namespace, name, node.as_deref().unwrap_or("<none>"), shown].map(String::from));
        above = message;
    }
    printer.table(&rows)?;
    printer.line("")?;
    print_summary(printer, placed)
}

/// Prints totals by workload, so that a new one can be told from the pods that were already pending in a snapshot.
fn print_summary(printer: &mut Printer, placed: &[Row]) -> io::Result<()> {
    let mut workloads = BTreeMap::<&str, Vec<&Row>>::new();
    placed.iter().for_each(|pod| workloads.entry(&pod.workload).or_default().push(pod));
    let mut rows = vec![["WORKLOAD", "PLACED", "NODES"].map(String::from)];
    for (workload, pods) in workloads {
        let mut nodes: Vec<_> = pods.iter().filter_map(|pod| pod.node.as_ref()).collect();
        let count = format!("{}/{}", nodes.len(), pods.len());
        nodes.sort();
        nodes.dedup();
        rows.push([workload.into(), count, berth_model::some_of(nodes, 3)]);
    }
    if placed.iter().any(|pod| pod.workload != NO_WORKLOAD) {
        printer.table(&rows)?;
        printer.line("")?;
    }
    let count = placed.iter().filter(|pod| pod.node.is_some()).count();
    let tone = if count == placed.len() { Tone::Good } else { Tone::Bad };
    printer.spans(&[(tone, &format!("{count} of {} placed.", output::counted(placed.len(), "pod")))])
}
