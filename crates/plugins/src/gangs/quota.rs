//! Finds the ResourceQuota that keeps the API server from creating a gang's missing members.
//!
//! A waiting member counts against a quota. Two gangs can therefore each hold a part of it, and neither is ever whole.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use berth_engine::{Affects, Cluster};
use berth_model::{Amount, Key, OtherObject, Pod, Text, show_amount};

use crate::{
    index::decode,
    resource_quota::{ResourceQuota, in_namespace, quota_charge, quota_resource},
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
pub(super) struct Entry<'a> {
    pub(super) quota: &'a Key,
    pub(super) key: &'a str,
    pub(super) hard: Amount,
    pub(super) used: Amount,
    /// What the missing members would add.
    pub(super) need: Amount,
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
            [hard, used, used.saturating_add(need)].map(|it| show_amount(quota_resource(key), it));
        Some(format!(
            "ResourceQuota {} has no room for {missing} more like {}: {key} is {hard}, and {used} are used, waiting pods \
             included. Raise it to {enough}, or delete another gang or other pods that it counts",
            quota.name, member.key.name
        ))
    }

    /// The entries of the namespace's quotas that count every pod, with no need yet.
    pub(super) fn unscoped_caps<'a>(
        &'a self,
        cluster: &'a Cluster,
        namespace: &Text,
    ) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let quotas = in_namespace(&self.quotas, namespace).filter(|(_, object)| !object.spec.has_scopes());
        quotas.flat_map(move |(quota, object)| {
            let entry = move |key: &'a Text| Entry {
                quota,
                key,
                hard: object.hard(key),
                used: used(cluster, quota, object, key),
                need: 0,
            };
            object.spec.hard.names().map(entry)
        })
    }

    fn entries<'a>(&'a self, cluster: &Cluster, member: &'a Pod, missing: Amount) -> Vec<Entry<'a>> {
        let (namespace, mut entries) = (&member.key.namespace, Vec::new());
        for (quota, object) in in_namespace(&self.quotas, namespace) {
            for key in
                object.spec.hard.names().filter(|key| quota_charge(member, key) > 0 && object.covers(member))
            {
                let used = used(cluster, quota, object, key);
                let (hard, need) = (object.hard(key), quota_charge(member, key).saturating_mul(missing));
                entries.push(Entry { quota, key, hard, used, need });
            }
        }
        entries
    }
}

/// Counts the pods itself until the quota controller has.
fn used(cluster: &Cluster, quota: &Key, object: &ResourceQuota, key: &str) -> Amount {
    object.used(key).unwrap_or_else(|| {
        let pods = cluster.pods().filter(|pod| pod.key.namespace == quota.namespace && object.covers(pod));
        pods.map(|pod| quota_charge(pod, key)).fold(0, Amount::saturating_add)
    })
}
