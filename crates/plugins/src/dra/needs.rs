//! What one pod needs of its claims, or why it cannot use them on any node.

use std::rc::Rc;

use berth_engine::{ClusterEvents, CycleContext, NodeSet, Reason};
use berth_model::{Node, Pod, ResourceClaim, Text};
use jiff::Timestamp;

use super::{
    allocator::{Demand, Unallocated},
    claims::{Entry, Planned, key_of},
    extended::{self, ExtendedClaim, Served},
    objects::{Allocation, Claim},
    plugin::{DynamicResources, WITHDRAWING},
};
use crate::words::some_of;

/// The API server's limit on `reservedFor`.
pub(super) const MOST_CONSUMERS: usize = 256;

#[derive(Default)]
pub(super) struct Needs<'a> {
    /// The claims whose devices have been chosen, which limit the pod to the nodes that reach those.
    pub(super) settled: Vec<Settled<'a>>,
    unallocated: Vec<Unallocated>,
    /// See `Allocator::kept`.
    pub(super) kept: Vec<Rc<Allocation>>,
    served: Vec<Served<'a>>,
    /// The pod's claim for extended resources, if that is allocated already.
    pub(super) extended: Option<(&'a Text, &'a Claim)>,
}

pub(super) struct Settled<'a> {
    pub(super) name: &'a Text,
    pub(super) allocation: &'a Allocation,
    /// Set if another pod's booking has chosen the allocation, and it is not written yet.
    pub(super) plan: Option<&'a Planned>,
}

impl DynamicResources {
    pub(super) fn needs<'a>(&'a self, cycle: &CycleContext<'a>) -> Result<Needs<'a>, Reason> {
        let pod = cycle.pod;
        if pod.annotations.has(WITHDRAWING) && pod.node.is_none() {
            return Err(Reason::new("pod is giving back the devices of an earlier attempt").wait());
        }
        let mut needs = Needs { served: extended::served(pod, &self.catalog), ..Needs::default() };
        for (name, entry, claim) in self.usable_claims(pod)? {
            if extended::recorded(pod) == Some(name) {
                needs.extended = Some((name, claim));
            }
            if let Some(allocation) = &claim.allocation {
                // A pod that has reserved the claim goes on to `pre_bind`, which reports the trouble and backs off.
                if let Some(trouble) = self.trouble(cycle, entry).filter(|_| !claim.is_reserved_for(pod)) {
                    return Err(
                        Reason::new(format!("resourceclaim {name:?} must be allocated anew")).detail(trouble)
                    );
                }
                needs.kept.extend(entry.is_leaving().then(|| allocation.clone()));
                needs.settled.push(Settled { name, allocation, plan: None });
            } else if let Some(plan) = entry.plan() {
                needs.settled.push(Settled { name, allocation: &plan.allocation, plan: Some(plan) });
            } else {
                let unreadable =
                    |cause| Reason::new(format!("resourceclaim {name:?} cannot be read")).detail(cause);
                needs.unallocated.push((name.clone(), claim.spec.clone().map_err(unreadable)?));
            }
        }
        self.check(&needs.unallocated)?;
        Ok(needs)
    }

    /// Refuses claims that no node could serve, whatever its devices.
    pub(super) fn check(&self, claims: &[Unallocated]) -> Result<(), Reason> {
        if !claims.is_empty() && !self.forbidden.is_empty() {
            return Err(Reason::new(format!("Berth may not list {}", some_of(&self.forbidden)))
                .detail("It needs them to allocate a claim. Apply the role from this version's manifests or chart")
                .wait());
        }
        Demand::check(claims, &self.catalog)
    }

