//! Follows a node's lock, notices when a hand-over is interrupted, and starts and ends the node's [`Recovery`].

use berth_engine::{Cluster, Placement};
use berth_model::{Key, Node, Pod, Text};
use jiff::Timestamp;

use super::wait::{is_mistakable, is_serialized, serialized_family, stuck_at};
use crate::devices::{
    holder::{Holder, Stage},
    ledger::Ledger,
    recovery::Recovery,
    vendors::{
        Vendors,
        hami::lock::{self, Lock},
    },
};

pub(crate) fn node_changed(ledger: &mut Ledger, old: Option<&Node>, new: Option<&Node>, now: Timestamp) {
    if new.and_then(lock::on) != ledger.lock.as_ref().map(|lock| (lock.key, lock.text.as_str())) {
        ledger.lock = new.and_then(Lock::of).map(|mut lock| {
            let holder = lock.holder.as_ref().and_then(|key| ledger.holder(key));
            lock.is_ours = holder.is_some_and(|holder| holder.stage == Stage::Booked);
            Box::new(lock)
        });
    }
    if old.is_none() {
        ledger.inherited_lock = new.and_then(Lock::of).map(Box::new);
    }

    let record = annotation(new, lock::INTERRUPTED);
    let known = ledger.interruption().and_then(|recovery| recovery.record.as_deref());
    if let Some(text) = record
        && record != annotation(old, lock::INTERRUPTED)
        && record != known
    {
        end_if_over(ledger, now);
        let recovery = interrupt(ledger, text.into());
        recovery.record = Some(text.into());
        recovery.close(now);
    }
    // A kubelet registers its node again only after a restart, in which it forgets the pods that are gone.
    if new.is_none() {
        ledger.recovery = None;
    }
}

fn annotation<'a>(node: Option<&'a Node>, key: &str) -> Option<&'a str> {
    node?.annotations.get(key)
}

/// Takes in a pod that is bound to the node. The ledger still holds its previous version.
pub(crate) fn pod_changed(
    ledger: &mut Ledger,
    vendors: &Vendors,
    old: Option<&Pod>,
    pod: &Pod,
    now: Timestamp,
) {
    end_if_over(ledger, now);
    if pod.has_kubelet_verdict() {
        return verdict_seen(ledger, &pod.key, now);
    }
    if !pod.awaits_kubelet() {
        return pod_lost(ledger, &pod.key, now);
    }
    let is_new = old.is_none_or(|old| old.node.is_none());
    if !is_new && ledger.recovery.is_none() {
        return;
    }
    let Some(holder) = Holder::of(pod, vendors) else { return };
    let Some(family) = serialized_family(ledger, &holder) else { return };

    // Two pods are in flight, as when another scheduler binds one. Either call may take the other's record.
    let is_rival = |other: &Holder| {
        other.is_awaiting() && other.key != pod.key && is_mistakable(ledger, other, family, &pod.spec)
    };
    if is_new && ledger.holders.iter().any(is_rival) {
        interrupt(ledger, lock::format(now, &pod.key).into());
    }
    if let Some(recovery) = &mut ledger.recovery {
        if is_new {
            recovery.expose(&pod.key);
            // A pod that is first seen bound may be from a list, and so of any age.
            recovery.has_later_pod |= old.is_some();
        }
        if !holder.is_awaiting() {
            recovery.mark_served(&pod.key, now);
        }
    }
}

pub(crate) fn pod_deleted(ledger: &mut Ledger, placement: &Placement, now: Timestamp) {
    let pod = &placement.pod;
    if pod.has_kubelet_verdict() {
        verdict_seen(ledger, &pod.key, now);
    } else if pod.node.is_some() || placement.sent().is_some() {
        pod_lost(ledger, &pod.key, now);
    }
}

fn verdict_seen(ledger: &mut Ledger, pod: &Key, now: Timestamp) {
    if let Some(recovery) = &mut ledger.recovery {
        recovery.forget(pod);
    }
    end_if_over(ledger, now);
}

/// Takes in a pod whose Binding was sent, and on which the kubelet will never be seen to report.
fn pod_lost(ledger: &mut Ledger, pod: &Key, now: Timestamp) {
    end_if_over(ledger, now);
    let was_exposed = ledger.recovery.as_mut().is_some_and(|recovery| recovery.forget(pod));
    let Some(holder) = ledger.holder(pod).filter(|it| serialized_family(ledger, it).is_some()) else {
        return;
    };
    // A plugin that has yet to remove the pod's lock may remove the next pod's instead.
    let has_lock = ledger.lock.as_ref().is_some_and(|lock| lock.holder.as_ref() == Some(pod));
    if holder.stage != Stage::Settled || was_exposed || has_lock {
        let recovery = interrupt(ledger, lock::format(now, pod).into());
        recovery.forget(pod);
        recovery.close(now);
    }
}

/// Allows for a pod that was bound and deleted while we did not watch. Under a node lock, the lock shows that. With
/// any other plugin nothing does, so the node gets a precaution.
pub(crate) fn pods_listed(ledger: &mut Ledger, cluster: &Cluster, now: Timestamp) {
    if ledger.readable_pools().any(|(family, _)| !family.spec().uses_lock() && is_serialized(ledger, family))
    {
        let recovery = ledger.recovery.get_or_insert_default();
        for holder in &ledger.holders {
            let Some(pod) = cluster.pod(&holder.key).filter(|pod| pod.node.is_some()) else { continue };
            if pod.awaits_kubelet() {
                recovery.expose(&pod.key);
                if !holder.is_awaiting() {
                    recovery.mark_served(&pod.key, now);
                }
            }
            // Only a node that was taking pods a moment ago is closed, so that an ordinary start is not delayed.
            if pod.scheduled.as_ref().and_then(|it| it.since).is_some_and(|bound| now < stuck_at(bound)) {
                recovery.close(now);
            }
        }
    }
    // A list does not show in which order its pods were bound and deleted.
    if let Some(recovery) = &mut ledger.recovery {
        recovery.has_later_pod = false;
    }
}

/// Starts a recovery with this record, unless there is one. Every pod that is in flight becomes exposed.
fn interrupt(ledger: &mut Ledger, record: Text) -> &mut Recovery {
    let recovery = ledger.recovery.get_or_insert_default();
    recovery.record.get_or_insert(record);
    for holder in ledger.holders.iter().filter(|holder| holder.is_awaiting()) {
        recovery.expose(&holder.key);
    }
    recovery
}

fn end_if_over(ledger: &mut Ledger, now: Timestamp) {
    ledger.recovery.take_if(|recovery| recovery.advance(now));
}
