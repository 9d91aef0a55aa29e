//! One load metric's reading and estimated level on every node.

use berth_engine::{LoadReading, NodeId, NodeSet, PerNode};
use berth_model::{Amount, CPU, Key, MEMORY, Node, Text};
use jiff::{Timestamp, civil::DateTime};

use crate::load::{
    annotation::{self, GRACE, Second, WriterZone},
    footprint::{Footprint, Resource},
    policy::{HotRule, Seconds},
};

/// The time that a [`Correction::Mean`] reading averages over.
const MEAN_WINDOW: Second = 300;
/// A cap on levels: far above any real one, and low enough to square and sum without overflow.
const MAX_LEVEL: f64 = 1e6;

pub(crate) struct Metric {
    pub(crate) key: Text,
    pub(crate) period: Seconds,
    pub(crate) correction: Correction,
    /// Whether an unusable reading is a problem to report.
    pub(crate) reported: bool,
}

/// How a reading is corrected for the pods that were placed or removed since.
pub(crate) enum Correction {
    /// Adds the pods placed since the reading and subtracts nothing, so that a limit is never checked against too
    /// low a level.
    UpperBound(Option<Resource>),
    /// Corrects a five-minute mean: adds the part of each pod's usage that the mean does not include yet, and
    /// subtracts pods that have left. A reading is divided by `full_scale` if that is set, and else is a fraction
    /// of the node already.
    Mean { resource: Resource, full_scale: Option<Amount> },
    /// crane's count of recent placements, minus those that earlier columns have already added.
    HotValue(Vec<HotRule>),
}

/// When a pod was placed on the node, its footprint and its gang.
pub(super) struct PlacedPod<'a> {
    pub(super) since: Second,
    pub(super) footprint: Footprint,
    pub(super) gang: Option<&'a Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadingError {
    Missing,
    Garbled,
    Stale,
    Future,
}

#[derive(Clone, Copy)]
struct Reading {
    value: f64,
    local_time: DateTime,
    /// When this timestamp was first seen, so that one from the future does not become fresh as time passes.
    first_seen: Second,
    /// When it was written, if it is fresh.
    written: Result<Second, ReadingError>,
    /// The highest usage within this reading that the node's pods have accounted for. Any drop from it is the usage
    /// of pods that have left.
    attributed: f64,
}

#[derive(Clone, Copy)]
enum Slot {
    Unusable(ReadingError),
    Read(Reading),
}

impl Default for Slot {
    fn default() -> Self {
        Self::Unusable(ReadingError::Missing)
    }
}

pub(crate) struct Column {
    pub(crate) metric: Metric,
    /// The nodes that have a fresh reading, and so a level.
    pub(crate) fresh: NodeSet,
    pub(crate) levels: PerNode<f64>,
    /// What one millicore or byte adds to the level.
    per_unit: PerNode<f64>,
    slots: PerNode<Slot>,
    /// What each member of a gang has added to an upper bound since its reading.
    added_by_members: PerNode<Vec<(Key, f64)>>,
}

