//! Gathers a scrape in short time slices, so that scheduling continues in between.

use std::time::{Duration, Instant};

use berth_engine::{Engine, Gauge, Gauges};
use berth_model::Text;
use jiff::Timestamp;

use super::{Exposition, Metrics, nodes::Totals, process, queue};

const TIME_SLICE: Duration = Duration::from_millis(1);

const BUILD: [Gauge; 1] = [Gauge::new("berth_build_info", &["version"], "Always 1")];
const READY: [Gauge; 1] = [Gauge::new("berth_ready", &[], "1 while /readyz answers 200")];
const LEADER: [Gauge; 1] =
    [Gauge::new("leader_election_master_status", &["name"], "1 while this instance leads")];
const WATCH: [Gauge; 1] = [Gauge::new(
    "berth_watch_age_seconds",
    &["resource"],
    "Time since a watch was last established, which is due every 20 s",
)];

/// The state of this scheduler instance.
pub(crate) struct Instance {
    pub(crate) is_ready: bool,
    /// Always true without leader election.
    pub(crate) is_leading: bool,
    pub(crate) lease: Text,
    /// The age of each resource's oldest watch.
    pub(crate) watch_ages: Vec<(Text, Duration)>,
}

#[derive(Default)]
pub(crate) struct Scrape {
    /// The nodes still to visit; `None` before the first slice. They are kept by name because a `NodeId` may be
    /// reused between slices.
    nodes: Option<Vec<Text>>,
    counters: String,
    gauges: Gauges,
    totals: Totals,
}

impl Scrape {
    pub(crate) fn is_complete(&self) -> bool {
        self.nodes.as_ref().is_some_and(Vec::is_empty)
    }

    pub(crate) fn finish(mut self) -> Exposition {
        self.totals.write(&mut self.gauges);
        Exposition::new(self.counters, self.gauges)
    }
}

impl Metrics {
    /// Gathers for one time slice. A standby reports no cluster gauges, so that sums over instances count them
    /// once.
    pub(crate) fn gather(&self, scrape: &mut Scrape, engine: &Engine, instance: Instance) {
        let (began, now, planner) = (Instant::now(), Timestamp::now(), engine.planner());
        let Scrape { nodes, counters, gauges, totals } = scrape;
        let cluster = planner.cluster();
        let nodes = nodes.get_or_insert_with(|| {
            *counters = self.describe_instance(&instance, gauges);
            if !instance.is_leading {
                return Vec::new();
            }
            queue::write(engine, now, gauges);
            planner.gauges(None, now, gauges);
            totals.begin(engine);
            cluster.nodes().iter().map(|id| cluster.node_name(id).clone()).collect()
        });
        while let Some(name) = nodes.pop() {
            if let Some(id) = cluster.node_id(&name) {
                totals.visit(&name, planner.report(id, now), now, gauges);
                planner.gauges(Some(id), now, gauges);
            }
            if began.elapsed() > TIME_SLICE {
                break;
            }
        }
    }

    /// Adds this instance's gauges, and returns its counters and histograms as text.
    fn describe_instance(&self, instance: &Instance, gauges: &mut Gauges) -> String {
        gauges.add(&BUILD, [env!("CARGO_PKG_VERSION").into()], [1.0]);
        gauges.add(&READY, [], [instance.is_ready.into()]);
        gauges.add(&LEADER, [instance.lease.clone()], [instance.is_leading.into()]);
        for (resource, age) in &instance.watch_ages {
            gauges.add(&WATCH, [resource.clone()], [age.as_secs_f64()]);
        }
        process::write(self.started, gauges);
        self.cpu_seconds.inc_by(process::cpu_seconds().map_or(0.0, |total| total - self.cpu_seconds.get()));

        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_client::encoding::text::encode_registry(&mut text, &self.registry);
        text
    }
}
