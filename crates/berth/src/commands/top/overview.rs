//! Gathers what `top` shows, and sums it up. It is serialized as it is for `-o json`.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{CardReport, Demand, ModelKey, ModelUsage, NodeId, Planner, QuotaReport, Usage};
use berth_model::{Amount, Pod, Text};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    idle::{IdleHolders, IdleTally},
    measured::Measured,
    nodes::{Card, Gauge, Node, Unbooked, model_of, rounded, unit_of},
};
use crate::{cli::Top, output::counted, views::teams::Team};

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    /// Empty with `--summary`.
    pub(super) nodes: Vec<Node>,
    /// The devices that several nodes reach. Empty with `--summary`.
    pub(super) cluster_cards: Vec<Card>,
    pub(super) models: Vec<Model>,
    pub(super) namespaces: Vec<Namespace>,
    pub(super) quotas: Vec<Quota>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) teams: Vec<Team>,
    pub(super) pending_pods: Vec<PendingPods>,
    pub(super) pending_cards: Vec<PendingCards>,
    /// `None` without Prometheus.
    pub(super) idle_holders: Option<IdleHolders>,
    /// How many nodes take pods, under `None`, and how many do not, by cause.
    #[serde(skip)]
    pub(super) node_counts: BTreeMap<Option<&'static str>, usize>,
    /// Set while a watch is broken.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) outdated: bool,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Model {
    pub(super) family: Text,
    pub(super) model: Text,
    pub(super) unit: &'static str,
    pub(super) cards: usize,
    pub(super) booked_cards: f64,
    /// What pods could have now, whole or in slices.
    pub(super) free_cards: f64,
    pub(super) stranded_cards: f64,
    /// What nobody has booked of the blocked cards.
    #[serde(skip)]
    pub(super) blocked_unbooked: f64,
    pub(super) idle_cards: usize,
    /// By cause.
    pub(super) blocked_cards: BTreeMap<&'static str, usize>,
    pub(super) memory: Gauge,
    cores: Gauge,
    pub(super) stranded: Amount,
    pub(super) largest_free: Amount,
}

/// What a namespace holds of one family.
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Namespace {
    pub(super) namespace: Text,
    pub(super) family: Text,
    pub(super) unit: &'static str,
    pub(super) pods: usize,
    pub(super) booked_cards: f64,
    pub(super) memory: Amount,
    cores: Amount,
}

#[derive(PartialEq, Serialize)]
pub(super) struct Quota {
    pub(super) namespace: Text,
    pub(super) name: Text,
    pub(super) resource: Text,
    pub(super) unit: &'static str,
    pub(super) booked: Amount,
    pub(super) allowed: Amount,
}

/// A namespace's pods that need a node, whichever scheduler they name.
#[derive(PartialEq, Serialize)]
pub(super) struct PendingPods {
    pub(super) namespace: Text,
    pub(super) pods: usize,
    /// When the oldest was created. A file may not say.
    pub(super) since: Option<Timestamp>,
}

#[derive(PartialEq, Serialize)]
pub(super) struct PendingCards {
    pub(super) family: Text,
    /// `None` for pods that accept several models.
    pub(super) model: Option<Text>,
    pub(super) cards: f64,
}

/// The cards that the arguments select, and the pods on them.
#[derive(Default)]
struct Selection {
    usage: Usage,
    unbooked: BTreeMap<ModelKey, Unbooked>,
    /// By namespace and family.
    pods: BTreeMap<(Text, Text), BTreeSet<Text>>,
}

/// Whether `--model` names the card: by a part of its model or family, in any case.
pub(super) fn is_of_model(card: &CardReport, wanted: &str) -> bool {
    [&card.model, &card.family].iter().any(|name| name.to_lowercase().contains(&wanted.trim().to_lowercase()))
}

fn namespace_of(args: &Top) -> Option<&str> {
    args.namespace.as_deref().filter(|_| !args.all_namespaces)
}

