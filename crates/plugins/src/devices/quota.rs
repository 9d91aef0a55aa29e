//! Namespace quotas on card memory and cores, which the API server does not enforce.

use std::collections::BTreeMap;

use berth_engine::{CardShare, ClusterEvents, Reason};
use berth_model::{Amount, Key, Kind, OtherObject, Pod, Resources, Text, tree::Fault};
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{cards::Family, vendors::FamilySpec};

pub(super) const RESOURCE_QUOTA: Kind = Kind::core("ResourceQuota", "resourcequotas");

#[derive(Default)]
pub(super) struct Quotas {
    /// `spec.hard` of each quota that limits an extended resource.
    limits: BTreeMap<Key, Resources>,
    /// By namespace and family.
    usage: FxHashMap<(Text, Family), Usage>,
}

#[derive(Default)]
struct Usage {
    total: CardShare,
    /// The parts of `total` that terminating pods hold, with the end of each one's grace period.
    leaving: Vec<(Timestamp, CardShare)>,
}

impl Quotas {
    /// Stores or removes a ResourceQuota. Returns whether a limit on an extended resource may have changed.
    pub(super) fn set(&mut self, key: &Key, quota: Option<&OtherObject>) -> Result<bool, Fault> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Quota {
            spec: Spec,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            hard: Resources,
        }
        let hard = quota.map(OtherObject::decode::<Quota>).transpose()?.map(|quota| quota.spec.hard);
        let is_extended_limit = |name: &Text| name.starts_with("limits.") && name.contains('/');
        Ok(match hard.filter(|hard| hard.names().any(is_extended_limit)) {
            Some(hard) => self.limits.insert(key.clone(), hard.clone()) != Some(hard),
            None => self.limits.remove(key).is_some(),
        })
    }

    pub(super) fn add(&mut self, pod: &Pod, family: &Family, held: CardShare) {
        let usage = self.usage.entry((pod.key.namespace.clone(), family.clone())).or_default();
        usage.total = usage.total.plus(held);
        usage.leaving.extend(pod.deletion.map(|end| (end, held)));
    }

    pub(super) fn remove(&mut self, pod: &Pod, family: &Family, held: CardShare) {
        let key = (pod.key.namespace.clone(), family.clone());
        let Some(usage) = self.usage.get_mut(&key) else { return };
        usage.total = usage.total.minus(held);
        if let Some(at) =
            usage.leaving.iter().position(|&(end, share)| (Some(end), share) == (pod.deletion, held))
        {
            usage.leaving.swap_remove(at);
        }
        if usage.total.slots == 0 {
            self.usage.remove(&key);
        }
    }

    /// The namespace of each quota, with repeats.
    pub(super) fn namespaces(&self) -> impl Iterator<Item = &Text> {
        self.limits.keys().map(|key| &key.namespace)
    }

    /// The namespace's limits on one family and its use of it. `None` if the namespace has no quota.
    pub(super) fn of(&self, namespace: &Text, spec: &FamilySpec, now: Timestamp) -> Option<NamespaceQuota> {
        let quotas = || {
            self.limits
                .range(Key::new(namespace.clone(), "")..)
                .take_while(|(key, _)| key.namespace == *namespace)
        };
        quotas().next()?;
        let cap = |resource: &str| {
            let name = format!("limits.{resource}");
            let (key, cap) = quotas()
                .filter_map(|(key, hard)| Some((key, hard.get(&name)?.units())))
                .min_by_key(|it| it.1)?;
            Some((key.name.clone(), cap))
        };
        let factor = Amount::from(spec.memory_factor.max(1));
        let memory = cap(&spec.memory).map(|(quota, cap)| (quota, cap.saturating_mul(factor)));

        // A pod past its grace period does not count. On a dead node it never goes, and would block its own
        // replacement.
        let usage = self.usage.get(&(namespace.clone(), spec.family.clone()));
        let leaving = || usage.into_iter().flat_map(|usage| &usage.leaving);
        let overdue = leaving().filter(|(end, _)| *end <= now).map(|&(_, share)| share).sum();
        Some(NamespaceQuota {
            memory,
            cores: cap(&spec.cores),
            used: usage.map(|usage| usage.total).unwrap_or_default().minus(overdue),
            grows_at: leaving().map(|&(end, _)| end).filter(|&end| end > now).min(),
        })
    }
}

pub(super) struct NamespaceQuota {
    /// The name and limit of the tightest quota, for `memory` and for `cores`.
    pub(super) memory: Option<(Text, Amount)>,
    pub(super) cores: Option<(Text, Amount)>,
    pub(super) used: CardShare,
    /// When the next terminating pod stops counting.
    grows_at: Option<Timestamp>,
}

impl NamespaceQuota {
    /// The first limit that `need` would exceed: the quota's name, the unit, and the need, use and limit.
    fn exceeded(&self, need: CardShare) -> Option<(&Text, &'static str, [Amount; 3])> {
        let caps = [
            (&self.memory, "MiB", need.memory, self.used.memory),
            (&self.cores, "cores", need.cores, self.used.cores),
        ];
        caps.into_iter().find_map(|(cap, unit, need, used)| {
            let (quota, cap) = cap.as_ref()?;
            (need > 0 && used.saturating_add(need) > *cap).then_some((quota, unit, [need, used, *cap]))
        })
    }

    pub(super) fn covers(&self, need: CardShare) -> bool {
        self.exceeded(need).is_none()
    }

    pub(super) fn reason(&self, summary: &str, need: CardShare) -> Reason {
        let mut reason = Reason::new(summary)
            .retry_on(ClusterEvents::OBJECT | ClusterEvents::POD_REMOVED)
            .wait()
            .unpreemptable();
        if let Some((quota, unit, [need, used, cap])) = self.exceeded(need) {
            reason = reason.detail(format!(
                "The pod needs {need} {unit}; ResourceQuota {quota} allows {cap}, and {used} are booked"
            ));
        }
        self.grows_at.into_iter().fold(reason, Reason::expires)
    }
}
