//! Makes sure that a booked pod's devices go to that pod and no other.
//!
//! The kubelet's call to a device plugin names no pod, so the plugin finds one by a lock on the node or by the
//! pod's size. A pod is bound only when no other could be mistaken for it.

use berth_engine::{
    BindStep, Cluster, ClusterEvents, CycleContext, Handover, NodeId, Problem, Reason, ReconcileResult,
};
use berth_model::Pod;
use jiff::{SignedDuration, Timestamp};

use super::{
    cards::Family,
    ledger::{Holder, Ledger, Stage},
    vendors::{
        HandoverKind,
        hami::{self, lock},
    },
};

/// A hand-over takes well under a second. Until it is this old, pods wait for it rather than go to another node.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(10);

/// Another pod's hand-over, which must end first.
struct Blocker {
    since: Timestamp,
    is_lock: bool,
}

/// Since when `holder` has been in a hand-over that could be confused with one of `family`.
fn in_flight_since(
    holder: &Holder,
    ledger: &Ledger,
    family: &Family,
    cluster: &Cluster,
) -> Option<Timestamp> {
    let shares_plugin =
        |other: &Family| other.spec().handover == family.spec().handover && ledger.is_registered(other);
    let since = match holder.stage {
        Stage::Booked => cluster.placement(&holder.key)?.sent()?,
        Stage::Unserved | Stage::Unadmitted => holder.since,
        Stage::Settled => return None,
    };
    holder.families().any(shares_plugin).then_some(since)
}

/// Whether the node's plugin could serve the wrong pod. On a lone card, one that matches by size cannot, and may
/// never mark a pod as assigned.
pub(super) fn is_serialized(ledger: &Ledger, family: &Family) -> bool {
    matches!(ledger.pool(family), Ok(Some(pool)) if family.spec().uses_lock() || pool.cards.len() > 1)
}

/// The oldest hand-over that the cycle's pod must wait for.
fn blocker(cycle: &CycleContext, ledger: &Ledger, family: &Family) -> Option<Blocker> {
    if !is_serialized(ledger, family) {
        return None;
    }
    let pod = latest(cycle);
    let is_mistakable = |holder: &Holder| {
        let HandoverKind::BySize { resource, .. } = family.spec().handover else { return true };
        let sizes =
            |spec| HandoverKind::call_sizes(spec, resource).chain([HandoverKind::pod_size(spec, resource)]);
        sizes(&holder.spec).any(|size| sizes(&pod.spec).any(|own| own == size))
    };
    let others =
        ledger.holders.iter().filter(|holder| holder.stage != Stage::Settled && holder.key != pod.key);
    let pods = others.filter_map(|holder| {
        let since = in_flight_since(holder, ledger, family, cycle.cluster)?;
        is_mistakable(holder).then_some(since)
    });
    let lock = ledger.lock.as_ref().filter(|lock| family.spec().uses_lock() && !lock.is_held_by(pod));
    let lock = lock.map(|lock| lock.since(cycle.now));
    let is_lock = lock.is_some();
    lock.into_iter().chain(pods).min().map(|since| Blocker { since, is_lock })
}

/// The current version of the cycle's pod. A booking keeps the version from the time that it was made.
fn latest<'a>(cycle: &'a CycleContext) -> &'a Pod {
    cycle.cluster.pod(&cycle.pod.key).map_or(cycle.pod, |pod| pod)
}

fn stuck_at(since: Timestamp) -> Timestamp {
    since.checked_add(STUCK_AFTER).unwrap_or(Timestamp::MAX)
}

/// Since when a stuck hand-over has kept the cycle's pod off the node.
pub(super) fn stuck_since(cycle: &CycleContext, ledger: &Ledger, family: &Family) -> Option<Timestamp> {
    Some(blocker(cycle, ledger, family)?.since).filter(|&since| stuck_at(since) <= cycle.now)
}

