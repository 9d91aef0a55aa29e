//! Kubernetes events, in the shape that kube-scheduler writes.
//!
//! kube's `Recorder` will not do: it drops a changed message, and a burst costs it quadratic time.

use std::hash::{DefaultHasher, Hash, Hasher};

use berth_engine::{Notice, Outcome};
use berth_model::{Key, Kind, Pod};
use serde_json::{Value, json};

use crate::{
    Api,
    health::Health,
    write::{Call, Verb},
};

const EVENT: Kind = Kind::grouped("events.k8s.io", "Event", "events");

const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_INSTANCE: usize = 128;

/// Writes one event. Returns whether the server has it.
pub(crate) async fn record(api: Api, health: Health, notice: Notice, host: String) -> bool {
    let event = event(&notice, &host);
    let call = |name: &str, verb, body| {
        let key = Key::new(notice.pod.key.namespace.clone(), name);
        Call { kind: EVENT, key, subresource: "", verb, body }
    };
    if notice.series.is_some() {
        let repeat = call(&name(&notice), Verb::Merge, json!({"series": event["series"]}));
        if repeat.perform(&api, &health).await == Outcome::Done {
            return true;
        }
    }
    // A conflict means that an earlier try got through; "not found", that the namespace has gone.
    matches!(call("", Verb::Create, event).perform(&api, &health).await, Outcome::Done | Outcome::Stale(_))
}

/// The same for every repeat of an event.
fn name(notice: &Notice) -> String {
    let mut hasher = DefaultHasher::new();
    (&notice.pod.uid, &notice.note, notice.first).hash(&mut hasher);
    let pod = cut(&notice.pod.key.name, LONGEST_NAME - 17).trim_end_matches(['.', '-']);
    format!("{pod}.{:016x}", hasher.finish())
}

fn event(notice: &Notice, host: &str) -> Value {
    let pod = &notice.pod;
    json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": name(notice)},
        "eventTime": format!("{:.6}", notice.first),
        "series": notice.series.map(|(count, last)| json!({"count": count, "lastObservedTime": format!("{last:.6}")})),
        "reportingController": pod.scheduler,
        "reportingInstance": cut(&format!("{}-{host}", pod.scheduler), LONGEST_INSTANCE),
        "type": if notice.warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "action": notice.action,
        "note": cut(&notice.note, LONGEST_NOTE),
        "regarding": reference(pod),
        "related": notice.related.as_deref().map(reference),
    })
}

fn reference(pod: &Pod) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "namespace": pod.key.namespace, "name": pod.key.name,
        "uid": pod.uid, "resourceVersion": pod.version,
    })
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
