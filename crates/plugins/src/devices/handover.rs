//! Getting a booked pod's devices to that pod and no other.
//!
//! The kubelet's call to a device plugin names no pod, so plugins guess: HAMi's by a lock on the node, gpushare's
//! by the pod's size. A pod is bound only when no other could be mistaken for it.

use berth_engine::{
    BindStep, Cluster, ClusterEvents, CycleContext, Handover, NodeId, Problem, Reason, ReconcileResult,
};
use berth_model::Pod;
use jiff::{SignedDuration, Timestamp};

use super::{
    cards::Family,
    gpushare,
    hami::{
        self,
        lock::{self, Lock},
    },
    ledger::{Holder, Ledger, Stage},
};

/// A hand-over takes well under a second. Until it is this old, pods queue behind it rather than go elsewhere.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(10);

/// Another pod's hand-over, which must end first.
struct Obstacle {
    since: Timestamp,
    is_lock: bool,
}

/// Since when the plugin of `family` may be called for `holder`, and could serve the wrong pod.
fn in_flight_since(
    holder: &Holder,
    ledger: &Ledger,
    family: &Family,
    cluster: &Cluster,
) -> Option<Timestamp> {
    // NVIDIA and Ascend share one lock.
    let shares_plugin = |other: &Family| {
        (*other == Family::GpuShare) == (*family == Family::GpuShare) && ledger.is_registered(other)
    };
    let since = match holder.stage {
        Stage::Booked => cluster.placement(&holder.key)?.sent()?,
        Stage::Unserved | Stage::Unadmitted => holder.since,
        Stage::Settled => return None,
    };
    holder.families().any(shares_plugin).then_some(since)
}

/// On a node with one card, gpushare's plugin has nothing to confuse, and may never mark a pod as assigned.
fn needs_turns(ledger: &Ledger, family: &Family) -> bool {
    matches!(ledger.pool(family), Ok(Some(pool)) if *family != Family::GpuShare || pool.cards.len() > 1)
}

/// The oldest obstacle for the attempt's pod.
fn obstacle(cycle: &CycleContext, ledger: &Ledger, family: &Family) -> Option<Obstacle> {
    if !needs_turns(ledger, family) {
        return None;
    }
    let pod = latest(cycle);
    let is_mistakable = |holder: &Holder| {
        let sizes = |spec| gpushare::calls(spec).chain([gpushare::size(spec)]);
        *family != Family::GpuShare || sizes(&holder.spec).any(|size| sizes(&pod.spec).any(|own| own == size))
    };
    let others =
        ledger.holders.iter().filter(|holder| holder.stage != Stage::Settled && holder.key != pod.key);
    let pods = others.filter_map(|holder| {
        in_flight_since(holder, ledger, family, cycle.cluster).filter(|_| is_mistakable(holder))
    });
    let lock = ledger.lock.as_ref().filter(|lock| *family != Family::GpuShare && !lock.is_held_by(pod));
    let lock = lock.map(|lock| lock.since(cycle.now));
    let is_lock = lock.is_some();
    lock.into_iter().chain(pods).min().map(|since| Obstacle { since, is_lock })
}

/// A booked pod is a copy from the time of its booking.
fn latest<'a>(cycle: &'a CycleContext) -> &'a Pod {
    cycle.cluster.pod(&cycle.pod.key).map_or(cycle.pod, |pod| pod)
}

fn stuck_at(since: Timestamp) -> Timestamp {
    since.checked_add(STUCK_AFTER).unwrap_or(Timestamp::MAX)
}

/// Since when the node has been of no use to the attempt's pod.
pub(super) fn stuck_since(cycle: &CycleContext, ledger: &Ledger, family: &Family) -> Option<Timestamp> {
    Some(obstacle(cycle, ledger, family)?.since).filter(|&since| stuck_at(since) <= cycle.now)
}

