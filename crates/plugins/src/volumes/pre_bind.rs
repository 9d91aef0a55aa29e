//! Binds a booked pod's claims before the pod's Binding. It makes the same writes as kube-scheduler, and then waits
//! for the volume controller or the provisioner.

use berth_engine::{Assignment, BindStep, CycleContext, NodeId, Patch};
use berth_model::{Key, Kind, Labels, Text};
use jiff::SignedDuration;
use serde_json::json;

use super::{
    objects::{SELECTED_NODE, VOLUME},
    pod_volumes::PodVolumes,
    storage::{CHOICE_MEMO, NamedVolume, PodClaim, Storage},
};

fn pod_volumes<'a>(storage: &'a Storage, cycle: &CycleContext<'a>, node: NodeId) -> PodVolumes<'a> {
    PodVolumes::new(storage, cycle, &[node].into_iter().collect())
}

pub(super) fn assign(storage: &Storage, cycle: &CycleContext, node: NodeId, assignment: &mut Assignment) {
    let claims = pod_volumes(storage, cycle, node).claims;
    let choices = claims.iter().map(|(pvc, volume)| {
        (
            format!("{CHOICE_MEMO}{}", pvc.key.name),
            volume.map(|(name, _)| name.to_string()).unwrap_or_default(),
        )
    });
    assignment.booked_at = assignment.booked_at.or(claims.first().map(|_| cycle.now));
    assignment.memos = assignment.memos.merged(&choices.collect::<Labels>());
}

/// The next step in binding the pod's claims. It writes for every claim before it waits for any, so that they are
/// provisioned in parallel.
pub(super) fn pre_bind(
    storage: &Storage,
    booked: &CycleContext,
    node: NodeId,
    timeout: SignedDuration,
) -> BindStep {
    let (pod_volumes, node_name) = (pod_volumes(storage, booked, node), booked.cluster.node_name(node));
    if let Some((claim, ..)) = pod_volumes.conflicts.first() {
        return BindStep::Abort(format!(
            "the volume chosen for claim {} is no longer to be had",
            pod_volumes.claims[*claim].0.key.name
        ));
    }
    let mut awaited = None;
    for (pvc, volume) in &pod_volumes.claims {
        let (name, claim) = (&pvc.key.name, pvc.claim);
        let provisioner = pvc.class.and_then(|class| class.provisioner.as_deref()).unwrap_or_default();
        let why = match *volume {
            Some(named @ (_, volume)) if volume.claim.is_none() => {
                return BindStep::Write(set_claim_ref(pvc, named));
            }
            Some((volume, _)) => format!("claim {name} to be bound to the volume {volume}"),
            None if claim.selected_node.is_some() => format!("{provisioner} to provision claim {name}"),
            None => {
                let mut failed_nodes = claim.failed_nodes.iter().filter(|(other, _)| other == node_name);
                let is_new_failure = failed_nodes.any(|(_, since)| since.set(booked.now).is_ok());
                return if is_new_failure {
                    BindStep::Abort(format!("{provisioner} could not provision claim {name} there"))
                } else {
                    BindStep::Write(set_selected_node(pvc, node_name))
                };
            }
        };
        awaited.get_or_insert(why);
    }
    let Some(why) = awaited else { return BindStep::Ready };
    match Assignment::time_of(booked.pod).and_then(|since| since.checked_add(timeout).ok()) {
        Some(until) if until <= booked.now => {
            BindStep::Abort(format!("waited {} s for {why}", timeout.as_secs()))
        }
        until => BindStep::Wait { why, until },
    }
}

/// Sets a volume's `claimRef`. The `resourceVersion` keeps two schedulers from giving one volume to two claims.
fn set_claim_ref(PodClaim { key, claim, .. }: &PodClaim, (name, volume): NamedVolume) -> Patch {
    let claim_ref = json!({
        "apiVersion": "v1", "kind": Kind::CLAIM.name, "namespace": key.namespace, "name": key.name,
        "uid": claim.uid, "resourceVersion": claim.version,
    });
    let metadata = json!({"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}});
    let body = json!({"metadata": metadata, "spec": {"claimRef": claim_ref}});
    Patch::at_version(VOLUME, Key::cluster_wide(name.clone()), &volume.version, body)
}

/// Sets a claim's `selected-node` annotation, which tells its provisioner to create the volume.
fn set_selected_node(PodClaim { key, claim, .. }: &PodClaim, node: &Text) -> Patch {
    let body = json!({"metadata": {"annotations": {SELECTED_NODE: node}}});
    Patch::at_version(Kind::CLAIM, key.clone(), &claim.version, body)
}
