//! The writes that allocate a booked pod's claims, and those that give them back if it is not bound after all.
//!
//! Every write names the version that it was worked out from, and each step waits until the watch shows the last.
//! Two rules keep that safe when a write lands late, or its sender has died:
//!
//! - A pod is bound only once the watch shows its claims allocated. The watch has then shown every allocation that was
//!   written before, so of two claims with one device the later one always sees the other, and gives way.
//! - Claims are given back only while the pod is seen unbound with the annotation [`WITHDRAWING`]. No Binding is sent
//!   for such a version of a pod, and one for an older version can no longer land. The annotation goes only once the
//!   claims are seen to be given back, so no such write is still on its way when the pod is tried again.
#![expect(clippy::result_large_err, reason = "a step is returned at once, and never stored")]

use std::hash::BuildHasher;

use berth_engine::{Assignment, BindStep, CycleContext, NodeId, Patch, PreBind, Verb};
use berth_model::{Key, Kind, Pod, Text};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::{
    claims::{Entry, MEMO, Planned, key_of, named_by},
    extended::{self, ExtendedClaim},
    objects::{Allocation, CLAIM, Claim, Consumer, FINALIZER},
    plugin::{DynamicResources, WITHDRAWING},
};

/// How long a booking waits for something that a controller or the API server does at once.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// The error is the step to take first.
type Steps = Result<(), BindStep>;

impl PreBind for DynamicResources {
    fn assign(&self, cycle: &CycleContext, node: NodeId, assignment: &mut Assignment) {
        let Some(needs) = self.device_needs(cycle) else { return };
        let memo = |name: &Text, value: &str| (format!("{MEMO}{name}"), Text::from(value));
        let settled = needs.settled.iter().map(|it| memo(it.name, it.plan.map_or("", |plan| &plan.memo)));
        let mut memos: Vec<_> = settled.collect();
        let chosen = self.choose(cycle, &needs, node).unwrap_or_default();
        if !chosen.is_empty() || needs.settled.iter().any(|it| it.plan.is_some()) {
            assignment.booked_at = Some(cycle.now);
        }
        for (name, json) in chosen {
            let Ok(allocation) = berth_model::tree::read(&json) else { continue };
            memos.push(memo(&name, &format!("{} {json}", self.basis(cycle.pod, &name, &allocation))));
            assignment.claims.insert(name, allocation.results().iter().map(ToString::to_string).collect());
        }
        assignment.memos = assignment.memos.merged(&memos.into_iter().collect());
    }

    fn pre_bind(&self, booked: &CycleContext, node: NodeId) -> BindStep {
        self.prepare_claims(booked, node).err().unwrap_or(BindStep::Ready)
    }

    fn unreserve(&self, cycle: &CycleContext) -> Option<Patch> {
        let pod = cycle.pod;
        let write = named_by(pod).find_map(|name| self.give_back(cycle, key_of(pod, name)));
        let annotate =
            |value: Value| patch_pod(pod, "", json!({"metadata": {"annotations": {WITHDRAWING: value}}}));
        match (write, pod.annotations.has(WITHDRAWING)) {
            (Some(_), false) => Some(annotate("true".into())),
            (None, true) => Some(annotate(Value::Null)),
            (write, _) => write,
        }
    }
}

impl DynamicResources {
    /// Changes with anything that a choice of devices was made from, other than what claims hold.
    fn basis(&self, pod: &Pod, name: &Text, allocation: &Allocation) -> String {
        // The claim for extended resources does not exist yet when its devices are chosen.
        let is_named = named_by(pod).any(|other| other == name) && extended::recorded(pod) != Some(name);
        let uid = self.claims.claim(&key_of(pod, name)).filter(|_| is_named).map(|claim| &claim.uid);
        let pools = allocation.results().iter().map(|result| {
            let pool = self.inventory.pool(&result.pool()).filter(|pool| pool.fault.is_none())?;
            Some(pool.layout.members.first()?.id)
        });
        format!("{:x}", FxBuildHasher.hash_one((uid, self.catalog.revision, pools.collect::<Vec<_>>())))
    }

