//! `berth simulate`

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    io,
};

use berth_engine::{Decision, Planner};
use berth_model::{Key, Labels, Object, Pod, Text};
use indicatif::ProgressIterator;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    cli::{Format, Shared, Simulate},
    cluster::Survey,
    config::Config,
    failure::Result,
    output::{self, Printer, Tone},
};

/// What annotations give as the time of a Binding, so that a run repeats to the byte: 2000-01-01.
const STAMPED_AT: Timestamp = Timestamp::constant(946_684_800, 0);

const NO_WORKLOAD: &str = "single pods";

#[derive(Default, Serialize)]
struct Placed {
    namespace: Text,
    name: Text,
    node: Option<Text>,
    annotations: Labels,
    message: Option<String>,
    #[serde(skip)]
    workload: String,
}

pub(super) fn execute(args: &Simulate, shared: &Shared, config: Config) -> Result<()> {
    let (mut survey, objects) = Survey::of_files(&args.files, config)?;
    let now = survey.now;
    let mut unbound = Vec::new();
    for object in objects {
        match object {
            // Held back, so that no plugin sees a pod before its turn.
            Object::Pod(pod) if pod.node.is_none() && !pod.is_finished() => unbound.push(*pod),
            object => survey.planner.apply(object, now),
        }
    }
    survey.warn();
    let mut planner = survey.planner;

    unbound.sort_by_key(|pod| Reverse(pod.spec.priority));
    let turns = turns(&planner, unbound);
    let progress = output::progress("Placing", turns.len());
    let turns = turns.into_iter().progress_with(progress);
    let placed: Vec<_> = turns.flat_map(|pods| take_turn(&mut planner, pods, now)).collect();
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

fn take_turn(planner: &mut Planner, pods: Vec<Pod>, now: Timestamp) -> Vec<Placed> {
    let keys: Vec<_> = pods.iter().map(|pod| pod.key.clone()).collect();
    let first = pods.iter().find(|pod| pod.needs_node()).cloned();
    pods.into_iter().for_each(|pod| planner.apply(Object::Pod(Box::new(pod)), now));
    let mut of_gang: HashMap<_, _> =
        first.and_then(|first| planner.decide_with_gang(&first, now)).into_iter().flatten().collect();
    // Those that the gang's trial left over must not take what it gave to the others.
    let (seated, others): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| of_gang.contains_key(key));
    seated.iter().chain(&others).filter_map(|key| place(planner, key, of_gang.remove(key), now)).collect()
}

fn place(planner: &mut Planner, key: &Key, decided: Option<Decision>, now: Timestamp) -> Option<Placed> {
    let pod = planner.cluster().pod(key)?.clone();
    let mut placed = Placed { namespace: key.namespace.clone(), name: key.name.clone(), ..Placed::default() };
    placed.workload = workload(&pod);
    placed.message = super::held_back(&pod);
    if placed.message.is_none() {
        match decided.unwrap_or_else(|| planner.decide(&pod, now)) {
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

fn workload(pod: &berth_model::Pod) -> String {
    let deployment = pod.rollout().map(|(name, _)| ("Deployment", name));
    let owner = deployment.or(pod.owner.as_ref().map(|owner| (&*owner.kind, &*owner.name)));
    owner.map_or(NO_WORKLOAD.into(), |(kind, name)| format!("{kind} {}/{name}", pod.key.namespace))
}

fn print_table(printer: &mut Printer, placed: &[Placed]) -> io::Result<()> {
    if placed.is_empty() {
        return printer.line("No unbound pods.");
    }
    let mut rows = vec![["NAMESPACE", "POD", "NODE", "MESSAGE"].map(String::from)];
    let mut above = "";
    for Placed { namespace, name, node, message, .. } in placed {
        let message = message.as_deref().unwrap_or("");
        let shown = if message == above && !message.is_empty() { "As above." } else { message };
        rows.push([namespace, name, node.as_deref().unwrap_or("<none>"), shown].map(String::from));
        above = message;
    }
    printer.table(&rows)?;
    printer.line("")?;
    print_summary(printer, placed)
}

/// By workload, so that a new one stands apart from whatever was already waiting in a snapshot.
fn print_summary(printer: &mut Printer, placed: &[Placed]) -> io::Result<()> {
    let mut workloads = BTreeMap::<&str, Vec<&Placed>>::new();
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
