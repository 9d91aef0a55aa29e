//! What users install: the manifests, the chart, and the metrics, dashboards and alerts.

mod alerts;
mod busy;
mod chart;
mod dashboards;
mod manifests;
mod metrics;
mod render;

/// A file of the repository.
fn read(path: &str) -> String {
    std::fs::read_to_string(berth_e2e::repository().join(path)).unwrap()
}
