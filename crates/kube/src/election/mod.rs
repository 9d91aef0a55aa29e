//! Leader election: compare-and-swap on a Lease. Its timestamps are for people; each instance times the Lease on
//! its own clock, from when it saw it change.

mod mandate;

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use http::Method;
use jiff::Timestamp;
pub(crate) use mandate::Mandate;
use mandate::{MARGIN, Moment, Role, Tenure};
use serde_json::{Value, json};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep},
};

use crate::{Api, Unanswered, health::Health};

/// A standby looks this often, so that a clean stop leaves hardly a gap.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Election {
    pub name: String,
    /// Else our own, or `kube-system` outside a cluster.
    pub namespace: Option<String>,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Election {
    /// Whether a leader gets a second try at renewing, and has stopped writing before anyone else may start.
    pub fn is_safe(&self) -> bool {
        self.retry_period < self.renew_deadline && self.renew_deadline + MARGIN <= self.lease_duration
    }
}

pub(crate) struct Campaign {
    election: Election,
    identity: String,
    health: Health,
    role: watch::Sender<Role>,
    term: u64,
    /// Whether the Lease has been seen out of our hands since we last renewed it.
    is_deposed: bool,
    /// The last claim of another instance, and when we first saw it.
    rival: Option<(Value, Instant)>,
}

const JOB: &str = "take part in the leader election";

impl Campaign {
    pub(crate) fn new(election: Election, host: &str, health: Health) -> (Self, Mandate) {
        let (role, mandate) = watch::channel(Role::Standby("standby".into()));
        let identity = format!("{host}_{:016x}", RandomState::new().hash_one(host));
        health.awaits(JOB);
        (Self { election, identity, health, role, term: 0, is_deposed: true, rival: None }, Mandate(mandate))
    }

    /// Goes on until `resign` is sent, which gives the Lease up, or is dropped, which leaves it to run out.
    pub(crate) async fn run(mut self, api: Api, mut resign: oneshot::Receiver<()>) {
        let lease = Lease::new(api, &self.election);
        loop {
            let pause = match self.contend(&lease).await {
                // Somebody else wrote first.
                Err(Unanswered { code: Some(409), .. }) => BETWEEN_LOOKS,
                Err(cause) => {
                    self.health.failed(JOB, format!("Lease {}: {cause}", lease.key), None);
                    self.election.retry_period
                }
                Ok(()) => {
                    self.health.succeeded(JOB);
                    if self.is_deposed { BETWEEN_LOOKS } else { self.election.retry_period }
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                asked = &mut resign => {
                    if asked.is_ok() && !self.is_deposed && let Err(cause) = self.release(&lease).await {
                        tracing::warn!("cannot give up the Lease {}: {cause}", lease.key);
                    }
                    return;
                }
            }
        }
    }

    async fn contend(&mut self, lease: &Lease) -> Result<(), Unanswered> {
        let object = lease.get().await?;
        let claim = object.as_ref().map_or(&Value::Null, |object| &object["spec"]);
        let is_ours = holder(claim) == self.identity;
        self.is_deposed |= !is_ours;
        match holder(claim) {
            // Whoever held a Lease that was deleted may still be writing.
            _ if object.is_none() => {}
            name if name.is_empty() || is_ours => self.rival = None,
            _ if self.rival.as_ref().is_some_and(|(seen, _)| seen == claim) => {}
            _ => self.rival = Some((claim.clone(), Instant::now())),
        }
        if let Some((claim, since)) = &self.rival {
            self.stand_by(format!("standby: {} holds the Lease {}", holder(claim), lease.key));
            let lasts = claim["leaseDurationSeconds"].as_u64().map(Duration::from_secs);
            if since.elapsed() < lasts.unwrap_or(self.election.lease_duration) {
                return Ok(());
            }
        }

        let (renewed, now) = (Moment::now(), format!("{:.6}", Timestamp::now()));
        let Election { lease_duration, renew_deadline, .. } = self.election;
        let transitions =
            claim["leaseTransitions"].as_i64().map(|count| count.saturating_add((!is_ours).into()));
        let claim = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": lease_duration.as_secs_f64().ceil() as u64,
            "acquireTime": if is_ours { claim["acquireTime"].clone() } else { json!(now) },
            "renewTime": now,
            "leaseTransitions": transitions.unwrap_or(0),
        });
        lease.put(object, claim).await?;
        if std::mem::take(&mut self.is_deposed) {
            self.term += 1;
            tracing::info!("leading: {} holds the Lease {}", self.identity, lease.key);
        }
        self.rival = None;
        self.role.send_replace(Role::Leader(Tenure {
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

    async fn release(&self, lease: &Lease) -> Result<(), Unanswered> {
        let ours = lease.get().await?.filter(|object| holder(&object["spec"]) == self.identity);
        let Some(object) = ours else { return Ok(()) };
        let mut claim = object["spec"].clone();
        claim["holderIdentity"] = "".into();
        lease.put(Some(object), claim).await
    }
}

fn holder(claim: &Value) -> &str {
    claim["holderIdentity"].as_str().unwrap_or_default()
}

/// The object on the server.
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
            // One request that hangs must leave time for another.
            deadline: (election.renew_deadline / 3).max(Duration::from_secs(1)),
            api,
        }
    }

    async fn get(&self) -> Result<Option<Value>, Unanswered> {
        let path = format!("{}/{}", self.collection, self.name);
        match self.api.exchange_json(Method::GET, &path, None, self.deadline).await {
            Err(Unanswered { code: Some(404), .. }) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Fails with 409 unless the Lease is still as it was `read`.
    async fn put(&self, read: Option<Value>, claim: Value) -> Result<(), Unanswered> {
        let (method, path, mut object) = match read {
            Some(object) => (Method::PUT, format!("{}/{}", self.collection, self.name), object),
            None => (Method::POST, self.collection.clone(), json!({"metadata": {"name": self.name}})),
        };
        object["spec"] = claim;
        self.api.exchange_json(method, &path, Some(&object), self.deadline).await.map(drop)
    }
}
