//! Reads users' YAML and JSON files, and does to them what the API server and the controllers would do.
//!
//! `source` reads the text, `schema` checks it, and `manifests` sorts it into objects, pods and `workloads`.
//! `creation` then makes the missing pods, and passes each new one through `admission`.

mod admission;
mod claims;
mod creation;
mod manifests;
mod original;
mod runtimes;
mod schema;
mod source;
mod workloads;

pub(crate) use admission::AdmissionRules;
pub(crate) use creation::{Changes, Rejected};
pub(crate) use manifests::Manifests;
pub(crate) use original::Original;
pub(crate) use source::Source;

/// Whether a top-level key only holds YAML anchors, by the conventions of Compose and GitLab.
pub(crate) fn holds_anchors(key: &str) -> bool {
    key.starts_with("x-") || key.starts_with('.')
}
