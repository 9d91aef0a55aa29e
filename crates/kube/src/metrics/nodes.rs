//! The gauges of cards, locks and load: each node's own, and their totals.

use std::collections::BTreeMap;

use berth_engine::{CardReport, CardShare, CardState, Engine, Gauge, Gauges, NodeReport, StrandedBy};
use berth_model::{Amount, Text};
use jiff::Timestamp;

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
const MODEL: [Gauge; 2] = [
    Gauge::new("berth_idle_cards", &["family", "model"], "Usable cards that no pod holds"),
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
const LOCK: [Gauge; 1] = [Gauge::new(
    "berth_node_lock_age_seconds",
    &["node"],
    "The age of a node's lock or oldest unfinished hand-over",
)];
const LOAD: [Gauge; 1] = [Gauge::new("berth_node_load", &["node", "metric"], "A node's fresh load reading")];
const LOAD_LIMIT: [Gauge; 1] =
    [Gauge::new("berth_node_load_limit", &["metric"], "The load above which a node is passed over")];
const STALE: [Gauge; 1] =
    [Gauge::new("berth_load_stale_nodes", &[], "Nodes with a load reading that is out of date")];
const PROBLEMS: [Gauge; 1] =
    [Gauge::new("berth_node_problems", &["kind"], "Problems that stand on nodes, by kind")];

const STATES: [CardState; 4] = [CardState::Usable, CardState::Unhealthy, CardState::Cordoned, CardState::Mig];

/// Tells the unit of a card's memory where the node does not: a total above this is in MiB, and any other in GiB.
const MOST_GIB: Amount = 512;

#[derive(Default)]
pub(super) struct Totals {
    /// By family and model.
    models: BTreeMap<(Text, Text), Model>,
    /// Memory, cores and slots, by namespace and family.
    namespaces: BTreeMap<(Text, Text), [f64; 3]>,
    load_limits: BTreeMap<Text, f64>,
    /// `None` on a standby.
    stale_nodes: Option<u32>,
    problems: BTreeMap<&'static str, u32>,
}

#[derive(Default)]
struct Model {
    cards: [u32; STATES.len()],
    stranded: [f64; StrandedBy::ALL.len()],
    idle: u32,
    largest_slice: f64,
}

impl Totals {
    pub(super) fn begin(&mut self, engine: &Engine) {
        self.stale_nodes = Some(0);
        engine.problems().for_each(|problem| *self.problems.entry(problem.kind).or_default() += 1);
    }

    pub(super) fn visit(&mut self, node: &Text, report: NodeReport, now: Timestamp, gauges: &mut Gauges) {
        for card in report.cards {
            self.visit_card(node, card, gauges);
        }
        if let Some(since) = report.handovers.iter().map(|handover| handover.since).min() {
            gauges.add(&LOCK, [node.clone()], [now.duration_since(since).as_secs_f64().max(0.0)]);
        }
        if report.loads.iter().any(|reading| reading.is_stale) {
            *self.stale_nodes.get_or_insert(0) += 1;
        }
        for reading in report.loads {
            self.load_limits.extend(reading.limit.map(|limit| (reading.metric.clone(), limit)));
            if !reading.is_stale {
                gauges.add(&LOAD, [node.clone(), reading.metric], [reading.value]);
            }
        }
    }

    fn visit_card(&mut self, node: &Text, card: CardReport, gauges: &mut Gauges) {
        let unit = f64::from(if card.in_mib || card.total.memory > MOST_GIB { 1 << 20 } else { 1 << 30 });
        let amounts = |share: CardShare| [share.memory as f64 * unit, share.cores as f64, share.slots as f64];
        for holder in &card.holders {
            let sums =
                self.namespaces.entry((holder.pod.namespace.clone(), card.family.clone())).or_default();
            sums.iter_mut().zip(amounts(holder.share)).for_each(|(sum, amount)| *sum += amount);
        }

        let model = self.models.entry((card.family.clone(), card.model.clone())).or_default();
        model.cards[card.state as usize] += 1;
        model.idle += u32::from(card.state == CardState::Usable && card.holders.is_empty());
        model.largest_slice = model.largest_slice.max(card.available_memory() as f64 * unit);
        if let Some(cause) = card.stranded_by {
            model.stranded[cause as usize] += card.stranded_memory() as f64 * unit;
        }

        let ([memory, mut cores, slots], [all_memory, mut all_cores, mut all_slots]) =
            (amounts(card.booked), amounts(card.total));
        if card.total.cores == 0 {
            (cores, all_cores) = (Gauges::ABSENT, Gauges::ABSENT);
        }
        if card.total.slots == CardShare::UNLIMITED {
            all_slots = Gauges::ABSENT;
        }
        let (index, state) = (card.index.to_string().into(), card.state.name().into());
        let labels = [node.clone(), card.family, card.id, index, card.model, state];
        gauges.add(&CARD, labels, [1.0, memory, cores, slots, all_memory, all_cores, all_slots]);
    }

    pub(super) fn write(self, gauges: &mut Gauges) {
        for ((family, name), model) in self.models {
            let with = |label: &str| [family.clone(), name.clone(), label.into()];
            for state in STATES {
                gauges.add(&STATE, with(state.name()), [model.cards[state as usize].into()]);
            }
            for cause in StrandedBy::ALL {
                gauges.add(&STRANDED, with(cause.name()), [model.stranded[cause as usize]]);
            }
            gauges.add(&MODEL, [family, name], [model.idle.into(), model.largest_slice]);
        }
        for (labels, sums) in self.namespaces {
            gauges.add(&NAMESPACE, labels.into(), sums);
        }
        for (metric, limit) in self.load_limits {
            gauges.add(&LOAD_LIMIT, [metric], [limit]);
        }
        if let Some(nodes) = self.stale_nodes {
            gauges.add(&STALE, [], [nodes.into()]);
        }
        for (kind, count) in self.problems {
            gauges.add(&PROBLEMS, [kind.into()], [count.into()]);
        }
    }
}
