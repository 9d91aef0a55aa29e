//! Single writes: the request on the wire, and what its reply means.

use std::time::Duration;

use berth_engine::{Outcome, Request};
use berth_model::{Key, Kind};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use jiff::Timestamp;
use kube::{Resource, client::Body, core::Status};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    Api,
    api::describe,
    health::Health,
    slim::{Others, Slim},
};

/// The server gives a write up after this long, which bounds how late one can land.
const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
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
    /// Its name in a role, its method and its content type.
    fn on_the_wire(self) -> (&'static str, Method, &'static str) {
        match self {
            Self::Create => ("create", Method::POST, "application/json"),
            Self::Merge => ("patch", Method::PATCH, "application/merge-patch+json"),
            Self::StrategicMerge => ("patch", Method::PATCH, "application/strategic-merge-patch+json"),
            Self::Delete => ("delete", Method::DELETE, "application/json"),
        }
    }
}

pub(crate) struct Call {
    pub(crate) verb: Verb,
    pub(crate) kind: Kind,
    /// With an empty name to create an object.
    pub(crate) key: Key,
    /// Empty, or a slash and its name.
    pub(crate) subresource: &'static str,
    pub(crate) body: Value,
}

impl From<&Request> for Call {
    fn from(request: &Request) -> Self {
        let (kind, key, _) = request.target();
        let (verb, subresource, body) = match request {
            Request::Bind { pod, node, annotations } => {
                let metadata = json!({
                    "name": pod.key.name, "uid": pod.uid, "resourceVersion": pod.version, "annotations": annotations,
                });
                let target = json!({"apiVersion": "v1", "kind": "Node", "name": node});
                let binding =
                    json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
                (Verb::Create, "/binding", binding)
            }
            Request::Condition { pod, reason, message, since, nominated } => {
                let metadata = json!({"uid": pod.uid, "resourceVersion": pod.version});
                let conditions = [condition("PodScheduled", "False", reason, message, *since)];
                let status = json!({"conditions": conditions, "nominatedNodeName": nominated});
                (Verb::StrategicMerge, "/status", json!({"metadata": metadata, "status": status}))
            }
            Request::MarkVictim { pod, message, since } => {
                let conditions =
                    [condition("DisruptionTarget", "True", "PreemptionByScheduler", message, *since)];
                let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}});
                (Verb::StrategicMerge, "/status", patch)
            }
            Request::Delete { pod } => (Verb::Delete, "", json!({"preconditions": {"uid": pod.uid}})),
            Request::Patch(patch) => (Verb::Merge, patch.subresource, patch.body.clone()),
        };
        Self { verb, kind, key: key.clone(), subresource, body }
    }
}

fn condition(name: &str, status: &str, reason: &str, message: &str, since: Timestamp) -> Value {
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": format!("{since:.0}")})
}

impl Call {
    pub(crate) async fn perform(&self, api: &Api, health: &Health) -> Outcome {
        api.turn().await;
        let (code, cause) = match timeout(DEADLINE, self.exchange(api)).await {
            Ok(Ok(None)) => {
                health.succeeded(&self.job());
                return Outcome::Done;
            }
            Ok(Ok(Some(refusal))) => refusal,
            Ok(Err(error)) => return Outcome::Unknown(describe(&error)),
            Err(_) => return Outcome::Unknown(format!("no answer within {} s", DEADLINE.as_secs())),
        };
        // Admission also answers 403, but for one object. Only RBAC's wording says that we may not do the job.
        if code == StatusCode::UNAUTHORIZED || (code == StatusCode::FORBIDDEN && cause.contains("\" cannot "))
        {
            health.failed(&self.job(), cause.clone(), Some(DENIAL_LASTS));
        }
        match code {
            StatusCode::CONFLICT | StatusCode::NOT_FOUND => Outcome::Stale(cause),
            code if code.is_server_error() => Outcome::Unknown(cause),
            _ => Outcome::Refused(cause),
        }
    }

    /// The verb and resource, as a role names them.
    pub(crate) fn job(&self) -> String {
        let (verb, ..) = self.verb.on_the_wire();
        format!("{verb} {}{}", self.kind.plural, self.subresource)
    }

    /// `None` for success.
    async fn exchange(&self, api: &Api) -> kube::Result<Option<(StatusCode, String)>> {
        let Key { namespace, name } = &self.key;
        let collection =
            Slim::<Others>::url_path(&self.kind, Some(namespace.as_str()).filter(|it| !it.is_empty()));
        let (_, method, content_type) = self.verb.on_the_wire();
        let slash = if name.is_empty() { "" } else { "/" };
        let request = http::Request::builder()
            .method(method)
            .uri(format!(
                "{collection}{slash}{name}{}?timeout={}s",
                self.subresource,
                SERVER_TIMEOUT.as_secs()
            ))
            .header(CONTENT_TYPE, content_type)
            .body(Body::from(self.body.to_string().into_bytes()))
            .map_err(kube::Error::HttpError)?;
        let (head, body) = api.send(request).await?.into_parts();
        // Read to the end even on success, or the connection could not be used again.
        let body = body.collect_bytes().await?;
        Ok((!head.status.is_success()).then(|| {
            let text = String::from_utf8_lossy(&body);
            let message = serde_json::from_str::<Status>(&text).map_or(text.into(), |status| status.message);
            let message = message.trim();
            (
                head.status,
                format!("{} (HTTP {})", &message[..message.floor_char_boundary(600)], head.status.as_u16()),
            )
        }))
    }
}
