//! Checks leader election: each scheduler name has one leader, and that leader is Berth.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::Key;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    context::Context,
    findings::{Check, Findings},
    installation::berths_fields,
};
use crate::{
    cluster::Deployed,
    config::{Config, lease_name},
    json::text,
    output::age,
};

/// Allows for the difference between our clock and a holder's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

struct HeldLease {
    key: Key,
    holder: String,
    renewed: Timestamp,
    duration: SignedDuration,
    is_held_by_berth: bool,
}

impl HeldLease {
    /// `None` if the Lease is released or was never held.
    fn of(lease: &Value) -> Option<Self> {
        let (metadata, spec) = (&lease["metadata"], &lease["spec"]);
        let holder = text(&spec["holderIdentity"]);
        (!holder.is_empty()).then_some(Self {
            key: Key::new(text(&metadata["namespace"]), text(&metadata["name"])),
            holder: holder.into(),
            renewed: text(&spec["renewTime"]).parse().ok()?,
            duration: SignedDuration::from_secs(spec["leaseDurationSeconds"].as_i64().unwrap_or_default()),
            is_held_by_berth: berths_fields(lease)
                .any(|fields| fields["f:spec"].get("f:renewTime").is_some()),
        })
    }

    /// Berth's identity is its host name, which is its pod's name, then `_` and a random part.
    fn holder_pod(&self) -> &str {
        self.holder.rsplit_once('_').map_or(&self.holder, |(pod, _)| pod)
    }
}

/// The Leases that the Deployment's leader holds. Empty without leader election.
pub(super) fn of_deployment(deployed: &Deployed, config: &Config) -> Vec<Key> {
    if deployed.has_flag("--shadow") {
        return Vec::new();
    }
    let spellings =
        [("--leader-elect=false", false), ("--leader-elect=true", true), ("--leader-elect", true)];
    let flag = spellings.into_iter().find_map(|(flag, is_on)| deployed.has_flag(flag).then_some(is_on));
    let Ok(Some(election)) = config.election(flag) else { return Vec::new() };
    let namespace = election.namespace.as_deref().unwrap_or(&deployed.key.namespace);
    election.names.iter().map(|name| Key::new(namespace, name)).collect()
}

/// Looks in every namespace, since a scheduler that Berth replaces keeps its Lease in its own.
pub(super) fn check(context: &Context, findings: &mut Findings) {
    let mut check = findings.of("lease");
    let path = "/apis/coordination.k8s.io/v1/leases";
    let all = match context.live.select(path, "fieldSelector", "metadata.namespace!=kube-node-lease") {
        Ok(all) => all,
        Err(cause) => return check.skip(cause),
    };
    let names: BTreeSet<_> = context.loaded.scheduler_names.iter().map(|name| lease_name(name)).collect();
    // A pod from before a change of the configuration may hold a Lease of any name.
    let pods = context.loaded.planner.cluster().pods().filter(|pod| context.is_ours(pod));
    let pods: BTreeSet<&str> = pods.map(|pod| &*pod.key.name).collect();
    let now = Timestamp::now();
    let mut held: Vec<_> = all.iter().filter_map(HeldLease::of).collect();
    held.retain(|lease| {
        // Another installation of Berth may use our `resourceName` in its own namespace.
        let is_own = |own: &Key| *own == lease.key || (own.name == lease.key.name && !lease.is_held_by_berth);
        let is_relevant = names.contains(&*lease.key.name)
            || context.leases.iter().any(is_own)
            || pods.contains(lease.holder_pod());
        is_relevant && now.duration_since(lease.renewed) < lease.duration.saturating_add(CLOCK_SKEW)
    });

    for HeldLease { key, holder, renewed, is_held_by_berth, .. } in &held {
        let finding =
            format!("Lease {key} is held by {holder}, renewed {} ago", age(now.duration_since(*renewed)));
        if *is_held_by_berth {
            check.pass(finding);
        } else {
            let cure = "Stop that scheduler before Berth serves its name: two that share one can overbook";
            check.fail(format!("{finding}, and not by Berth"), cure);
        }
    }
    check_has_leader(context, &held, &mut check);
    check_one_leader(context, &held, &mut check);
    let why = if context.is_installed() { ", as is right without leader election" } else { "" };
    check.otherwise(format!("Nobody holds a Lease named {}{why}", Vec::from_iter(names).join(" or ")));
}

/// Only the first Lease is required, since a build that holds a single Lease holds that one.
fn check_has_leader(context: &Context, held: &[HeldLease], check: &mut Check) {
    let Some(first) = context.leases.first() else { return };
    if held.iter().any(|lease| lease.key == *first) {
        return;
    }
    match held.iter().find(|lease| context.leases.contains(&lease.key)) {
        Some(HeldLease { key, holder, .. }) => check.warn(
            format!("Nobody holds the Lease {first}, because Berth waits for {holder} to give up {key}"),
            "Wait for the rollout to end, or stop that instance",
        ),
        None => check.fail(
            format!("Nobody holds the Lease {first}, so nothing is scheduled"),
            "See the log of Berth's pods",
        ),
    }
}

/// One instance serves all the names that are checked, so all their Leases must have one holder.
fn check_one_leader(context: &Context, held: &[HeldLease], check: &mut Check) {
    let berths = || held.iter().filter(|lease| lease.is_held_by_berth);
    let Some(latest) = berths().map(|lease| lease.renewed).max() else { return };
    let mut leaders = BTreeMap::new();
    // A Lease that had expired by the latest renewal is that of a predecessor that was killed.
    for lease in berths().filter(|lease| latest.duration_since(lease.renewed) < lease.duration) {
        leaders.entry(&lease.holder).or_insert(&lease.key);
    }
    if leaders.len() > 1 {
        let leaders: Vec<_> = leaders.iter().map(|(holder, key)| format!("{holder} holds {key}")).collect();
        check.fail(
            format!(
                "{} instances of Berth lead for {}, and can overbook: {}",
                leaders.len(),
                context.loaded.scheduler_names.join(" or "),
                leaders.join(", ")
            ),
            "Stop all but one, or give all the same release, scheduler names and leaderElection settings",
        );
    }
}
