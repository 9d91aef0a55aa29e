//! Tracks the scheduler's own failures. Each is logged once when it starts, and fails `/readyz` while it lasts.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_engine::Watch;
use berth_model::Text;
use tokio::time::Instant;

/// The operation that fails while the engine is stuck.
const SCHEDULE: &str = "schedule";

#[derive(Clone, Default)]
pub(crate) struct Health {
    /// The failing or pending operations, by description, such as "list and watch pods".
    problems: Arc<Mutex<BTreeMap<String, Problem>>>,
    /// When each watch was last established.
    watched: Arc<Mutex<BTreeMap<Watch, Instant>>>,
}

struct Problem {
    /// `None` while the first try is under way.
    cause: Option<String>,
    expires: Option<Instant>,
}

impl Health {
    fn problems(&self) -> MutexGuard<'_, BTreeMap<String, Problem>> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watched(&self) -> MutexGuard<'_, BTreeMap<Watch, Instant>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn awaits_watch(&self, watch: &Watch) {
        self.watched().entry(watch.clone()).or_insert_with(Instant::now);
        self.awaits(&watch_operation(watch));
    }

    pub(crate) fn watching(&self, watch: &Watch) {
        self.watched().insert(watch.clone(), Instant::now());
        self.succeeded(&watch_operation(watch));
    }

    pub(crate) fn watch_failed(&self, watch: &Watch, cause: String) {
        self.failed(&watch_operation(watch), cause, None);
    }

    /// For each resource, the longest time since one of its watches was established.
    pub(crate) fn watch_ages(&self) -> Vec<(Text, Duration)> {
        let mut ages = BTreeMap::<Text, Duration>::new();
        for (watch, at) in self.watched().iter() {
            let age = ages.entry(watch.kind.plural.into()).or_default();
            *age = at.elapsed().max(*age);
        }
        ages.into_iter().collect()
    }

    /// Reports "not ready" until `operation` has succeeded.
    pub(crate) fn awaits(&self, operation: &str) {
        self.problems().entry(operation.into()).or_insert(Problem { cause: None, expires: None });
    }

    /// Records a failure, which expires after `lasts`. Set that for an `operation` that may never be retried, or the
    /// failure would never clear.
    pub(crate) fn failed(&self, operation: &str, cause: String, lasts: Option<Duration>) {
        let problem =
            Problem { cause: Some(cause.clone()), expires: lasts.map(|lasts| Instant::now() + lasts) };
        if self.problems().insert(operation.into(), problem).is_none_or(|known| known.cause.is_none()) {
            tracing::warn!("cannot {operation}: {cause}");
        }
    }

    pub(crate) fn succeeded(&self, operation: &str) {
        if self.problems().remove(operation).is_some_and(|problem| problem.cause.is_some()) {
            tracing::info!("can {operation} again");
        }
    }

    pub(crate) fn engine_is_stuck(&self, since: Duration) {
        self.failed(SCHEDULE, format!("the engine has been stuck for over {} s", since.as_secs()), None);
    }

    pub(crate) fn engine_runs(&self) {
        self.succeeded(SCHEDULE);
    }

    /// Fails while the engine is stuck, which only a restart may cure.
    pub(crate) fn liveness(&self) -> Result<(), String> {
        self.problems().get(SCHEDULE).and_then(|problem| problem.cause.clone()).map_or(Ok(()), Err)
    }

    /// Fails with one line for each `operation` that is failing or pending.
    pub(crate) fn check(&self) -> Result<(), String> {
        let mut problems = self.problems();
        problems.retain(|_, problem| problem.expires.is_none_or(|expires| expires > Instant::now()));
        let line = |(operation, problem): (&String, &Problem)| match &problem.cause {
            Some(cause) => format!("cannot {operation}: {cause}\n"),
            None => format!("starting to {operation}\n"),
        };
        if problems.is_empty() { Ok(()) } else { Err(problems.iter().map(line).collect()) }
    }
}

fn watch_operation(watch: &Watch) -> String {
    let scope = watch.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    format!("list and watch {}{scope}", watch.kind.plural)
}
