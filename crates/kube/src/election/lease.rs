//! One Lease, as one instance sees it. The Lease's timestamps are not compared: the instance measures expiry on its
//! own clock, from when it saw the Lease change.

use std::{fmt, time::Duration};

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Api, ApiError};

/// What an instance uses for all of its Leases.
pub(super) struct Candidate {
    pub(super) api: Api,
    pub(super) identity: String,
    pub(super) lease_duration: Duration,
    pub(super) request_timeout: Duration,
}

pub(super) struct Lease {
    namespace: String,
    name: String,
    /// The object as it was last read or written. `None` if it does not exist.
    object: Option<Value>,
    /// The `spec` as another holder last wrote it, and when we first saw that version.
    observed: Option<(Value, Instant)>,
}

pub(super) struct LeaseError {
    /// The Lease's `namespace/name`.
    pub(super) key: String,
    pub(super) cause: ApiError,
}

impl Lease {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), object: None, observed: None }
    }

    pub(super) fn is_held_by(&self, candidate: &Candidate) -> bool {
        holder(self.spec()) == candidate.identity
    }

    /// The other instance that holds the Lease, unless its time has run out.
    pub(super) fn other_holder(&self, candidate: &Candidate) -> Option<&str> {
        let (spec, since) = self.observed.as_ref()?;
        let lasts = spec["leaseDurationSeconds"].as_u64().map(Duration::from_secs);
        (since.elapsed() < lasts.unwrap_or(candidate.lease_duration)).then(|| holder(spec))
    }

    pub(super) async fn read(&mut self, candidate: &Candidate) -> Result<(), LeaseError> {
        self.object = match self.request(candidate, Method::GET, None).await {
            Err(LeaseError { cause: ApiError { code: Some(404), .. }, .. }) => None,
            reply => Some(reply?),
        };
        // The holder of a deleted Lease may still be writing, so its timer keeps running.
        let Some(object) = &self.object else { return Ok(()) };
        let spec = &object["spec"];
        if holder(spec).is_empty() || self.is_held_by(candidate) {
            self.observed = None;
        } else if self.observed.as_ref().is_none_or(|(seen, _)| seen != spec) {
            self.observed = Some((spec.clone(), Instant::now()));
        }
        Ok(())
    }

    pub(super) async fn acquire_or_renew(&mut self, candidate: &Candidate) -> Result<(), LeaseError> {
        let (old, is_ours) = (self.spec(), self.is_held_by(candidate));
        let now = format!("{:.6}", Timestamp::now());
        let transitions =
            old["leaseTransitions"].as_i64().map(|count| count.saturating_add((!is_ours).into()));
        let spec = json!({
            "holderIdentity": candidate.identity,
            "leaseDurationSeconds": candidate.lease_duration.as_secs_f64().ceil() as u64,
            "acquireTime": if is_ours { old["acquireTime"].clone() } else { json!(now) },
            "renewTime": now,
            "leaseTransitions": transitions.unwrap_or(0),
        });
        self.write(candidate, spec).await
    }

    /// Gives the Lease up if the candidate still holds it.
    pub(super) async fn release(&mut self, candidate: &Candidate) -> Result<(), LeaseError> {
        self.read(candidate).await?;
        if !self.is_held_by(candidate) {
            return Ok(());
        }
        let mut spec = self.spec().clone();
        spec["holderIdentity"] = "".into();
        self.write(candidate, spec).await
    }

    fn spec(&self) -> &Value {
        self.object.as_ref().map_or(&Value::Null, |object| &object["spec"])
    }

    /// Fails with 409 if the Lease has changed since it was read.
    async fn write(&mut self, candidate: &Candidate, spec: Value) -> Result<(), LeaseError> {
        let (method, mut object) = match &self.object {
            Some(object) => (Method::PUT, object.clone()),
            None => (Method::POST, json!({"metadata": {"name": self.name}})),
        };
        object["spec"] = spec;
        self.object = Some(self.request(candidate, method, Some(&object)).await?);
        self.observed = None;
        Ok(())
    }

    async fn request(
        &self,
        candidate: &Candidate,
        method: Method,
        body: Option<&Value>,
    ) -> Result<Value, LeaseError> {
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace);
        let path = if method == Method::POST { collection } else { format!("{collection}/{}", self.name) };
        let reply = candidate.api.exchange_json(method, &path, body, candidate.request_timeout).await;
        reply.map_err(|cause| LeaseError { key: self.to_string(), cause })
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

fn holder(spec: &Value) -> &str {
    spec["holderIdentity"].as_str().unwrap_or_default()
}
