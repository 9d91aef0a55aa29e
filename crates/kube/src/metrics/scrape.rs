//! Gathers a scrape in short time slices, so that scheduling continues in between.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_engine::{ClusterReport, Demand, Engine, Gauge, Gauges, Planner, Usage};
use berth_model::{Pod, Text};
use jiff::Timestamp;

use super::{
    Exposition, Metrics, cards,
    nodes::{self, Totals},
    process, queue, teams,
};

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
    /// `None` before the first slice.
    counters: Option<String>,
    gauges: Gauges,
    /// `None` on a standby, so that sums over instances count the cluster once.
    cluster: Option<ClusterScrape>,
}

#[derive(Default)]
struct ClusterScrape {
    /// The nodes still to visit. They are kept by name because a `NodeId` may be reused between slices.
    nodes: Vec<Text>,
    /// The waiting pods still to visit. They come last, when every model is known.
    pods: Vec<Arc<Pod>>,
    totals: Totals,
    usage: Usage,
    demand: Demand,
}

impl Scrape {
    pub(crate) fn is_complete(&self) -> bool {
        self.counters.is_some() && self.cluster.iter().all(|it| it.nodes.is_empty() && it.pods.is_empty())
    }

    pub(crate) fn finish(mut self) -> Exposition {
        if let Some(ClusterScrape { totals, usage, demand, .. }) = self.cluster {
            cards::write_totals(&usage, &mut self.gauges);
            queue::write_demand(&usage, demand, &mut self.gauges);
            totals.write(&mut self.gauges);
        }
        Exposition::new(self.counters.unwrap_or_default(), self.gauges)
    }
}

impl ClusterScrape {
    fn begin(engine: &Engine, now: Timestamp, gauges: &mut Gauges) -> Self {
        let (planner, cluster) = (engine.planner(), engine.planner().cluster());
        queue::write(engine, now, gauges);
        teams::write(planner, gauges);
        nodes::write_problems(engine, gauges);
        planner.gauges(None, now, gauges);
        let waiting = engine.pending().map(|(_, pod)| pod);
        let mut this = Self {
            nodes: cluster.nodes().iter().map(|id| cluster.node_name(id).clone()).collect(),
            pods: waiting
                .filter(|pod| !pod.gated && cluster.placement(&pod.key).is_none())
                .cloned()
                .collect(),
            ..Self::default()
        };
        let ClusterReport { cards, quotas } = planner.report_cluster(now);
        quotas.into_iter().for_each(|quota| cards::write_quota(quota, gauges));
        for card in cards {
            this.usage.add(None, &card);
            cards::write_card(&Text::default(), card, gauges);
        }
        this
    }

    /// Visits one node or pod. Returns false if none was left.
    fn visit_next(&mut self, planner: &Planner, now: Timestamp, gauges: &mut Gauges) -> bool {
        let Some(name) = self.nodes.pop() else {
            return self
                .pods
                .pop()
                .map(|pod| planner.add_demand(&pod, &self.usage, &mut self.demand))
                .is_some();
        };
        if let Some(id) = planner.cluster().node_id(&name) {
            let report = planner.report(id, now);
            self.totals.visit(&name, &report, now, gauges);
            for card in report.cards {
                self.usage.add(Some(id), &card);
                cards::write_card(&name, card, gauges);
            }
            planner.gauges(Some(id), now, gauges);
        }
        true
    }
}

impl Metrics {
    /// Gathers for one time slice.
    pub(crate) fn gather(&self, scrape: &mut Scrape, engine: &Engine, instance: Instance) {
        let (began, now) = (Instant::now(), Timestamp::now());
        let Scrape { counters, gauges, cluster } = scrape;
        if counters.is_none() {
            *counters = Some(self.describe_instance(&instance, gauges));
            *cluster = instance.is_leading.then(|| ClusterScrape::begin(engine, now, gauges));
        }
        let Some(cluster) = cluster else { return };
        while cluster.visit_next(engine.planner(), now, gauges) && began.elapsed() <= TIME_SLICE {}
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
