//! One node's rows of `top`. They are serialized as they are for `-o json`.

use berth_engine::{CardReport, CardShare, NodeId, NodeReport, Planner};
use berth_model::{Amount, CPU, MEMORY, Text};
use jiff::Timestamp;
use serde::Serialize;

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
    pub(super) holders: Vec<Holder>,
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
}

/// The unit of a card's memory. A device plugin may count in MiB or GiB, with no object that says which.
pub(super) fn unit_of(card: &CardReport) -> &'static str {
    if card.in_mib { "MiB" } else { "units" }
}

/// A card whose node names no model goes by its family.
pub(super) fn model_of(family: &Text, model: &Text) -> Text {
    if model.is_empty() { family.clone() } else { model.clone() }
}

impl Node {
    /// Lists only the holders in `namespace`, if one is given. `None` if the node is gone.
    pub(super) fn of(
        planner: &Planner,
        id: NodeId,
        report: NodeReport,
        namespace: Option<&str>,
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
            cards: Card::all(report.cards, namespace),
        })
    }
}

impl Card {
    pub(super) fn all(cards: Vec<CardReport>, namespace: Option<&str>) -> Vec<Self> {
        let mut cards: Vec<_> = cards.into_iter().map(|card| Self::of(card, namespace)).collect();
        cards.sort_by(|a, b| (&a.family, a.index, &a.id).cmp(&(&b.family, b.index, &b.id)));
        cards
    }

    fn of(card: CardReport, namespace: Option<&str>) -> Self {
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
        });
        Self {
            holders: holders.collect(),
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
