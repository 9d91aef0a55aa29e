//! One metric, on every node.

use berth_engine::{LoadReading, NodeId, NodeSet, PerNode};
use berth_model::{Amount, CPU, MEMORY, Node, Text};
use jiff::{Timestamp, civil::DateTime};

use crate::load::{
    footprint::{Footprint, Resource},
    policy::{HotRule, Seconds},
    stamp::{self, Second, WriterZone},
};

/// A reading stays fresh for its period and this much more, as crane has it.
const GRACE: Second = 300;
/// What a [`Model::Mean`] averages over.
const MEAN_WINDOW: Second = 300;
/// Far above any real level, and low enough to be squared and summed.
const HIGHEST_LEVEL: f64 = 1e6;

pub(crate) struct Metric {
    pub(crate) key: Text,
    pub(crate) period: Seconds,
    pub(crate) model: Model,
    /// Whether an unusable reading is a problem to report.
    pub(crate) reported: bool,
}

/// How a reading is brought up to date.
pub(crate) enum Model {
    /// Errs high, as a limit needs: pods placed since are added, and nothing is taken off.
    Ceiling(Option<Resource>),
    /// The best guess from a five-minute mean: a pod is added as far as the mean misses it, and taken off when
    /// it goes. A reading is an amount out of `full_scale` if there is one, and else a share of the node.
    Mean { resource: Resource, full_scale: Option<Amount> },
    /// crane's count of recent placements, less those that the columns before it have charged for.
    Hot(Vec<HotRule>),
}

/// A pod on a node.
pub(super) struct Resident {
    pub(super) since: Second,
    pub(super) footprint: Footprint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    Missing,
    Garbled,
    Stale,
    Future,
}

#[derive(Clone, Copy)]
struct Reading {
    value: f64,
    stamp: DateTime,
    /// Kept, so that a stamp from the future does not turn fresh when the clock catches up with it.
    first_seen: Second,
    /// When it was written, if it is fresh.
    written: Result<Second, Flaw>,
    /// The most of it that the node's pods have accounted for. What they no longer do has left.
    explained: f64,
}

#[derive(Clone, Copy)]
enum Cell {
    Unusable(Flaw),
    Read(Reading),
}

impl Default for Cell {
    fn default() -> Self {
        Self::Unusable(Flaw::Missing)
    }
}

pub(crate) struct Column {
    pub(crate) metric: Metric,
    /// The nodes that have a level.
    pub(crate) fresh: NodeSet,
    pub(crate) levels: PerNode<f64>,
    /// What one millicore or byte adds to the level.
    per_unit: PerNode<f64>,
    cells: PerNode<Cell>,
}

impl Column {
    pub(super) fn new(metric: Metric) -> Self {
        let (levels, per_unit, cells) = Default::default();
        Self { metric, fresh: NodeSet::default(), levels, per_unit, cells }
    }

    /// What a pod would add to each node's level.
    pub(crate) fn share(&self, footprint: Footprint) -> impl Fn(NodeId) -> f64 {
        let amount = self.resource().map_or(0, |resource| footprint.of(resource)) as f64;
        move |node| amount * self.per_unit[node]
    }

    /// Adds `term` to the totals of `nodes`. One without a level gets the mean of the others' terms, which puts
    /// it neither first nor last. Returns false, having added nothing, if none has a level.
    pub(crate) fn add_or_average(
        &self,
        nodes: &NodeSet,
        totals: &mut PerNode<f64>,
        term: impl Fn(NodeId) -> f64,
    ) -> bool {
        let (known, mut unknown) = (nodes.and(&self.fresh), nodes.clone());
        if known.is_empty() {
            return false;
        }
        let mut sum = 0.0;
        known.iter().for_each(|node| {
            let term = term(node);
            totals[node] += term;
            sum += term;
        });
        let mean = sum / known.len() as f64;
        unknown.remove_all(&known);
        unknown.iter().for_each(|node| totals[node] += mean);
        true
    }

    /// The node's reading as it was written, if it is fresh.
    pub(crate) fn value(&self, node: NodeId) -> Option<f64> {
        self.reading(node).ok().map(|(value, _)| value)
    }

    pub(crate) fn expiry(&self, node: NodeId) -> Option<Second> {
        self.reading(node).ok().map(|(_, written)| written + self.lifetime())
    }

    pub(super) fn flaw(&self, node: NodeId) -> Option<Flaw> {
        self.reading(node).err()
    }

    /// The node's reading, fresh or not.
    pub(super) fn report(&self, node: NodeId, zone: &WriterZone, limit: Option<f64>) -> Option<LoadReading> {
        let Cell::Read(Reading { value, stamp, first_seen, written, .. }) = self.cells[node] else {
            return None;
        };
        Some(LoadReading {
            metric: self.metric.key.clone(),
            value,
            limit,
            written: zone.date(stamp, first_seen).and_then(|second| Timestamp::from_second(second).ok()),
            is_stale: written.is_err(),
        })
    }

