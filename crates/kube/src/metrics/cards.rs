//! The gauges of cards: each card's own, and their totals by model and by namespace.

use std::collections::BTreeMap;

use berth_engine::{
    CardReport, CardShare, CardState, Gauge, Gauges, ModelKey, QuotaReport, StrandedBy, Usage,
};
use berth_model::{Amount, Text};

const ID: &[&str] = &["node", "family", "card"];
const CARD: [Gauge; 7] = [
    Gauge::new("berth_card_info", &["node", "family", "card", "index", "model", "state"], "Always 1"),
    Gauge::new("berth_card_memory_booked_bytes", ID, "Card memory promised to pods"),
    Gauge::new("berth_card_cores_booked", ID, "Card cores promised to pods"),
    Gauge::new("berth_card_slots_booked", ID, "Containers that share a card"),
    Gauge::new("berth_card_memory_capacity_bytes", ID, "Card memory that can be booked"),
    Gauge::new("berth_card_cores_capacity", ID, "Card cores that can be booked"),
    Gauge::new("berth_card_slots_capacity", ID, "Containers that may share a card"),
];
const NAMESPACE: [Gauge; 3] = [
    Gauge::new(
        "berth_namespace_card_memory_booked_bytes",
        &["namespace", "family"],
        "Card memory promised to its pods",
    ),
    Gauge::new(
        "berth_namespace_card_cores_booked",
        &["namespace", "family"],
        "Card cores promised to its pods",
    ),
    Gauge::new(
        "berth_namespace_card_slots_booked",
        &["namespace", "family"],
        "Card slots that its pods take",
    ),
];
const MODEL: [Gauge; 3] = [
    Gauge::new("berth_booked_cards", &["family", "model"], "What pods hold, in cards"),
    Gauge::new("berth_idle_cards", &["family", "model"], "Cards that a pod could have whole now"),
    Gauge::new(
        "berth_largest_free_slice_bytes",
        &["family", "model"],
        "The most memory that a pod could get on one card",
    ),
];
const STATE: [Gauge; 1] = [Gauge::new("berth_cards", &["family", "model", "state"], "Cards, by state")];
const STRANDED: [Gauge; 1] = [Gauge::new(
    "berth_stranded_card_memory_bytes",
    &["family", "model", "cause"],
    "Free card memory that a pod cannot take, by what has run out",
)];
const BLOCKED: [Gauge; 1] = [Gauge::new(
    "berth_blocked_cards",
    &["family", "model", "cause"],
    "Cards that no new pod can have, by why not",
)];
const NAMESPACE_MODEL: [Gauge; 1] = [Gauge::new(
    "berth_namespace_booked_cards",
    &["namespace", "family", "model"],
    "What its pods hold, in cards",
)];
const AFFECTED: [Gauge; 1] =
    [Gauge::new("berth_unhealthy_card_pods", ID, "Pods that hold an unhealthy card")];
const QUOTA: [Gauge; 2] = [
    Gauge::new("berth_quota_booked", &["namespace", "quota", "resource"], "What is booked under a quota"),
    Gauge::new("berth_quota_allowed", &["namespace", "quota", "resource"], "What a quota allows"),
];

/// Tells the unit of a card's memory where the node does not: a total above this is in MiB, and any other in GiB.
const MOST_GIB: Amount = 512;

/// An amount of this card's memory. Absent if it has none.
fn bytes(card: &CardReport, amount: Amount) -> f64 {
    match card.total.memory {
        ..=0 => Gauges::ABSENT,
        all if card.in_mib || all > MOST_GIB => amount as f64 * f64::from(1 << 20),
        _ => amount as f64 * f64::from(1 << 30),
    }
}

/// Memory, cores and slots. Those that the card does not count are absent.
fn amounts(card: &CardReport, share: CardShare) -> [f64; 3] {
    let cores = if card.total.cores > 0 { share.cores as f64 } else { Gauges::ABSENT };
    let slots = if share.slots == CardShare::UNLIMITED { Gauges::ABSENT } else { share.slots as f64 };
    [bytes(card, share.memory), cores, slots]
}

/// `node` is empty for a device that several nodes reach.
pub(super) fn write_card(node: &Text, card: CardReport, gauges: &mut Gauges) {
    if let affected @ 1.. = card.pods_on_failed_card().len() {
        gauges.add(&AFFECTED, [node.clone(), card.family.clone(), card.id.clone()], [affected as f64]);
    }
    let ([memory, cores, slots], [all_memory, all_cores, all_slots]) =
        (amounts(&card, card.booked), amounts(&card, card.total));
    let (index, state) = (card.index.to_string().into(), card.state.name().into());
    let labels = [node.clone(), card.family, card.id, index, card.model, state];
    gauges.add(&CARD, labels, [1.0, memory, cores, slots, all_memory, all_cores, all_slots]);
}

pub(super) fn write_totals(usage: &Usage, gauges: &mut Gauges) {
    let mut namespaces = BTreeMap::<_, [f64; 3]>::new();
    for (ModelKey { family, model }, sum) in &usage.models {
        let (card, with) = (&sum.largest, |label: &str| [family.clone(), model.clone(), label.into()]);
        for (state, cards) in CardState::ALL.into_iter().zip(sum.by_state) {
            gauges.add(&STATE, with(state.name()), [cards as f64]);
        }
        for (cause, &cards) in &sum.blocked {
            gauges.add(&BLOCKED, with(cause), [cards as f64]);
        }
        for (cause, memory) in StrandedBy::ALL.into_iter().zip(sum.stranded) {
            gauges.add(&STRANDED, with(cause.name()), [bytes(card, memory)]);
        }
        let values = [sum.booked.cards, sum.idle as f64, bytes(card, sum.largest_free)];
        gauges.add(&MODEL, [family.clone(), model.clone()], values);
        for (namespace, booked) in &sum.namespaces {
            gauges.add(&NAMESPACE_MODEL, [namespace.clone(), family.clone(), model.clone()], [booked.cards]);
            let [memory, cores, slots] = namespaces.entry([namespace.clone(), family.clone()]).or_default();
            // One driver may have models with memory and without.
            *memory += bytes(card, booked.share.memory).max(0.0);
            *cores += booked.share.cores as f64;
            *slots += booked.share.slots as f64;
        }
    }
    namespaces.into_iter().for_each(|(labels, sums)| gauges.add(&NAMESPACE, labels, sums));
}

pub(super) fn write_quota(
    QuotaReport { quota, resource, booked, allowed, .. }: QuotaReport,
    gauges: &mut Gauges,
) {
    gauges.add(&QUOTA, [quota.namespace, quota.name, resource], [booked as f64, allowed as f64]);
}
