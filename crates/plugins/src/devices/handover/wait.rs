//! What a booked pod must wait for before its Binding.

use berth_engine::{BindStep, Cluster, ClusterEvents, CycleContext, NodeId, Reason};
use berth_model::{Phase, Pod, PodSpec};
use jiff::{SignedDuration, Timestamp};

use crate::devices::{
    cards::Family,
    holder::{Holder, Stage},
    ledger::Ledger,
    vendors::{
        HandoverKind,
        hami::{self, lock},
    },
};

/// A hand-over takes well under a second. Until it is this old, pods wait for it rather than go to another node.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(10);

// Each completes the sentence "The pod has room on its node and waits for ...".
const FOR_LOCK: &str = "the node lock, which another pod holds";
const FOR_HANDOVER: &str = "another pod's device hand-over";
const FOR_VERDICT: &str = "the kubelet to admit or reject another pod, after an interrupted device hand-over";
const FOR_FIRST_VERDICT: &str = "the kubelet to admit or reject the pod before it";
const FOR_LOST_CALL: &str =
    "a few seconds, in case the kubelet still asks for the devices of a pod that is gone";
const FOR_INHERITED: &str = "the hand-over that was under way when the scheduler started";

/// Another pod's hand-over, which must end first.
struct Blocker {
    since: Timestamp,
    why: &'static str,
}

/// Whether the node's plugin could serve the wrong pod. On a lone card, one that matches by size cannot, and may
/// never mark a pod as assigned. Nor can one that is given no records.
pub(crate) fn is_serialized(ledger: &Ledger, family: &Family) -> bool {
    let Ok(Some(pool)) = ledger.pool(family) else { return false };
    if family.spec().matches_by_size() { pool.cards.len() > 1 } else { !pool.is_plain() }
}

/// The holder's family whose plugin could serve the wrong pod.
pub(super) fn serialized_family<'a>(ledger: &Ledger, holder: &'a Holder) -> Option<&'a Family> {
    holder.families().find(|family| is_serialized(ledger, family))
}

/// Whether a plugin could mistake `holder` for a pod with this spec that asks for `family`.
pub(super) fn is_mistakable(ledger: &Ledger, holder: &Holder, family: &Family, spec: &PodSpec) -> bool {
    let handover = &family.spec().handover;
    if !holder.families().any(|other| other.spec().handover == *handover && ledger.is_registered(other)) {
        return false;
    }
    let HandoverKind::BySize { resource, .. } = handover else { return true };
    let sizes =
        |spec| HandoverKind::call_sizes(spec, resource).chain([HandoverKind::pod_size(spec, resource)]);
    sizes(&holder.spec).any(|size| sizes(spec).any(|own| own == size))
}

/// Whether a recovery waits for the kubelet's verdict on a pod that its plugin seems to have served.
pub(super) fn awaits_verdict(ledger: &Ledger, holder: &Holder) -> bool {
    holder.stage == Stage::Settled
        && ledger.interruption().is_some_and(|it| it.waits_until(&holder.key).is_some())
}

/// Whether the pod is admitted but still looks as if it were being bound. Some old plugins never mark a pod, and
/// serve such a one to a call whose lock another call has removed.
pub(super) fn is_unmarked(pod: &Pod) -> bool {
    pod.phase == Phase::Pending && pod.started.is_some() && hami::is_allocating(pod)
}

/// The holder's hand-over, if that is not finished.
fn in_flight(holder: &Holder, ledger: &Ledger, cluster: &Cluster) -> Option<Blocker> {
    let (since, why) = match holder.stage {
        Stage::Booked => (cluster.placement(&holder.key)?.sent()?, FOR_HANDOVER),
        Stage::Unserved | Stage::Unadmitted => (holder.since, FOR_HANDOVER),
        Stage::Settled if awaits_verdict(ledger, holder) => (holder.since, FOR_VERDICT),
        Stage::Settled => {
            let since = ledger.interruption()?.closed.start.max(holder.since);
            is_unmarked(cluster.pod(&holder.key)?).then_some((since, FOR_HANDOVER))?
        }
    };
    Some(Blocker { since, why })
}

