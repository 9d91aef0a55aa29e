//! Leader election by compare-and-swap on Leases. An instance leads only while it holds all of its Leases, so two
//! instances that have any Lease in common never lead at once.

mod leadership;
mod lease;

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use futures::future::{join_all, try_join_all};
pub(crate) use leadership::Leadership;
use leadership::{ClockReading, LeaderTerm, MARGIN, Role};
use lease::{Candidate, Lease, LeaseError};
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};

use crate::{Api, ApiError, health::Health};

/// How often a standby reads the Leases, so that it takes over soon after the leader releases them.
const STANDBY_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Election {
    /// The Leases' names, without repeats. The first stands for all of them in metrics.
    pub names: Vec<String>,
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
    /// Whether a Lease has been seen without our identity since we last renewed them all. True at the start.
    must_acquire: bool,
}

const OPERATION: &str = "take part in the leader election";

impl LeaderElector {
    pub(crate) fn new(election: Election, host: &str, health: Health) -> (Self, Leadership) {
        let (role, leadership) = watch::channel(Role::Standby("standby".into()));
        let identity = format!("{host}_{:016x}", RandomState::new().hash_one(host));
        health.awaits(OPERATION);
        (Self { election, identity, health, role, term: 0, must_acquire: true }, Leadership(leadership))
    }

    /// Acquires and renews the Leases until `release` ends. A message on it releases them; dropping the sender lets
    /// them expire, and so does an engine that is stuck.
    pub(crate) async fn run(mut self, api: Api, mut release: oneshot::Receiver<()>) {
        let namespace = self.election.namespace.as_deref().or(api.own_namespace()).unwrap_or("kube-system");
        let names = BTreeSet::from_iter(&self.election.names);
        let mut leases: Vec<_> = names.into_iter().map(|name| Lease::new(namespace, name)).collect();
        let first = format!("{namespace}/{}", self.election.names.first().map_or("", String::as_str));
        let candidate = Candidate {
            api: api.for_lease(),
            identity: self.identity.clone(),
            lease_duration: self.election.lease_duration,
            // Short enough that a request that hangs leaves time for a retry.
            request_timeout: (self.election.renew_deadline / 3).max(Duration::from_secs(1)),
        };
        loop {
            let pause = match self.try_acquire_or_renew(&candidate, &mut leases, &first).await {
                // Another instance updated the Lease first.
                Err(LeaseError { cause: ApiError { code: Some(409), .. }, .. }) => STANDBY_POLL,
                // A role may list only the first Lease, which is all that earlier releases held.
                Err(LeaseError { key, cause: ApiError { code: Some(403), .. } })
                    if self.term == 0 && key != first =>
                {
                    tracing::warn!(
                        "going on without the Lease {key}, which Berth may not use. Allow it in Berth's role, or a \
                         change of profiles can give that scheduler name two leaders"
                    );
                    leases.retain(|lease| lease.to_string() != key);
                    STANDBY_POLL
                }
                Err(LeaseError { key, cause }) => {
                    self.health.failed(OPERATION, format!("Lease {key}: {cause}"), None);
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
                    if asked.is_ok() {
                        release_all(&candidate, &mut leases).await;
                    }
                    return;
                }
            }
        }
    }

    async fn try_acquire_or_renew(
        &mut self,
        candidate: &Candidate,
        leases: &mut [Lease],
        first: &str,
    ) -> Result<(), LeaseError> {
        if self.health.liveness().is_err() {
            return Ok(());
        }
        // The first Lease's error comes first, so that a role which is missing altogether drops no Lease.
        let errors = join_all(leases.iter_mut().map(|lease| lease.read(candidate)))
            .await
            .into_iter()
            .filter_map(Result::err);
        if let Some(error) = errors.min_by_key(|error| error.key != first) {
            return Err(error);
        }
        self.must_acquire |= !leases.iter().all(|lease| lease.is_held_by(candidate));
        // A standby writes no Lease, not even a free one, which would block a third instance that needs only that.
        for lease in &*leases {
            if let Some(holder) = lease.other_holder(candidate) {
                self.stand_by(format!("standby: {holder} holds the Lease {lease}"));
                return Ok(());
            }
        }

        let renewed = ClockReading::now();
        if self.must_acquire {
            // Every instance acquires in the order of the names, so the loser of a race stops at the first Lease
            // that both need.
            for lease in &mut *leases {
                lease.acquire_or_renew(candidate).await?;
            }
            self.must_acquire = false;
            self.term += 1;
            for lease in &*leases {
                tracing::info!("leading: {} holds the Lease {lease}", self.identity);
            }
        } else {
            try_join_all(leases.iter_mut().map(|lease| lease.acquire_or_renew(candidate))).await?;
        }
        let Election { lease_duration, renew_deadline, .. } = self.election;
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
}

async fn release_all(candidate: &Candidate, leases: &mut [Lease]) {
    let held = leases.iter_mut().filter(|lease| lease.is_held_by(candidate));
    for outcome in join_all(held.map(|lease| lease.release(candidate))).await {
        if let Err(LeaseError { key, cause }) = outcome {
            tracing::warn!("cannot give up the Lease {key}: {cause}");
        }
    }
}
