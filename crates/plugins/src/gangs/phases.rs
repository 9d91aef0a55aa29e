//! The phase of Volcano's PodGroups. Volcano's controllers and Kubeflow's create no pods until it is `Inqueue`.

use std::collections::BTreeMap;

use berth_engine::{Cluster, Patch};
use berth_model::{Amount, Key, OtherObject, Phase, Pod, Resources, Text, show_amount};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{objects::VOLCANO_GROUP, quota::GangQuotas};
use crate::resource_quota::{amount_under, in_namespace, quota_charge, quota_resource};

/// A group names no scheduler, so its phase is Berth's to write only in Volcano's stead.
const SCHEDULER: &str = "volcano";

#[derive(Default)]
pub(super) struct Phases {
    groups: BTreeMap<Key, Group>,
    seen: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Metadata,
    spec: Spec,
    status: Status,
    /// Orders the groups of one second.
    #[serde(skip)]
    serial: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: Text,
    creation_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    min_member: usize,
    min_resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Text,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    message: String,
}

impl Group {
    fn is_let_in(&self) -> bool {
        !matches!(&*self.status.phase, "" | "Pending")
    }

    /// What its pods that do not exist yet will add to one key of a quota.
    fn still_needs(&self, cluster: &Cluster, gang: &Key, key: &str) -> Amount {
        let resources = &self.spec.min_resources;
        let stated = resources.get(key).or_else(|| resources.get(key.strip_prefix("requests.")?));
        let charged = cluster.members(gang).map(|pod| quota_charge(pod, key)).fold(0, Amount::saturating_add);
        stated.map_or(0, |it| amount_under(key, it)).saturating_sub(charged).max(0)
    }

    /// For a group that is let in. It never goes back to `Inqueue`.
    fn progress(&self, cluster: &Cluster, gang: &Key) -> &str {
        let count = |counts: &dyn Fn(&Pod) -> bool| cluster.members(gang).filter(|it| counts(it)).count();
        let (running, succeeded) =
            (count(&|it| cluster.placement(&it.key).is_some()), count(&|it| it.phase == Phase::Succeeded));
        match self.spec.min_member.max(1) {
            least if succeeded >= least && count(&|it| !it.is_finished()) == 0 => "Completed",
            least if running + succeeded >= least => "Running",
            _ if self.is_let_in() => &self.status.phase,
            _ => "Inqueue",
        }
    }
}

impl Phases {
    /// Returns whether a phase may have to be written.
    pub(super) fn set(&mut self, cluster: &Cluster, key: &Key, object: Option<&OtherObject>) -> bool {
        if !cluster.scheduler_names().iter().any(|name| name == SCHEDULER) {
            return false;
        }
        self.seen += 1;
        let serial = self.groups.remove(key).map_or(self.seen, |old| old.serial);
        let group = object.and_then(|it| it.decode::<Group>().ok());
        self.groups.extend(group.map(|group| (key.clone(), Group { serial, ..group })));
        self.has_waiting(&key.namespace)
    }

    pub(super) fn has_waiting(&self, namespace: &Text) -> bool {
        in_namespace(&self.groups, namespace).any(|(_, group)| !group.is_let_in())
    }

    /// Lets groups in, oldest first, while their namespace's quotas have room beside the groups before them.
    pub(super) fn patches(&self, cluster: &Cluster, quotas: &GangQuotas, now: Timestamp) -> Vec<Patch> {
        let mut order: Vec<_> = self.groups.iter().collect();
        order.sort_by_key(|(_, it)| (!it.is_let_in(), it.metadata.creation_timestamp, it.serial));
        let (mut promised, mut patches) = (BTreeMap::<(&Key, &str), Amount>::new(), Vec::new());
        for (gang, group) in order {
            let mut caps: Vec<_> = quotas.unscoped_caps(cluster, &gang.namespace).collect();
            caps.iter_mut().for_each(|cap| cap.need = group.still_needs(cluster, gang, cap.key));
            let lacking = caps.iter().filter(|cap| cap.need > 0 && !group.is_let_in()).find_map(|cap| {
                let used = cap.used.saturating_add(*promised.get(&(cap.quota, cap.key)).unwrap_or(&0));
                let [need, hard, taken] = [cap.need, cap.hard, used].map(|it| show_amount(quota_resource(cap.key), it));
                (used.saturating_add(cap.need) > cap.hard).then(|| {
                    let (key, quota) = (cap.key, &cap.quota.name);
                    format!("The group needs {need} of {key}; ResourceQuota {quota} allows {hard}, and {taken} are used or promised")
                })
            });
            let phase = if lacking.is_some() { "Pending" } else { group.progress(cluster, gang) };
            for cap in caps.iter().filter(|_| phase == "Inqueue") {
                let promised = promised.entry((cap.quota, cap.key)).or_default();
                *promised = promised.saturating_add(cap.need);
            }
            let is_told = lacking
                .as_ref()
                .is_none_or(|it| group.status.conditions.iter().any(|told| told.message == *it));
            if group.status.phase != phase || !is_told {
                let conditions = lacking.map(|message| {
                    let since = format!("{now:.0}");
                    [json!({"type": "Unschedulable", "status": "True", "reason": "NotEnoughResources", "message": message, "lastTransitionTime": since})]
                });
                // This CRD has no status subresource.
                let body = json!({"status": {"phase": phase, "conditions": conditions}});
                patches.push(Patch::at_version(
                    VOLCANO_GROUP,
                    gang.clone(),
                    &group.metadata.resource_version,
                    body,
                ));
            }
        }
        patches
    }
}
