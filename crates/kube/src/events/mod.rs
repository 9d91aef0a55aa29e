//! Writes Kubernetes events in the same form as kube-scheduler.
//!
//! kube's `Recorder` is not used because it drops a changed message and takes quadratic time in a burst.

mod wire;

use std::{collections::VecDeque, time::Duration};

use berth_engine::KubeEvent;
use berth_model::{Key, Kind, Text};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::time::{sleep, timeout};

use wire::Event;

use crate::{
    ApiError,
    api::encode,
    write::{Call, Verb, Writer},
};

const EVENT: Kind = Kind::grouped("events.k8s.io", "Event", "events");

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
    host: Text,
    queue: VecDeque<KubeEvent>,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, bool>>,
    dropped: Counter,
}

impl Recorder {
    pub(crate) fn new(writer: Writer, scheduler_names: Vec<Text>, host: String, dropped: Counter) -> Self {
        Self {
            writer,
            scheduler_names,
            host: host.into(),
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
            let (writer, reporter, host) = (self.writer.clone(), reporter.clone(), self.host.clone());
            self.in_flight.push(
                async move { record(writer, &Event::new(&notice, &reporter, &host)).await }.boxed_local(),
            );
        }
    }

    /// Whether events wait because as many as may be are in flight.
    pub(crate) fn is_saturated(&self) -> bool {
        self.in_flight.len() == IN_FLIGHT && !self.queue.is_empty()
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
async fn record(writer: Writer, event: &Event<'_>) -> bool {
    let call = |name: &str, verb, body| {
        let key = Key::new(event.regarding.namespace, name);
        Call { kind: EVENT, key, subresource: "", verb, body }
    };
    if event.series.is_some() {
        let repeat = call(&event.metadata.name, Verb::Merge, encode(&json!({"series": event.series})));
        if let Some(Ok(_)) = writer.perform(&repeat).await {
            return true;
        }
    }
    let (create, mut backoffs) = (call("", Verb::Create, encode(event)), BACKOFFS.into_iter());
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
