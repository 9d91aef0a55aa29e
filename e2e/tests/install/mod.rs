//! What users install: the manifests, the chart, and the metrics, dashboards and alerts.

mod alerts;
mod busy;
mod chart;
mod dashboards;
mod manifests;
mod metrics;
mod migration;
mod render;
mod rollout;
mod upgrade;
mod values;

/// A file of the repository.
fn read(path: &str) -> String {
    std::fs::read_to_string(berth_e2e::repository().join(path)).unwrap()
}

/// The YAML example of a manual page that contains `text`.
fn example(page: &str, text: &str) -> String {
    let page = read(page);
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml"));
    blocks.find(|block| block.contains(text)).expect("the page has the example").to_owned()
}
