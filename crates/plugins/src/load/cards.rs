//! Each card's measured load, as a node annotation: `GPU-a=0.92,GPU-b=0.00,2024-08-26T09:39:13Z`.
//!
//! No other program reads it, so its timestamp is in UTC, unlike those of crane's format.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_engine::NodeId;
use berth_model::{Node, Text};
use jiff::Timestamp;

use super::annotation::{CLOCK_SKEW, GRACE, Second};

pub const CARD_LOAD: &str = "berth.scheduler/card-load";
/// The annotator writes it at least this often.
pub const CARD_LOAD_PERIOD: Duration = Duration::from_mins(3);

const LIFETIME: Second = CARD_LOAD_PERIOD.as_secs() as Second + GRACE;
/// A card is busy above this share of its time.
const BUSY: f64 = 0.8;

/// Formats the annotation from each card's id and its load, from 0 to 1.
pub fn format_card_load(loads: &[(Text, f64)], now: Timestamp) -> String {
    let loads: String = loads.iter().map(|(id, load)| format!("{id}={load:.2},")).collect();
    format!("{loads}{now:.0}")
}

/// The cards that a fresh reading shows to be busy. A node without one has no entry.
#[derive(Default)]
pub(crate) struct BusyCards {
    by_node: BTreeMap<NodeId, Reading>,
    /// No reading expires before this.
    next_expiry: Second,
}

struct Reading {
    busy: BTreeSet<Text>,
    expiry: Second,
}

impl Reading {
    /// `None` unless the text is well formed, fresh, and names a busy card.
    fn parse(text: &str, now: Second) -> Option<Self> {
        let (loads, written) = text.rsplit_once(',')?;
        let written = written.parse::<Timestamp>().ok()?.as_second();
        let mut busy = BTreeSet::new();
        for entry in loads.split(',') {
            let (id, load) = entry.rsplit_once('=')?;
            if load.parse::<f64>().ok().filter(|load| (0.0..=1.0).contains(load))? > BUSY {
                busy.insert(id.into());
            }
        }
        let expiry = written + LIFETIME;
        ((written - CLOCK_SKEW..expiry).contains(&now) && !busy.is_empty()).then_some(Self { busy, expiry })
    }
}

impl BusyCards {
    pub(crate) fn node_changed(&mut self, id: NodeId, node: Option<&Node>, now: Timestamp) {
        match node.and_then(|node| Reading::parse(node.annotations.get(CARD_LOAD)?, now.as_second())) {
            Some(reading) => {
                self.next_expiry = self.next_expiry.min(reading.expiry);
                self.by_node.insert(id, reading)
            }
            None => self.by_node.remove(&id),
        };
    }

    pub(crate) fn contains(&self, node: NodeId, card: &str) -> bool {
        self.by_node.get(&node).is_some_and(|reading| reading.busy.contains(card))
    }

    /// Forgets the readings that have gone stale, and returns their nodes.
    pub(crate) fn expire(&mut self, now: Timestamp) -> Vec<NodeId> {
        let now = now.as_second();
        if now < self.next_expiry {
            return Vec::new();
        }
        let stale = self.by_node.extract_if(.., |_, it| it.expiry <= now).map(|(node, _)| node).collect();
        self.next_expiry = self.by_node.values().map(|it| it.expiry).min().unwrap_or(Second::MAX);
        stale
    }
}
