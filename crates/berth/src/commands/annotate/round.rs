//! One round: a query for each metric, then a patch for each node.

use std::collections::{BTreeMap, BTreeSet};

use berth_kube::Api;
use berth_model::{Key, Kind};
use berth_plugins::load::stamped;
use futures::{StreamExt, future::join_all, stream};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;

use super::{
    instances::{Machine, Samples},
    prometheus::Prometheus,
    queries,
};
use crate::cli::Annotate;

const PATCHES_IN_FLIGHT: usize = 8;
const NAMES_SHOWN: usize = 3;

pub(super) struct Annotator<'a> {
    api: Api,
    args: &'a Annotate,
    prometheus: Prometheus,
    zone: TimeZone,
    /// What was last said to be wrong with each subject, so that it is said once.
    troubles: BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Round<'m> {
    /// The metrics that reached some node.
    pub(super) written: BTreeSet<&'m str>,
    /// Whether a request failed. A missing series is no failure.
    pub(super) failed: bool,
}

impl<'a> Annotator<'a> {
    pub(super) fn new(api: Api, args: &'a Annotate, prometheus: Prometheus, zone: TimeZone) -> Self {
        Self { api, args, prometheus, zone, troubles: BTreeMap::new() }
    }

    pub(super) async fn round<'m>(&mut self, metrics: &[&'m str]) -> Round<'m> {
        let mut machines = Vec::new();
        let listed =
            berth_kube::list_json(&self.api, Kind::NODE, |node| machines.push(Machine::of(&node))).await;
        let mut round = Round { failed: listed.is_err(), ..Round::default() };
        self.report("listing nodes", listed.err());
        if round.failed {
            return round;
        }
        self.reread_credentials();
        let answers =
            join_all(metrics.iter().map(|metric| self.prometheus.query(queries::query(metric)))).await;

        let mut readings = BTreeMap::<&str, Vec<(&str, f64)>>::new();
        for (&metric, answer) in metrics.iter().zip(answers) {
            round.failed |= answer.is_err();
            let trouble = answer.map_or_else(Some, |samples: Samples| {
                let mut without = Vec::new();
                for machine in &machines {
                    match samples.of(machine) {
                        Some(value) => readings.entry(&machine.name).or_default().push((metric, value)),
                        None => without.push(machine.name.as_str()),
                    }
                }
                (!without.is_empty()).then(|| format!("Prometheus has no value for {}", nodes(&without)))
            });
            self.report(metric, trouble.map(|trouble| format!("{trouble}; keeping the old values")));
        }
        self.write(&readings, &mut round).await;
        round
    }

    async fn write<'m>(&mut self, readings: &BTreeMap<&str, Vec<(&'m str, f64)>>, round: &mut Round<'m>) {
        let (api, zone) = (&self.api, &self.zone);
        let patches = stream::iter(readings).map(|(&node, values)| async move {
            // Stamped at the last moment: a reader works the zone out from a write that it sees.
            let now = Timestamp::now();
            let annotations: BTreeMap<_, _> =
                values.iter().map(|&(metric, value)| (metric, stamped(value, now, zone))).collect();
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
            self.report("patching nodes", first_cause.map(|cause| format!("{}: {cause}", nodes(&unpatched))));
            tracing::info!(
                nodes = readings.len() - unpatched.len(),
                metrics = round.written.len(),
                "annotated"
            );
        }
    }

    /// Mounted secrets rotate. If they cannot be read, the last ones may still work.
    fn reread_credentials(&mut self) {
        let trouble = Prometheus::new(self.args).map(|fresh| self.prometheus = fresh).err();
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

fn nodes(names: &[&str]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
