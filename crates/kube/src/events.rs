//! Writes Kubernetes events in the same form as kube-scheduler.
//!
//! kube's `Recorder` is not used because it drops a changed message and takes quadratic time in a burst.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use berth_engine::KubeEvent;
use berth_model::{Key, Kind, Pod, Text};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    ApiError,
    write::{Call, Verb, Writer},
};

const EVENT: Kind = Kind::grouped("events.k8s.io", "Event", "events");

const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_INSTANCE: usize = 128;

const IN_FLIGHT: usize = 16;
/// Enough for the events of the largest supported backlog.
const MOST_QUEUED: usize = 200_000;
/// How long a stopping process goes on writing events once its Bindings are done.
const GRACE: Duration = Duration::from_secs(5);
/// The seconds to wait before each retry while the server is unreachable or overloaded.
const BACKOFFS: [u64; 3] = [1, 2, 4];

/// A bounded queue of events. It counts the events that it drops.
pub(crate) struct Recorder {
    writer: Writer,
    scheduler_names: Vec<Text>,
    host: String,
    queue: VecDeque<KubeEvent>,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, bool>>,
    dropped: Counter,
}

impl Recorder {
    pub(crate) fn new(writer: Writer, scheduler_names: Vec<Text>, host: String, dropped: Counter) -> Self {
        Self {
            writer,
            scheduler_names,
            host,
            queue: VecDeque::new(),
            in_flight: FuturesUnordered::new(),
            dropped,
        }
    }

    pub(crate) fn push(&mut self, notice: KubeEvent) {
        if self.queue.len() == MOST_QUEUED {
            self.queue.pop_front();
            self.dropped.inc();
        }
        self.queue.push_back(notice);
    }

    pub(crate) fn start_writing(&mut self) {
        while self.in_flight.len() < IN_FLIGHT.min(self.writer.api.throttle().window())
            && let Some(notice) = self.queue.pop_front()
        {
            // An event about another scheduler's pod must not seem to come from that scheduler.
            let (ours, named) = (&self.scheduler_names, &notice.pod.scheduler);
            let reporter = ours.first().filter(|_| !ours.contains(named)).unwrap_or(named);
            let event = event(&notice, reporter, &self.host);
            self.in_flight.push(record(self.writer.clone(), notice, event).boxed_local());
        }
    }

    /// Waits for one event's write to end. `None` if no write is in flight.
    pub(crate) async fn next_written(&mut self) -> Option<()> {
        let is_recorded = self.in_flight.next().await?;
        self.dropped.inc_by((!is_recorded).into());
        Some(())
    }

    pub(crate) async fn flush(mut self) {
        let flush = async {
            self.start_writing();
            while self.next_written().await.is_some() {
                self.start_writing();
            }
        };
        if timeout(GRACE, flush).await.is_err() {
            tracing::warn!("stopping with {} events unwritten", self.queue.len() + self.in_flight.len());
        }
    }
}

/// Writes an event, with retries. Returns false if it was dropped.
async fn record(writer: Writer, notice: KubeEvent, event: Value) -> bool {
    let call = |name: &str, verb, body| {
        let key = Key::new(notice.pod.key.namespace.clone(), name);
        Call { kind: EVENT, key, subresource: "", verb, body }
    };
    if notice.series.is_some() {
        let repeat = call(&name(&notice), Verb::Merge, json!({"series": event["series"]}));
        if let Some(Ok(_)) = writer.perform(&repeat).await {
            return true;
        }
    }
    let (create, mut backoffs) = (call("", Verb::Create, event), BACKOFFS.into_iter());
    loop {
        match (writer.perform(&create).await, backoffs.next()) {
            // 409 means that an earlier try succeeded, and 404 that the namespace was deleted.
            (Some(Ok(_) | Err(ApiError { code: Some(404 | 409), .. })), _) => return true,
            (Some(Err(ApiError { code: None | Some(429 | 500..), .. })), Some(seconds)) => {
                sleep(Duration::from_secs(seconds)).await;
            }
            _ => return false,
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

fn event(notice: &KubeEvent, reporter: &str, host: &str) -> Value {
    let pod = &notice.pod;
    json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": name(notice)},
        "eventTime": format!("{:.6}", notice.first),
        "series": notice.series.map(|(count, last)| json!({"count": count, "lastObservedTime": format!("{last:.6}")})),
        "reportingController": reporter,
        "reportingInstance": cut(&format!("{reporter}-{host}"), LONGEST_INSTANCE),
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
