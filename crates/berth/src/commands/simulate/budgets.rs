//! Which disruption budgets would keep a drain from ending.
//!
//! `kubectl drain` repeats an eviction until the server allows it, and a budget allows one more for each replacement
//! that becomes ready. So a budget stalls it only by allowing none, or fewer than the pods that do not come back.

use std::{collections::BTreeMap, sync::Arc};

use berth_engine::Cluster;
use berth_model::{Key, LabelSelector, OtherObject, Phase, Pod, Text, some_of};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::report::{Finding, FindingKind};
use crate::output::counted;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    unhealthy_pod_eviction_policy: Text,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: Option<i64>,
    current_healthy: i64,
    desired_healthy: i64,
}

impl Budget {
    fn selects(&self, key: &Key, pod: &Pod) -> bool {
        key.namespace == pod.key.namespace
            && self.spec.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
    }

    /// A manifest has no status, so that is worked out from the pods, as the disruption controller would.
    fn status(&self, key: &Key, cluster: &Cluster) -> Status {
        if self.status.disruptions_allowed.is_some() {
            return self.status;
        }
        let pods = || cluster.pods().filter(|pod| self.selects(key, pod) && pod.is_active());
        let expected = pods().count() as i64;
        let current_healthy = pods().filter(|pod| pod.phase == Phase::Running && !pod.unready).count() as i64;
        let count = |amount: &IntOrString| match amount {
            IntOrString::Int(count) => i64::from(*count),
            IntOrString::String(text) => {
                (i64::from(text.trim_end_matches('%').parse::<i32>().unwrap_or(0)) * expected + 99) / 100
            }
        };
        let at_most = self.spec.max_unavailable.as_ref().map(|most| expected - count(most));
        let desired_healthy = at_most.or(self.spec.min_available.as_ref().map(count)).unwrap_or(0).max(0);
        Status {
            disruptions_allowed: Some(current_healthy - desired_healthy),
            current_healthy,
            desired_healthy,
        }
    }
}

/// The budgets of the pods that are to be evicted, as they are before the drain.
#[derive(Default)]
pub(super) struct Budgets {
    /// The disruptions that each allows, and the pods that need one.
    charged: BTreeMap<Key, (usize, Vec<Key>)>,
    /// The pods that have several budgets, by those.
    overlapping: BTreeMap<Vec<Key>, Vec<Key>>,
}

impl Budgets {
    pub(super) fn of<'a>(
        pods: &[Arc<Pod>],
        objects: impl Iterator<Item = &'a OtherObject>,
        cluster: &Cluster,
    ) -> Self {
        // One that cannot be read has been warned of.
        let all: Vec<(_, Budget)> = objects.filter_map(|it| Some((&it.key, it.decode().ok()?))).collect();
        let (mut budgets, mut statuses) = (Self::default(), BTreeMap::new());
        // The server asks no budget about a pod that has not started.
        for pod in pods.iter().filter(|pod| pod.phase != Phase::Pending) {
            match &all.iter().filter(|(key, budget)| budget.selects(key, pod)).collect::<Vec<_>>()[..] {
                [] => {}
                [(key, budget)] => {
                    let status = *statuses.entry(*key).or_insert_with(|| budget.status(key, cluster));
                    let spares_unready = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                        || (1..=status.current_healthy).contains(&status.desired_healthy);
                    if !(pod.unready && spares_unready) {
                        let allowed =
                            status.disruptions_allowed.and_then(|it| it.try_into().ok()).unwrap_or(0);
                        budgets
                            .charged
                            .entry(Key::clone(key))
                            .or_insert((allowed, Vec::new()))
                            .1
                            .push(pod.key.clone());
                    }
                }
                several => {
                    let keys = several.iter().map(|(key, _)| Key::clone(key)).collect();
                    budgets.overlapping.entry(keys).or_default().push(pod.key.clone());
                }
            }
        }
        budgets
    }

    pub(super) fn stalls(&self, comes_back: impl Fn(&Key) -> bool) -> Vec<Finding> {
        let finding = |pods: &[Key], message| Finding {
            kind: FindingKind::Budget,
            pods: pods.iter().map(Key::to_string).collect(),
            message,
        };
        let spent = self.charged.iter().filter_map(|(budget, (allowed, pods))| {
            let lost = pods.iter().filter(|pod| !comes_back(pod)).count();
            let cause = if *allowed == 0 {
                format!("it allows no disruption, and covers {}", some_of(pods, 3))
            } else if lost > *allowed {
                format!(
                    "it allows {}, and {lost} of its pods would not run again",
                    counted(*allowed, "disruption")
                )
            } else {
                return None;
            };
            Some(finding(pods, format!("PodDisruptionBudget {budget} would stall the drain: {cause}.")))
        });
        let overlapping = self.overlapping.iter().map(|(budgets, pods)| {
            let (budgets, shown) = (some_of(budgets, 3), some_of(pods, 3));
            let message = format!(
                "The PodDisruptionBudgets {budgets} would stop the drain: each covers {shown}, and the server evicts \
                 no pod that has more than one."
            );
            finding(pods, message)
        });
        spent.chain(overlapping).collect()
    }
}
