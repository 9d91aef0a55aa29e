//! Checks the objects that configure scheduling: HAMi's device configuration, and ResourceQuotas.

use std::collections::BTreeMap;

use berth_model::{Key, some_of};
use serde_json::Value;

use super::{context::Context, findings::Findings};
use crate::{failure::Result, json::text, output::counted};

const DEVICES: &str = "devices";
const QUOTAS: &str = "quotas";
/// How many quotas, and how many gangs, get a finding of their own.
const SHOWN: usize = 10;

pub(super) fn check(context: &mut Context, findings: &mut Findings) -> Result<()> {
    let mut warnings = context.loaded.planner.take_warnings();
    // A warning starts with its object's kind and key.
    for key in device_configuration(context, findings)? {
        warnings.retain(|warning| !warning.starts_with(&format!("ConfigMap {key}: ")));
    }
    let (of_quotas, others): (Vec<_>, Vec<_>) =
        warnings.into_iter().partition(|it| it.starts_with("ResourceQuota "));
    quotas(context, &of_quotas, findings);
    if !others.is_empty() {
        findings.of("objects").warn(some_of(others, 3), "Correct that object");
    }
    Ok(())
}

/// Says which device configuration is in use, and fails on one that is not. Returns the ConfigMaps that need no
/// other finding.
fn device_configuration(context: &Context, findings: &mut Findings) -> Result<Vec<Key>> {
    let Some(in_use) = context.loaded.planner.configurations().pop() else { return Ok(Vec::new()) };
    let (mut check, mut admission) = (findings.of(DEVICES), context.config.admission()?);
    let (mut found, is_everywhere) = hami_config_maps(context);
    let mut covered = Vec::new();
    if let Some(key) = admission.config_map().cloned() {
        let own = named(context, &format!("/api/v1/namespaces/{}/configmaps", key.namespace), &key.name);
        found.remove(&key);
        if let Err(cause) = admission.configure(own.unwrap_or_default().first()) {
            check.fail(
                format!("ConfigMap {key} is malformed: {cause}"),
                "Correct it. A Berth that has read an earlier version keeps that one only until it restarts",
            );
            covered.push(key);
        }
    }
    for (key, config_map) in found {
        if admission.overlooks(&config_map) {
            check.fail(
                format!("{in_use}. HAMi's ConfigMap {key} is not in use"),
                format!(
                    "Give the plugin HAMi the argument deviceConfigMap: {key}, and let Berth read ConfigMaps there \
                     (the chart does). If no device plugin reads it, delete it"
                ),
            );
        }
        covered.push(key);
    }
    let unseen =
        if is_everywhere { "" } else { ". These credentials may not look for others in every namespace" };
    check.otherwise(format!("{in_use}{unseen}"));
    Ok(covered)
}

fn named(context: &Context, path: &str, name: &str) -> Option<Vec<Value>> {
    context.live.select(path, "fieldSelector", &format!("metadata.name={name}")).ok()
}

/// The ConfigMaps with the usual name or the label of HAMi's chart, and whether they could be listed.
fn hami_config_maps(context: &Context) -> (BTreeMap<Key, Value>, bool) {
    const ALL: &str = "/api/v1/configmaps";
    let labelled =
        context.live.select(ALL, "labelSelector", "app.kubernetes.io/component=hami-scheduler").ok();
    let lists = [labelled, named(context, ALL, "hami-scheduler-device")];
    let is_everywhere = lists.iter().all(Option::is_some);
    let key = |it: &Value| Key::new(text(&it["metadata"]["namespace"]), text(&it["metadata"]["name"]));
    (lists.into_iter().flatten().flatten().map(|it| (key(&it), it)).collect(), is_everywhere)
}

/// Reports the quotas whose meaning is not certain, and those that keep a gang from becoming whole.
fn quotas(context: &Context, warnings: &[String], findings: &mut Findings) {
    let (mut check, planner) = (findings.of(QUOTAS), &context.loaded.planner);
    for warning in warnings.iter().take(SHOWN) {
        let (finding, cure) = warning.rsplit_once(". ").unwrap_or((warning, "Correct that quota"));
        check.warn(finding, cure);
    }
    let cluster = planner.cluster();
    let waiting = cluster.pods().filter(|pod| pod.needs_node() && cluster.serves(pod));
    let gangs: BTreeMap<_, _> = waiting.filter_map(|pod| Some((cluster.gang_of(&pod.key)?, pod))).collect();
    let mut blocked =
        gangs.into_iter().filter_map(|(gang, member)| Some((gang, planner.gang_obstacle(member)?)));
    for (gang, obstacle) in blocked.by_ref().take(SHOWN) {
        let (cause, cure) = obstacle.rsplit_once(". ").unwrap_or((&obstacle, "Raise that quota"));
        check.fail(format!("Gang {gang} cannot get its missing members. {cause}"), cure);
    }
    if let more @ 1.. = blocked.count() + warnings.len().saturating_sub(SHOWN) {
        check.warn(
            format!("{} like these", counted(more, "more finding")),
            "Cure those above, and run doctor again",
        );
    }
    check.otherwise("No quota has a doubtful key, or keeps a gang from becoming whole");
}
