//! Leader election by compare-and-swap on a Lease. The Lease's timestamps are not compared: each instance measures
//! expiry on its own clock, from when it saw the Lease change.

mod leadership;

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use http::Method;
use jiff::Timestamp;
pub(crate) use leadership::Leadership;
use leadership::{ClockReading, LeaderTerm, MARGIN, Role};
use serde_json::{Value, json};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep},
};

use crate::{Api, ApiError, health::Health};

/// How often a standby reads the Lease, so that it takes over soon after the leader releases it.
const STANDBY_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Election {
    pub name: String,
    /// If `None`: our pod's namespace, or `kube-system` outside a cluster.
    pub namespace: Option<String>,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Election {
    /// Whether the times let a leader retry a renewal, and make it stop writing before another instance may start.
    pub fn is_safe(&self) -> bool {
        self.retry_period < self.renew_deadline && self.renew_deadline + MARGIN <= self.lease_duration
    }
}

pub(crate) struct LeaderElector {
    election: Election,
    identity: String,
    health: Health,
    role: watch::Sender<Role>,
    term: u64,
    /// Whether the Lease has been seen without our identity since we last renewed it. True at the start.
    must_acquire: bool,
    /// The Lease's `spec` as another holder last wrote it, and when we first saw that version.
    observed: Option<(Value, Instant)>,
}

const OPERATION: &str = "take part in the leader election";

impl LeaderElector {
    pub(crate) fn new(election: Election, host: &str, health: Health) -> (Self, Leadership) {
        let (role, leadership) = watch::channel(Role::Standby("standby".into()));
        let identity = format!("{host}_{:016x}", RandomState::new().hash_one(host));
        health.awaits(OPERATION);
        (
            Self { election, identity, health, role, term: 0, must_acquire: true, observed: None },
            Leadership(leadership),
        )
    }

    /// Acquires and renews the Lease until `release` ends. A message on it releases the Lease; dropping the sender
    /// lets the Lease expire.
    pub(crate) async fn run(mut self, api: Api, mut release: oneshot::Receiver<()>) {
        let lease = Lease::new(api, &self.election);
        loop {
            let pause = match self.try_acquire_or_renew(&lease).await {
                // Another instance updated the Lease first.
                Err(ApiError { code: Some(409), .. }) => STANDBY_POLL,
                Err(cause) => {
                    self.health.failed(OPERATION, format!("Lease {}: {cause}", lease.key), None);
                    self.election.retry_period
                }
                Ok(()) => {
                    self.health.succeeded(OPERATION);
                    if self.must_acquire { STANDBY_POLL } else { self.election.retry_period }
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                asked = &mut release => {
                    if asked.is_ok() && !self.must_acquire && let Err(cause) = self.release(&lease).await {
                        tracing::warn!("cannot give up the Lease {}: {cause}", lease.key);
                    }
                    return;
                }
            }
        }
    }

    async fn try_acquire_or_renew(&mut self, lease: &Lease) -> Result<(), ApiError> {
        let object = lease.get().await?;
        let record = object.as_ref().map_or(&Value::Null, |object| &object["spec"]);
        let is_ours = holder(record) == self.identity;
        self.must_acquire |= !is_ours;
        match holder(record) {
            // The holder of a deleted Lease may still be writing, so its timer keeps running.
            _ if object.is_none() => {}
            name if name.is_empty() || is_ours => self.observed = None,
            _ if self.observed.as_ref().is_some_and(|(seen, _)| seen == record) => {}
            _ => self.observed = Some((record.clone(), Instant::now())),
        }
        if let Some((record, since)) = &self.observed {
            self.stand_by(format!("standby: {} holds the Lease {}", holder(record), lease.key));
            let lasts = record["leaseDurationSeconds"].as_u64().map(Duration::from_secs);
            if since.elapsed() < lasts.unwrap_or(self.election.lease_duration) {
                return Ok(());
            }
        }

        let (renewed, now) = (ClockReading::now(), format!("{:.6}", Timestamp::now()));
        let Election { lease_duration, renew_deadline, .. } = self.election;
        let transitions =
            record["leaseTransitions"].as_i64().map(|count| count.saturating_add((!is_ours).into()));
        let record = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": lease_duration.as_secs_f64().ceil() as u64,
            "acquireTime": if is_ours { record["acquireTime"].clone() } else { json!(now) },
            "renewTime": now,
            "leaseTransitions": transitions.unwrap_or(0),
        });
        lease.put(object, record).await?;
        if std::mem::take(&mut self.must_acquire) {
            self.term += 1;
            tracing::info!("leading: {} holds the Lease {}", self.identity, lease.key);
        }
        self.observed = None;
        self.role.send_replace(Role::Leader(LeaderTerm {
            term: self.term,
            renewed,
            renew_deadline,
            lease_duration,
        }));
        Ok(())
    }

    fn stand_by(&self, line: String) {
        if !matches!(&*self.role.borrow(), Role::Standby(said) if *said == line) {
            tracing::info!("{line}");
            self.role.send_replace(Role::Standby(line));
        }
    }

    async fn release(&self, lease: &Lease) -> Result<(), ApiError> {
        let ours = lease.get().await?.filter(|object| holder(&object["spec"]) == self.identity);
        let Some(object) = ours else { return Ok(()) };
        let mut record = object["spec"].clone();
        record["holderIdentity"] = "".into();
        lease.put(Some(object), record).await
    }
}

fn holder(record: &Value) -> &str {
    record["holderIdentity"].as_str().unwrap_or_default()
}

/// Reads and writes the Lease object.
struct Lease {
    api: Api,
    name: String,
    key: String,
    collection: String,
    deadline: Duration,
}

impl Lease {
    fn new(api: Api, election: &Election) -> Self {
        let namespace = election.namespace.as_deref().or(api.own_namespace()).unwrap_or("kube-system");
        Self {
            name: election.name.clone(),
            key: format!("{namespace}/{}", election.name),
            collection: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
            // Short enough that a request that hangs leaves time for a retry.
            deadline: (election.renew_deadline / 3).max(Duration::from_secs(1)),
            api,
        }
    }

    async fn get(&self) -> Result<Option<Value>, ApiError> {
        let path = format!("{}/{}", self.collection, self.name);
        match self.api.exchange_json(Method::GET, &path, None, self.deadline).await {
            Err(ApiError { code: Some(404), .. }) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Writes the Lease's `spec`. Fails with 409 if the Lease has changed since it was `read`.
    async fn put(&self, read: Option<Value>, record: Value) -> Result<(), ApiError> {
        let (method, path, mut object) = match read {
            Some(object) => (Method::PUT, format!("{}/{}", self.collection, self.name), object),
            None => (Method::POST, self.collection.clone(), json!({"metadata": {"name": self.name}})),
        };
        object["spec"] = record;
        self.api.exchange_json(method, &path, Some(&object), self.deadline).await.map(drop)
    }
}