pub(super) fn stuck_reason(family: &Family, since: Timestamp) -> Reason {
    let cause = match family.spec().handover {
        HandoverKind::BySize { .. } => {
            &format!("Another pod of the same size has waited for the {family} plugin")
        }
        HandoverKind::NodeLock => "Another pod has held the node lock or awaited admission",
    };
    Reason::new("node(s) had an unfinished device hand-over")
        .detail(format!("{cause} since {since:.0}"))
        .retry_on(ClusterEvents::NODE_ANNOTATIONS | ClusterEvents::POD_STATUS | ClusterEvents::POD_REMOVED)
        .unpreemptable()
        .wait()
}

/// The inherited lock and its pod, until that pod is seen bound, gone or fenced.
fn inherited<'a>(ledger: &'a Ledger, cluster: &'a Cluster) -> Option<(&'a lock::Lock, &'a Pod)> {
    let lock = ledger.inherited_lock.as_ref()?;
    Some((lock, lock.unfenced_holder(cluster)?))
}

pub(super) fn pre_bind(booked: &CycleContext, node: NodeId, ledger: &Ledger, family: &Family) -> BindStep {
    if let Some(Blocker { since, is_lock }) = blocker(booked, ledger, family) {
        let why =
            if is_lock { "the node lock, which another pod holds" } else { "another pod's device hand-over" };
        return BindStep::Wait { why: why.into(), until: Some(stuck_at(since)) };
    }
    if family.spec().uses_lock() && inherited(ledger, booked.cluster).is_some() {
        let why = "the hand-over that was under way when the scheduler started".into();
        return BindStep::Wait { why, until: Some(booked.now + lock::RECHECK_AFTER) };
    }
    match booked.cluster.node(node) {
        Some(node) if family.spec().uses_lock() && is_serialized(ledger, family) && ledger.lock.is_none() => {
            BindStep::Write(lock::take(node, latest(booked), booked.now))
        }
        _ => BindStep::Ready,
    }
}

/// The node's lock, and then its bound pods that await their devices.
pub(super) fn unfinished(ledger: &Ledger, now: Timestamp) -> impl Iterator<Item = Handover> {
    let row =
        move |is_lock, holder, since| Handover { is_lock, holder, since, is_stuck: stuck_at(since) <= now };
    let lock = ledger.lock.iter().map(move |lock| row(true, lock.holder.clone(), lock.since(now)));
    let pods = ledger.holders.iter().filter(|holder| holder.is_awaiting());
    let pods = pods.filter(|holder| holder.families().any(|family| is_serialized(ledger, family)));
    lock.chain(pods.map(move |holder| row(false, Some(holder.key.clone()), holder.since)))
}

/// Clears a stale lock, labels our pods, and reports hand-overs that are stuck.
pub(super) fn reconcile(
    cluster: &Cluster,
    node: NodeId,
    ledger: &Ledger,
    now: Timestamp,
    result: &mut ReconcileResult,
) {
    let mut report_if_stuck = |since, text: &dyn Fn() -> String| {
        if stuck_at(since) <= now {
            result.problems.push(Problem { kind: "stuck_handover", text: text() });
        } else {
            result.revisit_at(stuck_at(since));
        }
    };
    let mut is_quiet = true;
    for holder in ledger.holders.iter().filter(|holder| holder.is_awaiting()) {
        let Some(family) = holder.families().find(|family| is_serialized(ledger, family)) else { continue };
        is_quiet &= !family.spec().uses_lock();
        let cause = match family.spec().handover {
            HandoverKind::BySize { stuck_hint, .. } if holder.has_record() => &format!("; {stuck_hint}"),
            _ => "",
        };
        report_if_stuck(holder.since, &|| {
            format!("pod {} has not been given its {family} devices{cause}", holder.key)
        });
    }
    if let Some(lock) = &ledger.lock {
        report_if_stuck(lock.since(now), &|| format!("{} is still {:?}", lock::KEY, lock.text));
        lock.reconcile(cluster, node, is_quiet, now, result);
    }
    if let Some((lock, pod)) = inherited(ledger, cluster) {
        result.patches.push(lock.fence(pod));
        result.revisit_at(now + lock::RECHECK_AFTER);
    }
    if !ledger.holders.is_empty() {
        let ours = cluster.pods_on(node).iter().filter(|pod| cluster.serves(pod));
        result.patches.extend(ours.filter_map(|pod| hami::missing_label(pod, now)));
    }
}