    pub(super) fn forget(&mut self, node: NodeId) {
        self.cells[node] = Cell::default();
        self.fresh.set(node, false);
    }

    /// Takes the node's annotation in.
    pub(super) fn read(&mut self, id: NodeId, node: &Node, zone: &WriterZone, now: Second) {
        self.cells[id] = match node.annotations.get(&self.metric.key).map(stamp::parse) {
            None => Cell::Unusable(Flaw::Missing),
            Some(None) => Cell::Unusable(Flaw::Garbled),
            Some(Some((value, stamp))) => {
                let (first_seen, explained) = match self.cells[id] {
                    Cell::Read(known) if known.stamp == stamp => (known.first_seen, known.explained),
                    _ => (now, 0.0),
                };
                let written = match zone.date(stamp, first_seen) {
                    None => Err(Flaw::Future),
                    Some(written) if now >= written + self.lifetime() => Err(Flaw::Stale),
                    Some(written) => Ok(written),
                };
                Cell::Read(Reading { value, stamp, first_seen, written, explained })
            }
        };
        self.fresh.set(id, self.flaw(id).is_none());
        let whole = self.whole(node);
        self.per_unit[id] = if whole > 0 { 1.0 / whole as f64 } else { 0.0 };
    }

    /// Works out the node's level. `charged_since` carries, from column to column, the earliest time from which
    /// placements have been added.
    pub(super) fn correct(&mut self, node: NodeId, residents: &[Resident], charged_since: &mut Second) {
        let Cell::Read(reading) = &mut self.cells[node] else { return };
        let Ok(written) = reading.written else { return };
        let per_unit = self.per_unit[node];
        let level = match self.metric.model {
            Model::Ceiling(None) => reading.value,
            Model::Ceiling(Some(resource)) => {
                *charged_since = written.min(*charged_since);
                let (_, missed) = split(residents, resource, written, 1);
                reading.value + missed * per_unit
            }
            Model::Mean { resource, full_scale } => {
                let (explained, missed) = split(residents, resource, written, MEAN_WINDOW);
                reading.explained = reading.explained.max(explained);
                let value = if full_scale.is_some() { reading.value * per_unit } else { reading.value };
                (value - (reading.explained - explained) * per_unit).max(0.0) + missed * per_unit
            }
            Model::Hot(ref rules) => {
                let charged = |rule: &HotRule| {
                    let range = (written - Second::from(rule.time_range.0)).max(*charged_since)..=written;
                    residents.iter().filter(|pod| range.contains(&pod.since)).count() / rule.count as usize
                };
                (reading.value - rules.iter().map(charged).sum::<usize>() as f64).max(0.0)
            }
        };
        self.levels[node] = level.min(HIGHEST_LEVEL);
    }

    fn reading(&self, node: NodeId) -> Result<(f64, Second), Flaw> {
        match self.cells[node] {
            Cell::Unusable(flaw) => Err(flaw),
            Cell::Read(reading) => Ok((reading.value, reading.written?)),
        }
    }

    fn lifetime(&self) -> Second {
        Second::from(self.metric.period.0) + GRACE
    }

    fn resource(&self) -> Option<Resource> {
        match self.metric.model {
            Model::Ceiling(resource) => resource,
            Model::Mean { resource, .. } => Some(resource),
            Model::Hot(_) => None,
        }
    }

    /// The amount that makes a level of 1. Readings are of the whole machine, not of what is allocatable.
    fn whole(&self, node: &Node) -> Amount {
        let machine = |name| node.capacity.amount(name).max(node.allocatable.amount(name));
        match (&self.metric.model, self.resource()) {
            (Model::Mean { full_scale: Some(amount), .. }, _) => *amount,
            (_, Some(Resource::Cpu)) => machine(CPU),
            (_, Some(Resource::Memory)) => machine(MEMORY),
            _ => 0,
        }
    }
}

/// The pods' use, as the part that a mean over `window` holds and the part that it misses. A pod placed in the
/// second of the reading is missed. The sums are exact, so that the order of the pods cannot break a tie.
fn split(residents: &[Resident], resource: Resource, written: Second, window: Second) -> (f64, f64) {
    let (mut held, mut missed) = (0_i128, 0_i128);
    for pod in residents {
        let (amount, inside) =
            (i128::from(pod.footprint.of(resource)), (written - pod.since).clamp(0, window));
        held += amount * i128::from(inside);
        missed += amount * i128::from(window - inside);
    }
    (held as f64 / window as f64, missed as f64 / window as f64)
}
