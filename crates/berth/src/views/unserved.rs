//! Detects from the pods alone that no scheduler serves a name. A running scheduler binds each pod of its name or
//! sets its `PodScheduled` condition, so it looks for pods with neither.

use std::collections::HashMap;

use berth_model::{Pod, Text};
use jiff::{SignedDuration, Timestamp};

use crate::cluster::LoadedCluster;

/// A scheduler counts as absent once it has answered no pod for this long while a pod waited.
const ANSWER_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

pub(crate) struct Schedulers {
    /// When a pod of each name was last answered.
    answered: HashMap<Text, Timestamp>,
    ours: Vec<String>,
    now: Timestamp,
}

pub(crate) struct Unserved {
    /// The name of ours that was probably meant.
    pub(crate) meant: Option<String>,
    /// False if the pod is so new that its scheduler may be about to answer.
    pub(crate) is_overdue: bool,
}

fn answered_at(pod: &Pod) -> Option<Timestamp> {
    // The API server itself writes this reason, and leaves it when the gates are gone.
    let condition = pod.scheduled.as_ref().filter(|condition| condition.reason != "SchedulingGated")?;
    Some(condition.since.unwrap_or(pod.created))
}

impl Schedulers {
    pub(crate) fn of(loaded: &LoadedCluster) -> Self {
        let mut answered = HashMap::new();
        for pod in loaded.planner.cluster().pods() {
            if let Some(at) = answered_at(pod) {
                let latest = answered.entry(pod.scheduler.clone()).or_insert(at);
                *latest = at.max(*latest);
            }
        }
        Self { answered, ours: loaded.scheduler_names.clone(), now: loaded.now }
    }

    /// Returns `Some` if `pod` exists in the cluster and nothing seems to serve its scheduler name.
    pub(crate) fn unserved(&self, pod: &Pod) -> Option<Unserved> {
        if !pod.needs_node() || pod.uid.is_empty() || answered_at(pod).is_some() {
            return None;
        }
        let last_answer = self.answered.get(&pod.scheduler).copied();
        let is_overdue =
            self.now.duration_since(pod.created.max(last_answer.unwrap_or_default())) >= ANSWER_TIMEOUT;
        let is_known =
            self.ours.iter().any(|name| *name == pod.scheduler) || pod.scheduler == "default-scheduler";
        let meant = if is_known {
            None
        } else {
            berth_model::nearest(&pod.scheduler, self.ours.iter().map(String::as_str))
        };
        (is_overdue || last_answer.is_none()).then(|| Unserved { meant: meant.map(String::from), is_overdue })
    }
}
