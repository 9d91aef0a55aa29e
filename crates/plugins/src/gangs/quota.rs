//! Finds the ResourceQuota that keeps the API server from creating a gang's missing members.
//!
//! A waiting member counts against a quota. Two gangs can therefore each hold a part of it, and neither is ever whole.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use berth_engine::{Affects, Cluster};
use berth_model::{Amount, CPU, Key, MEMORY, OtherObject, PODS, Pod, Quantity, is_extended, show_amount};

use crate::{
    index::decode,
    resource_quota::{PodScopes, ResourceQuota, in_namespace},
};

#[derive(Default)]
pub(super) struct GangQuotas {
    quotas: BTreeMap<Key, ResourceQuota>,
    /// The last answer for each incomplete gang that a quota counts. A quota's status changes with every pod of its
    /// namespace, and refused pods are retried only if it changes an answer.
    answers: RefCell<BTreeMap<Key, Answer>>,
}

struct Answer {
    member: Arc<Pod>,
    missing: Amount,
    is_blocked: bool,
}

/// An entry of a quota's `spec.hard` that counts the gang's members.
struct Entry<'a> {
    quota: &'a Key,
    key: &'a str,
    hard: Amount,
    used: Amount,
    /// What the missing members would add.
    need: Amount,
}

impl Entry<'_> {
    fn blocks(&self) -> bool {
        self.used.saturating_add(self.need) > self.hard
    }
}

impl GangQuotas {
    pub(super) fn set(&mut self, cluster: &Cluster, key: &Key, object: Option<&OtherObject>) -> Affects {
        // The devices plugin reports a quota that cannot be read.
        let old = match decode(object).ok().flatten() {
            Some(quota) => self.quotas.insert(key.clone(), quota),
            None => self.quotas.remove(key),
        };
        let mut answers = self.answers.borrow_mut();
        let is_waiting = |member: &Pod| cluster.pod(&member.key).is_some_and(|pod| pod.needs_node());
        let ended = in_namespace(&answers, &key.namespace).filter(|(_, answer)| !is_waiting(&answer.member));
        for gang in ended.map(|(gang, _)| gang.clone()).collect::<Vec<_>>() {
            answers.remove(&gang);
        }
        let has_new_spec = old.as_ref().map(|it| &it.spec) != self.quotas.get(key).map(|it| &it.spec);
        let differs = |it: &Answer| {
            self.entries(cluster, &it.member, it.missing).iter().any(Entry::blocks) != it.is_blocked
        };
        if has_new_spec || in_namespace(&answers, &key.namespace).any(|(_, answer)| differs(answer)) {
            Affects::Pods
        } else {
            Affects::Nothing
        }
    }

    /// Names the quota that has no room for `missing` more pods like `member`, and the cure.
    pub(super) fn obstacle(&self, cluster: &Cluster, member: &Arc<Pod>, missing: usize) -> Option<String> {
        let missing = Amount::try_from(missing).unwrap_or(Amount::MAX);
        let entries = self.entries(cluster, member, missing);
        let blocking = entries.iter().find(|entry| entry.blocks());
        if let Some(gang) = cluster.gang_of(&member.key)
            && !entries.is_empty()
        {
            let answer = Answer { member: member.clone(), missing, is_blocked: blocking.is_some() };
            self.answers.borrow_mut().insert(gang.clone(), answer);
        }
        let &Entry { quota, key, hard, used, need } = blocking?;
        let [hard, used, enough] =
            [hard, used, used.saturating_add(need)].map(|it| show_amount(resource_of(key), it));
        Some(format!(
            "ResourceQuota {} has no room for {missing} more like {}: {key} is {hard}, and {used} are used, waiting pods \
             included. Raise it to {enough}, or delete another gang or other pods that it counts",
            quota.name, member.key.name
        ))
    }

    fn entries<'a>(&'a self, cluster: &Cluster, member: &'a Pod, missing: Amount) -> Vec<Entry<'a>> {
        let (namespace, mut entries) = (&member.key.namespace, Vec::new());
        for (quota, ResourceQuota { spec, status }) in in_namespace(&self.quotas, namespace) {
            let covers =
                |pod: &Pod| pod.key.namespace == *namespace && spec.covers(&PodScopes::of(&pod.spec));
            for key in spec.hard.names().filter(|key| charge(member, key) > 0 && covers(member)) {
                let amount = |it: Quantity| if resource_of(key) == CPU { it.millis() } else { it.units() };
                // A quota from a manifest has no status.
                let used = status.used.get(key).map_or_else(
                    || {
                        cluster
                            .pods()
                            .filter(|pod| covers(pod))
                            .map(|pod| charge(pod, key))
                            .fold(0, Amount::saturating_add)
                    },
                    amount,
                );
                let (hard, need) =
                    (spec.hard.get(key).map_or(0, amount), charge(member, key).saturating_mul(missing));
                entries.push(Entry { quota, key, hard, used, need });
            }
        }
        entries
    }
}

fn resource_of(key: &str) -> &str {
    key.strip_prefix("requests.").or(key.strip_prefix("limits.")).unwrap_or(key)
}

/// What the API server charges a pod under one key of `spec.hard`.
fn charge(pod: &Pod, key: &str) -> Amount {
    let resource = resource_of(key);
    let is_compute = [CPU, MEMORY, "ephemeral-storage"].contains(&resource);
    match key {
        "count/pods" => 1,
        _ if pod.is_finished() => 0,
        PODS => 1,
        _ if key.starts_with("limits.") && is_compute => pod.spec.limits.amount(resource),
        _ if key.starts_with("requests.") || (key == resource && !is_extended(key)) => {
            pod.spec.requests.amount(resource)
        }
        _ => 0,
    }
}
