//! Checks for pods that name the wrong scheduler or an absent one, and for claims that cannot bind.

use std::collections::{BTreeMap, HashSet};

use berth_model::{Key, Kind, Object, Pod, Text, Volume, some_of};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    context::Context,
    findings::{Findings, Status},
};
use crate::{
    json::text,
    output::{age, counted},
    views::unserved::Schedulers,
};

/// A scheduler that bound a pod this recently is assumed to be still running.
pub(super) const RECENT: SignedDuration = SignedDuration::from_mins(15);
/// How long a provisioner may take before an unbound claim fails the check.
const PROVISIONING: SignedDuration = SignedDuration::from_mins(2);
const MOST_CLAIMS: usize = 10;

fn by_scheduler<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeMap<&'a Text, Vec<&'a Pod>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pods.for_each(|pod| groups.entry(&pod.scheduler).or_default().push(pod));
    groups.values_mut().for_each(|pods| pods.sort_by_key(|pod| (pod.created, &pod.key)));
    groups
}

fn listed(pods: &[&Pod], noun: &str) -> String {
    format!("{} ({})", counted(pods.len(), noun), some_of(pods.iter().map(|pod| &pod.key), 3))
}

pub(super) fn names(Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (mut check, schedulers) = (findings.of("names"), Schedulers::of(loaded));
    let silent = loaded.planner.cluster().pods().filter(|pod| schedulers.unserved(pod).is_some());
    for (name, pods) in by_scheduler(silent.map(|pod| &**pod)) {
        let Some(unserved) = schedulers.unserved(pods[0]) else { continue };
        let waited = age(loaded.now.duration_since(pods[0].created));
        let finding = format!(
            "Nothing seems to serve the scheduler name {name:?}: {} had no answer in {waited}",
            listed(&pods, "pod")
        );
        match unserved.meant {
            Some(meant) => check.fail(
                finding,
                format!("That is nearly our name: set schedulerName to {meant} and recreate the pods"),
            ),
            None if loaded.scheduler_names.iter().any(|ours| ours == name) => {
                check.add(
                    Status::failed_if(unserved.is_overdue),
                    finding,
                    "Start Berth, or see why it is not ready",
                );
            }
            None => {
                let cure =
                    format!("Start that scheduler, correct schedulerName, or have Berth serve {name} too");
                check.add(Status::failed_if(unserved.is_overdue), finding, cure);
            }
        }
    }
    check.otherwise("Every unbound pod has had an answer from its scheduler");
}

pub(super) fn rivals(context @ Context { loaded, .. }: &Context, findings: &mut Findings) {
    let (planner, cluster, now) = (&loaded.planner, loaded.planner.cluster(), loaded.now);
    let shared = cluster.nodes().iter().filter(|&node| !planner.report(node, now).cards.is_empty());
    let shared: HashSet<_> = shared.map(|node| cluster.node_name(node)).collect();
    let theirs = cluster.pods().map(|pod| &**pod).filter(|pod| !cluster.serves(pod) && !pod.is_finished());
    let theirs: Vec<_> = theirs.filter(|pod| planner.classify(pod).picks_devices).collect();

    let mut check = findings.of("routing");
    let is_slice = |pod: &Pod| !planner.classify(pod).managed_resources.is_empty();
    let unbound =
        theirs.iter().copied().filter(|pod| pod.needs_node() && (is_slice(pod) || !shared.is_empty()));
    for (name, pods) in by_scheduler(unbound) {
        // kube-scheduler looks for card memory among a node's allocatable resources, so it can never place a slice.
        let can_never_fit = name == "default-scheduler" && pods.iter().any(|pod| is_slice(pod));
        check.add(
            Status::failed_if(can_never_fit),
            format!("{} went to the scheduler {name}", listed(&pods, "unbound device pod")),
            format!(
                "Set schedulerName to {}, or install Berth's webhook, and recreate them",
                loaded.scheduler_names[0]
            ),
        );
    }
    check.otherwise("No device pod waits for another scheduler");

    let mut check = findings.of("rivals");
    let bound_at = |pod: &Pod| pod.scheduled.as_ref().and_then(|it| it.since).unwrap_or(pod.created);
    let is_fresh = |pod: &&Pod| {
        pod.node.as_ref().is_some_and(|node| shared.contains(node))
            && now.duration_since(bound_at(pod)) < RECENT
    };
    let hosts_ours = |node: &Text| {
        let pods = cluster.node_id(node).map_or(&[][..], |node| cluster.pods_on(node));
        pods.iter().any(|pod| cluster.serves(pod) && planner.classify(pod).picks_devices)
    };
    let is_contested =
        |node: &Text| hosts_ours(node) || (context.is_installed() && context.has_in_pool(node));
    for (name, pods) in by_scheduler(theirs.iter().copied().filter(is_fresh)) {
        let (contested, others): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|pod| pod.node.iter().any(is_contested));
        let lately = |pods: &[&Pod]| {
            format!("{name} bound {} in the last {}", listed(pods, "device pod"), age(RECENT))
        };
        if contested.is_empty() {
            check.pass(format!("{}, on nodes that Berth does not use", lately(&others)));
        } else {
            let cure = "Stop that scheduler, or give each its own nodes: neither counts what the other is about to bind";
            check.fail(format!("{}, on cards that Berth books too", lately(&contested)), cure);
        }
    }
    check.otherwise("No other scheduler has lately bound a pod to shared cards");
}

