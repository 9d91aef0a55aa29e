//! Builds the HTTP request for each write, and classifies its reply.

use std::{sync::Arc, time::Duration};

use berth_engine::{Outcome, Patch, Request, Write};
use berth_model::{Key, Kind, Labels, Pod};
use bytes::Bytes;
use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Api, ApiError,
    api::{EVICTION, JSON, PROTOBUF_OR_JSON, collection, encode},
    client::body::SendIf,
    election::Leadership,
    health::Health,
};

/// The server abandons a write after this long, which bounds how late one can be applied.
pub(crate) const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(12);

/// How long a refusal of our credentials counts against readiness, unless the same write succeeds sooner.
const DENIAL_LASTS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Create,
    Merge,
    /// Merges conditions by their type, where a plain merge would replace them all.
    StrategicMerge,
    Delete,
}

impl Verb {
    /// The verb's name in RBAC, its HTTP method and its content type.
    fn on_the_wire(self) -> (&'static str, Method, &'static str) {
        match self {
            Self::Create => ("create", Method::POST, JSON),
            Self::Merge => ("patch", Method::PATCH, "application/merge-patch+json"),
            Self::StrategicMerge => ("patch", Method::PATCH, "application/strategic-merge-patch+json"),
            Self::Delete => ("delete", Method::DELETE, JSON),
        }
    }
}

pub(crate) struct Call {
    pub(crate) verb: Verb,
    pub(crate) kind: Kind,
    pub(crate) key: Key,
    /// Empty, or a path suffix such as `/status`.
    pub(crate) subresource: &'static str,
    pub(crate) body: Bytes,
}

/// Every pod has one, so it is not built as a tree of JSON values, which takes twenty allocations.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
struct Binding<'a> {
    api_version: &'static str,
    metadata: BindingMetadata<'a>,
    target: Target<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BindingMetadata<'a> {
    name: &'a str,
    uid: &'a str,
    resource_version: &'a str,
    annotations: &'a Labels,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "Node", rename_all = "camelCase")]
struct Target<'a> {
    api_version: &'static str,
    name: &'a str,
}

impl From<&Request> for Call {
    fn from(request: &Request) -> Self {
        let (kind, key, _) = request.target();
        let (verb, subresource, body) = match request {
            Request::Bind { pod, node, annotations } => {
                let (name, uid, resource_version) = (&*pod.key.name, &*pod.uid, &*pod.version);
                let metadata = BindingMetadata { name, uid, resource_version, annotations };
                let target = Target { api_version: "v1", name: node };
                (Verb::Create, "/binding", encode(&Binding { api_version: "v1", metadata, target }))
            }
            Request::Condition { pod, reason, message, since, nominated } => {
                let metadata = json!({"uid": pod.uid, "resourceVersion": pod.version});
                let conditions = [condition(pod, "PodScheduled", "False", reason, message, *since)];
                let status = json!({"conditions": conditions, "nominatedNodeName": nominated});
                (Verb::StrategicMerge, "/status", encode(&json!({"metadata": metadata, "status": status})))
            }
            Request::MarkVictim { pod, message, since } => {
                let conditions =
                    [condition(pod, "DisruptionTarget", "True", "PreemptionByScheduler", message, *since)];
                let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}});
                (Verb::StrategicMerge, "/status", encode(&patch))
            }
            Request::Delete { pod } => {
                (Verb::Delete, "", encode(&json!({"preconditions": {"uid": pod.uid}})))
            }
            // With no apiVersion, the server takes the body as whichever version of Eviction it has.
            Request::Evict { pod } => {
                let options = json!({"preconditions": {"uid": pod.uid}});
                let eviction = json!({"metadata": {"name": pod.key.name}, "deleteOptions": options});
                (Verb::Create, EVICTION, encode(&eviction))
            }
            Request::Patch(Patch { verb, subresource, body, .. }) => {
                let verb = match verb {
                    berth_engine::Verb::Merge => Verb::Merge,
                    berth_engine::Verb::Create => Verb::Create,
                    berth_engine::Verb::Delete => Verb::Delete,
                };
                (verb, *subresource, encode(body))
            }
        };
        Self { verb, kind, key: key.clone(), subresource, body }
    }
}

