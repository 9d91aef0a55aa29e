//! DefaultPreemption: lets pods preempt, and tells the engine which pods disruption budgets protect.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Affects, Cluster, Disruption, ExtensionPoints, Plugin, PreemptionMode, Watch};
use berth_model::{Key, Kind, LabelSelector, OtherObject, Pod, Text};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    config::{Args, Built, per_profile},
    index::decode,
    topology::{Namespaces, PodQuery, QueryIndex},
};

const NAME: &str = "DefaultPreemption";
const BUDGET: Kind =
    Kind::grouped("policy", "PodDisruptionBudget", "poddisruptionbudgets").at(&["v1", "v1beta1"]);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    report_only: bool,
    min_candidate_nodes_percentage: Option<u8>,
    min_candidate_nodes_absolute: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i32,
    /// Pods whose eviction is already subtracted from `disruptions_allowed`.
    disrupted_pods: BTreeMap<Text, IgnoredAny>,
}

#[derive(Default)]
struct DefaultPreemption {
    modes: Vec<PreemptionMode>,
    budgets: BTreeMap<Key, Budget>,
    /// The budgets, by the pods that they select.
    by_query: QueryIndex<BTreeSet<Key>>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    let mode = |args: &Args| {
        let settings: Settings = args.read(NAME)?;
        if settings.min_candidate_nodes_percentage.is_some_and(|it| it != 10)
            || settings.min_candidate_nodes_absolute.is_some_and(|it| it != 100)
        {
            let cause =
                "minCandidateNodes is ignored: the search ends at 100 candidates, or a tenth of the nodes";
            args.warn(args.locate(NAME, berth_model::tree::Fault::new(cause)));
        }
        Ok(if settings.report_only { PreemptionMode::Report } else { PreemptionMode::Evict })
    };
    Ok(Box::new(DefaultPreemption { modes: per_profile(args, mode)?, ..Default::default() }))
}

impl Plugin for DefaultPreemption {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { disruption: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch { kind: BUDGET, namespace: None }]
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        budget: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        if kind == BUDGET {
            let query =
                |budget: &Budget| PodQuery::in_namespace(&key.namespace, budget.spec.selector.clone());
            let new = decode::<Budget>(budget)?;
            if let Some(old) = self.budgets.remove(key).as_ref().map(query) {
                let keys = self.by_query.get_or_insert_with(&old, BTreeSet::new);
                keys.remove(key);
                if keys.is_empty() {
                    self.by_query.remove(&old);
                }
            }
            // As in kube-scheduler's preemption, an empty selector matches nothing.
            if let Some(new) = new.filter(|budget| !budget.spec.selector.is_empty()) {
                self.by_query.get_or_insert_with(&query(&new), BTreeSet::new).insert(key.clone());
                self.budgets.insert(key.clone(), new);
            }
        }
        // A budget changes which pods are evicted, never whether preemption is possible, so no pod is retried.
        Ok(Affects::Nothing)
    }
}

impl Disruption for DefaultPreemption {
    fn preemption_mode(&self, profile: usize) -> PreemptionMode {
        self.modes[profile]
    }

    fn protect(&self, pods: &[&Pod], protected: &mut [bool]) {
        let (mut allowed, unlabelled) = (BTreeMap::new(), Namespaces::default());
        // As in kube-scheduler's preemption, a pod without labels matches nothing.
        for (pod, protected) in pods.iter().zip(protected).filter(|(pod, _)| !pod.labels.is_empty()) {
            for key in self.by_query.matching(pod, &unlabelled).flat_map(|(_, keys)| keys) {
                if let Some(Budget { status, .. }) = self.budgets.get(key)
                    && !status.disrupted_pods.contains_key(&pod.key.name)
                {
                    let left = allowed.entry(key).or_insert(i64::from(status.disruptions_allowed));
                    *left -= 1;
                    *protected |= *left < 0;
                }
            }
        }
    }
}
