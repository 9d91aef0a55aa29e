//! Adds up a pod's resource limits, which only ResourceQuotas read.

use crate::{CPU, MEMORY, Resources, Role, is_extended};

/// The limits of a pod's containers, added in spec order.
#[derive(Default)]
pub(super) struct Limits {
    running: Resources,
    peak: Resources,
}

impl Limits {
    pub(super) fn add(&mut self, role: Role, limits: &Resources) {
        if role == Role::Init {
            let mut with_this = limits.clone();
            with_this.add(&self.running);
            self.peak.raise_to(&with_this);
        } else {
            self.running.add(limits);
        }
    }

    /// The pod's total. Overhead is added only to a resource that has a limit.
    pub(super) fn total(mut self, pod_level: &Resources, overhead: &Resources) -> Resources {
        self.peak.raise_to(&self.running);
        let (mut total, mut overhead) = (pod_level.clone(), overhead.clone());
        total.fill_from(&self.peak);
        total.retain(|name| !is_extended(name));
        overhead.retain(|name| total.amount(name) > 0);
        total.add(&overhead);
        total
    }
}

/// Whether none of these requests and limits has CPU or memory, which makes a pod's QoS class `BestEffort`.
pub(super) fn is_best_effort<'a>(mut lists: impl Iterator<Item = &'a Resources>) -> bool {
    lists.all(|list| list.amount(CPU) == 0 && list.amount(MEMORY) == 0)
}
