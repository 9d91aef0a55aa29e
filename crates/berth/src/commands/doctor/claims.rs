//! Checks for volume claims that cannot bind.

use berth_model::{Key, Kind, Object, Pod, Volume};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    context::Context,
    findings::{Findings, Status},
};
use crate::{json::text, output::counted};

/// How long a provisioner may take before an unbound claim fails the check.
const PROVISIONING: SignedDuration = SignedDuration::from_mins(2);
const MOST_CLAIMS: usize = 10;

/// Tries each unbound claim in the engine, on a pod that asks for nothing else and tolerates everything.
pub(super) fn check(Context { loaded, storage, .. }: &mut Context, findings: &mut Findings) {
    let mut check = findings.of("claims");
    let bare =
        json!({"metadata": {"name": "berth-doctor"}, "spec": {"tolerations": [{"operator": "Exists"}]}});
    let Object::Pod(bare) = Object::from_json(Kind::POD, &bare.to_string()) else { return };
    let unbound = storage.iter().filter(|object| object.kind == Kind::CLAIM).filter_map(|object| {
        Some((
            &object.key,
            object.decode::<Value>().ok().filter(|claim| claim["status"]["phase"] != "Bound")?,
        ))
    });
    let unbound: Vec<_> = unbound.collect();
    if !unbound.is_empty() && loaded.planner.explain(Pod::clone(&bare), loaded.now).refusal.is_some() {
        return check.warn("Not checked: no node would take any pod", "Add a node, or make room on one");
    }
    let mut stuck = unbound.iter().filter_map(|(key, claim)| {
        let pod = Pod {
            key: Key::new(key.namespace.clone(), bare.key.name.clone()),
            volumes: [Volume::Claim(key.name.clone())].into(),
            ..Pod::clone(&bare)
        };
        let refusal = loaded.planner.explain(pod, loaded.now).refusal?;
        let reason = refusal.reasons().last()?;
        Some((key, claim, reason.detail.clone().unwrap_or_else(|| reason.summary.clone())))
    });
    for (key, claim, diagnosis) in stuck.by_ref().take(MOST_CLAIMS) {
        let created = text(&claim["metadata"]["creationTimestamp"]).parse().unwrap_or_default();
        let class = text(&claim["spec"]["storageClassName"]);
        let has_class = storage.iter().any(|object| object.kind != Kind::CLAIM && object.key.name == class);
        let may_be_early = has_class && Timestamp::now().duration_since(created) < PROVISIONING;
        let (cause, cure) = diagnosis.rsplit_once(": ").unwrap_or((&diagnosis, "see kubectl describe pvc"));
        check.add(Status::failed_if(!may_be_early), format!("In namespace {}: {cause}", key.namespace), cure);
    }
    if let more @ 1.. = stuck.count() {
        check.fail(
            format!("{} cannot bind", counted(more, "more claim")),
            "Cure those above, and run doctor again",
        );
    }
    check.otherwise("Every volume claim is bound, or can be");
}
