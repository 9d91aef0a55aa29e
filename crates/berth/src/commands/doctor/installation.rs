//! Our Deployment, its pods, its Lease and its names.

use std::collections::BTreeSet;

use berth_model::{Key, Pod, some_of};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Findings, Patient, findings::Check, pods::RECENT};
use crate::{
    cluster::{Deployed, Live},
    commands::explain::Explainer,
    config::Config,
    json::{items, text},
    output::age,
};

const DEPLOYMENT: &str = "deployment";

/// The installation that serves one of `names`, or the first if there are none; and the configuration to go by.
pub(super) fn find(
    live: &Live,
    given: Config,
    names: &[String],
    findings: &mut Findings,
) -> (Option<Deployed>, Config) {
    let mut check = findings.of(DEPLOYMENT);
    let deployments = live.deployments().unwrap_or_else(|cause| {
        check.skip(cause);
        Vec::new()
    });
    for deployed in deployments {
        let config = deployed.config(live);
        let serves = |config: &Config| config.scheduler_names().iter().any(|name| names.contains(name));
        if !names.is_empty() && !config.as_ref().is_ok_and(serves) {
            continue;
        }
        let config = config.inspect_err(|cause| {
            let finding = format!("The configuration of Deployment {} cannot be used: {cause}", deployed.key);
            check.warn(finding, "Correct its ConfigMap, or pass the file as --config");
        });
        return (Some(deployed), config.ok().filter(|_| given.origin().is_none()).unwrap_or(given));
    }
    (None, given)
}

pub(super) fn deployment(patient: &mut Patient, findings: &mut Findings) {
    let mut check = findings.of(DEPLOYMENT);
    let Some(Deployed { key, object, .. }) = &patient.deployed else {
        return check.otherwise("Berth is not installed, unless it runs outside the cluster");
    };
    let (key, conditions) = (key.clone(), items(&object["status"]["conditions"]).to_vec());
    let wanted = object["spec"]["replicas"].as_u64().unwrap_or(1);
    let pods = patient.survey.planner.cluster().pods();
    let pods = pods.filter(|pod| patient.is_ours(pod) && !pod.is_finished() && pod.deletion.is_none());
    let mut pods: Vec<_> = pods.map(|pod| Pod::clone(pod)).collect();
    pods.sort_by(|a, b| a.key.cmp(&b.key));

    if let Some(failure) =
        conditions.iter().find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")
    {
        let finding = format!("Deployment {key} cannot create its pod: {}", text(&failure["message"]));
        check.fail(finding, "Lift that quota or policy, or supply what is missing");
    } else if wanted == 0 {
        check.fail(format!("Deployment {key} is scaled to 0"), "Scale it up");
    } else if pods.is_empty() {
        let cure = format!("See kubectl describe deployment -n {} {}", key.namespace, key.name);
        check.fail(format!("Deployment {key} has no pod"), cure);
    }
    for pod in &pods {
        if pod.node.is_some() {
            bound_pod(patient, &pod.key, &mut check);
        } else if patient.survey.planner.cluster().serves(pod) {
            let finding = format!("Our own pod {} is Pending, since it waits for Berth to place it", pod.key);
            check.fail(finding, "Remove schedulerName from the Deployment");
        } else {
            let answer = Explainer::new(&mut patient.survey).report(pod).answer.join(" ");
            let cure = format!(
                "Change the Deployment or a node; berth explain -n {} {} has more",
                key.namespace, pod.key.name
            );
            check.fail(format!("Our own pod {} is Pending. {answer}", pod.key), cure);
        }
    }
    check.otherwise(format!("Deployment {key} has {} of {wanted} pods ready", pods.len()));
}

fn bound_pod(patient: &Patient, key: &Key, check: &mut Check) {
    let Key { namespace, name } = key;
    let status = match patient.live.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")) {
        Ok(mut pod) => pod["status"].take(),
        Err(cause) => return check.skip(cause),
    };
    if items(&status["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True") {
        return;
    }
    let waiting = items(&status["containerStatuses"]).iter().find_map(|it| it["state"].get("waiting"));
    let (reason, message) = waiting.map_or(("", ""), |it| (text(&it["reason"]), text(&it["message"])));
    let cure = match reason {
        _ if reason.contains("Image") => {
            "Build and push the image, and set its name in the manifests or chart".into()
        }
        "CrashLoopBackOff" => format!("See kubectl logs --previous -n {namespace} {name}"),
        "" if status["phase"] == "Running" => {
            format!("kubectl logs -n {namespace} {name} says what it waits for")
        }
        _ => format!("See kubectl describe pod -n {namespace} {name}"),
    };
    let cause = [text(&status["phase"]), reason, message].into_iter().filter(|part| !part.is_empty());
    check.fail(format!("Our own pod {key} is not ready: {}", cause.collect::<Vec<_>>().join(", ")), cure);
}

