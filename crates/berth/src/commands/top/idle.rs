//! The holders that have been idle. It is serialized as it is for `-o json`.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::CardReport;
use berth_model::{Key, Text};
use jiff::SignedDuration;
use serde::Serialize;

use super::{
    measured::{Activity, IDLE_BELOW, Measured, percent},
    nodes::{in_words, rounded},
};
use crate::output::counted;

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct IdleHolders {
    for_seconds: i64,
    /// The largest first.
    pub(super) pods: Vec<IdlePod>,
    /// The holders of which the data cannot tell.
    unknown_pods: usize,
    /// The cards for which Prometheus has no load.
    unmeasured_cards: usize,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct IdlePod {
    pub(super) namespace: Text,
    pub(super) name: Text,
    /// Empty if it holds only devices that several nodes reach.
    pub(super) node: Text,
    pub(super) booked_cards: f64,
    pub(super) peak_load: f64,
}

/// Gathers the holders of the selected cards.
#[derive(Default)]
pub(super) struct IdleTally {
    idle: BTreeMap<Key, IdlePod>,
    unknown: BTreeSet<Key>,
    unmeasured_cards: usize,
}

impl IdleTally {
    pub(super) fn add(
        &mut self,
        measured: &Measured,
        node: &Text,
        card: &CardReport,
        namespace: Option<&str>,
    ) {
        self.unmeasured_cards += usize::from(measured.of_card(node, card).0.is_none());
        for holder in
            card.holders.iter().filter(|it| namespace.is_none_or(|wanted| it.pod.namespace == wanted))
        {
            match measured.of_holder(&holder.pod) {
                Activity::Idle { peak } => {
                    let Key { namespace, name } = holder.pod.clone();
                    let new =
                        IdlePod { namespace, name, node: node.clone(), booked_cards: 0.0, peak_load: peak };
                    self.idle.entry(holder.pod.clone()).or_insert(new).booked_cards +=
                        card.in_cards(holder.share);
                }
                Activity::Unknown => _ = self.unknown.insert(holder.pod.clone()),
                Activity::Active => {}
            }
        }
    }

    pub(super) fn finish(self, idle_for: SignedDuration) -> IdleHolders {
        let pods = self.idle.into_values().map(|it| IdlePod { booked_cards: rounded(it.booked_cards), ..it });
        let mut pods: Vec<_> = pods.collect();
        pods.sort_by(|a, b| b.booked_cards.total_cmp(&a.booked_cards));
        let (unknown_pods, unmeasured_cards) = (self.unknown.len(), self.unmeasured_cards);
        IdleHolders { for_seconds: idle_for.as_secs(), pods, unknown_pods, unmeasured_cards }
    }
}

impl IdleHolders {
    pub(super) fn booked_cards(&self) -> f64 {
        rounded(self.pods.iter().map(|it| it.booked_cards).sum())
    }

    /// Such as `1h 30m`.
    pub(super) fn window(&self) -> String {
        format!("{:#}", SignedDuration::from_secs(self.for_seconds))
    }

    /// What was found, and what the data does not show.
    pub(super) fn headline(&self) -> String {
        let (window, limit, cards) = (self.window(), percent(IDLE_BELOW), in_words(self.booked_cards()));
        let mut text = match self.pods.len() {
            0 => format!("No holder was seen idle for {window}."),
            pods => format!(
                "Idle for {window}, with a load under {limit}: {} that {} booked {cards}.",
                counted(pods, "pod"),
                if pods == 1 { "has" } else { "have" },
            ),
        };
        if self.unknown_pods > 0 {
            text += &format!(" The data cannot tell for {}.", counted(self.unknown_pods, "pod"));
        }
        if self.unmeasured_cards > 0 {
            text += &format!(" Prometheus has no load for {}.", counted(self.unmeasured_cards, "card"));
        }
        text
    }
}
