//! An event as the API server takes it.

use std::hash::{DefaultHasher, Hash, Hasher};

use berth_engine::{KubeEvent, PodReference};
use serde::Serialize;

const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_INSTANCE: usize = 128;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub(super) struct Event<'a> {
    api_version: &'static str,
    pub(super) metadata: Metadata,
    event_time: String,
    pub(super) series: Option<Series>,
    reporting_controller: &'a str,
    reporting_instance: String,
    r#type: &'static str,
    reason: &'static str,
    action: &'static str,
    note: &'a str,
    pub(super) regarding: Reference<'a>,
    related: Option<Reference<'a>>,
}

#[derive(Serialize)]
pub(super) struct Metadata {
    pub(super) name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Series {
    count: u32,
    last_observed_time: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "Pod", rename_all = "camelCase")]
pub(super) struct Reference<'a> {
    api_version: &'static str,
    pub(super) namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    resource_version: &'a str,
}

impl<'a> Event<'a> {
    pub(super) fn new(notice: &'a KubeEvent, reporter: &'a str, host: &str) -> Self {
        Self {
            api_version: "events.k8s.io/v1",
            metadata: Metadata { name: name(notice) },
            event_time: format!("{:.6}", notice.first),
            series: notice
                .series
                .map(|(count, last)| Series { count, last_observed_time: format!("{last:.6}") }),
            reporting_controller: reporter,
            reporting_instance: cut(&[reporter, host].join("-"), LONGEST_INSTANCE).into(),
            r#type: if notice.warning { "Warning" } else { "Normal" },
            reason: notice.reason,
            action: notice.action,
            note: cut(&notice.note, LONGEST_NOTE),
            regarding: reference(&notice.pod),
            related: notice.related.as_deref().map(reference),
        }
    }
}

/// The event's name. It is the same for every repeat, so that a repeat can patch the first event.
fn name(notice: &KubeEvent) -> String {
    let mut hasher = DefaultHasher::new();
    (&notice.pod.uid, &notice.note, notice.first).hash(&mut hasher);
    let pod = cut(&notice.pod.key.name, LONGEST_NAME - 17).trim_end_matches(['.', '-']);
    format!("{pod}.{:016x}", hasher.finish())
}

fn reference(PodReference { key, uid, version, .. }: &PodReference) -> Reference<'_> {
    Reference {
        api_version: "v1",
        namespace: &key.namespace,
        name: &key.name,
        uid,
        resource_version: version,
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
