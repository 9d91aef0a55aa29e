//! One node's rows of `top`. They are serialized as they are for `-o json`.

use berth_engine::{CardReport, CardShare, NodeId, NodeReport, Planner};
use berth_model::{Amount, CPU, MEMORY, Text, show_amount};
use jiff::Timestamp;
use serde::Serialize;

use super::measured::{Activity, Measured, percent};
use crate::views::status::describe_handover;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(super) struct Gauge {
    pub(super) booked: Amount,
    pub(super) total: Amount,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node {
    pub(super) name: Text,
    pub(super) cordoned: bool,
    pub(super) blocked_by: Option<&'static str>,
    pub(super) millicores: Gauge,
    pub(super) memory_bytes: Gauge,
    pub(super) load: Vec<Load>,
    pub(super) locks: Vec<String>,
    pub(super) problems: Vec<String>,
    pub(super) cards: Vec<Card>,
}

#[derive(PartialEq, Serialize)]
pub(super) struct Load {
    pub(super) metric: Text,
    pub(super) value: f64,
    pub(super) limit: Option<f64>,
    pub(super) stale: bool,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Card {
    pub(super) id: Text,
    pub(super) index: u32,
    pub(super) family: Text,
    pub(super) model: Text,
    state: &'static str,
    /// The card's own state if that keeps pods off, or else its node's.
    pub(super) blocked_by: Option<&'static str>,
    pub(super) unit: &'static str,
    /// Its total is 0 on a card that has none.
    pub(super) memory: Gauge,
    pub(super) cores: Option<Gauge>,
    pub(super) slots: Option<Gauge>,
    /// The memory that a new pod could get.
    pub(super) available: Amount,
    pub(super) stranded: Amount,
    pub(super) stranded_by: Option<&'static str>,
    /// As measured over five minutes, from 0 to 1.
    pub(super) load: Option<f64>,
    /// As measured, in MiB.
    pub(super) memory_used: Option<Amount>,
    pub(super) holders: Vec<Holder>,
    /// The booked share of its memory, or of a card that has none.
    #[serde(skip)]
    pub(super) part: f64,
    #[serde(skip)]
    pub(super) unbooked: Unbooked,
}

#[derive(PartialEq, Serialize)]
pub(super) struct Holder {
    pub(super) namespace: Text,
    /// Empty for a claim that no pod has reserved.
    pub(super) name: Text,
    pub(super) claim: Option<Text>,
    pub(super) profile: Option<Text>,
    pub(super) memory: Amount,
    pub(super) cores: Amount,
    /// False if the pod has no allocation record and is only assumed to be on this card.
    pub(super) recorded: bool,
    /// True if it is among the idle holders.
    pub(super) idle: bool,
    /// Its share of [`Card::part`].
    #[serde(skip)]
    pub(super) part: f64,
}

/// What nobody has booked, in cards, by whether a pod could have it.
#[derive(Default, PartialEq)]
pub(super) struct Unbooked {
    pub(super) free: f64,
    /// This goes by memory, so a card whose cores are all booked can have some.
    pub(super) stranded: f64,
    pub(super) blocked: f64,
}

impl Unbooked {
    pub(super) fn add(&mut self, card: &CardReport) {
        let rest = |booked: f64| (1.0 - booked).max(0.0);
        match (card.obstacle(), card.stranded_by) {
            (Some(_), _) => self.blocked += rest(card.in_cards(card.booked)),
            (_, Some(_)) => self.stranded += rest(part_of(card, card.booked)),
            _ => self.free += rest(card.in_cards(card.booked)),
        }
    }
}

fn part_of(card: &CardReport, share: CardShare) -> f64 {
    card.in_cards(if card.total.memory > 0 { CardShare { cores: 0, ..share } } else { share })
}

pub(super) fn by_model(cards: &[Card]) -> impl Iterator<Item = &[Card]> {
    cards.chunk_by(|a, b| (&a.family, &a.model) == (&b.family, &b.model))
}

/// The unit of a card's memory. A device plugin may count in MiB or GiB, with no object that says which.
pub(super) fn unit_of(card: &CardReport) -> &'static str {
    if card.in_mib { "MiB" } else { "units" }
}

/// To hundredths, which also hides the order in which the parts were added.
pub(super) fn rounded(cards: f64) -> f64 {
    if cards > 0.0 { (cards * 100.0).round().max(1.0) / 100.0 } else { 0.0 }
}

/// Such as `0.5 cards` or `1 card`.
pub(super) fn in_words(cards: f64) -> String {
    format!("{cards} card{}", if cards == 1.0 { "" } else { "s" })
}

/// A card whose node names no model goes by its family.
pub(super) fn model_of(family: &Text, model: &Text) -> Text {
    if model.is_empty() { family.clone() } else { model.clone() }
}

impl Load {
    pub(super) fn is_over(&self) -> bool {
        !self.stale && self.limit.is_some_and(|limit| self.value > limit)
    }
}

impl Node {
    /// Such as `cpu 8/32` and `memory 32Gi/128Gi`.
    pub(super) fn requested(&self) -> [String; 2] {
        [(CPU, self.millicores), (MEMORY, self.memory_bytes)].map(|(name, Gauge { booked, total })| {
            format!("{name} {}/{}", show_amount(name, booked), show_amount(name, total))
        })
    }

    /// Lists only the holders in `namespace`, if one is given. `None` if the node is gone.
    pub(super) fn of(
        planner: &Planner,
        id: NodeId,
        report: NodeReport,
        namespace: Option<&str>,
        measured: &Measured,
        now: Timestamp,
    ) -> Option<Self> {
        let cluster = planner.cluster();
        let node = cluster.node(id)?;
        let requested = |resource| {
            let requests = cluster.pods_on(id).iter().map(|pod| pod.spec.requests.amount(resource));
            Gauge {
                booked: requests.fold(0, Amount::saturating_add),
                total: node.allocatable.amount(resource),
            }
        };
        let (load, problems) = (report.loads.into_iter(), planner.reconcile(id, now).problems.into_iter());
        Some(Self {
            name: node.name.clone(),
            cordoned: node.unschedulable,
            blocked_by: report.blocked_by,
            millicores: requested(CPU),
            memory_bytes: requested(MEMORY),
            load: load
                .map(|it| Load { metric: it.metric, value: it.value, limit: it.limit, stale: it.is_stale })
                .collect(),
            locks: report.handovers.iter().map(|handover| describe_handover(handover, now)).collect(),
            problems: problems.filter(|it| it.kind != "stuck_handover").map(|it| it.text).collect(),
            cards: Card::all(&node.name, report.cards, namespace, measured),
        })
    }
}

impl Holder {
    /// What it holds, in words. `shorten` cuts a name to so many columns.
    pub(super) fn facts(&self, unit: &str, shorten: fn(&str, usize) -> String) -> String {
        let Self { claim, profile, memory, cores, recorded, idle, .. } = self;
        let facts = [
            profile.as_ref().map(|profile| shorten(profile, 16)),
            (*memory > 0).then(|| format!("{memory} {unit}")),
            (*cores > 0).then(|| format!("{cores} cores")),
            claim.as_ref().map(|claim| format!("claim {}", shorten(claim, 20))),
            (!recorded).then(|| "assumed".into()),
            idle.then(|| "idle".into()),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Card {
    /// What was measured of it, in words.
    pub(super) fn used(&self) -> Option<String> {
        let load = self.load.map(|load| format!("{} load", percent(load)));
        let parts: Vec<_> =
            load.into_iter().chain(self.memory_used.map(|mib| format!("{mib} MiB"))).collect();
        (!parts.is_empty()).then(|| format!("in use: {}", parts.join(", ")))
    }

    pub(super) fn all(
        node: &Text,
        cards: Vec<CardReport>,
        namespace: Option<&str>,
        measured: &Measured,
    ) -> Vec<Self> {
        let mut cards: Vec<_> =
            cards.into_iter().map(|card| Self::of(node, card, namespace, measured)).collect();
        cards.sort_by(|a, b| (&a.family, a.index, &a.id).cmp(&(&b.family, b.index, &b.id)));
        cards
    }

    fn of(node: &Text, card: CardReport, namespace: Option<&str>, measured: &Measured) -> Self {
        let (load, memory_used) = measured.of_card(node, &card);
        let (booked, total) = (card.booked, card.total);
        let holders =
            card.holders.iter().filter(|it| namespace.is_none_or(|wanted| it.pod.namespace == wanted));
        let holders = holders.map(|it| Holder {
            namespace: it.pod.namespace.clone(),
            name: it.pod.name.clone(),
            claim: it.claim.clone(),
            profile: it.profile.clone(),
            memory: it.share.memory,
            cores: it.share.cores,
            recorded: !it.is_guess,
            part: part_of(&card, it.share),
            idle: matches!(measured.of_holder(&it.pod), Activity::Idle { .. }),
        });
        let mut unbooked = Unbooked::default();
        unbooked.add(&card);
        Self {
            unbooked,
            part: part_of(&card, booked),
            holders: holders.collect(),
            load,
            memory_used,
            available: card.available_memory(),
            stranded: card.stranded_memory(),
            stranded_by: card.stranded_by.map(|cause| cause.name()),
            state: card.state.name(),
            blocked_by: card.obstacle(),
            unit: unit_of(&card),
            model: model_of(&card.family, &card.model),
            family: card.family,
            id: card.id,
            index: card.index,
            memory: Gauge { booked: booked.memory, total: total.memory },
            cores: (total.cores > 0).then_some(Gauge { booked: booked.cores, total: total.cores }),
            slots: (total.slots != CardShare::UNLIMITED)
                .then_some(Gauge { booked: booked.slots, total: total.slots }),
        }
    }
}
