//! The writes that keep a node's hand-overs going, and the reports on those that do not end.

use berth_engine::{Cluster, Handover, NodeId, Patch, Problem, ReconcileResult};
use berth_model::Node;
use jiff::Timestamp;
use serde_json::json;

use super::wait::{awaits_verdict, inherited, is_unmarked, serialized_family, stuck_at};
use crate::devices::{
    ledger::Ledger,
    vendors::{
        HandoverKind,
        hami::{
            self,
            lock::{self, Standing},
        },
    },
};

/// The node's lock, and then its bound pods that await their devices.
pub(crate) fn unfinished(ledger: &Ledger, now: Timestamp) -> impl Iterator<Item = Handover> {
    let row =
        move |is_lock, holder, since| Handover { is_lock, holder, since, is_stuck: stuck_at(since) <= now };
    let lock = ledger.lock.iter().map(move |lock| row(true, lock.holder.clone(), lock.since(now)));
    let pods = ledger.holders.iter().filter(|holder| holder.is_awaiting() || awaits_verdict(ledger, holder));
    let pods = pods.filter(|holder| serialized_family(ledger, holder).is_some());
    lock.chain(pods.map(move |holder| row(false, Some(holder.key.clone()), holder.since)))
}

/// Clears a stale lock, records a recovery, labels our pods, and reports hand-overs that are stuck.
pub(crate) fn reconcile(
    cluster: &Cluster,
    id: NodeId,
    ledger: &Ledger,
    now: Timestamp,
    result: &mut ReconcileResult,
) {
    let Some(node) = cluster.node(id) else { return };
    report_stuck(ledger, now, result);

    let mut awaiting = ledger.holders.iter().filter(|holder| holder.is_awaiting());
    let is_quiet =
        !awaiting.any(|it| serialized_family(ledger, it).is_some_and(|family| family.spec().uses_lock()));
    let standing = ledger.lock.as_ref().map(|lock| lock.reconcile(cluster, id, is_quiet, now, result));
    result.patches.extend(node_patch(node, ledger, standing));

    if let Some((lock, pod)) = inherited(ledger, cluster) {
        result.patches.push(lock.fence(pod));
        result.revisit_at(now + lock::RECHECK_AFTER);
    }
    if ledger.interruption().is_some() {
        let unmarked = cluster.pods_on(id).iter().filter(|pod| is_unmarked(pod));
        result.patches.extend(unmarked.map(|pod| hami::mark_served(pod)));
    }
    if !ledger.holders.is_empty() {
        let ours = cluster.pods_on(id).iter().filter(|pod| cluster.serves(pod));
        result.patches.extend(ours.filter_map(|pod| hami::missing_label(pod, now)));
    }
}

/// Removes a stale lock and updates the record of a recovery. It is one write, so that a process that starts at any
/// moment finds the lock or the record.
fn node_patch(node: &Node, ledger: &Ledger, lock: Option<Standing>) -> Option<Patch> {
    let held = lock::on(node);
    let record = match lock {
        Some(Standing::Interrupted) => held.map(|(_, text)| text),
        _ => ledger.interruption().and_then(|recovery| recovery.record.as_deref()),
    };
    let mut changes = serde_json::Map::new();
    if let (Some(Standing::Stale | Standing::Interrupted), Some((key, _))) = (lock, held) {
        changes.insert(key.into(), json!(null));
    }
    if record != node.annotations.get(lock::INTERRUPTED) {
        changes.insert(lock::INTERRUPTED.into(), json!(record));
    }
    (!changes.is_empty()).then(|| lock::annotate_node(node, changes.into()))
}

fn report_stuck(ledger: &Ledger, now: Timestamp, result: &mut ReconcileResult) {
    let mut report_if_stuck = |since, text: &dyn Fn() -> String| {
        if stuck_at(since) <= now {
            result.problems.push(Problem { kind: "stuck_handover", text: text() });
        } else {
            result.revisit_at(stuck_at(since));
        }
    };
    for holder in &ledger.holders {
        let pod = &holder.key;
        if awaits_verdict(ledger, holder) {
            report_if_stuck(holder.since, &|| {
                format!(
                    "the kubelet has not admitted or rejected pod {pod}, which follows an interrupted hand-over"
                )
            });
        } else if holder.is_awaiting()
            && let Some(family) = serialized_family(ledger, holder)
        {
            let cause = match family.spec().handover {
                HandoverKind::BySize { stuck_hint, .. } if holder.has_record() => &format!("; {stuck_hint}"),
                _ => "",
            };
            report_if_stuck(holder.since, &|| {
                format!("pod {pod} has not been given its {family} devices{cause}")
            });
        }
    }
    if let Some(lock) = &ledger.lock {
        report_if_stuck(lock.since(now), &|| format!("{} is still {:?}", lock.key, lock.text));
    }
}