fn condition(pod: &Pod, name: &str, status: &str, reason: &str, message: &str, since: Timestamp) -> Value {
    let mut condition = json!({
        "type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": format!("{since:.0}"),
    });
    // A server that gives pods no generation does not know this field either.
    if pod.generation > 0 {
        condition["observedGeneration"] = pod.generation.into();
    }
    condition
}

impl Call {
    /// The verb and resource as RBAC names them, such as `patch pods/status`.
    fn operation(&self) -> String {
        let (verb, ..) = self.verb.on_the_wire();
        format!("{verb} {}{}", self.kind.plural, self.subresource)
    }

    fn path(&self, served: Kind) -> String {
        let Key { namespace, name } = &self.key;
        let collection = collection(served, Some(namespace.as_str()).filter(|it| !it.is_empty()));
        match (self.verb, self.subresource) {
            (Verb::Create, "") => collection,
            (_, subresource) => format!("{collection}/{name}{subresource}"),
        }
    }
}

/// Sends writes while this instance leads.
#[derive(Clone)]
pub(crate) struct Writer {
    pub(crate) api: Api,
    pub(crate) health: Health,
    pub(crate) leadership: Leadership,
    /// The term in which the write was decided, if it must not be sent in a later one.
    pub(crate) term: Option<u64>,
}

impl Writer {
    pub(crate) async fn carry_out(self, write: Write) -> (Write, Outcome) {
        let call = Call::from(&write.request);
        let outcome = outcome(self.perform(&call).await);
        match &outcome {
            // A failed Binding is logged with its pod's event.
            Outcome::Refused(cause) | Outcome::Unknown(cause)
                if !matches!(write.request, Request::Bind { .. }) =>
            {
                tracing::warn!("cannot {} {}: {cause}", call.operation(), call.key);
            }
            _ => tracing::debug!(?outcome, "{} {}", call.operation(), call.key),
        }
        (write, outcome)
    }

    pub(crate) async fn perform(&self, call: &Call) -> Reply {
        self.api.throttle().wait().await;
        let renewal = self.api.renewal();
        let mut reply = self.send(call).await;
        if matches!(reply, Some(Err(ApiError { code: Some(401), .. }))) && renewal.await {
            reply = self.send(call).await;
        }
        match &reply {
            Some(Ok(_)) => self.health.succeeded(&call.operation()),
            Some(Err(failure)) if failure.is_denial() => {
                self.health.failed(&call.operation(), failure.to_string(), Some(DENIAL_LASTS));
            }
            _ => {}
        }
        reply
    }

    /// Sends a call once, if this instance leads.
    async fn send(&self, call: &Call) -> Reply {
        let (term, left) =
            self.leadership.current().filter(|&(term, _)| self.term.is_none_or(|it| it == term))?;
        // The server's timeout starts only when the request arrives, so the client has a deadline too. The timeout
        // is at least 1 ms because 0 means none.
        let timeout = left.min(SERVER_TIMEOUT);
        let path =
            format!("{}?timeout={}ms", call.path(self.api.served(call.kind)), timeout.as_millis().max(1));
        // Leadership is checked again at the socket, since a decision or a slow connection may come in between.
        let leadership = self.leadership.clone();
        let check =
            move || leadership.outlasts(term, timeout).then_some(()).ok_or("the Lease is about to end");
        let (_, method, content_type) = call.verb.on_the_wire();
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        // The reply's object is not read, and protobuf costs the server less.
        let request = request.header(ACCEPT, PROTOBUF_OR_JSON).extension(SendIf(Arc::new(check)));
        let sent = Instant::now();
        let reply = self.api.exchange(request, call.body.clone(), left.min(DEADLINE)).await;
        self.api.throttle().record_round_trip(sent.elapsed());
        Some(reply)
    }
}

/// `None` for a write that was not sent, because this instance no longer leads.
type Reply = Option<Result<Bytes, ApiError>>;

pub(crate) fn outcome(reply: Reply) -> Outcome {
    match reply {
        None => Outcome::Refused("this instance no longer leads".into()),
        Some(Ok(_)) => Outcome::Done,
        Some(Err(failure)) => match failure.code {
            Some(404 | 409) => Outcome::Stale(failure.to_string()),
            None | Some(500..) => Outcome::Unknown(failure.to_string()),
            Some(_) => Outcome::Refused(failure.to_string()),
        },
    }
}
