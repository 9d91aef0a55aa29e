//! Namespace quotas on NVIDIA memory and cores, which the API server does not enforce.

use std::collections::BTreeMap;

use berth_engine::{ClusterEvents, Reason};
use berth_model::{Amount, Key, Kind, OtherObject, Pod, Resources, Text, tree::Fault};
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::catalog::Nvidia;
use crate::devices::cards::Share;

pub(crate) const RESOURCE_QUOTA: Kind = Kind::core("ResourceQuota", "resourcequotas");

#[derive(Default)]
pub(crate) struct Quotas {
    /// `spec.hard` of each quota that limits an extended resource.
    limits: BTreeMap<Key, Resources>,
    usage: FxHashMap<Text, Usage>,
}

#[derive(Default)]
struct Usage {
    total: Share,
    /// The parts of `total` that terminating pods hold, with the end of each one's grace period.
    leaving: Vec<(Timestamp, Share)>,
}

impl Quotas {
    /// Returns whether anything that matters has changed.
    pub(crate) fn set(&mut self, key: &Key, quota: Option<&OtherObject>) -> Result<bool, Fault> {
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
        Ok(
            match hard
                .filter(|hard| hard.names().any(|name| name.starts_with("limits.") && name.contains('/')))
            {
                Some(hard) => self.limits.insert(key.clone(), hard.clone()) != Some(hard),
                None => self.limits.remove(key).is_some(),
            },
        )
    }

    pub(crate) fn add(&mut self, pod: &Pod, held: Share) {
        let usage = self.usage.entry(pod.key.namespace.clone()).or_default();
        usage.total = usage.total.plus(held);
        usage.leaving.extend(pod.deletion.map(|end| (end, held)));
    }

    pub(crate) fn remove(&mut self, pod: &Pod, held: Share) {
        let Some(usage) = self.usage.get_mut(&pod.key.namespace) else { return };
        usage.total = usage.total.minus(held);
        if let Some(at) =
            usage.leaving.iter().position(|&(end, share)| (Some(end), share) == (pod.deletion, held))
        {
            usage.leaving.swap_remove(at);
        }
        if usage.total.slots == 0 {
            self.usage.remove(&pod.key.namespace);
        }
    }

    /// Once for each of their quotas.
    pub(super) fn namespaces(&self) -> impl Iterator<Item = &Text> {
        self.limits.keys().map(|key| &key.namespace)
    }

    /// What a namespace may still take, if any quota applies to it.
    pub(crate) fn allowance(&self, namespace: &Text, config: &Nvidia, now: Timestamp) -> Option<Allowance> {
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
        let factor = Amount::from(config.memory_factor.max(1));
        let memory =
            cap(&config.resource_memory_name).map(|(quota, cap)| (quota, cap.saturating_mul(factor)));

        // A pod on a dead node never finishes terminating, and must not keep its own replacement out.
        let usage = self.usage.get(namespace);
        let leaving = || usage.into_iter().flat_map(|usage| &usage.leaving);
        let overdue = leaving().filter(|(end, _)| *end <= now).map(|&(_, share)| share).sum();
        Some(Allowance {
            memory,
            cores: cap(&config.resource_core_name),
            used: usage.map(|usage| usage.total).unwrap_or_default().minus(overdue),
            grows_at: leaving().map(|&(end, _)| end).filter(|&end| end > now).min(),
        })
    }
}

pub(crate) struct Allowance {
    /// The tightest quota's name and cap, like `cores`.
    pub(super) memory: Option<(Text, Amount)>,
    pub(super) cores: Option<(Text, Amount)>,
    pub(super) used: Share,
    grows_at: Option<Timestamp>,
}

impl Allowance {
    /// The first cap that `need` would break: its quota, unit, need, use and size.
    fn broken(&self, need: Share) -> Option<(&Text, &'static str, [Amount; 3])> {
        let caps = [
            (&self.memory, "MiB", need.memory, self.used.memory),
            (&self.cores, "cores", need.cores, self.used.cores),
        ];
        caps.into_iter().find_map(|(cap, unit, need, used)| {
            let (quota, cap) = cap.as_ref()?;
            (need > 0 && used.saturating_add(need) > *cap).then_some((quota, unit, [need, used, *cap]))
        })
    }

    pub(crate) fn covers(&self, need: Share) -> bool {
        self.broken(need).is_none()
    }

    pub(crate) fn reason(&self, summary: &str, need: Share) -> Reason {
        let mut reason = Reason::new(summary)
            .retry_on(ClusterEvents::OBJECT | ClusterEvents::POD_REMOVED)
            .wait()
            .unpreemptable();
        if let Some((quota, unit, [need, used, cap])) = self.broken(need) {
            reason = reason.detail(format!(
                "The pod needs {need} {unit}; ResourceQuota {quota} allows {cap}, and {used} are booked"
            ));
        }
        self.grows_at.into_iter().fold(reason, Reason::expires)
    }
}
