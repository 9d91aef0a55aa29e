//! Reads users' YAML and JSON files.

mod live_pods;
mod manifests;
mod schema;
mod source;
mod workloads;

pub(crate) use manifests::Manifests;
pub(crate) use source::Source;

/// Whether a top-level key only holds YAML anchors, by the conventions of Compose and GitLab.
pub(crate) fn holds_anchors(key: &str) -> bool {
    key.starts_with("x-") || key.starts_with('.')
}
