//! Reports the problems that plugins find on nodes, and device plugins whose token is about to expire.

use std::collections::BTreeMap;

use berth_model::{Key, Pod, some_of};
use jiff::{SignedDuration, Timestamp};

use super::{
    access::minor_version,
    cards::CARDS,
    context::Context,
    findings::{
        Findings,
        Status::{self, Failed, Warning},
    },
};
use crate::{
    json::{items, text},
    output::{age, counted},
    views::status::describe_handover,
};

const LOCKS: &str = "locks";
const LOAD: &str = "load";

/// The check, the severity and the cure for a kind of problem.
fn severity_and_cure(kind: &str) -> (&'static str, Status, &'static str) {
    match kind {
        "unreadable_registration" => {
            (CARDS, Failed, "Restart the device plugin there, so that it registers again")
        }
        "unreadable_allocation" => (
            CARDS,
            Failed,
            "Recreate that pod; until then the cards that it holds are guessed from its request",
        ),
        "unrequested_card" => (
            CARDS,
            Warning,
            "Find out who wrote that pod's annotations, and recreate it; it is counted for no more cards than it asks of this node",
        ),
        "overbooked_card" => (
            CARDS,
            Failed,
            "Delete one of its holders, whom berth top names, and let only one scheduler use the node",
        ),
        "overallocated_device" => (
            CARDS,
            Failed,
            "Delete the pods of one of those claims, and let only one scheduler allocate from the pool",
        ),
        "unusable_pool" => {
            (CARDS, Warning, "See the log of its driver; a pool is incomplete while that publishes it")
        }
        "registration_mismatch" => (
            CARDS,
            Warning,
            "Restart HAMi's plugin, or remove the registration from a node that has left HAMi",
        ),
        "unknown_card_use" => (CARDS, Failed, "Recreate that pod with our scheduler name"),
        "unknown_geometry" => {
            (CARDS, Failed, "Add the model to knownMigGeometries in HAMi's device configuration")
        }
        "vanished_card" => (CARDS, Warning, "Check the card, and recreate the pod"),
        "unrecorded_pod" => (
            CARDS,
            Warning,
            "Recreate the pod under the scheduler that books that node's cards; until then it is counted on the emptiest cards",
        ),
        "paused" => (CARDS, Warning, "See the log of that node's device plugin; the pause ends by itself"),
        "stuck_handover" => (
            LOCKS,
            Failed,
            "See that node's kubelet and device plugin, or delete the pod; a running Berth then clears the lock",
        ),
        "load_stale" => (
            LOAD,
            Warning,
            "See berth annotate or crane's controller, and Prometheus. If they work, set LoadAware's timeZone to the writer's TZ",
        ),
        "load_future" => (
            LOAD,
            Failed,
            "The time zone is wrong: set LoadAware's timeZone to the writer's TZ, or correct its clock",
        ),
        "load_missing" | "load_garbled" => {
            (LOAD, Warning, "See the log of berth annotate or crane's controller")
        }
        _ => ("nodes", Warning, "Upgrade Berth if the object is of a newer Kubernetes, or correct it"),
    }
}

/// Adds one finding for each kind of problem, however many nodes have it.
pub(super) fn problems(Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (planner, cluster, now) = (&loaded.planner, loaded.planner.cluster(), loaded.now);
    let mut nodes: Vec<_> = cluster.nodes().iter().collect();
    nodes.sort_by_key(|&node| cluster.node_name(node));
    let (mut found, mut measured) = (BTreeMap::<_, (String, Vec<_>)>::new(), 0);
    for node in nodes {
        let (name, report) = (cluster.node_name(node), planner.report(node, now));
        measured += usize::from(!report.loads.is_empty());
        for problem in planner.reconcile(node, now).problems {
            let stuck = report.handovers.iter().find(|it| it.is_stuck && problem.kind == "stuck_handover");
            let stale = report.loads.iter().filter(|it| it.is_stale && problem.kind == "load_stale");
            let note = (stuck.map(|handover| describe_handover(handover, now))).or(stale
                .filter_map(|it| it.written)
                .max()
                .map(|at| format!("written {} ago", age(now.duration_since(at)))));
            let first = format!(
                "Node {name}: {}{}",
                problem.text,
                note.map(|it| format!(" ({it})")).unwrap_or_default()
            );
            let (_, names) = found.entry(problem.kind).or_insert((first, Vec::new()));
            if names.last() != Some(&name) {
                names.push(name);
            }
        }
    }
    for (kind, (first, names)) in found {
        let (check, status, cure) = severity_and_cure(kind);
        let others =
            if names.len() > 1 { format!(". Likewise {}", some_of(&names[1..], 3)) } else { String::new() };
        findings.of(check).add(status, first + &others, cure);
    }
    findings.of(LOCKS).otherwise("No lock or hand-over is stuck");
    findings.of(LOAD).otherwise(match measured {
        0 => "No node has load readings, so placing goes by requests".into(),
        nodes => format!("Fresh on {}", counted(nodes, "node")),
    });
}

/// Checks the age of a device plugin that reads its token only once. From Kubernetes 1.21 a token lasts a year.
pub(super) fn token_age(context: &Context, plugin: &'static str, findings: &mut Findings) {
    const DAY: SignedDuration = SignedDuration::from_hours(24);
    let Context { loaded, live, .. } = context;
    let (warn_from, fail_from) = (DAY * 300, DAY * 335);
    let is_plugin = |pod: &Pod| {
        let mut names = pod.labels.iter().map(|(_, value)| value).chain([pod.key.name.as_str()]);
        names.any(|name| name.contains(plugin) && name.contains("plugin"))
    };
    let plugins: Vec<_> =
        loaded.planner.cluster().pods().filter(|pod| is_plugin(pod) && !pod.is_finished()).collect();
    if plugins.is_empty() || minor_version(context).is_some_and(|minor| minor < 21) {
        return;
    }
    let mut old = Vec::new();
    for pod in plugins {
        let Some(started) = pod.started.filter(|&it| loaded.now.duration_since(it) >= warn_from) else {
            continue;
        };
        // A container that has restarted since has read a new token.
        let Key { namespace, name } = &pod.key;
        let whole = live.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).unwrap_or_default();
        let containers = items(&whole["status"]["containerStatuses"]).iter();
        let restarted =
            containers.filter_map(|it| text(&it["state"]["running"]["startedAt"]).parse::<Timestamp>().ok());
        let running = loaded.now.duration_since(restarted.min().unwrap_or(started));
        if running >= warn_from {
            old.push((running, &pod.key));
        }
    }
    old.sort_by(|a, b| b.cmp(a));
    let mut check = findings.of(plugin);
    let Some(&(longest, _)) = old.first() else {
        return check.pass("No device plugin is near its token's end");
    };
    let pods = some_of(old.iter().map(|(running, key)| format!("{key} ({})", age(*running))), 3);
    check.add(
        Status::failed_if(longest >= fail_from),
        format!("The plugin's token ends a year after its start, and then every new pod there fails: {pods}"),
        "Delete those pods, so that they start anew; running workloads are not affected",
    );
}
