//! The gauges of pending pods, and of gangs that lack a member.

use std::collections::BTreeMap;

use berth_engine::{Backlog, Cause, Demand, Engine, Gauge, Gauges, Usage};
use berth_model::Text;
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
const BY_NAMESPACE: [Gauge; 2] = [
    Gauge::new("berth_namespace_pending_pods", &["namespace", "reason"], "Its pods that are not bound"),
    Gauge::new(
        "berth_namespace_pending_oldest_age_seconds",
        &["namespace", "reason"],
        "The age of the oldest of those pods",
    ),
];
const DEMAND: [Gauge; 1] =
    [Gauge::new("berth_pending_cards", &["family", "model"], "What the waiting pods ask for, in cards")];
const GANGS: [Gauge; 1] = [Gauge::new(
    "berth_incomplete_gangs",
    &["namespace"],
    "Gangs that have started and are below their minimum",
)];

pub(super) fn write(engine: &Engine, now: Timestamp, gauges: &mut Gauges) {
    let Backlog { active, backoff, unschedulable, gated } = engine.backlog();
    for (queue, pods) in
        [("active", active), ("backoff", backoff), ("unschedulable", unschedulable), ("gated", gated)]
    {
        gauges.add(&QUEUES, [queue.into()], [pods as f64]);
    }
    // One series is always there, so that an empty queue sums to 0.
    let mut causes = BTreeMap::from([(Cause::QUEUED, (0, now))]);
    let mut namespaces = BTreeMap::new();
    for (cause, pod) in engine.pending() {
        let of_namespace = namespaces.entry((&pod.key.namespace, cause.reason)).or_insert((0, now));
        for (pods, oldest) in [causes.entry(cause).or_insert((0, now)), of_namespace] {
            (*pods, *oldest) = (*pods + 1, pod.created.min(*oldest));
        }
    }
    let values = |(pods, oldest): (u32, Timestamp)| [pods.into(), now.duration_since(oldest).as_secs_f64()];
    for (Cause { reason, plugin }, pending) in causes {
        gauges.add(&PENDING, [reason.into(), plugin.into()], values(pending));
    }
    for ((namespace, reason), pending) in namespaces {
        gauges.add(&BY_NAMESPACE, [namespace.clone(), reason.into()], values(pending));
    }

    let mut gangs = BTreeMap::<Text, u32>::new();
    for incomplete in engine.planner().incomplete_gangs() {
        *gangs.entry(incomplete.gang.namespace).or_default() += 1;
    }
    gangs.into_iter().for_each(|(namespace, gangs)| gauges.add(&GANGS, [namespace], [gangs.into()]));
}

/// Every model has a series, so that it reads 0 while nothing waits.
pub(super) fn write_demand(usage: &Usage, demand: Demand, gauges: &mut Gauges) {
    let none = usage.models.keys().map(|model| (model.clone(), 0.0));
    for (key, cards) in none.chain(demand.cards).collect::<BTreeMap<_, _>>() {
        gauges.add(&DEMAND, [key.family, key.model], [cards]);
    }
}