    fn prepare_claims(&self, booked: &CycleContext, node: NodeId) -> Steps {
        // The booking has the pod as it was then.
        let pod = booked.cluster.pod(&booked.pod.key).map_or(booked.pod, |pod| pod);
        if pod.annotations.has(WITHDRAWING) {
            return Err(BindStep::Abort("the pod is giving back the devices of an earlier attempt".into()));
        }
        let mut claims = self.usable_claims(pod).map_err(|reason| BindStep::Abort(reason.summary))?;
        if !claims.iter().any(|(name, ..)| extended::recorded(pod) == Some(name)) {
            let served = extended::served(pod, &self.catalog);
            let node = (!served.is_empty()).then(|| booked.cluster.node(node)).flatten();
            let wanted = node.and_then(|node| ExtendedClaim::on(pod, node, &served));
            claims.extend(self.prepare_extended(booked, pod, wanted)?);
        }
        // Nothing is written until all the claims can be.
        for &(name, entry, claim) in &claims {
            match self.trouble(booked, entry) {
                Some(trouble) => {
                    return Err(BindStep::Abort(format!("resourceclaim {name} cannot be used: {trouble}")));
                }
                None if claim.allocation.is_none() => self.check_plan(booked, pod, name, entry)?,
                None => {}
            }
        }
        for &(name, entry, claim) in &claims {
            reserve(pod, name, claim, entry.plan_of(pod), booked.now)?;
        }
        claims.into_iter().try_for_each(|(name, _, claim)| match &claim.unmet_condition {
            Some(condition) => Err(BindStep::Wait {
                why: format!("a device of resourceclaim {name} to be {condition}"),
                until: self.deadline(booked, claim),
            }),
            None => Ok(()),
        })
    }

    /// Passes if the devices that the booking has chosen for an unallocated claim are free on the server.
    fn check_plan(&self, booked: &CycleContext, pod: &Pod, name: &Text, entry: &Entry) -> Steps {
        let holds = |plan: &&Planned| {
            plan.parts().0 == self.basis(pod, name, &plan.allocation)
                && self.inventory.overbooked(&plan.allocation, |pool| &pool.usage).is_none()
        };
        let Some(plan) = entry.plan_of(pod).filter(holds) else {
            return Err(BindStep::Reassign(format!(
                "the devices chosen for resourceclaim {name} are no longer to be had"
            )));
        };
        let Some(device) = self.inventory.overbooked(&plan.allocation, |pool| &pool.usage_with_leaving)
        else {
            return Ok(());
        };
        let step = wait_briefly(booked, format!("the claim controller to free the device {device}"));
        if let BindStep::Abort(_) = step {
            self.stuck.borrow_mut().insert(device.pool());
        }
        Err(step)
    }