    /// Each of the pod's claims, once. The one for its extended resources is among them only if it is allocated.
    pub(super) fn usable_claims<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> Result<Vec<(&'a Text, &'a Entry, &'a Claim)>, Reason> {
        let mut usable = Vec::<(&Text, _, _)>::new();
        for reference in &pod.spec.resource_claims {
            let name = match reference {
                ResourceClaim::Named(name)
                | ResourceClaim::Generated(name)
                | ResourceClaim::Extended(name) => name,
                ResourceClaim::Awaited(entry) => {
                    return Err(Reason::new(format!(
                        "the ResourceClaim for {entry:?} has not been created from its template"
                    ))
                    .detail("The claim controller creates it once the ResourceClaimTemplate exists and quotas allow")
                    .brief());
                }
            };
            let key = key_of(pod, name);
            let found = self.claims.get(&key).and_then(|entry| Some((entry, entry.claim.as_ref()?)));
            let is_unallocated = found.is_none_or(|(_, claim)| claim.allocation.is_none());
            if (is_unallocated && matches!(reference, ResourceClaim::Extended(_)))
                || usable.iter().any(|(other, ..)| *other == name)
            {
                continue;
            }
            let missing = || Reason::new(format!("resourceclaim {name:?} not found"));
            // The watch of claims may be behind that of pods.
            let is_made = matches!(reference, ResourceClaim::Generated(_));
            let (entry, claim) = found.ok_or_else(|| if is_made { missing().brief() } else { missing() })?;
            if claim.is_deleted {
                return Err(Reason::new(format!("resourceclaim {name:?} is being deleted")));
            }
            if !matches!(reference, ResourceClaim::Named(_)) && !claim.is_controlled_by(pod) {
                let summary =
                    format!("ResourceClaim {key} was not created for pod {} (pod is not owner)", pod.key);
                return Err(Reason::new(summary));
            }
            if claim.consumers.len() >= MOST_CONSUMERS && !claim.is_reserved_for(pod) {
                return Err(Reason::new("resourceclaim in use").detail(format!(
                    "Claim {name} is reserved for {MOST_CONSUMERS} pods, which is the limit"
                )));
            }
            usable.push((name, entry, claim));
        }
        Ok(usable)
    }

    /// Why no pod may be bound with a claim's allocation.
    pub(super) fn trouble(&self, cycle: &CycleContext, entry: &Entry) -> Option<String> {
        let claim = entry.claim.as_ref()?;
        if let Some(condition) = &claim.failure_condition {
            return Some(format!("one of its devices failed to bind, and reports {condition}"));
        }
        if let Some(condition) = &claim.unmet_condition
            && self.deadline(cycle, claim).is_some_and(|deadline| deadline <= cycle.now)
        {
            let seconds = self.settings[cycle.profile].binding_timeout.as_secs();
            return Some(format!("one of its devices was not {condition} within {seconds} s"));
        }
        // Once a pod runs with the claim, holding others back cures nothing.
        let device =
            self.inventory.collision(claim.allocation.as_ref().filter(|_| !entry.has_bound_user())?)?;
        Some(format!("another claim was given the device {device}, or a part of it, too"))
    }

    /// When the claim's binding conditions must be met.
    pub(super) fn deadline(&self, cycle: &CycleContext, claim: &Claim) -> Option<Timestamp> {
        let since = claim.allocation.as_ref()?.allocation_timestamp?;
        since.checked_add(self.settings[cycle.profile].binding_timeout).ok()
    }
}

impl Needs<'_> {
    /// The claim that would give the pod those of its extended resources that the node lacks.
    pub(super) fn extended_on(&self, pod: &Pod, node: &Node) -> Option<ExtendedClaim> {
        ExtendedClaim::on(pod, node, &self.served)
    }

    /// Splits `nodes` by the claims that must be allocated there, which differ only in extended resources. The error
    /// names an allocated claim for extended resources that does not suit the nodes.
    pub(super) fn by_node(
        &self,
        cycle: &CycleContext,
        nodes: &NodeSet,
    ) -> Vec<(NodeSet, Result<Vec<Unallocated>, &Text>)> {
        let mut groups = vec![nodes.clone()];
        for served in &self.served {
            let lacking =
                nodes.select(|id| cycle.cluster.node(id).is_some_and(|it| extended::is_lacking(it, served)));
            let others: Vec<_> = groups.iter().map(|group| group.and(&lacking)).collect();
            groups.iter_mut().for_each(|group| group.remove_all(&lacking));
            groups.extend(others);
            groups.retain(|group| !group.is_empty());
        }
        let claims = |group: NodeSet| {
            let wanted = self.extended_on(cycle.pod, cycle.cluster.node(group.iter().next()?)?);
            let own = self.unallocated.iter().cloned();
            let claims = match (self.extended, wanted) {
                (None, wanted) => Ok(own.chain(wanted.map(|it| (it.name, it.spec))).collect()),
                (Some((_, claim)), Some(wanted)) if claim.spec.as_ref() == Ok(&wanted.spec) => {
                    Ok(own.collect())
                }
                (Some((name, _)), _) => Err(name),
            };
            Some((group, claims))
        };
        groups.into_iter().filter_map(claims).collect()
    }
}

/// Makes a change of any claim, class or slice retry the pod.
pub(super) fn retried(reason: Reason) -> Reason {
    reason.retry_on(ClusterEvents::OBJECT)
}