/// The Lease that the installation elects its leader by.
pub(super) fn own_lease(deployed: &Deployed, config: &Config) -> Option<Key> {
    let spellings =
        [("--leader-elect=false", false), ("--leader-elect=true", true), ("--leader-elect", true)];
    let flag = spellings.into_iter().find_map(|(flag, is_on)| deployed.has_flag(flag).then_some(is_on));
    let election = config.election(flag).ok()?.filter(|_| !deployed.has_flag("--shadow"))?;
    Some(Key::new(election.namespace.as_deref().unwrap_or(&deployed.key.namespace), election.name))
}

/// Looks in every namespace: an old scheduler keeps the Lease of its name in its own.
pub(super) fn leases(patient: &Patient, findings: &mut Findings) {
    let (mut check, own, now) = (findings.of("lease"), patient.lease.clone(), Timestamp::now());
    let mut names = patient.survey.scheduler_names.clone();
    names.extend(
        own.iter()
            .map(|own| own.name.to_string())
            .filter(|name| !patient.survey.scheduler_names.contains(name)),
    );
    let mut has_leader = false;
    for name in &names {
        let path = "/apis/coordination.k8s.io/v1/leases";
        let leases = match patient.live.select(path, "fieldSelector", &format!("metadata.name={name}")) {
            Ok(leases) => leases,
            Err(cause) => return check.skip(cause),
        };
        for lease in &leases {
            let Some((holder, renewed)) = holder(lease, now) else { continue };
            let key = Key::new(text(&lease["metadata"]["namespace"]), name);
            let finding = format!("Lease {key} is held by {holder}, renewed {} ago", age(renewed));
            has_leader |= Some(&key) == own.as_ref();
            if is_renewed_by_berth(lease) {
                check.pass(finding);
            } else {
                let cure =
                    "Stop that scheduler before Berth serves its name: two that share one can overbook";
                check.fail(format!("{finding}, and not by Berth"), cure);
            }
        }
    }
    if let Some(own) = own.filter(|_| !has_leader) {
        check.fail(
            format!("Nobody holds the Lease {own}, so nothing is scheduled"),
            "See the log of Berth's pods",
        );
    }
    check.otherwise(format!(
        "Nobody holds a Lease named {}, as is right without leader election",
        names.join(" or ")
    ));
}

/// With the time since its renewal. `None` for a Lease that is released or has run out.
fn holder(lease: &Value, now: Timestamp) -> Option<(&str, SignedDuration)> {
    /// For the difference between our clock and the holder's.
    const SKEW: i64 = 30;
    let spec = &lease["spec"];
    let since = now.duration_since(text(&spec["renewTime"]).parse().ok()?);
    let lasts = spec["leaseDurationSeconds"].as_i64().unwrap_or_default().saturating_add(SKEW);
    Some((text(&spec["holderIdentity"]), since))
        .filter(|(holder, _)| !holder.is_empty() && since.as_secs() < lasts)
}

/// A scheduler that answers to a name of ours and has no Lease shows only in who wrote the pods' events.
pub(super) fn namesakes(patient @ Patient { survey, live, .. }: &Patient, findings: &mut Findings) {
    let own = survey.planner.cluster().pods().filter(|pod| patient.is_ours(pod) && !pod.is_finished());
    let Some(started) = own.map(|pod| pod.created).max().filter(|_| patient.is_installed()) else { return };
    let (mut check, since) = (findings.of("rivals"), started.max(survey.now - RECENT));
    for name in &survey.scheduler_names {
        let fields = format!("reason=Scheduled,reportingComponent={name}");
        let events = match live.select("/api/v1/events", "fieldSelector", &fields) {
            Ok(events) => events,
            Err(cause) => return check.skip(cause),
        };
        let is_recent =
            |event: &&Value| text(&event["eventTime"]).parse().is_ok_and(|at: Timestamp| at > since);
        let theirs = events.iter().filter(is_recent).filter(|event| berths_fields(event).next().is_none());
        let rivals: BTreeSet<_> = theirs.map(|event| text(&event["reportingInstance"])).collect();
        if !rivals.is_empty() {
            let finding = format!(
                "Another scheduler has lately bound pods under our name {name}: {}",
                some_of(rivals, 3)
            );
            check.fail(finding, "Stop it: two that share a name can overbook");
        }
    }
}

fn is_renewed_by_berth(lease: &Value) -> bool {
    berths_fields(lease).any(|fields| fields["f:spec"].get("f:renewTime").is_some())
}

/// The server records which program last wrote each field.
fn berths_fields(object: &Value) -> impl Iterator<Item = &Value> {
    let writers = items(&object["metadata"]["managedFields"]).iter();
    writers.filter(|writer| writer["manager"] == "berth").map(|writer| &writer["fieldsV1"])
}