/// The selected pods that need a node, by name.
pub(super) fn pending_pods<'a>(planner: &'a Planner, args: &Top) -> Vec<&'a Pod> {
    let is_selected = |pod: &Pod| namespace_of(args).is_none_or(|wanted| pod.key.namespace == wanted);
    let pods = planner.cluster().pods().map(|pod| &**pod);
    let mut pods: Vec<_> = pods.filter(|pod| pod.needs_node() && is_selected(pod)).collect();
    pods.sort_by_key(|pod| &pod.key);
    pods
}

/// Such as `2 cordoned, 1 unreachable`.
pub(super) fn causes<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> String {
    counts.into_iter().map(|(cause, count)| format!("{count} {cause}")).collect::<Vec<_>>().join(", ")
}

impl Overview {
    pub(super) fn largest_namespaces(&self) -> Vec<&Namespace> {
        let mut largest: Vec<_> = self.namespaces.iter().collect();
        largest.sort_by(|a, b| b.booked_cards.total_cmp(&a.booked_cards));
        largest
    }

    /// Such as `10 nodes (1 cordoned)`.
    pub(super) fn node_count(&self) -> String {
        let nodes = counted(self.node_counts.values().sum(), "node");
        match causes(self.node_counts.iter().filter_map(|(&cause, &nodes)| Some((cause?, nodes)))) {
            blocked if blocked.is_empty() => nodes,
            blocked => format!("{nodes} ({blocked})"),
        }
    }

    pub(super) fn of(planner: &Planner, args: &Top, measured: &Measured, now: Timestamp) -> Self {
        let (cluster, mut all, mut shown) = (planner.cluster(), Usage::default(), Selection::default());
        let namespace = namespace_of(args);
        let is_in_namespace = |name: &Text| namespace.is_none_or(|wanted| name == wanted);
        let (mut idle, no_node) = (IdleTally::default(), Text::default());
        let mut select = |node: Option<NodeId>, is_selected: bool, cards: &mut Vec<CardReport>| {
            cards.iter().for_each(|card| all.add(node, card));
            cards.retain(|card| is_selected && args.model.iter().all(|wanted| is_of_model(card, wanted)));
            cards.iter().for_each(|card| shown.add(node, card));
            let name = node.map_or(&no_node, |node| cluster.node_name(node));
            cards.iter().for_each(|card| idle.add(measured, name, card, namespace));
        };

        let (mut nodes, mut node_counts) = (Vec::new(), BTreeMap::new());
        for (id, node) in cluster.nodes().iter().filter_map(|id| Some((id, cluster.node(id)?))) {
            let is_selected = (args.nodes.is_empty() || args.nodes.iter().any(|name| *name == node.name))
                && args.selector.iter().all(|selector| selector.matches(&node.labels));
            let mut report = planner.report(id, now);
            select(Some(id), is_selected, &mut report.cards);
            if is_selected && (args.model.is_none() || !report.cards.is_empty()) {
                *node_counts.entry(report.blocked_by).or_default() += 1;
                nodes.extend(
                    (!args.summary)
                        .then(|| Node::of(planner, id, report, namespace, measured, now))
                        .flatten(),
                );
            }
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let mut of_cluster = planner.report_cluster(now);
        select(None, args.nodes.is_empty() && args.selector.is_none(), &mut of_cluster.cards);

        let pending = pending_pods(planner, args);
        let mut demand = Demand::default();
        pending.iter().for_each(|pod| planner.add_demand(pod, &all, &mut demand));
        let quotas = of_cluster.quotas.into_iter().filter(|it| is_in_namespace(&it.quota.namespace));
        Self {
            nodes,
            node_counts,
            cluster_cards: if args.summary {
                Vec::new()
            } else {
                Card::all(&no_node, of_cluster.cards, namespace, measured)
            },
            models: shown.usage.models.iter().zip(shown.unbooked.values()).map(Model::of).collect(),
            namespaces: shown.namespaces().filter(|it| is_in_namespace(&it.namespace)).collect(),
            quotas: quotas.map(Quota::of).collect(),
            teams: Team::all(planner),
            pending_pods: pending
                .chunk_by(|a, b| a.key.namespace == b.key.namespace)
                .map(PendingPods::of)
                .collect(),
            pending_cards: demand.cards.into_iter().filter_map(|it| shown.pending_cards(it)).collect(),
            idle_holders: measured.idle_for.map(|idle_for| idle.finish(idle_for)),
            outdated: false,
        }
    }
}

impl Selection {
    fn add(&mut self, node: Option<NodeId>, card: &CardReport) {
        self.usage.add(node, card);
        let key = ModelKey { family: card.family.clone(), model: card.model.clone() };
        self.unbooked.entry(key).or_default().add(card);
        for pod in card.holders.iter().map(|it| &it.pod).filter(|pod| !pod.name.is_empty()) {
            self.pods
                .entry((pod.namespace.clone(), card.family.clone()))
                .or_default()
                .insert(pod.name.clone());
        }
    }

