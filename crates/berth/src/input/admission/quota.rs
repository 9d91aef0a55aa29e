//! Charges new pods to their ResourceQuotas, one after another.

use std::collections::BTreeMap;

use berth_model::{Amount, CPU, Key, MEMORY, Pod, Text, show_amount};
use berth_plugins::{ResourceQuota, in_namespace, quota_charge, quota_resource};

use super::rules::{AdmissionRules, Admitted};

/// What a [`QuotaUsage`] has counted.
#[derive(Default)]
pub(crate) struct QuotaUse(BTreeMap<(Key, Text), Amount>);

pub(in crate::input) struct QuotaUsage<'a> {
    quotas: &'a BTreeMap<Key, ResourceQuota>,
    /// By quota, and by key of its `spec.hard`.
    used: BTreeMap<(&'a Key, &'a Text), Amount>,
}

impl<'a> QuotaUsage<'a> {
    /// Starts from each quota's status. For a quota that has none, as in a manifest, it counts `existing`.
    pub(in crate::input) fn new(rules: &'a AdmissionRules, existing: &[&Pod]) -> Self {
        let mut usage = Self { quotas: &rules.quotas, used: BTreeMap::new() };
        existing.iter().for_each(|pod| usage.count(pod, 1));
        for (name, quota) in &rules.quotas {
            let stated = quota.spec.hard.names().filter_map(|key| Some(((name, key), quota.used(key)?)));
            usage.used.extend(stated);
        }
        usage
    }

    /// Goes on from an earlier count, which has the new pods that a quota's status lacks.
    pub(in crate::input) fn continuing(mut self, QuotaUse(earlier): &QuotaUse) -> Self {
        for (name, quota) in self.quotas {
            let used = |key: &'a Text| Some(((name, key), *earlier.get(&(name.clone(), key.clone()))?));
            self.used.extend(quota.spec.hard.names().filter_map(used));
        }
        self
    }

    pub(in crate::input) fn end(self) -> QuotaUse {
        QuotaUse(
            self.used.into_iter().map(|((name, key), used)| ((name.clone(), key.clone()), used)).collect(),
        )
    }

    /// Charges a pod that the API server accepts. Otherwise the error is the pod's message.
    pub(in crate::input) fn accept(&mut self, admitted: &Admitted) -> Result<(), String> {
        let verdict = admitted.rejection.clone().map_or_else(|| self.charge(admitted), Err);
        verdict.map_err(|cause| format!("The API server would reject it: {cause}."))
    }

    /// Takes off the charge of a pod that is deleted.
    pub(in crate::input) fn release(&mut self, pod: &Pod) {
        self.count(pod, -1);
    }

    /// Charges the pod, or says which quota rejects it.
    fn charge(&mut self, Admitted { pod, stated, .. }: &Admitted) -> Result<(), String> {
        for (name, quota, key) in self.entries(pod) {
            let (quota_name, resource) = (&name.name, quota_resource(key));
            let is_limit = key.starts_with("limits.");
            let lacking = stated
                .iter()
                .find(|it| if is_limit { &it.limits } else { &it.requests }.get(resource).is_none());
            if let (Some(container), CPU | MEMORY) = (lacking, resource) {
                let list = if is_limit { "limits" } else { "requests" };
                return Err(format!(
                    "ResourceQuota {quota_name} caps {key}, and {} does not state it. Add {resource} to its {list}",
                    container.of
                ));
            }
            let (need, hard) = (quota_charge(pod, key), quota.hard(key));
            let used = self.used.get(&(name, key)).copied().unwrap_or(0);
            if need > 0 && used.saturating_add(need) > hard {
                let cure = if need > hard { "ask for less" } else { "wait for other pods to end" };
                let [need, hard, used, enough] =
                    [need, hard, used, used.saturating_add(need)].map(|it| show_amount(resource, it));
                return Err(format!(
                    "ResourceQuota {quota_name} caps {key} at {hard}, of which {used} is used, and the pod needs \
                     {need}. Raise it to {enough}, or {cure}"
                ));
            }
        }
        self.count(pod, 1);
        Ok(())
    }

    fn count(&mut self, pod: &Pod, sign: Amount) {
        for (name, _, key) in self.entries(pod) {
            let used = self.used.entry((name, key)).or_default();
            *used = used.saturating_add(sign * quota_charge(pod, key)).max(0);
        }
    }

    /// Each key of each quota that covers the pod.
    fn entries(&self, pod: &Pod) -> Vec<(&'a Key, &'a ResourceQuota, &'a Text)> {
        let covering = in_namespace(self.quotas, &pod.key.namespace).filter(|(_, quota)| quota.covers(pod));
        covering
            .flat_map(|(name, quota)| quota.spec.hard.names().map(move |key| (name, quota, key)))
            .collect()
    }
}
