//! The gauges of nodes: their locks, load and problems.

use std::collections::BTreeMap;

use berth_engine::{Engine, Gauge, Gauges, NodeReport};
use berth_model::Text;
use jiff::Timestamp;

const LOCK: [Gauge; 1] = [Gauge::new(
    "berth_node_lock_age_seconds",
    &["node"],
    "The age of a node's lock or oldest unfinished hand-over",
)];
const LOAD: [Gauge; 1] = [Gauge::new("berth_node_load", &["node", "metric"], "A node's fresh load reading")];
const LOAD_LIMIT: [Gauge; 1] =
    [Gauge::new("berth_node_load_limit", &["metric"], "The load above which a node is passed over")];
const STALE: [Gauge; 1] =
    [Gauge::new("berth_load_stale_nodes", &[], "Nodes with a load reading that is out of date")];
const PROBLEMS: [Gauge; 1] =
    [Gauge::new("berth_node_problems", &["kind"], "Problems that stand on nodes, by kind")];

#[derive(Default)]
pub(super) struct Totals {
    load_limits: BTreeMap<Text, f64>,
    stale_nodes: u32,
}

pub(super) fn write_problems(engine: &Engine, gauges: &mut Gauges) {
    let mut kinds = BTreeMap::<_, u32>::new();
    engine.problems().for_each(|problem| *kinds.entry(problem.kind).or_default() += 1);
    kinds.into_iter().for_each(|(kind, count)| gauges.add(&PROBLEMS, [kind.into()], [count.into()]));
}

impl Totals {
    pub(super) fn visit(&mut self, node: &Text, report: &NodeReport, now: Timestamp, gauges: &mut Gauges) {
        if let Some(since) = report.handovers.iter().map(|handover| handover.since).min() {
            gauges.add(&LOCK, [node.clone()], [now.duration_since(since).as_secs_f64().max(0.0)]);
        }
        self.stale_nodes += u32::from(report.loads.iter().any(|reading| reading.is_stale));
        for reading in &report.loads {
            self.load_limits.extend(reading.limit.map(|limit| (reading.metric.clone(), limit)));
            if !reading.is_stale {
                gauges.add(&LOAD, [node.clone(), reading.metric.clone()], [reading.value]);
            }
        }
    }

    pub(super) fn write(self, gauges: &mut Gauges) {
        for (metric, limit) in self.load_limits {
            gauges.add(&LOAD_LIMIT, [metric], [limit]);
        }
        gauges.add(&STALE, [], [self.stale_nodes.into()]);
    }
}
