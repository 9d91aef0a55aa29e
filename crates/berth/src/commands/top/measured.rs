//! What is really used of the cards, and which holders have left theirs idle.

use std::collections::BTreeMap;

use berth_engine::{CardReport, Planner};
use berth_model::{Amount, Key, Pod, Text};
use jiff::{SignedDuration, Timestamp};

use crate::{
    cli::Top,
    failure::{Failure, Result},
    prometheus::{ByCard, CardKey, Prometheus},
};

/// A holder is idle if its load never reached this.
pub(super) const IDLE_BELOW: f64 = 0.05;

/// The default has measured nothing.
#[derive(Default)]
pub(super) struct Measured {
    /// How long a holder must have been idle to be listed. `None` without Prometheus.
    pub(super) idle_for: Option<SignedDuration>,
    loads: ByCard,
    memory: ByCard,
    /// The highest load of each holder that has been there for that long, where it is known.
    peaks: BTreeMap<Key, Option<f64>>,
}

/// What is known of a holder, over the whole of `idle_for`.
pub(super) enum Activity {
    Idle {
        peak: f64,
    },
    Unknown,
    /// It has worked, or is too new to be called idle.
    Active,
}

impl Measured {
    /// Asks Prometheus, if the arguments name one.
    pub(super) async fn read(args: &Top, planner: &Planner, now: Timestamp) -> Result<Self> {
        let (Some(address), idle_for) = (&args.prometheus_address, args.idle_for) else {
            return Ok(Self::default());
        };
        let mut prometheus = Prometheus::new(address, &args.prometheus).map_err(Failure::BadInput)?;
        // A snapshot's bookings are set beside the load of its own time.
        prometheus.time = (!args.from.is_empty()).then_some(now);

        let cluster = planner.cluster();
        let of_nodes =
            cluster.nodes().iter().map(|id| (cluster.node_name(id).clone(), planner.report(id, now).cards));
        let cards: Vec<_> = (of_nodes.chain([(Text::default(), planner.report_cluster(now).cards)]))
            .flat_map(|(node, cards)| cards.into_iter().map(move |card| (CardKey::of(&node, &card), card)))
            .collect();
        let keys: Vec<_> = cards.iter().map(|(key, _)| key).collect();
        let (loads, memory, card_peaks, pod_peaks) = futures::try_join!(
            prometheus.card_loads(&keys),
            prometheus.card_memory(&keys),
            prometheus.card_peaks(&keys, idle_for),
            prometheus.pod_peaks(idle_for),
        )
        .map_err(Failure::Failed)?;

        let is_old = |pod: &Pod| now.duration_since(pod.started.unwrap_or(pod.created)) >= idle_for;
        let mut peaks = BTreeMap::new();
        for (key, card) in &cards {
            for holder in card.holders.iter().filter(|it| cluster.pod(&it.pod).is_some_and(|pod| is_old(pod)))
            {
                // A quiet card clears all its holders, but a shared card's work could be that of any one.
                let is_alone = card.holders.iter().all(|other| other.pod == holder.pod);
                let of_card =
                    card_peaks.of(key).filter(|&peak| !holder.is_guess && (is_alone || peak < IDLE_BELOW));
                let peak = pod_peaks.get(&holder.pod).copied().or(of_card);
                peaks
                    .entry(holder.pod.clone())
                    .and_modify(|known| *known = over_both(*known, peak))
                    .or_insert(peak);
            }
        }
        Ok(Self { idle_for: Some(idle_for), loads, memory, peaks })
    }

    /// For when Prometheus has stopped answering.
    pub(super) fn unknown(idle_for: SignedDuration) -> Self {
        Self { idle_for: Some(idle_for), ..Self::default() }
    }

    /// The card's load from 0 to 1, and the MiB in use.
    pub(super) fn of_card(&self, node: &Text, card: &CardReport) -> (Option<f64>, Option<Amount>) {
        let Some(key) = self.idle_for.map(|_| CardKey::of(node, card)) else { return (None, None) };
        (self.loads.of(&key).map(hundredths), self.memory.of(&key).map(|mib| mib.round() as Amount))
    }

    pub(super) fn of_holder(&self, pod: &Key) -> Activity {
        match self.peaks.get(pod) {
            Some(&Some(peak)) if peak < IDLE_BELOW => Activity::Idle { peak: hundredths(peak) },
            Some(None) => Activity::Unknown,
            _ => Activity::Active,
        }
    }
}

/// A pod's peak over two cards. Work on either shows that it is not idle, whatever is known of the other.
fn over_both(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.zip(b).map(|(a, b)| a.max(b)).or(a.or(b).filter(|&peak| peak >= IDLE_BELOW))
}

fn hundredths(load: f64) -> f64 {
    (load * 100.0).round() / 100.0
}

/// Formats a load from 0 to 1.
pub(super) fn percent(load: f64) -> String {
    format!("{:.0}%", load * 100.0)
}
