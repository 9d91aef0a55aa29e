//! What users install: the manifests, the chart, and the metrics, dashboards and alerts.

mod chart;
mod manifests;
mod render;
