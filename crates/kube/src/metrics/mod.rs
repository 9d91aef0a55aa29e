//! Metrics. Those that kube-scheduler also has keep its names, labels and buckets.
//!
//! Counters and histograms are updated as things happen. Gauges are computed for each [`Scrape`], so a deleted node
//! leaves no series behind.

mod cards;
mod evictions;
mod exposition;
mod nodes;
mod process;
mod queue;
mod scrape;
mod teams;

use std::time::Duration;

use berth_engine::{AttemptResult, Review};
use evictions::Evictions;
pub use exposition::Exposition;
use exposition::LabelSet;
use jiff::Timestamp;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
pub(crate) use scrape::{Instance, Scrape};

/// The count and duration of requests to the API server.
#[derive(Clone)]
pub(crate) struct Requests {
    counts: Family<LabelSet<3>, Counter>,
    seconds: Family<LabelSet<2>, Histogram>,
}

impl Requests {
    pub(crate) fn new() -> Self {
        let buckets = || Histogram::new([0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0]);
        Self { counts: Family::default(), seconds: Family::new_with_constructor(buckets as fn() -> _) }
    }

    pub(crate) fn count(&self, host: &str, method: String, code: String, took: Duration) {
        self.seconds
            .get_or_create(&[("host", host.into()), ("verb", method.clone())])
            .observe(took.as_secs_f64());
        self.counts.get_or_create(&[("code", code), ("host", host.into()), ("method", method)]).inc();
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    started: Timestamp,
    attempts: Family<LabelSet<2>, Counter>,
    attempt_seconds: Family<LabelSet<2>, Histogram>,
    pub(crate) algorithm_seconds: Histogram,
    sli_seconds: Family<LabelSet<1>, Histogram>,
    questions: Family<LabelSet<2>, Counter>,
    reviews: Family<LabelSet<3>, Counter>,
    pub(crate) evictions: Evictions,
    pub(crate) dropped_events: Counter,
    pub(crate) bound_by_others: Counter,
    cpu_seconds: Counter<f64>,
}

impl Metrics {
    pub(crate) fn new(Requests { counts, seconds }: Requests) -> Self {
        fn from_a_millisecond() -> Histogram {
            Histogram::new(exponential_buckets(0.001, 2.0, 15))
        }
        let mut registry = Registry::default();
        registry.register("rest_client_requests", "Requests to the API server, by status code", counts);
        registry.register("rest_client_request_duration_seconds", "Time until a reply began", seconds);
        macro_rules! register {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        Self {
            started: Timestamp::now(),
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
            questions: register!(
                "berth_advice_requests",
                "Questions to advisors and extenders, by result",
                Family::default()
            ),
            reviews: register!(
                "berth_shadow_bindings",
                "Other schedulers' Bindings, as a shadow judged them",
                Family::default()
            ),
            evictions: Evictions::registered_in(&mut registry),
            dropped_events: register!(
                "berth_events_dropped",
                "Events that could not be written",
                Counter::default()
            ),
            bound_by_others: register!(
                "berth_pods_bound_by_others",
                "Pods that name this scheduler and that something else bound",
                Counter::default()
            ),
            cpu_seconds: register!("process_cpu_seconds", "User and system CPU time", Counter::default()),
            registry,
        }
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

    pub(crate) fn reviewed(&self, Review { scheduler, node, our_choice, breaches, .. }: &Review) {
        let choice = our_choice.as_ref().map_or("none", |ours| if ours == node { "same" } else { "other" });
        let rules = if breaches.is_empty() { "kept" } else { "broken" };
        let labels = [("scheduler", scheduler.as_str()), ("choice", choice), ("rules", rules)];
        self.reviews.get_or_create(&labels.map(|(name, value)| (name, value.into()))).inc();
    }

    pub(crate) fn asked(&self, server: &str, usable: bool) {
        let result = if usable { "usable" } else { "failed" };
        self.questions.get_or_create(&[("server", server.into()), ("result", result.into())]).inc();
    }
}
