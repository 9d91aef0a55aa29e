//! PodDisruptionBudgets, and which pods they protect.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Key, Kind, LabelSelector, OtherObject, Pod, Text};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    index::decode,
    topology::{Namespaces, PodQuery, QueryIndex},
};

pub const BUDGET: Kind =
    Kind::grouped("policy", "PodDisruptionBudget", "poddisruptionbudgets").at(&["v1", "v1beta1"]);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i32,
    /// Pods whose eviction is already subtracted from `disruptions_allowed`.
    disrupted_pods: BTreeMap<Text, IgnoredAny>,
}

/// kube-scheduler's preemption and the Eviction API do not read budgets alike.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    /// An empty selector matches nothing, and so does a pod without labels.
    Preemption,
    /// It refuses to evict a pod that has several budgets.
    EvictionApi,
}

#[derive(Default)]
pub(super) struct Budgets {
    budgets: BTreeMap<Key, (LabelSelector, Status)>,
    /// The budgets, by the pods that they select.
    by_query: QueryIndex<BTreeSet<Key>>,
}

impl Budgets {
    /// Stores or removes a budget. Returns whether that changes what may be evicted.
    pub(super) fn set(&mut self, key: &Key, object: Option<&OtherObject>) -> Result<bool, String> {
        let query = |selector: &LabelSelector| PodQuery::in_namespace(&key.namespace, selector.clone());
        let new = decode::<Budget>(object)?.and_then(|budget| Some((budget.spec.selector?, budget.status)));
        let old = self.budgets.remove(key);
        if let Some(old) = old.as_ref().map(|(selector, _)| query(selector)) {
            let keys = self.by_query.get_or_insert_with(&old, BTreeSet::new);
            keys.remove(key);
            if keys.is_empty() {
                self.by_query.remove(&old);
            }
        }
        let allowed =
            |(selector, status): &(LabelSelector, Status)| (selector.clone(), status.disruptions_allowed);
        let has_changed = old.as_ref().map(allowed) != new.as_ref().map(allowed);
        if let Some(new) = new {
            self.by_query.get_or_insert_with(&query(&new.0), BTreeSet::new).insert(key.clone());
            self.budgets.insert(key.clone(), new);
        }
        Ok(has_changed)
    }

    /// Marks the pods whose eviction, in this order, would break a budget.
    pub(super) fn protect(&self, reader: Reader, pods: &[&Pod], protected: &mut [bool]) {
        let (mut allowed, unlabelled) = (BTreeMap::new(), Namespaces::default());
        for (pod, protected) in pods.iter().zip(protected) {
            let keys = self.by_query.matching(pod, &unlabelled).flat_map(|(_, keys)| keys);
            for (at, (key, (selector, status))) in
                keys.filter_map(|key| self.budgets.get_key_value(key)).enumerate()
            {
                if reader == Reader::Preemption && (selector.is_empty() || pod.labels.is_empty()) {
                    continue;
                }
                *protected |= reader == Reader::EvictionApi && at > 0;
                if !status.disrupted_pods.contains_key(&pod.key.name) {
                    let left = allowed.entry(key).or_insert(i64::from(status.disruptions_allowed));
                    *left -= 1;
                    *protected |= *left < 0;
                }
            }
        }
    }
}
