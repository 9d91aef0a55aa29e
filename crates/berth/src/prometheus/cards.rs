//! What the exporters measured of each card and pod. A sample that is missing, stale or out of range is unknown,
//! never idle.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{CardReport, CardState};
use berth_model::{Key, Text};
use berth_plugins::exporters::{self, Label, Series};
use futures::future::try_join_all;
use jiff::SignedDuration;

use super::client::{Prometheus, Sample};

/// A peak counts only if its series was there at this many even steps through the window, and at both ends.
const STEPS: i128 = 12;
/// Above any card's memory, and below the numbers that exporters give for an error.
const MOST_MIB: f64 = 1e7;

/// The values of the labels that tell one subject's series from another's.
type Subject = Vec<Text>;

/// How to find a card's series.
pub(crate) struct CardKey {
    kind: CardKind,
    subject: Subject,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CardKind {
    labels: &'static [Label],
    has_instances: bool,
}

impl CardKey {
    /// Only a card that has no id of its own goes by its node and index.
    pub(crate) fn of(node: &Text, card: &CardReport) -> Self {
        let (labels, subject): (&[_], _) = match &card.uuid {
            None if card.id == card.index.to_string() => {
                (&[exporters::NODE, exporters::INDEX], vec![node.clone(), card.id.clone()])
            }
            uuid => (&[exporters::CARD], vec![uuid.as_ref().unwrap_or(&card.id).clone()]),
        };
        let has_instances =
            card.state == CardState::Mig || card.holders.iter().any(|it| it.profile.is_some());
        Self { kind: CardKind { labels, has_instances }, subject }
    }
}

#[derive(Default)]
pub(crate) struct ByCard(BTreeMap<CardKind, BTreeMap<Subject, f64>>);

impl ByCard {
    pub(crate) fn of(&self, card: &CardKey) -> Option<f64> {
        self.0.get(&card.kind)?.get(&card.subject).copied()
    }
}

#[derive(Clone, Copy)]
enum Measure {
    /// The load over five minutes, from 0 to 1.
    Mean,
    /// The highest load in a window that ends now.
    Peak(SignedDuration),
    /// The memory in use, in MiB.
    Memory,
}

impl Measure {
    /// Takes the highest of a subject's series, since two jobs may scrape one exporter.
    fn query(self, (series, unit): Series, by: &str) -> String {
        let max = |of: &str| format!("max by ({by}) ({of})");
        let present = max(&format!("{series} >= 0"));
        let value = match self {
            Self::Mean => max(&format!("avg_over_time({series}[5m]) and {series} >= 0")),
            Self::Peak(window) => {
                let (window, step) = (window.as_millis(), window.as_millis() / STEPS);
                let peak = max(&format!("max_over_time({series}[{window}ms])"));
                let at_start = max(&format!("{series} offset {window}ms"));
                let throughout = format!("count_over_time({present}[{window}ms:{step}ms]) >= {STEPS}");
                format!("{peak} and {present} and {at_start} and {throughout}")
            }
            Self::Memory => format!("sum by ({by}) (max by ({by}, {}) ({series}))", exporters::INSTANCE),
        };
        format!("({value}) / {unit}")
    }
}

impl Prometheus {
    /// Each card's load over five minutes, from 0 to 1. That of a card with instances is its busiest instance's.
    pub(crate) async fn card_loads(&self, cards: &[&CardKey]) -> Result<ByCard, String> {
        self.by_card(Measure::Mean, cards).await
    }

    pub(crate) async fn card_peaks(
        &self,
        cards: &[&CardKey],
        window: SignedDuration,
    ) -> Result<ByCard, String> {
        self.by_card(Measure::Peak(window), cards).await
    }

    /// In MiB.
    pub(crate) async fn card_memory(&self, cards: &[&CardKey]) -> Result<ByCard, String> {
        self.by_card(Measure::Memory, cards).await
    }

    /// The highest load that each pod put on any of its cards.
    pub(crate) async fn pod_peaks(&self, window: SignedDuration) -> Result<BTreeMap<Key, f64>, String> {
        let labels = [exporters::NAMESPACE, exporters::POD];
        let peaks = self.by_subject(Measure::Peak(window), exporters::POD_LOAD, &labels).await?;
        Ok(peaks.into_iter().map(|(pod, peak)| (Key::new(pod[0].clone(), pod[1].clone()), peak)).collect())
    }

    /// Makes one query for each kind of card that there is.
    async fn by_card(&self, measure: Measure, cards: &[&CardKey]) -> Result<ByCard, String> {
        let kinds = BTreeSet::from_iter(cards.iter().map(|card| card.kind));
        let answers = kinds.iter().map(|kind| {
            let series = match measure {
                Measure::Memory => exporters::CARD_MEMORY,
                _ if kind.has_instances => exporters::INSTANCE_LOAD,
                _ => exporters::CARD_LOAD,
            };
            self.by_subject(measure, series, kind.labels)
        });
        let answers = try_join_all(answers).await?;
        Ok(ByCard(kinds.into_iter().zip(answers).collect()))
    }

    async fn by_subject(
        &self,
        measure: Measure,
        series: &[Series],
        labels: &[Label],
    ) -> Result<BTreeMap<Subject, f64>, String> {
        // Prometheus renames an exporter's label that clashes with one of its own.
        let names = |label: &Label| -> Vec<_> {
            label.iter().flat_map(|&name| [format!("exported_{name}"), name.into()]).collect()
        };
        let labels: Vec<_> = labels.iter().map(names).collect();
        let by = labels.concat().join(", ");
        let queries: Vec<_> = series.iter().map(|&series| measure.query(series, &by)).collect();

        let mut highest = BTreeMap::new();
        for Sample { labels: values, value } in self.query(queries.join(" or ")).await? {
            let first =
                |names: &Vec<String>| names.iter().find_map(|name| values.get(name.as_str()).cloned());
            if let Some(subject) = labels.iter().map(first).collect() {
                highest.entry(subject).and_modify(|known| *known = value.max(*known)).or_insert(value);
            }
        }
        let most = if matches!(measure, Measure::Memory) { MOST_MIB } else { 1.0 };
        highest.retain(|_, value| (0.0..=most).contains(value));
        Ok(highest)
    }
}
