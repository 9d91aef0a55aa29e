//! Telling from the pods alone whether a scheduler name is served. A scheduler answers every pod of its name,
//! with a node or with a reason, so silence is the sign.

use std::collections::HashMap;

use berth_model::{Pod, Text, tree};
use jiff::{SignedDuration, Timestamp};

use super::Survey;

/// A scheduler that has answered no pod for this long, while one waited, is not just busy.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

pub(crate) struct Schedulers {
    /// When a pod of each name was last answered.
    answered: HashMap<Text, Timestamp>,
    ours: Vec<String>,
    now: Timestamp,
}

pub(crate) struct Silence {
    /// The name of ours that was probably meant.
    pub(crate) meant: Option<String>,
    /// Otherwise the pod is so new that its scheduler may be about to answer.
    pub(crate) is_overdue: bool,
}

fn answered_at(pod: &Pod) -> Option<Timestamp> {
    // The API server itself writes this reason, and leaves it when the gates are gone.
    let condition = pod.scheduled.as_ref().filter(|condition| condition.reason != "SchedulingGated")?;
    Some(condition.since.unwrap_or(pod.created))
}

impl Schedulers {
    pub(crate) fn of(survey: &Survey) -> Self {
        let mut answered = HashMap::new();
        for pod in survey.planner.cluster().pods() {
            if let Some(at) = answered_at(pod) {
                let latest = answered.entry(pod.scheduler.clone()).or_insert(at);
                *latest = at.max(*latest);
            }
        }
        Self { answered, ours: survey.scheduler_names.clone(), now: survey.now }
    }

    /// Set for a pod in a cluster whose scheduler name nothing seems to serve.
    pub(crate) fn silence(&self, pod: &Pod) -> Option<Silence> {
        if !pod.needs_node() || pod.uid.is_empty() || answered_at(pod).is_some() {
            return None;
        }
        let last_answer = self.answered.get(&pod.scheduler).copied();
        let is_overdue =
            self.now.duration_since(pod.created.max(last_answer.unwrap_or_default())) >= PATIENCE;
        let is_known =
            self.ours.iter().any(|name| *name == pod.scheduler) || pod.scheduler == "default-scheduler";
        let meant = tree::nearest(&pod.scheduler, self.ours.iter().map(String::as_str)).filter(|_| !is_known);
        (is_overdue || last_answer.is_none()).then(|| Silence { meant: meant.map(String::from), is_overdue })
    }
}