    /// Makes the pod's status name the claim that is `wanted` for its extended resources, and then creates that claim.
    /// In this order no claim exists that the status does not name.
    fn prepare_extended<'a>(
        &'a self,
        booked: &CycleContext,
        pod: &'a Pod,
        wanted: Option<ExtendedClaim>,
    ) -> Result<Option<(&'a Text, &'a Entry, &'a Claim)>, BindStep> {
        let recorded = extended::recorded(pod);
        let found = recorded.and_then(|name| {
            let entry = self.claims.get(&key_of(pod, name))?;
            Some((name, entry, entry.claim.as_ref()?))
        });
        if recorded != wanted.as_ref().map(|it| &it.name) {
            if let Some((name, _, claim)) =
                found.filter(|(.., it)| it.is_controlled_by(pod) && !it.is_deleted)
            {
                let (key, seen) = (key_of(pod, name), claim.version.clone());
                let body = json!({"preconditions": {"resourceVersion": seen}});
                return Err(write_claim(Verb::Delete, key, seen, body));
            }
            // A server with the feature gate off accepts the write and drops the field.
            let why =
                "the API server to keep status.extendedResourceClaimStatus, which needs DRAExtendedResource";
            let status = json!({"status": {"extendedResourceClaimStatus": wanted.map(|it| it.status())}});
            return Err(match wait_briefly(booked, why.into()) {
                BindStep::Wait { .. } => BindStep::Write(patch_pod(pod, "/status", status)),
                abort => abort,
            });
        }
        let Some(wanted) = wanted else { return Ok(None) };
        match found {
            None => {
                let (key, body) = (key_of(pod, &wanted.name), wanted.manifest(pod, FINALIZER));
                Err(write_claim(Verb::Create, key, Text::default(), body))
            }
            Some((name, _, claim))
                if !claim.is_controlled_by(pod) || claim.spec.as_ref() != Ok(&wanted.spec) =>
            {
                Err(BindStep::Abort(format!(
                    "resourceclaim {name} exists, and was not made for this pod; delete it"
                )))
            }
            Some((name, _, claim)) if claim.is_deleted => {
                Err(wait_briefly(booked, format!("the deletion of resourceclaim {name}")))
            }
            found => Ok(found),
        }
    }

    /// The write that frees a claim of a pod that has no booking. Like the claim controller, it clears an allocation
    /// only with its last reservation, and only if a scheduler has made it.
    fn give_back(&self, cycle: &CycleContext, key: Key) -> Option<Patch> {
        let entry = self.claims.get(&key)?;
        let claim = entry.claim.as_ref()?;
        let allocation = claim.allocation.as_ref()?;
        let others: Vec<_> = claim.consumers.iter().filter(|consumer| !consumer.is(cycle.pod)).collect();
        let may_clear = others.is_empty() && claim.has_finalizer() && !entry.has_bound_user();
        // kube-scheduler leaves an allocation that nobody reserves when its Binding fails.
        let is_in_the_way = || {
            entry.users.is_empty()
                && (allocation.node_selector.is_some() || self.trouble(cycle, entry).is_some())
        };
        let status = match claim.is_reserved_for(cycle.pod) {
            true if !may_clear => json!({"reservedFor": others}),
            false if !(may_clear && is_in_the_way()) => return None,
            _ => json!({"allocation": null, "reservedFor": null, "devices": null}),
        };
        Some(patch(CLAIM, key, &claim.version, "/status", json!({"status": status})))
    }
}

/// Adds the finalizer, and then writes the plan and the reservation together. The kubelet needs the reservation.
fn reserve(pod: &Pod, name: &Text, claim: &Claim, plan: Option<&Planned>, now: Timestamp) -> Steps {
    if claim.allocation.is_some() && claim.is_reserved_for(pod) {
        return Ok(());
    }
    let write = |subresource, body| {
        Err(BindStep::Write(patch(CLAIM, key_of(pod, name), &claim.version, subresource, body)))
    };
    let own = Consumer::of(pod);
    let mut status = json!({"reservedFor": claim.consumers.iter().chain([&own]).collect::<Vec<_>>()});
    if let Some(plan) = plan.filter(|_| claim.allocation.is_none()) {
        if !claim.has_finalizer() {
            let finalizers: Vec<_> = claim.finalizers.iter().map(Text::as_str).chain([FINALIZER]).collect();
            return write("", json!({"metadata": {"finalizers": finalizers}}));
        }
        status["allocation"] = serde_json::from_str(plan.parts().1).unwrap_or_default();
        if plan.allocation.has_binding_conditions() {
            status["allocation"]["allocationTimestamp"] = format!("{now:.0}").into();
        }
    }
    write("/status", json!({"status": status}))
}

/// Waits, unless the booking has run out of [`PATIENCE`].
fn wait_briefly(booked: &CycleContext, why: String) -> BindStep {
    match Assignment::time_of(booked.pod).and_then(|since| since.checked_add(PATIENCE).ok()) {
        Some(until) if until <= booked.now => {
            BindStep::Abort(format!("waited {} s for {why}", PATIENCE.as_secs()))
        }
        until => BindStep::Wait { why, until },
    }
}

fn write_claim(verb: Verb, key: Key, seen: Text, body: Value) -> BindStep {
    BindStep::Write(Patch { verb, kind: CLAIM, key, subresource: "", seen, body })
}

fn patch_pod(pod: &Pod, subresource: &'static str, body: Value) -> Patch {
    patch(Kind::POD, pod.key.clone(), &pod.version, subresource, body)
}

/// A merge patch that the server applies only to this version of the object.
fn patch(kind: Kind, key: Key, version: &Text, subresource: &'static str, body: Value) -> Patch {
    Patch { subresource, ..Patch::at_version(kind, key, version, body) }
}
