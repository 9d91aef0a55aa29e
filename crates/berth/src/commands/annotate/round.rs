//! One round: a query for each metric, then a patch for each node.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::Planner;
use berth_kube::Api;
use berth_model::{Key, Kind, Text, some_of};
use berth_plugins::load::{CARD_LOAD, format_card_load, format_reading};
use futures::{StreamExt, future::join_all, stream};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;

use super::{
    cards::NodeCards,
    instances::{NodeHosts, Samples},
    queries,
};
use crate::{cli::Annotate, prometheus::Prometheus};

const PATCHES_IN_FLIGHT: usize = 8;
const NAMES_SHOWN: usize = 3;

pub(super) struct Annotator<'a> {
    api: Api,
    args: &'a Annotate,
    prometheus: Prometheus,
    /// Reads the nodes' cards, if their load is written.
    planner: Option<Planner>,
    zone: TimeZone,
    /// The last warning logged for each subject, so that it is not repeated.
    troubles: BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Round<'m> {
    /// The metrics that were written to at least one node.
    pub(super) written: BTreeSet<&'m str>,
    /// Whether a request failed. A missing series is no failure.
    pub(super) failed: bool,
}

/// What one annotation says.
enum Reading {
    Node(f64),
    Cards(Vec<(Text, f64)>),
}

/// For one metric: each node that should have a reading, and that reading if Prometheus has it.
type Answer<'n> = Result<Vec<(&'n str, Option<Reading>)>, String>;

impl<'a> Annotator<'a> {
    pub(super) fn new(
        api: Api,
        args: &'a Annotate,
        prometheus: Prometheus,
        planner: Option<Planner>,
        zone: TimeZone,
    ) -> Self {
        Self { api, args, prometheus, planner, zone, troubles: BTreeMap::new() }
    }

    pub(super) async fn round<'m>(&mut self, metrics: &[&'m str]) -> Round<'m> {
        let mut nodes = Vec::new();
        let listed = berth_kube::list_json(&self.api, Kind::NODE, |node| {
            let cards = self.planner.as_mut().map(|planner| NodeCards::of(&node, planner));
            nodes.push((NodeHosts::of(&node), cards.unwrap_or_default()));
        });
        let listed = listed.await;
        let mut round = Round { failed: listed.is_err(), ..Round::default() };
        self.report("listing nodes", listed.err());
        if round.failed {
            return round;
        }
        self.reread_credentials();
        let answers = join_all(metrics.iter().map(|metric| self.ask(metric, &nodes))).await;

        let mut readings = BTreeMap::<&str, Vec<_>>::new();
        for (&metric, answer) in metrics.iter().zip(answers) {
            round.failed |= answer.is_err();
            let trouble = answer.map_or_else(Some, |answer| {
                let mut without = Vec::new();
                for (node, reading) in answer {
                    match reading {
                        Some(reading) => readings.entry(node).or_default().push((metric, reading)),
                        None => without.push(node),
                    }
                }
                (!without.is_empty())
                    .then(|| format!("Prometheus has no value for {}", some_of(&without, NAMES_SHOWN)))
            });
            self.report(metric, trouble.map(|trouble| format!("{trouble}; keeping the old values")));
        }
        self.write(&readings, &mut round).await;
        round
    }

    async fn ask<'n>(&self, metric: &str, nodes: &'n [(NodeHosts, NodeCards)]) -> Answer<'n> {
        if metric == CARD_LOAD {
            let keys: Vec<_> = nodes.iter().flat_map(|(_, cards)| cards.keys()).collect();
            let loads = self.prometheus.card_loads(&keys).await?;
            let with_cards =
                nodes.iter().filter_map(|(node, cards)| Some((&*node.name, cards.loads(&loads)?)));
            return Ok(with_cards
                .map(|(node, it)| (node, (!it.is_empty()).then_some(Reading::Cards(it))))
                .collect());
        }
        let samples = self.prometheus.query(queries::query(metric)).await?.into_iter();
        let samples: Samples =
            samples.filter_map(|it| Some((it.labels.get("instance")?.to_string(), it.value))).collect();
        Ok(nodes.iter().map(|(node, _)| (&*node.name, samples.of(node).map(Reading::Node))).collect())
    }

    async fn write<'m>(&mut self, readings: &BTreeMap<&str, Vec<(&'m str, Reading)>>, round: &mut Round<'m>) {
        let (api, zone) = (&self.api, &self.zone);
        let patches = stream::iter(readings).map(|(&node, values)| async move {
            // The timestamp is taken just before the write, since the scheduler infers the time zone from a write
            // that it sees.
            let now = Timestamp::now();
            let text = |reading: &Reading| match reading {
                Reading::Node(value) => format_reading(*value, now, zone),
                Reading::Cards(loads) => format_card_load(loads, now),
            };
            let annotations: BTreeMap<_, _> = values.iter().map(|(metric, it)| (metric, text(it))).collect();
            let body = json!({"metadata": {"annotations": annotations}});
            (node, values, berth_kube::patch(api, Kind::NODE, Key::cluster_wide(node), body).await)
        });
        let (mut unpatched, mut first_cause) = (Vec::new(), None);
        for (node, values, outcome) in patches.buffered(PATCHES_IN_FLIGHT).collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => round.written.extend(values.iter().map(|&(metric, _)| metric)),
                Err(cause) => {
                    unpatched.push(node);
                    first_cause.get_or_insert(cause);
                }
            }
        }
        if !readings.is_empty() {
            round.failed |= first_cause.is_some();
            self.report(
                "patching nodes",
                first_cause.map(|cause| format!("{}: {cause}", some_of(&unpatched, NAMES_SHOWN))),
            );
            tracing::info!(
                nodes = readings.len() - unpatched.len(),
                metrics = round.written.len(),
                "annotated"
            );
        }
    }

    /// Reads the credentials again, since mounted Secrets rotate. If that fails, the old ones are kept.
    fn reread_credentials(&mut self) {
        let trouble = Prometheus::new(&self.args.prometheus_address, &self.args.prometheus)
            .map(|fresh| self.prometheus = fresh)
            .err();
        self.report("reading credentials", trouble);
    }

    fn report(&mut self, subject: &str, trouble: Option<String>) {
        match trouble {
            Some(trouble) if self.troubles.get(subject) == Some(&trouble) => {}
            Some(trouble) => {
                tracing::warn!("{subject}: {trouble}");
                self.troubles.insert(subject.into(), trouble);
            }
            None if self.troubles.remove(subject).is_some() => tracing::info!("{subject}: recovered"),
            None => {}
        }
    }
}
