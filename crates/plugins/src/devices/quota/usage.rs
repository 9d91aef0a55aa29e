//! What each namespace has booked, and whether its quotas allow more.

use std::collections::BTreeMap;

use berth_engine::{Affects, CardShare, ClusterEvents, Reason};
use berth_model::{Amount, Key, OtherObject, Pod, Text};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::caps::{self, Cap};
use crate::{
    devices::{
        cards::Family,
        holder::Holder,
        vendors::{QuotaResource, Unit, Vendors},
    },
    index::decode,
    resource_quota::{PodScopes, QuotaSpec, ResourceQuota, in_namespace},
};

#[derive(Default)]
pub(crate) struct Quotas {
    /// The quotas that name an extended resource.
    specs: BTreeMap<Key, QuotaSpec>,
    /// By namespace and family. It is split by scopes, so a new quota needs no recount.
    usage: FxHashMap<(Text, Family), BTreeMap<PodScopes, Usage>>,
}

#[derive(Default)]
struct Usage {
    pods: usize,
    total: CardShare,
    /// The parts of `total` that terminating pods hold, with the end of each one's grace period.
    leaving: Vec<(Timestamp, CardShare)>,
}

impl Quotas {
    /// Stores or removes a ResourceQuota. A stored one can still give an error, which names its doubtful keys.
    pub(crate) fn set(
        &mut self,
        key: &Key,
        object: Option<&OtherObject>,
        vendors: &Vendors,
    ) -> Result<Affects, String> {
        let spec = decode::<ResourceQuota>(object)?.map(|quota| quota.spec);
        let spec = spec.filter(|spec| spec.hard.names().any(|name| name.contains('/')));
        if self.specs.get(key) == spec.as_ref() {
            return Ok(Affects::Nothing);
        }
        let Some(spec) = spec else {
            self.specs.remove(key);
            return Ok(Affects::Pods);
        };
        let capped = vendors.quota_resources();
        let counts = vendors.families().flat_map(|family| &family.counts);
        let known: Vec<_> = counts.chain(capped.iter().map(|it| &it.name)).map(Text::as_str).collect();
        let checked = caps::check(&spec.hard, capped, &known);
        self.specs.insert(key.clone(), spec);
        checked.map(|()| Affects::Pods)
    }

    pub(crate) fn add(&mut self, pod: &Pod, holder: &Holder) {
        for family in holder.families() {
            let by_scopes = self.usage.entry((pod.key.namespace.clone(), family.clone())).or_default();
            let (usage, held) =
                (by_scopes.entry(PodScopes::of(&pod.spec)).or_default(), holder.total(family));
            usage.pods += 1;
            usage.total = usage.total.plus(held);
            usage.leaving.extend(pod.deletion.map(|end| (end, held)));
        }
    }

    pub(crate) fn remove(&mut self, pod: &Pod, holder: &Holder) {
        for family in holder.families() {
            let (key, scopes) = ((pod.key.namespace.clone(), family.clone()), PodScopes::of(&pod.spec));
            let Some(by_scopes) = self.usage.get_mut(&key) else { continue };
            let Some(usage) = by_scopes.get_mut(&scopes) else { continue };
            let held = holder.total(family);
            usage.pods -= 1;
            usage.total = usage.total.minus(held);
            let is_this_pod =
                |&(end, share): &(Timestamp, CardShare)| (Some(end), share) == (pod.deletion, held);
            if let Some(at) = usage.leaving.iter().position(is_this_pod) {
                usage.leaving.swap_remove(at);
            }
            if usage.pods == 0 {
                by_scopes.remove(&scopes);
            }
            if by_scopes.is_empty() {
                self.usage.remove(&key);
            }
        }
    }

