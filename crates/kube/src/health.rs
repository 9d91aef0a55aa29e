//! Trouble of our own. Each is one log line when it starts, and a reason for `/readyz` while it lasts.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_engine::Watch;
use berth_model::Text;
use tokio::time::Instant;

#[derive(Clone, Default)]
pub(crate) struct Health {
    /// What cannot be done, such as "list pods", and why.
    troubles: Arc<Mutex<BTreeMap<String, Trouble>>>,
    /// When each watch was last established.
    watched: Arc<Mutex<BTreeMap<Watch, Instant>>>,
}

struct Trouble {
    /// `None` while the first try is under way.
    cause: Option<String>,
    expires: Option<Instant>,
}

impl Health {
    fn troubles(&self) -> MutexGuard<'_, BTreeMap<String, Trouble>> {
        self.troubles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watched(&self) -> MutexGuard<'_, BTreeMap<Watch, Instant>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn awaits_watch(&self, watch: &Watch) {
        self.watched().entry(watch.clone()).or_insert_with(Instant::now);
        self.awaits(&job_of(watch));
    }

    pub(crate) fn watching(&self, watch: &Watch) {
        self.watched().insert(watch.clone(), Instant::now());
        self.succeeded(&job_of(watch));
    }

    pub(crate) fn watch_failed(&self, watch: &Watch, cause: String) {
        self.failed(&job_of(watch), cause, None);
    }

    /// The oldest for each resource.
    pub(crate) fn watch_ages(&self) -> Vec<(Text, Duration)> {
        let mut ages = BTreeMap::<Text, Duration>::new();
        for (watch, at) in self.watched().iter() {
            let age = ages.entry(watch.kind.plural.into()).or_default();
            *age = at.elapsed().max(*age);
        }
        ages.into_iter().collect()
    }

    /// Not ready until `job` has succeeded.
    pub(crate) fn awaits(&self, job: &str) {
        self.troubles().entry(job.into()).or_insert(Trouble { cause: None, expires: None });
    }

    /// A job that may never be tried again needs `lasts`, or its trouble would never clear.
    pub(crate) fn failed(&self, job: &str, cause: String, lasts: Option<Duration>) {
        let trouble =
            Trouble { cause: Some(cause.clone()), expires: lasts.map(|lasts| Instant::now() + lasts) };
        if self.troubles().insert(job.into(), trouble).is_none_or(|known| known.cause.is_none()) {
            tracing::warn!("cannot {job}: {cause}");
        }
    }

    pub(crate) fn succeeded(&self, job: &str) {
        if self.troubles().remove(job).is_some_and(|trouble| trouble.cause.is_some()) {
            tracing::info!("can {job} again");
        }
    }

    /// A line for each trouble.
    pub(crate) fn check(&self) -> Result<(), String> {
        let mut troubles = self.troubles();
        troubles.retain(|_, trouble| trouble.expires.is_none_or(|expires| expires > Instant::now()));
        let line = |(job, trouble): (&String, &Trouble)| match &trouble.cause {
            Some(cause) => format!("cannot {job}: {cause}\n"),
            None => format!("starting to {job}\n"),
        };
        if troubles.is_empty() { Ok(()) } else { Err(troubles.iter().map(line).collect()) }
    }
}

fn job_of(watch: &Watch) -> String {
    let scope = watch.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    format!("list and watch {}{scope}", watch.kind.plural)
}
