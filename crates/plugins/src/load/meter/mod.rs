//! Each node's present load: its readings, corrected for the pods that they miss.
//!
//! Changes only mark a node. Its levels are worked out from the cluster when they are next asked for, so there
//! is nothing to undo when a pod goes, and nothing is kept for a node without load annotations.

mod column;

use std::cell::{Ref, RefCell};

use berth_engine::{Cluster, NodeId, NodeReport, NodeSet, Problem, ReconcileResult};
use berth_model::{Node, Pod};
pub(super) use column::{Column, Metric, Model};
use column::{Flaw, Resident};
use jiff::Timestamp;

use super::{
    footprint::{self, Footprints},
    stamp::{self, Second, WriterZone},
};
use crate::words::some_of;

pub(super) struct Meter {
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

impl Meter {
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
            self.learn_time_zone(old, new, now);
        }
        let Levels { columns, outdated, .. } = self.levels.get_mut();
        let annotated = new.is_some_and(|node| columns.iter().any(|it| node.annotations.has(&it.metric.key)));
        if self.annotated.contains(id) && !annotated {
            columns.iter_mut().for_each(|column| column.forget(id));
        }
        self.annotated.set(id, annotated);
        outdated.set(id, annotated);
    }

    /// Learns the writer's zone from the newest stamp that was written. One that went backwards is no write.
    fn learn_time_zone(&mut self, old: &Node, new: &Node, now: Timestamp) {
        let Levels { columns, outdated, .. } = self.levels.get_mut();
        let written = columns.iter().filter_map(|column| {
            let [before, after] =
                [old, new].map(|node| stamp::parse(node.annotations.get(&column.metric.key)?));
            let (_, stamp) = after.filter(|_| after != before)?;
            before.is_none_or(|(_, earlier)| earlier <= stamp).then_some(stamp)
        });
        if written.max().is_some_and(|stamp| self.zone.learn(stamp, now.as_second())) {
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
            let resident =
                |pod: &Pod| Resident { since: placed(pod), footprint: self.footprints.expected(pod) };
            let residents: Vec<_> = cluster.pods_on(id).iter().map(|pod| resident(pod)).collect();
            let mut charged_since = Second::MAX;
            for column in columns.iter_mut() {
                column.read(id, node, &self.zone, now);
                column.correct(id, &residents, &mut charged_since);
            }
            *next_expiry = first_expiry(columns, id).min(*next_expiry);
        }
    }

    /// Adds the readings that no other meter has. `limit` is asked with a column's position.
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

    /// Counts and logs the node's unusable readings, and asks to look again when the next one expires.
    pub(super) fn reconcile(
        &self,
        cluster: &Cluster,
        node: NodeId,
        now: Timestamp,
        result: &mut ReconcileResult,
    ) {
        let Some(columns) = self.columns(cluster, now) else { return };
        for problem in problems(&columns, node) {
            // Profiles mostly read the same metrics.
            if !result.problems.contains(&problem) {
                result.problems.push(problem);
            }
        }
        if let Ok(expiry) = Timestamp::from_second(first_expiry(&columns, node)) {
            result.revisit_at(expiry);
        }
    }
}

/// One for each way in which the node's readings are unusable.
pub(super) fn problems(columns: &[Column], node: NodeId) -> impl Iterator<Item = Problem> {
    let flaws = [
        (Flaw::Missing, "load_missing", "missing"),
        (Flaw::Garbled, "load_garbled", "garbled"),
        (Flaw::Stale, "load_stale", "stale"),
        (Flaw::Future, "load_future", "stamped in the future"),
    ];
    flaws.into_iter().filter_map(move |(flaw, kind, words)| {
        let flawed = columns.iter().filter(|it| it.metric.reported && it.flaw(node) == Some(flaw));
        let keys: Vec<_> = flawed.map(|column| column.metric.key.as_str()).collect();
        (!keys.is_empty()).then(|| Problem { kind, text: format!("Load data is {words}: {}", some_of(keys)) })
    })
}

fn first_expiry(columns: &[Column], node: NodeId) -> Second {
    columns.iter().filter_map(|column| column.expiry(node)).min().unwrap_or(Second::MAX)
}

/// When a pod came to its node. One that is only booked is newer than any reading.
fn placed(pod: &Pod) -> Second {
    let bound =
        pod.scheduled.as_ref().filter(|condition| condition.holds).and_then(|condition| condition.since);
    let since =
        if pod.node.is_none() { Timestamp::MAX } else { bound.or(pod.started).unwrap_or(pod.created) };
    since.as_second()
}