    /// The caps that apply to a pod's cards of one family. `None` if there are none.
    pub(crate) fn of(
        &self,
        pod: &Pod,
        family: &Family,
        vendors: &Vendors,
        now: Timestamp,
    ) -> Option<NamespaceQuota> {
        let mut caps = Vec::new();
        for (key, spec) in in_namespace(&self.specs, &pod.key.namespace) {
            if spec.covers(&PodScopes::of(&pod.spec)) {
                let resources =
                    vendors.quota_resources().iter().filter(|resource| resource.family == *family);
                caps.extend(resources.filter_map(|resource| self.cap(key, spec, resource, now)));
            }
        }
        (!caps.is_empty()).then_some(NamespaceQuota(caps))
    }

    /// Every cap of every quota.
    pub(crate) fn all(&self, vendors: &Vendors, now: Timestamp) -> impl Iterator<Item = CapInUse> {
        self.specs.iter().flat_map(move |(key, spec)| {
            vendors.quota_resources().iter().filter_map(move |resource| self.cap(key, spec, resource, now))
        })
    }

    fn cap(
        &self,
        quota: &Key,
        spec: &QuotaSpec,
        resource: &QuotaResource,
        now: Timestamp,
    ) -> Option<CapInUse> {
        let allowed = Cap::read(&spec.hard, resource)?.amount;
        let by_scopes = self.usage.get(&(quota.namespace.clone(), resource.family.clone()));
        let covered = || by_scopes.into_iter().flatten().filter(|(scopes, _)| spec.covers(scopes));
        let leaving = || covered().flat_map(|(_, usage)| &usage.leaving);
        // A pod past its grace period does not count. On a dead node it never goes, and would block its own
        // replacement.
        let overdue = leaving().filter(|(end, _)| *end <= now).map(|&(_, share)| share).sum();
        let booked: CardShare = covered().map(|(_, usage)| usage.total).sum();
        Some(CapInUse {
            quota: quota.clone(),
            allowed,
            used: resource.amount_in(booked.minus(overdue)),
            grows_at: leaving().map(|&(end, _)| end).filter(|&end| end > now).min(),
            resource: resource.clone(),
        })
    }
}

/// One quota's cap on one resource, and what the pods in its scopes have booked.
pub(crate) struct CapInUse {
    pub(crate) quota: Key,
    pub(crate) resource: QuotaResource,
    pub(crate) allowed: Amount,
    pub(crate) used: Amount,
    /// When the next terminating pod stops counting.
    grows_at: Option<Timestamp>,
}

/// The caps that apply to one pod.
pub(crate) struct NamespaceQuota(Vec<CapInUse>);

impl NamespaceQuota {
    fn exceeded(&self, share: CardShare) -> impl Iterator<Item = &CapInUse> {
        self.0.iter().filter(move |cap| {
            let need = cap.resource.amount_in(share);
            need > 0 && cap.used.saturating_add(need) > cap.allowed
        })
    }

    pub(crate) fn covers(&self, need: CardShare) -> bool {
        self.exceeded(need).next().is_none()
    }

    pub(crate) fn reason(&self, summary: &str, need: CardShare) -> Reason {
        let mut reason = Reason::new(summary)
            .retry_on(ClusterEvents::OBJECT | ClusterEvents::POD_REMOVED)
            .wait()
            .unpreemptable();
        let tightest =
            self.exceeded(need).min_by_key(|cap| (cap.resource.unit, cap.allowed.saturating_sub(cap.used)));
        if let Some(CapInUse { quota, resource, allowed, used, .. }) = tightest {
            let unit = match resource.unit {
                Unit::MiB(_) => "MiB",
                Unit::Plugin => &resource.name,
                Unit::Cores => "cores",
            };
            let (need, quota) = (resource.amount_in(need), &quota.name);
            reason = reason.detail(format!(
                "The pod needs {need} {unit}; ResourceQuota {quota} allows {allowed}, and {used} are booked"
            ));
        }
        if let Some(at) = self.0.iter().filter_map(|cap| cap.grows_at).min() {
            reason = reason.expires(at);
        }
        reason
    }
}