pub(super) fn stuck_reason(family: &Family, since: Timestamp) -> Reason {
    let cause = match family {
        Family::GpuShare => "Another pod of the same size has waited for the gpushare plugin",
        _ => "Another pod has held the node lock or awaited admission",
    };
    Reason::new("node(s) had an unfinished device hand-over")
        .detail(format!("{cause} since {since:.0}"))
        .retry_on(ClusterEvents::NODE_ANNOTATIONS | ClusterEvents::POD_STATUS | ClusterEvents::POD_REMOVED)
        .unpreemptable()
        .wait()
}

/// The inherited lock and its pod, until that is seen bound, gone or fenced.
fn inherited<'a>(ledger: &'a Ledger, cluster: &'a Cluster) -> Option<(&'a Lock, &'a Pod)> {
    let lock = ledger.inherited_lock.as_ref()?;
    Some((lock, lock.unfenced_holder(cluster)?))
}

pub(super) fn pre_bind(booked: &CycleContext, node: NodeId, ledger: &Ledger, family: &Family) -> BindStep {
    if let Some(Obstacle { since, is_lock }) = obstacle(booked, ledger, family) {
        let why =
            if is_lock { "the node lock, which another pod holds" } else { "another pod's device hand-over" };
        return BindStep::Wait { why: why.into(), until: Some(stuck_at(since)) };
    }
    if *family != Family::GpuShare && inherited(ledger, booked.cluster).is_some() {
        let why = "the hand-over that was under way when the scheduler started".into();
        return BindStep::Wait { why, until: Some(booked.now + lock::LOOK_AGAIN) };
    }
    match booked.cluster.node(node) {
        Some(node) if *family != Family::GpuShare && needs_turns(ledger, family) && ledger.lock.is_none() => {
            BindStep::Write(lock::take(node, latest(booked), booked.now))
        }
        _ => BindStep::Ready,
    }
}

/// The node's lock, and then its bound pods that await their devices.
pub(super) fn unfinished(ledger: &Ledger, now: Timestamp) -> impl Iterator<Item = Handover> {
    let lock = ledger.lock.iter().map(move |lock| (true, lock.holder.clone(), lock.since(now)));
    let pods = ledger.holders.iter().filter(|holder| {
        matches!(holder.stage, Stage::Unserved | Stage::Unadmitted)
            && holder.families().any(|family| needs_turns(ledger, family))
    });
    lock.chain(pods.map(|holder| (false, Some(holder.key.clone()), holder.since))).map(
        move |(is_lock, holder, since)| Handover { is_lock, holder, since, is_stuck: stuck_at(since) <= now },
    )
}

/// Clears what no plugin will, labels our pods, and reports hand-overs that are stuck.
pub(super) fn tend(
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
    for holder in
        ledger.holders.iter().filter(|holder| matches!(holder.stage, Stage::Unserved | Stage::Unadmitted))
    {
        let Some(family) = holder.families().find(|family| needs_turns(ledger, family)) else { continue };
        is_quiet &= *family == Family::GpuShare;
        let cause = match family {
            Family::GpuShare if holder.has_record() => {
                "; a gpushare plugin built before 2021 cannot update a pod with newer fields, and needs replacing"
            }
            _ => "",
        };
        report_if_stuck(holder.since, &|| {
            format!("pod {} has not been given its {family} devices{cause}", holder.key)
        });
    }
    if let Some(lock) = &ledger.lock {
        report_if_stuck(lock.since(now), &|| format!("{} is still {:?}", lock::KEY, lock.text));
        lock.tend(cluster, node, is_quiet, now, result);
    }
    if let Some((lock, pod)) = inherited(ledger, cluster) {
        result.patches.push(lock.fence(pod));
        result.revisit_at(now + lock::LOOK_AGAIN);
    }
    if !ledger.holders.is_empty() {
        let ours = cluster.pods_on(node).iter().filter(|pod| cluster.serves(pod));
        result.patches.extend(ours.filter_map(|pod| hami::missing_label(pod, now)));
    }
}
