//! The data that `top` shows. It is serialized as is for `-o json`.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{CardReport, CardShare, NodeId, Planner};
use berth_model::{Amount, CPU, MEMORY, Text};
use jiff::Timestamp;
use serde::Serialize;

use crate::{cli::Top, views::status::describe_handover};

/// The unit shown for a device plugin that counts in MiB or GiB, where no object says which.
const PLUGIN_UNITS: &str = "units";

#[derive(PartialEq, Serialize)]
pub(super) struct Overview {
    pub(super) nodes: Vec<Node>,
    pub(super) models: Vec<Model>,
    pub(super) namespaces: Vec<Namespace>,
    /// Set while a watch is broken.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) outdated: bool,
}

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
    id: Text,
    pub(super) index: u32,
    pub(super) model: Text,
    pub(super) state: &'static str,
    pub(super) unit: &'static str,
    pub(super) memory: Gauge,
    pub(super) cores: Option<Gauge>,
    pub(super) slots: Option<Gauge>,
    /// The memory that a new pod could get.
    available: Amount,
    pub(super) stranded: Amount,
    pub(super) stranded_by: Option<&'static str>,
    pub(super) holders: Vec<Holder>,
}

#[derive(PartialEq, Serialize)]
pub(super) struct Holder {
    pub(super) namespace: Text,
    pub(super) name: Text,
    pub(super) memory: Amount,
    pub(super) cores: Amount,
    /// False if the pod has no allocation record and is only assumed to be on this card.
    pub(super) recorded: bool,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Model {
    pub(super) model: Text,
    pub(super) unit: &'static str,
    pub(super) cards: usize,
    pub(super) memory: Gauge,
    pub(super) cores: Gauge,
    pub(super) stranded: Amount,
    pub(super) largest_free: Amount,
}

#[derive(Default, PartialEq, Serialize)]
pub(super) struct Namespace {
    pub(super) namespace: Text,
    pub(super) unit: &'static str,
    pub(super) pods: usize,
    pub(super) memory: Amount,
    pub(super) cores: Amount,
}

impl Overview {
    pub(super) fn of(planner: &Planner, args: &Top, now: Timestamp) -> Self {
        let nodes = planner.cluster().nodes().iter().filter_map(|id| Node::of(planner, id, args, now));
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));

        let mut models = BTreeMap::<_, Model>::new();
        let mut namespaces = BTreeMap::<_, (Namespace, BTreeSet<&Text>)>::new();
        for card @ Card { model, unit, .. } in nodes.iter().flat_map(|node| &node.cards) {
            let sum = models.entry(model).or_insert_with(|| Model {
                model: model.clone(),
                unit,
                ..Model::default()
            });
            sum.cards += 1;
            sum.memory.add(card.memory);
            sum.cores.add(card.cores.unwrap_or_default());
            sum.stranded = sum.stranded.saturating_add(card.stranded);
            sum.largest_free = sum.largest_free.max(card.available);
            for holder in &card.holders {
                let (sum, pods) = namespaces.entry((&holder.namespace, unit)).or_default();
                pods.insert(&holder.name);
                *sum = Namespace {
                    namespace: holder.namespace.clone(),
                    unit,
                    pods: pods.len(),
                    memory: sum.memory.saturating_add(holder.memory),
                    cores: sum.cores.saturating_add(holder.cores),
                };
            }
        }
        let namespaces = namespaces.into_values().map(|(sum, _)| sum).collect();
        Self { models: models.into_values().collect(), namespaces, nodes, outdated: false }
    }
}

impl Gauge {
    fn add(&mut self, other: Self) {
        (self.booked, self.total) =
            (self.booked.saturating_add(other.booked), self.total.saturating_add(other.total));
    }
}

impl Node {
    /// Returns `None` for a node that the arguments do not select.
    fn of(planner: &Planner, id: NodeId, args: &Top, now: Timestamp) -> Option<Self> {
        let cluster = planner.cluster();
        let node = cluster.node(id).filter(|node| {
            (args.nodes.is_empty() || args.nodes.iter().any(|name| *name == node.name))
                && args.selector.as_ref().is_none_or(|selector| selector.matches(&node.labels))
        })?;
        let requested = |resource| {
            let requests = cluster.pods_on(id).iter().map(|pod| pod.spec.requests.amount(resource));
            Gauge {
                booked: requests.fold(0, Amount::saturating_add),
                total: node.allocatable.amount(resource),
            }
        };
        let (report, problems) = (planner.report(id, now), planner.reconcile(id, now).problems);
        let namespace = if args.all_namespaces { None } else { args.namespace.as_deref() };
        let mut cards: Vec<_> = report.cards.into_iter().map(|card| Card::of(card, namespace)).collect();
        cards.sort_by_key(|card| card.index);
        let load = report.loads.into_iter();
        Some(Self {
            name: node.name.clone(),
            cordoned: node.unschedulable,
            millicores: requested(CPU),
            memory_bytes: requested(MEMORY),
            load: load
                .map(|it| Load { metric: it.metric, value: it.value, limit: it.limit, stale: it.is_stale })
                .collect(),
            locks: report.handovers.iter().map(|handover| describe_handover(handover, now)).collect(),
            problems: problems
                .into_iter()
                .filter(|it| it.kind != "stuck_handover")
                .map(|it| it.text)
                .collect(),
            cards,
        })
    }
}

impl Card {
    fn of(card: CardReport, namespace: Option<&str>) -> Self {
        let (booked, total) = (card.booked, card.total);
        let holders =
            card.holders.iter().filter(|it| namespace.is_none_or(|wanted| it.pod.namespace == wanted));
        let holders = holders.map(|it| Holder {
            namespace: it.pod.namespace.clone(),
            name: it.pod.name.clone(),
            memory: it.share.memory,
            cores: it.share.cores,
            recorded: !it.is_guess,
        });
        Self {
            holders: holders.collect(),
            available: card.available_memory(),
            stranded: card.stranded_memory(),
            stranded_by: card.stranded_by.map(|cause| cause.name()),
            model: if card.model.is_empty() { card.family } else { card.model },
            id: card.id,
            index: card.index,
            state: card.state.name(),
            unit: if card.in_mib { "MiB" } else { PLUGIN_UNITS },
            memory: Gauge { booked: booked.memory, total: total.memory },
            cores: (total.cores > 0).then_some(Gauge { booked: booked.cores, total: total.cores }),
            slots: (total.slots != CardShare::UNLIMITED)
                .then_some(Gauge { booked: booked.slots, total: total.slots }),
        }
    }
}
