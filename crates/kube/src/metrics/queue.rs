//! The gauges of pending pods.

use std::collections::BTreeMap;

use berth_engine::{Backlog, Cause, Engine, Gauge, Gauges};
use jiff::Timestamp;

const QUEUES: [Gauge; 1] =
    [Gauge::new("scheduler_pending_pods", &["queue"], "Pods that have no node yet, by queue")];
const PENDING: [Gauge; 2] = [
    Gauge::new("berth_pending_pods", &["reason", "plugin"], "Pods that are not bound, by why not"),
    Gauge::new(
        "berth_pending_oldest_age_seconds",
        &["reason", "plugin"],
        "The age of the oldest of those pods",
    ),
];

pub(super) fn write(engine: &Engine, now: Timestamp, gauges: &mut Gauges) {
    let Backlog { active, backoff, unschedulable, gated } = engine.backlog();
    for (queue, pods) in
        [("active", active), ("backoff", backoff), ("unschedulable", unschedulable), ("gated", gated)]
    {
        gauges.add(&QUEUES, [queue.into()], [pods as f64]);
    }
    // One series is always there, so that an empty queue sums to 0.
    let mut causes = BTreeMap::from([(Cause::QUEUED, (0, now))]);
    for (cause, pod) in engine.pending() {
        let (pods, oldest) = causes.entry(cause).or_insert((0, now));
        (*pods, *oldest) = (*pods + 1, pod.created.min(*oldest));
    }
    for (Cause { reason, plugin }, (pods, oldest)) in causes {
        gauges.add(
            &PENDING,
            [reason.into(), plugin.into()],
            [pods.into(), now.duration_since(oldest).as_secs_f64()],
        );
    }
}
