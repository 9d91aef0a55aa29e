//! Checks for pods that name an absent scheduler or the wrong one, and for another scheduler on Berth's cards.
//!
//! What is wrong depends on the step of a migration. Before the install and during a canary, the old scheduler is
//! meant to place device pods. Once it is stopped, Berth can serve its name, and no pod has to be recreated.

use std::collections::{BTreeMap, HashSet};

use berth_model::{Pod, Text, some_of};
use jiff::SignedDuration;

use super::{
    context::Context,
    findings::{Findings, Status},
};
use crate::{
    output::{age, counted},
    views::unserved::Schedulers,
};

/// A scheduler that bound a pod this recently is assumed to be still running.
pub(super) const RECENT: SignedDuration = SignedDuration::from_mins(15);
const DEFAULT_SCHEDULER: &str = "default-scheduler";

fn by_scheduler<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeMap<&'a Text, Vec<&'a Pod>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pods.for_each(|pod| groups.entry(&pod.scheduler).or_default().push(pod));
    groups.values_mut().for_each(|pods| pods.sort_by_key(|pod| (pod.created, &pod.key)));
    groups
}

fn listed(pods: &[&Pod], noun: &str) -> String {
    format!("{} ({})", counted(pods.len(), noun), some_of(pods.iter().map(|pod| &pod.key), 3))
}

/// How to have Berth take over another scheduler's pods.
fn serve_too(context: &Context, name: &str) -> String {
    let names = context.loaded.scheduler_names.iter().map(String::as_str).chain([name]);
    let flags = names.map(|name| format!("--scheduler-name={name}")).collect::<Vec<_>>().join(" ");
    let pool = if context.config.pool.is_empty() { "" } else { " and no --node-selector" };
    format!("run Berth with {flags}{pool}, and it places those pods as they are")
}

pub(super) fn names(context @ Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (mut check, schedulers) = (findings.of("names"), Schedulers::of(loaded));
    let cluster = loaded.planner.cluster();
    let silent = cluster.pods().filter(|pod| schedulers.unserved(pod).is_some());
    for (name, pods) in by_scheduler(silent.map(|pod| &**pod)) {
        let Some(unserved) = schedulers.unserved(pods[0]) else { continue };
        let waited = age(loaded.now.duration_since(pods[0].created));
        let finding = format!(
            "Nothing seems to serve the scheduler name {name:?}: {} had no answer in {waited}",
            listed(&pods, "pod")
        );
        let cure = match &unserved.meant {
            Some(meant) => {
                format!("That is nearly our name: set schedulerName to {meant} and recreate the pods")
            }
            None if cluster.serves(pods[0]) && context.is_installed() => "See why Berth is not ready".into(),
            None if cluster.serves(pods[0]) => "Install or start Berth, without --shadow".into(),
            None if name == DEFAULT_SCHEDULER => "Start kube-scheduler, or see its log".into(),
            None => format!("Start that scheduler. If Berth is to replace it, {}", serve_too(context, name)),
        };
        check.add(Status::failed_if(unserved.is_overdue || unserved.meant.is_some()), finding, cure);
    }
    check.otherwise(match cluster.pods().filter(|pod| pod.needs_node()).count() {
        0 => "No pod is pending".into(),
        pods => format!(
            "{} pending, and no scheduler seems absent; berth explain -A says why",
            counted(pods, "pod")
        ),
    });
}

/// The nodes that have cards to book.
fn nodes_with_cards(Context { loaded, .. }: &Context) -> HashSet<&Text> {
    let (planner, cluster) = (&loaded.planner, loaded.planner.cluster());
    let nodes = cluster.nodes().iter().filter(|&node| !planner.report(node, loaded.now).cards.is_empty());
    nodes.map(|node| cluster.node_name(node)).collect()
}

/// The unfinished device pods that name another scheduler.
fn of_other_schedulers(Context { loaded, .. }: &Context) -> impl Iterator<Item = &Pod> {
    let (planner, cluster) = (&loaded.planner, loaded.planner.cluster());
    let theirs = cluster.pods().map(|pod| &**pod).filter(|pod| !cluster.serves(pod) && !pod.is_finished());
    theirs.filter(|pod| planner.classify(pod).picks_devices)
}