impl Column {
    pub(super) fn new(metric: Metric) -> Self {
        let (levels, per_unit, slots, added_by_members) = Default::default();
        Self { metric, fresh: NodeSet::default(), levels, per_unit, slots, added_by_members }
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

    /// What the pods placed since the reading add to the node's level, apart from the members of `gang`.
    pub(crate) fn added_outside(&self, gang: Option<&Key>, node: NodeId) -> f64 {
        let members = self.added_by_members[node].iter().filter(|(other, _)| Some(other) == gang);
        let of_gang: f64 = members.map(|(_, added)| added).sum();
        self.value(node).map_or(0.0, |value| (self.levels[node] - value - of_gang).max(0.0))
    }

    pub(crate) fn expiry(&self, node: NodeId) -> Option<Second> {
        self.reading(node).ok().map(|(_, written)| written + self.lifetime())
    }

    pub(super) fn error(&self, node: NodeId) -> Option<ReadingError> {
        self.reading(node).err()
    }

    /// The node's reading for `top` and the metrics, even if it is stale.
    pub(super) fn report(&self, node: NodeId, zone: &WriterZone, limit: Option<f64>) -> Option<LoadReading> {
        let Slot::Read(Reading { value, local_time, first_seen, written, .. }) = self.slots[node] else {
            return None;
        };
        Some(LoadReading {
            metric: self.metric.key.clone(),
            value,
            limit,
            written: zone
                .to_unix_time(local_time, first_seen)
                .and_then(|second| Timestamp::from_second(second).ok()),
            is_stale: written.is_err(),
        })
    }

    pub(super) fn forget(&mut self, node: NodeId) {
        self.slots[node] = Slot::default();
        self.fresh.set(node, false);
    }

    /// Parses the node's annotation, and decides whether it is fresh.
    pub(super) fn read(&mut self, id: NodeId, node: &Node, zone: &WriterZone, now: Second) {
        self.slots[id] = match node.annotations.get(&self.metric.key).map(annotation::parse) {
            None => Slot::Unusable(ReadingError::Missing),
            Some(None) => Slot::Unusable(ReadingError::Garbled),
            Some(Some((value, local_time))) => {
                let (first_seen, attributed) = match self.slots[id] {
                    Slot::Read(known) if known.local_time == local_time => {
                        (known.first_seen, known.attributed)
                    }
                    _ => (now, 0.0),
                };
                let written = match zone.to_unix_time(local_time, first_seen) {
                    None => Err(ReadingError::Future),
                    Some(written) if now >= written + self.lifetime() => Err(ReadingError::Stale),
                    Some(written) => Ok(written),
                };
                Slot::Read(Reading { value, local_time, first_seen, written, attributed })
            }
        };
        self.fresh.set(id, self.error(id).is_none());
        let full_amount = self.full_amount(node);
        self.per_unit[id] = if full_amount > 0 { 1.0 / full_amount as f64 } else { 0.0 };
    }

    /// Computes the node's level. `counted_since` carries, from column to column, the earliest time from which
    /// placed pods have been added.
    pub(super) fn update_level(&mut self, node: NodeId, pods: &[PlacedPod], counted_since: &mut Second) {
        let Slot::Read(reading) = &mut self.slots[node] else { return };
        let Ok(written) = reading.written else { return };
        let per_unit = self.per_unit[node];
        let level = match self.metric.correction {
            Correction::UpperBound(None) => reading.value,
            Correction::UpperBound(Some(resource)) => {
                *counted_since = written.min(*counted_since);
                let (_, missed) = split(pods, resource, written, 1);
                let added =
                    |pod: &PlacedPod| Some((pod.gang?.clone(), pod.footprint.of(resource) as f64 * per_unit));
                self.added_by_members[node] =
                    pods.iter().filter(|pod| pod.since >= written).filter_map(added).collect();
                reading.value + missed * per_unit
            }
            Correction::Mean { resource, full_scale } => {
                let (attributed, missed) = split(pods, resource, written, MEAN_WINDOW);
                reading.attributed = reading.attributed.max(attributed);
                let value = if full_scale.is_some() { reading.value * per_unit } else { reading.value };
                (value - (reading.attributed - attributed) * per_unit).max(0.0) + missed * per_unit
            }
            Correction::HotValue(ref rules) => {
                let counted = |rule: &HotRule| {
                    let range = (written - Second::from(rule.time_range.0)).max(*counted_since)..=written;
                    pods.iter().filter(|pod| range.contains(&pod.since)).count() / rule.count as usize
                };
                (reading.value - rules.iter().map(counted).sum::<usize>() as f64).max(0.0)
            }
        };
        self.levels[node] = level.min(MAX_LEVEL);
    }

    fn reading(&self, node: NodeId) -> Result<(f64, Second), ReadingError> {
        match self.slots[node] {
            Slot::Unusable(error) => Err(error),
            Slot::Read(reading) => Ok((reading.value, reading.written?)),
        }
    }

    fn lifetime(&self) -> Second {
        Second::from(self.metric.period.0) + GRACE
    }

    fn resource(&self) -> Option<Resource> {
        match self.metric.correction {
            Correction::UpperBound(resource) => resource,
            Correction::Mean { resource, .. } => Some(resource),
            Correction::HotValue(_) => None,
        }
    }

    /// The amount that equals a level of 1. Readings are relative to the node's capacity, not its allocatable.
    fn full_amount(&self, node: &Node) -> Amount {
        let machine = |name| node.capacity.amount(name).max(node.allocatable.amount(name));
        match (&self.metric.correction, self.resource()) {
            (Correction::Mean { full_scale: Some(amount), .. }, _) => *amount,
            (_, Some(Resource::Cpu)) => machine(CPU),
            (_, Some(Resource::Memory)) => machine(MEMORY),
            _ => 0,
        }
    }
}

/// Splits the pods' usage into the part that a mean over `window` includes and the part that it does not. A pod
/// placed in the second of the reading is not included. The sums are exact, so that the order of the pods cannot
/// break a tie between nodes.
fn split(pods: &[PlacedPod], resource: Resource, written: Second, window: Second) -> (f64, f64) {
    let (mut held, mut missed) = (0_i128, 0_i128);
    for pod in pods {
        let (amount, inside) =
            (i128::from(pod.footprint.of(resource)), (written - pod.since).clamp(0, window));
        held += amount * i128::from(inside);
        missed += amount * i128::from(window - inside);
    }
    (held as f64 / window as f64, missed as f64 / window as f64)
}
