//! Metrics. Those that kube-scheduler also has keep its names, labels and buckets.

use std::{collections::BTreeMap, time::Duration};

use berth_engine::{AttemptResult, Backlog, Engine};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::Api;

pub(crate) type LabelSet<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    attempts: Family<LabelSet<2>, Counter>,
    attempt_seconds: Family<LabelSet<2>, Histogram>,
    pub(crate) algorithm_seconds: Histogram,
    sli_seconds: Family<LabelSet<1>, Histogram>,
    pending: Family<LabelSet<1>, Gauge>,
    problems: Family<LabelSet<1>, Gauge>,
    questions: Family<LabelSet<2>, Counter>,
    ready: Gauge,
    pub(crate) dropped_events: Counter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        fn from_a_millisecond() -> Histogram {
            Histogram::new(exponential_buckets(0.001, 2.0, 15))
        }
        let mut registry = Registry::default();
        macro_rules! register {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        Self {
            attempts: register!(
                "scheduler_schedule_attempts",
                "Attempts to place a pod, by result",
                Family::default()
            ),
            attempt_seconds: register!(
                "scheduler_scheduling_attempt_duration_seconds",
                "Time that an attempt took, its Binding included",
                Family::new_with_constructor(from_a_millisecond as fn() -> _)
            ),
            algorithm_seconds: register!(
                "scheduler_scheduling_algorithm_duration_seconds",
                "Time spent filtering and scoring for one attempt",
                from_a_millisecond()
            ),
            sli_seconds: register!(
                "scheduler_pod_scheduling_sli_duration_seconds",
                "Time from when a pod could first be placed until it was bound",
                Family::new_with_constructor(
                    (|| Histogram::new(exponential_buckets(0.01, 2.0, 20))) as fn() -> _
                )
            ),
            pending: register!(
                "scheduler_pending_pods",
                "Pods that have no node yet, by queue",
                Family::default()
            ),
            problems: register!(
                "berth_node_problems",
                "Problems that stand on nodes, by kind",
                Family::default()
            ),
            questions: register!(
                "berth_advice_requests",
                "Questions to advisors and extenders, by result",
                Family::default()
            ),
            ready: register!("berth_ready", "1 while /readyz answers 200", Gauge::default()),
            dropped_events: register!(
                "berth_events_dropped",
                "Events that could not be written",
                Counter::default()
            ),
            registry,
        }
    }

    pub(crate) fn count_requests_of(&mut self, api: &Api) {
        self.registry.register(
            "rest_client_requests",
            "Requests to the API server, by status code",
            api.requests(),
        );
    }

    pub(crate) fn attempted(&self, profile: &str, result: AttemptResult, took: Duration) {
        let result = match result {
            AttemptResult::Unschedulable => "unschedulable",
            AttemptResult::Error => "error",
            AttemptResult::Scheduled { attempts, waited } => {
                let attempts = if attempts < 15 { attempts.to_string() } else { "15+".into() };
                self.sli_seconds.get_or_create(&[("attempts", attempts)]).observe(waited.as_secs_f64());
                "scheduled"
            }
        };
        let labels = [("profile", profile.into()), ("result", result.into())];
        self.attempts.get_or_create(&labels).inc();
        self.attempt_seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub(crate) fn asked(&self, server: &str, usable: bool) {
        let result = if usable { "usable" } else { "failed" };
        self.questions.get_or_create(&[("server", server.into()), ("result", result.into())]).inc();
    }

    /// In the OpenMetrics text format.
    pub(crate) fn render(&self, engine: &Engine, ready: bool) -> String {
        let Backlog { active, backoff, unschedulable, gated } = engine.backlog();
        let queues =
            [("active", active), ("backoff", backoff), ("unschedulable", unschedulable), ("gated", gated)];
        set_all(&self.pending, "queue", queues);
        let mut problems = BTreeMap::new();
        engine.problems().for_each(|problem| *problems.entry(problem.kind).or_default() += 1);
        set_all(&self.problems, "kind", problems);
        self.ready.set(ready.into());

        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn set_all(
    family: &Family<LabelSet<1>, Gauge>,
    label: &'static str,
    counts: impl IntoIterator<Item = (&'static str, usize)>,
) {
    family.clear();
    for (value, count) in counts {
        family.get_or_create(&[(label, value.into())]).set(count.try_into().unwrap_or(i64::MAX));
    }
}