/// Whether Berth books the node's cards: it is installed with that node in its pool, or has a device pod there.
fn is_booked_by_berth(context: &Context, node: &Text) -> bool {
    let (planner, cluster) = (&context.loaded.planner, context.loaded.planner.cluster());
    let pods = cluster.node_id(node).map_or(&[][..], |node| cluster.pods_on(node));
    (context.is_installed() && context.has_in_pool(node))
        || pods.iter().any(|pod| cluster.serves(pod) && planner.classify(pod).picks_devices)
}

pub(super) fn routing(context @ Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (mut check, schedulers, nodes) =
        (findings.of("routing"), Schedulers::of(loaded), nodes_with_cards(context));
    let books_all_cards = !nodes.is_empty() && nodes.iter().all(|node| is_booked_by_berth(context, node));
    let is_slice = |pod: &Pod| !loaded.planner.classify(pod).managed_resources.is_empty();
    let unbound =
        of_other_schedulers(context).filter(|pod| pod.needs_node() && (is_slice(pod) || !nodes.is_empty()));
    for (name, pods) in by_scheduler(unbound) {
        let finding = format!("{} went to the scheduler {name}", listed(&pods, "unbound device pod"));
        let recreate = match books_all_cards {
            true => format!(
                "Set schedulerName to {}, or install Berth's webhook, and recreate them",
                loaded.scheduler_names[0]
            ),
            false => "Recreate them with the schedulerName of the scheduler that books the cards".into(),
        };
        // kube-scheduler looks for card memory among a node's allocatable resources, so it can never place a slice.
        if name == DEFAULT_SCHEDULER && pods.iter().any(|pod| is_slice(pod)) {
            check.fail(finding, recreate);
        } else if !books_all_cards || pods.iter().any(|pod| schedulers.unserved(pod).is_some()) {
            // That scheduler still has cards of its own, or the check of names has said that it is absent.
            check.pass(format!("{finding}, which Berth has not replaced"));
        } else if name == DEFAULT_SCHEDULER {
            check.warn(finding, recreate);
        } else {
            check.warn(finding, format!("Stop that scheduler. Then {}", serve_too(context, name)));
        }
    }
    check.otherwise("No device pod waits for another scheduler");
}

pub(super) fn rivals(context @ Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (mut check, nodes, started) = (findings.of("rivals"), nodes_with_cards(context), context.started());
    let bound_at = |pod: &Pod| pod.scheduled.as_ref().and_then(|it| it.since).unwrap_or(pod.created);
    let is_fresh = |pod: &&Pod| {
        pod.node.as_ref().is_some_and(|node| nodes.contains(node))
            && loaded.now.duration_since(bound_at(pod)) < RECENT
    };
    let is_on_our_cards = |pod: &&Pod| pod.node.iter().any(|node| is_booked_by_berth(context, node));
    for (name, pods) in by_scheduler(of_other_schedulers(context).filter(is_fresh)) {
        let lately = |pods: &[&Pod]| {
            format!("{name} bound {} in the last {}", listed(pods, "device pod"), age(RECENT))
        };
        let since_start = pods.iter().copied().filter(|pod| started.is_none_or(|at| bound_at(pod) >= at));
        let contested: Vec<_> = since_start.filter(is_on_our_cards).collect();
        if !contested.is_empty() {
            let cure = "Stop that scheduler, or give each its own nodes: neither counts what the other is about to bind";
            check.fail(format!("{}, on cards that Berth books too", lately(&contested)), cure);
        } else if !context.is_installed() {
            check.pass(format!("{}. Stop it before Berth serves the same nodes", lately(&pods)));
        } else if pods.iter().any(is_on_our_cards) {
            check.pass(format!("{}, and none on Berth's nodes since Berth started", lately(&pods)));
        } else {
            check.pass(format!("{}, on nodes outside Berth's pool", lately(&pods)));
        }
    }
    check.otherwise("No other scheduler has lately bound a pod to shared cards");
}
