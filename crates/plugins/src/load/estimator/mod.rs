//! Estimates each node's present load: its readings, corrected for pods that were placed or removed since.
//!
//! A change only marks its node as outdated, and the levels are recomputed on the next read. So removing a pod has
//! nothing to undo, and a node without load annotations costs nothing.

mod column;

use std::cell::{Ref, RefCell};

use berth_engine::{Cluster, NodeId, NodeReport, NodeSet, Problem, ReconcileResult};
use berth_model::{Node, Pod};
pub(super) use column::{Column, Correction, Metric};
use column::{PlacedPod, ReadingError};
use jiff::Timestamp;

use super::{
    annotation::{self, Second, WriterZone},
    footprint::{self, Footprints},
};
use crate::words::some_of;

pub(super) struct Estimator {
    pub(super) footprints: Footprints,
    zone: WriterZone,
    /// The nodes that have any of the metrics, usable or not.
    annotated: NodeSet,
    levels: RefCell<Levels>,
}

struct Levels {
    columns: Vec<Column>,
    outdated: NodeSet,
    /// No fresh reading expires before this.
    next_expiry: Second,
}

impl Estimator {
    pub(super) fn new(
        metrics: impl IntoIterator<Item = Metric>,
        zone: WriterZone,
        footprints: Footprints,
    ) -> Self {
        let columns = metrics.into_iter().map(Column::new).collect();
        let levels = Levels { columns, outdated: NodeSet::default(), next_expiry: Second::MAX };
        Self { footprints, zone, annotated: NodeSet::default(), levels: levels.into() }
    }

    pub(super) fn reads(&self, key: &str) -> bool {
        key == footprint::ANNOTATION
            || self.levels.borrow().columns.iter().any(|column| column.metric.key == key)
    }

    pub(super) fn node_changed(
        &mut self,
        id: NodeId,
        old: Option<&Node>,
        new: Option<&Node>,
        now: Timestamp,
    ) {
        if let Some((old, new)) = old.zip(new) {
            self.infer_time_zone(old, new, now);
        }
        let Levels { columns, outdated, .. } = self.levels.get_mut();
        let annotated = new.is_some_and(|node| columns.iter().any(|it| node.annotations.has(&it.metric.key)));
        if self.annotated.contains(id) && !annotated {
            columns.iter_mut().for_each(|column| column.forget(id));
        }
        self.annotated.set(id, annotated);
        outdated.set(id, annotated);
    }

    /// Infers the writer's time zone from the newest timestamp that changed. One that went backwards is ignored.
    fn infer_time_zone(&mut self, old: &Node, new: &Node, now: Timestamp) {
        let Levels { columns, outdated, .. } = self.levels.get_mut();
        let written = columns.iter().filter_map(|column| {
            let [before, after] =
                [old, new].map(|node| annotation::parse(node.annotations.get(&column.metric.key)?));
            let (_, local_time) = after?;
            (after != before && before.is_none_or(|(_, earlier)| earlier <= local_time)).then_some(local_time)
        });
        if written.max().is_some_and(|local_time| self.zone.infer_offset(local_time, now.as_second())) {
            outdated.add_all(&self.annotated);
        }
    }

    pub(super) fn pods_changed(&mut self, node: NodeId) {
        if self.annotated.contains(node) {
            self.levels.get_mut().outdated.insert(node);
        }
    }

    /// A column for each metric, in their order; or `None` if no node has load annotations.
    pub(super) fn columns(&self, cluster: &Cluster, now: Timestamp) -> Option<Ref<'_, [Column]>> {
        if self.annotated.is_empty() {
            return None;
        }
        self.refresh(cluster, now.as_second());
        Some(Ref::map(self.levels.borrow(), |levels| levels.columns.as_slice()))
    }

    fn refresh(&self, cluster: &Cluster, now: Second) {
        let Levels { columns, outdated, next_expiry } = &mut *self.levels.borrow_mut();
        if now >= *next_expiry {
            *next_expiry = Second::MAX;
            for node in self.annotated.iter() {
                match first_expiry(columns, node) {
                    expiry if expiry <= now => outdated.insert(node),
                    expiry => *next_expiry = expiry.min(*next_expiry),
                }
            }
        }
        for id in std::mem::take(outdated).iter() {
            let Some(node) = cluster.node(id) else { continue };
            let placed_pod = |pod: &Pod| PlacedPod {
                since: bound_at(pod),
                footprint: self.footprints.expected(pod),
                gang: cluster.gang_of(&pod.key),
            };
            let pods: Vec<_> = cluster.pods_on(id).iter().map(|pod| placed_pod(pod)).collect();
            let mut counted_since = Second::MAX;
            for column in columns.iter_mut() {
                column.read(id, node, &self.zone, now);
                column.update_level(id, &pods, &mut counted_since);
            }
            *next_expiry = first_expiry(columns, id).min(*next_expiry);
        }
    }

    /// Adds the node's readings that are not in the report yet. `limit` takes a column's position.
    pub(super) fn report(
        &self,
        cluster: &Cluster,
        node: NodeId,
        now: Timestamp,
        limit: impl Fn(usize) -> Option<f64>,
        into: &mut NodeReport,
    ) {
        let Some(columns) = self.columns(cluster, now) else { return };
        for (at, column) in columns.iter().enumerate().filter(|(_, column)| column.metric.reported) {
            if into.loads.iter().all(|known| known.metric != column.metric.key) {
                into.loads.extend(column.report(node, &self.zone, limit(at)));
            }
        }
    }

    /// Reports the node's unusable readings, and asks to be called again when the next reading expires.
    pub(super) fn reconcile(
        &self,
        cluster: &Cluster,
        node: NodeId,
        now: Timestamp,
        result: &mut ReconcileResult,
    ) {
        let Some(columns) = self.columns(cluster, now) else { return };
        for problem in problems(&columns, node) {
            // Several profiles usually report the same problem.
            if !result.problems.contains(&problem) {
                result.problems.push(problem);
            }
        }
        if let Ok(expiry) = Timestamp::from_second(first_expiry(&columns, node)) {
            result.revisit_at(expiry);
        }
    }
}

/// One problem for each way in which some of the node's readings are unusable.
pub(super) fn problems(columns: &[Column], node: NodeId) -> impl Iterator<Item = Problem> {
    let errors = [
        (ReadingError::Missing, "load_missing", "missing"),
        (ReadingError::Garbled, "load_garbled", "garbled"),
        (ReadingError::Stale, "load_stale", "stale"),
        (ReadingError::Future, "load_future", "stamped in the future"),
    ];
    errors.into_iter().filter_map(move |(error, kind, state)| {
        let unusable = columns.iter().filter(|it| it.metric.reported && it.error(node) == Some(error));
        let keys: Vec<_> = unusable.map(|column| column.metric.key.as_str()).collect();
        (!keys.is_empty()).then(|| Problem { kind, text: format!("Load data is {state}: {}", some_of(keys)) })
    })
}

fn first_expiry(columns: &[Column], node: NodeId) -> Second {
    columns.iter().filter_map(|column| column.expiry(node)).min().unwrap_or(Second::MAX)
}

/// When a pod was bound. One that is only booked counts as newer than any reading.
fn bound_at(pod: &Pod) -> Second {
    let bound =
        pod.scheduled.as_ref().filter(|condition| condition.holds).and_then(|condition| condition.since);
    let since =
        if pod.node.is_none() { Timestamp::MAX } else { bound.or(pod.started).unwrap_or(pod.created) };
    since.as_second()
}
