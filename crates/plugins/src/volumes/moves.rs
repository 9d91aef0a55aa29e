//! From a choice of node to bound claims. The writes are kube-scheduler's, and the controllers do the rest.

use berth_engine::{Assignment, BindStep, CycleContext, NodeId, Patch};
use berth_model::{Key, Kind, Labels, Text};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    binding::Plan,
    objects::{SELECTED_NODE, VOLUME},
    storage::{CHOICE_MEMO, NamedVolume, Storage, Wanted},
};

const BOOKED_MEMO: &str = "volumes booked at";

fn plan<'a>(storage: &'a Storage, cycle: &CycleContext<'a>, node: NodeId) -> Plan<'a> {
    Plan::new(storage, cycle, &[node].into_iter().collect())
}

pub(super) fn assign(storage: &Storage, cycle: &CycleContext, node: NodeId, assignment: &mut Assignment) {
    let claims = plan(storage, cycle, node).claims;
    let choices = claims.iter().map(|(wanted, volumes)| {
        (
            format!("{CHOICE_MEMO}{}", wanted.key.name),
            volumes[node].map(|(name, _)| name.to_string()).unwrap_or_default(),
        )
    });
    let booked = claims.first().map(|_| (BOOKED_MEMO.to_owned(), cycle.now.to_string()));
    assignment.memos = assignment.memos.merged(&choices.chain(booked).collect::<Labels>());
}

/// Every claim is set going before any is waited for.
pub(super) fn pre_bind(
    storage: &Storage,
    booked: &CycleContext,
    node: NodeId,
    patience: SignedDuration,
) -> BindStep {
    let (plan, node_name) = (plan(storage, booked, node), booked.cluster.node_name(node));
    if let Some((claim, ..)) = plan.obstacles.first() {
        return BindStep::Abort(format!(
            "the volume chosen for claim {} is no longer to be had",
            plan.claims[*claim].0.key.name
        ));
    }
    let mut awaited = None;
    for (wanted, volumes) in &plan.claims {
        let (name, claim) = (&wanted.key.name, wanted.claim);
        let provisioner = wanted.class.and_then(|class| class.provisioner.as_deref()).unwrap_or_default();
        let why = match volumes[node] {
            Some(named @ (_, volume)) if volume.claim.is_none() => {
                return BindStep::Write(reserve(wanted, named));
            }
            Some((volume, _)) => format!("claim {name} to be bound to the volume {volume}"),
            None if claim.selected_node.is_some() => format!("{provisioner} to provision claim {name}"),
            None => {
                let mut given_up = claim.given_up.iter().filter(|(other, _)| other == node_name);
                let is_news = given_up.any(|(_, since)| since.set(booked.now).is_ok());
                return if is_news {
                    BindStep::Abort(format!("{provisioner} could not provision claim {name} there"))
                } else {
                    BindStep::Write(select(wanted, node_name))
                };
            }
        };
        awaited.get_or_insert(why);
    }
    let Some(why) = awaited else { return BindStep::Ready };
    let since = booked.pod.annotations.get(BOOKED_MEMO).and_then(|since| since.parse::<Timestamp>().ok());
    match since.and_then(|since| since.checked_add(patience).ok()) {
        Some(until) if until <= booked.now => {
            BindStep::Abort(format!("waited {} s for {why}", patience.as_secs()))
        }
        until => BindStep::Wait { why, until },
    }
}

/// The version keeps two schedulers from giving one volume to two claims.
fn reserve(Wanted { key, claim, .. }: &Wanted, (name, volume): NamedVolume) -> Patch {
    let claim_ref = json!({
        "apiVersion": "v1", "kind": Kind::CLAIM.name, "namespace": key.namespace, "name": key.name,
        "uid": claim.uid, "resourceVersion": claim.version,
    });
    let metadata = json!({"resourceVersion": volume.version, "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}});
    Patch {
        kind: VOLUME,
        key: Key::cluster_wide(name.clone()),
        subresource: "",
        seen: volume.version.clone(),
        body: json!({"metadata": metadata, "spec": {"claimRef": claim_ref}}),
    }
}

fn select(Wanted { key, claim, .. }: &Wanted, node: &Text) -> Patch {
    Patch {
        kind: Kind::CLAIM,
        key: key.clone(),
        subresource: "",
        seen: claim.version.clone(),
        body: json!({"metadata": {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: node}}}),
    }
}
