//! Every claim, the placed pods that use each, and from those two what each holds.

use std::rc::Rc;

use berth_model::{Key, Pod, ResourceClaim, Text};
use rustc_hash::FxHashMap;

use super::{
    objects::{Allocation, Claim, Consumer},
    pool::{Holding, Stage},
};

/// Starts the key of a booked pod's memo for one claim, whose name follows. The value is a [`Planned::memo`], or empty
/// if the claim is allocated. No real annotation has a space in its key.
pub(super) const MEMO: &str = "resourceclaim ";

#[derive(Default)]
pub(super) struct Claims(FxHashMap<Key, Entry>);

#[derive(Default)]
pub(super) struct Entry {
    pub(super) claim: Option<Claim>,
    pub(super) users: Vec<User>,
    /// The claim's consumers that were bound and no longer count on their node.
    departed: Vec<Consumer>,
}

/// A placed pod that uses a claim.
pub(super) struct User {
    pub(super) name: Text,
    pub(super) is_bound: bool,
    pub(super) planned: Option<Planned>,
}

/// An allocation that has been chosen for a claim.
#[derive(Clone)]
pub(super) struct Planned {
    /// What it was chosen from, a space, and the JSON of its `status.allocation`.
    pub(super) memo: Text,
    pub(super) allocation: Rc<Allocation>,
}

impl Planned {
    fn read(memo: &str) -> Option<Self> {
        let allocation = serde_json::from_str(memo.split_once(' ')?.1).ok()?;
        Some(Self { memo: memo.into(), allocation })
    }

    /// What it was chosen from, and the allocation's JSON.
    pub(super) fn parts(&self) -> (&str, &str) {
        self.memo.split_once(' ').unwrap_or_default()
    }
}

/// Each claim that a placed pod uses, with its memo.
pub(super) fn used_by(pod: &Pod) -> Vec<(Key, Option<&str>)> {
    let memos = pod.annotations.iter().filter_map(|(key, memo)| Some((key.strip_prefix(MEMO)?, Some(memo))));
    let mut names: Vec<_> = memos.chain(named_by(pod).map(|name| (name.as_str(), None))).collect();
    names.sort_by_key(|&(name, _)| name);
    names.dedup_by_key(|&mut (name, _)| name);
    names.into_iter().map(|(name, memo)| (key_of(pod, name), memo)).collect()
}

/// The claims that the pod's spec and status name.
pub(super) fn named_by(pod: &Pod) -> impl Iterator<Item = &Text> {
    pod.spec.resource_claims.iter().filter_map(|entry| match entry {
        ResourceClaim::Named(name) | ResourceClaim::Generated(name) | ResourceClaim::Extended(name) => {
            Some(name)
        }
        ResourceClaim::Awaited(_) => None,
    })
}

pub(super) fn key_of(pod: &Pod, claim: &str) -> Key {
    Key::new(pod.key.namespace.clone(), claim)
}

impl Claims {
    pub(super) fn get(&self, key: &Key) -> Option<&Entry> {
        self.0.get(key)
    }

    pub(super) fn claim(&self, key: &Key) -> Option<&Claim> {
        self.get(key)?.claim.as_ref()
    }

    /// Returns what the claim held before the change, and what it holds after it.
    pub(super) fn change(&mut self, key: &Key, change: impl FnOnce(&mut Entry)) -> [Vec<Holding>; 2] {
        let entry = self.0.entry(key.clone()).or_default();
        let before = entry.holdings(key);
        change(entry);
        let after = entry.holdings(key);
        if entry.claim.is_none() && entry.users.is_empty() {
            self.0.remove(key);
        }
        [before, after]
    }
}

impl Entry {
    pub(super) fn set_claim(&mut self, mut claim: Option<Claim>) {
        if let Some((old, new)) = self.claim.as_ref().zip(claim.as_mut())
            && old.allocation == new.allocation
        {
            // Holdings are compared by address.
            new.allocation = old.allocation.clone();
        }
        self.departed.retain(|consumer| claim.as_ref().is_some_and(|it| it.consumers.contains(consumer)));
        self.claim = claim;
    }

    pub(super) fn add_pod(&mut self, pod: &Pod, memo: Option<&str>) {
        let known = || self.plans().find(|planned| Some(planned.memo.as_str()) == memo).cloned();
        let planned = known().or_else(|| Planned::read(memo?));
        self.users.push(User { name: pod.key.name.clone(), is_bound: pod.node.is_some(), planned });
        self.departed.retain(|consumer| pod.node.is_none() || !consumer.is(pod));
    }

    pub(super) fn remove_pod(&mut self, pod: &Pod) {
        if let Some(at) = self.users.iter().rposition(|user| user.name == pod.key.name) {
            self.users.swap_remove(at);
        }
        // Nobody frees the claim of a pod that was only booked or nominated: that pod still exists.
        if pod.node.is_some() {
            let consumers = self.claim.iter().flat_map(|claim| &claim.consumers);
            self.departed.extend(consumers.filter(|consumer| consumer.is(pod)).cloned());
        }
    }

    /// Stops expecting the allocation to be cleared.
    pub(super) fn stay(&mut self) {
        self.departed.clear();
    }

    fn plans(&self) -> impl Iterator<Item = &Planned> {
        self.users.iter().filter_map(|user| user.planned.as_ref())
    }

    /// The plan that a further pod of an unallocated claim must follow.
    pub(super) fn plan(&self) -> Option<&Planned> {
        self.plans().min_by_key(|planned| &planned.memo)
    }

    pub(super) fn plan_of(&self, pod: &Pod) -> Option<&Planned> {
        self.users.iter().find(|user| user.name == pod.key.name)?.planned.as_ref()
    }

    pub(super) fn has_bound_user(&self) -> bool {
        self.users.iter().any(|user| user.is_bound)
    }

    /// Whether the allocation is about to be cleared: by the claim controller or by the garbage collector.
    pub(super) fn is_leaving(&self) -> bool {
        self.users.is_empty()
            && !self.departed.is_empty()
            && self.claim.as_ref().is_some_and(|claim| {
                claim.consumers.len() == self.departed.len()
                    && (claim.has_finalizer() || claim.controller.as_ref() == Some(&claim.consumers[0].uid))
            })
    }

    fn holdings(&self, key: &Key) -> Vec<Holding> {
        let holding = |allocation: &Rc<Allocation>, stage| Holding {
            claim: key.clone(),
            allocation: allocation.clone(),
            stage,
        };
        if let Some(allocation) = self.claim.as_ref().and_then(|claim| claim.allocation.as_ref()) {
            return vec![holding(
                allocation,
                if self.is_leaving() { Stage::Leaving } else { Stage::Written },
            )];
        }
        // The plans differ only if a nominated pod was given another than a booked one.
        let mut plans: Vec<_> = self.plans().map(|planned| &planned.allocation).collect();
        plans.sort_by_key(|plan| Rc::as_ptr(plan));
        plans.dedup_by_key(|plan| Rc::as_ptr(plan));
        plans.into_iter().map(|plan| holding(plan, Stage::Planned)).collect()
    }
}