/// The oldest hand-over that the cycle's pod must wait for.
fn blocker(cycle: &CycleContext, ledger: &Ledger, family: &Family) -> Option<Blocker> {
    if !is_serialized(ledger, family) {
        return None;
    }
    let pod = latest(cycle);
    let pods = ledger.holders.iter().filter_map(|holder| {
        let blocker = in_flight(holder, ledger, cycle.cluster)?;
        (holder.key != pod.key && is_mistakable(ledger, holder, family, &pod.spec)).then_some(blocker)
    });
    let oldest = pods.min_by_key(|blocker| blocker.since);
    match &ledger.lock {
        Some(lock) if family.spec().uses_lock() && !lock.is_held_by(pod) => {
            let since = lock.since(cycle.now);
            Some(Blocker { since: oldest.map_or(since, |it| it.since.min(since)), why: FOR_LOCK })
        }
        _ => oldest,
    }
}

/// A wait of a few seconds that the node's recovery imposes. It ends by itself, so it never counts as stuck.
fn recovery_wait(
    booked: &CycleContext,
    ledger: &Ledger,
    family: &Family,
) -> Option<(&'static str, Timestamp)> {
    let recovery = ledger.recovery.as_ref().filter(|_| is_serialized(ledger, family))?;
    if recovery.closed.contains(&booked.now) {
        return Some((FOR_LOST_CALL, recovery.closed.end));
    }
    let deadlines = ledger.holders.iter().filter_map(|holder| {
        let until = recovery.waits_until(&holder.key).filter(|&until| booked.now < until)?;
        is_mistakable(ledger, holder, family, &booked.pod.spec).then_some(until)
    });
    deadlines.max().map(|until| (FOR_FIRST_VERDICT, until))
}

/// The current version of the cycle's pod. A booking keeps the version from the time that it was made.
fn latest<'a>(cycle: &'a CycleContext) -> &'a Pod {
    cycle.cluster.pod(&cycle.pod.key).map_or(cycle.pod, |pod| pod)
}

pub(super) fn stuck_at(since: Timestamp) -> Timestamp {
    since.checked_add(STUCK_AFTER).unwrap_or(Timestamp::MAX)
}

/// Since when a stuck hand-over has kept the cycle's pod off the node.
pub(crate) fn stuck_since(cycle: &CycleContext, ledger: &Ledger, family: &Family) -> Option<Timestamp> {
    Some(blocker(cycle, ledger, family)?.since).filter(|&since| stuck_at(since) <= cycle.now)
}

pub(crate) fn stuck_reason(family: &Family, since: Timestamp) -> Reason {
    let cause = match family.spec().handover {
        HandoverKind::BySize { .. } => {
            &format!("Another pod of the same size has waited for the {family} plugin")
        }
        HandoverKind::AnyWaiting => &format!("Another pod has waited for the {family} plugin"),
        HandoverKind::NodeLock => "Another pod has held the node lock or awaited admission",
    };
    Reason::new("node(s) had an unfinished device hand-over")
        .detail(format!("{cause} since {since:.0}"))
        .retry_on(ClusterEvents::NODE_ANNOTATIONS | ClusterEvents::POD_STATUS | ClusterEvents::POD_REMOVED)
        .unpreemptable()
        .wait()
}

/// The inherited lock and its pod, until that pod is seen bound, gone or fenced.
pub(super) fn inherited<'a>(ledger: &'a Ledger, cluster: &'a Cluster) -> Option<(&'a lock::Lock, &'a Pod)> {
    let lock = ledger.inherited_lock.as_ref()?;
    Some((lock, lock.unfenced_holder(cluster)?))
}

pub(crate) fn pre_bind(booked: &CycleContext, node: NodeId, ledger: &Ledger, family: &Family) -> BindStep {
    let wait = |why: &str, until| BindStep::Wait { why: why.into(), until: Some(until) };
    if let Some(Blocker { since, why }) = blocker(booked, ledger, family) {
        return wait(why, stuck_at(since));
    }
    if family.spec().uses_lock() && inherited(ledger, booked.cluster).is_some() {
        return wait(FOR_INHERITED, booked.now + lock::RECHECK_AFTER);
    }
    if let Some((why, until)) = recovery_wait(booked, ledger, family) {
        return wait(why, until);
    }
    match booked.cluster.node(node) {
        Some(node) if family.spec().uses_lock() && is_serialized(ledger, family) && ledger.lock.is_none() => {
            BindStep::Write(lock::take(node, latest(booked), family.spec().has_bare_lock, booked.now))
        }
        _ => BindStep::Ready,
    }
}