    fn namespaces(&self) -> impl Iterator<Item = Namespace> {
        let mut sums = BTreeMap::<_, Namespace>::new();
        for (ModelKey { family, .. }, model) in &self.usage.models {
            for (namespace, booked) in &model.namespaces {
                let sum = sums.entry((namespace.clone(), family.clone())).or_default();
                sum.unit = unit_of(&model.largest);
                sum.booked_cards += booked.cards;
                sum.memory = sum.memory.saturating_add(booked.share.memory);
                sum.cores = sum.cores.saturating_add(booked.share.cores);
            }
        }
        sums.into_iter().map(|(key, sum)| Namespace {
            pods: self.pods.get(&key).map_or(0, BTreeSet::len),
            booked_cards: rounded(sum.booked_cards),
            namespace: key.0,
            family: key.1,
            ..sum
        })
    }

    /// `None` for a demand that none of the selected cards can meet.
    fn pending_cards(&self, (key, cards): (ModelKey, f64)) -> Option<PendingCards> {
        let models = &self.usage.models;
        let model = models.contains_key(&key).then(|| model_of(&key.family, &key.model));
        let is_for_any = key.model.is_empty() && models.keys().any(|it| it.family == key.family);
        (model.is_some() || is_for_any).then(|| PendingCards {
            family: key.family,
            model,
            cards: rounded(cards),
        })
    }
}

impl Model {
    pub(super) fn blocked(&self) -> usize {
        self.blocked_cards.values().sum()
    }

    fn of(((ModelKey { family, model }, sum), unbooked): ((&ModelKey, &ModelUsage), &Unbooked)) -> Self {
        Self {
            family: family.clone(),
            model: model_of(family, model),
            unit: unit_of(&sum.largest),
            cards: sum.cards(),
            booked_cards: rounded(sum.booked.cards),
            free_cards: rounded(unbooked.free),
            stranded_cards: rounded(unbooked.stranded),
            blocked_unbooked: rounded(unbooked.blocked),
            idle_cards: sum.idle,
            blocked_cards: sum.blocked.clone(),
            memory: Gauge { booked: sum.booked.share.memory, total: sum.total.memory },
            cores: Gauge { booked: sum.booked.share.cores, total: sum.total.cores },
            stranded: sum.stranded.into_iter().fold(0, Amount::saturating_add),
            largest_free: sum.largest_free,
        }
    }
}

impl Quota {
    fn of(QuotaReport { quota, resource, unit, booked, allowed }: QuotaReport) -> Self {
        Self { namespace: quota.namespace, name: quota.name, resource, unit, booked, allowed }
    }
}

impl PendingPods {
    /// `pods` is not empty.
    fn of(pods: &[&Pod]) -> Self {
        let since = pods.iter().map(|pod| pod.created).filter(|&at| at > Timestamp::UNIX_EPOCH).min();
        Self { namespace: pods[0].key.namespace.clone(), pods: pods.len(), since }
    }
}