/// Tries each unbound claim in the engine, on a pod that asks for nothing else and tolerates everything.
pub(super) fn claims(Context { loaded, storage, .. }: &mut Context, findings: &mut Findings) {
    let mut check = findings.of("claims");
    let bare =
        json!({"metadata": {"name": "berth-doctor"}, "spec": {"tolerations": [{"operator": "Exists"}]}});
    let Object::Pod(bare) = Object::from_json(Kind::POD, &bare.to_string()) else { return };
    let unbound = storage.iter().filter(|object| object.kind == Kind::CLAIM).filter_map(|object| {
        Some((
            &object.key,
            object.decode::<Value>().ok().filter(|claim| claim["status"]["phase"] != "Bound")?,
        ))
    });
    let unbound: Vec<_> = unbound.collect();
    if !unbound.is_empty() && loaded.planner.explain(Pod::clone(&bare), loaded.now).refusal.is_some() {
        return check.warn("Not checked: no node would take any pod", "Add a node, or make room on one");
    }
    let mut stuck = unbound.iter().filter_map(|(key, claim)| {
        let pod = Pod {
            key: Key::new(key.namespace.clone(), bare.key.name.clone()),
            volumes: [Volume::Claim(key.name.clone())].into(),
            ..Pod::clone(&bare)
        };
        let refusal = loaded.planner.explain(pod, loaded.now).refusal?;
        let reason = refusal.reasons().last()?;
        Some((key, claim, reason.detail.clone().unwrap_or_else(|| reason.summary.clone())))
    });
    for (key, claim, diagnosis) in stuck.by_ref().take(MOST_CLAIMS) {
        let created = text(&claim["metadata"]["creationTimestamp"]).parse().unwrap_or_default();
        let class = text(&claim["spec"]["storageClassName"]);
        let has_class = storage.iter().any(|object| object.kind != Kind::CLAIM && object.key.name == class);
        let may_be_early = has_class && Timestamp::now().duration_since(created) < PROVISIONING;
        let (cause, cure) = diagnosis.rsplit_once(": ").unwrap_or((&diagnosis, "see kubectl describe pvc"));
        check.add(Status::failed_if(!may_be_early), format!("In namespace {}: {cause}", key.namespace), cure);
    }
    if let more @ 1.. = stuck.count() {
        check.fail(
            format!("{} cannot bind", counted(more, "more claim")),
            "Cure those above, and run doctor again",
        );
    }
    check.otherwise("Every claim is bound, or can be");
}
