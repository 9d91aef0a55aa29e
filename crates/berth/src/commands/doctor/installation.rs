//! Checks Berth's Deployment, its pods and its scheduler names.

use std::collections::BTreeSet;

use berth_model::{Key, Pod, some_of};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    context::Context,
    findings::{Check, Findings},
    schedulers::RECENT,
};
use crate::{
    cluster::{Deployed, Live},
    config::Config,
    json::{items, text},
    views::explanation::Explainer,
};

const DEPLOYMENT: &str = "deployment";

/// Finds the Deployment that serves one of `names`, or the first if `names` is empty. Also returns the
/// configuration for the checks.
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
        return (Some(deployed), if given.origin().is_some() { given } else { config.unwrap_or(given) });
    }
    (None, given)
}

pub(super) fn deployment(context: &mut Context, findings: &mut Findings) {
    let mut check = findings.of(DEPLOYMENT);
    let Some(Deployed { key, object, .. }) = &context.deployed else {
        return check.otherwise("Berth is not installed, unless it runs outside the cluster");
    };
    let (key, conditions) = (key.clone(), items(&object["status"]["conditions"]).to_vec());
    let wanted = object["spec"]["replicas"].as_u64().unwrap_or(1);
    let pods = context.loaded.planner.cluster().pods();
    let pods = pods.filter(|pod| context.is_ours(pod) && pod.is_active());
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
            bound_pod(context, &pod.key, &mut check);
        } else if context.loaded.planner.cluster().serves(pod) {
            let finding = format!("Our own pod {} is Pending, since it waits for Berth to place it", pod.key);
            check.fail(finding, "Remove schedulerName from the Deployment");
        } else {
            let answer = Explainer::new(&mut context.loaded).report(pod).answer.join(" ");
            let cure = format!(
                "Change the Deployment or a node; berth explain -n {} {} has more",
                key.namespace, pod.key.name
            );
            check.fail(format!("Our own pod {} is Pending. {answer}", pod.key), cure);
        }
    }
    check.otherwise(format!("Deployment {key} has {} of {wanted} pods ready", pods.len()));
}

fn bound_pod(context: &Context, key: &Key, check: &mut Check) {
    let Key { namespace, name } = key;
    let status = match context.live.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")) {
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

/// Looks for another scheduler that serves one of our names. Without a Lease, it can be seen only as the writer of
/// `Scheduled` events.
pub(super) fn same_name_schedulers(
    context @ Context { loaded, live, .. }: &Context,
    findings: &mut Findings,
) {
    let Some(started) = context.started() else { return };
    let (mut check, since) = (findings.of("rivals"), started.max(loaded.now - RECENT));
    for name in &loaded.scheduler_names {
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

/// The `managedFields` entries for the fields that Berth wrote last.
pub(super) fn berths_fields(object: &Value) -> impl Iterator<Item = &Value> {
    let writers = items(&object["metadata"]["managedFields"]).iter();
    writers.filter(|writer| writer["manager"] == "berth").map(|writer| &writer["fieldsV1"])
}
