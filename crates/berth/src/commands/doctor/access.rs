//! Checks the server's version and APIs, and Berth's permissions.

use std::{collections::BTreeMap, ops::RangeInclusive};

use berth_engine::Watch;
use berth_kube::ApiError;
use berth_model::{Key, Kind, some_of};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{context::Context, findings::Findings};
use crate::json::{items, text};

/// The supported minor versions of Kubernetes 1.x.
const MINOR_VERSIONS: RangeInclusive<u32> = 20..=37;

const EVENT: Kind = Kind::grouped("events.k8s.io", "Event", "events");

/// The permissions that the scheduler needs besides list and watch: group, resource and verb.
const CALLS: [(&str, &str, &str); 17] = [
    ("", "pods", "get"),
    ("", "pods/binding", "create"),
    ("", "pods/eviction", "create"),
    ("", "pods/status", "patch"),
    ("", "pods", "patch"),
    ("", "pods", "delete"),
    ("", "nodes", "patch"),
    ("", "persistentvolumes", "patch"),
    ("", "persistentvolumeclaims", "patch"),
    ("resource.k8s.io", "resourceclaims", "patch"),
    ("resource.k8s.io", "resourceclaims", "create"),
    ("resource.k8s.io", "resourceclaims", "delete"),
    ("resource.k8s.io", "resourceclaims/status", "patch"),
    ("resource.k8s.io", "resourceclaims/binding", "patch"),
    ("scheduling.volcano.sh", "podgroups", "patch"),
    (EVENT.group, EVENT.plural, "create"),
    (EVENT.group, EVENT.plural, "patch"),
];

pub(super) fn minor_version(context: &Context) -> Option<u32> {
    context.live.version.strip_prefix("v1.")?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub(super) fn version(context: &Context, findings: &mut Findings) {
    let (mut check, version) = (findings.of("version"), &context.live.version);
    let (oldest, newest) = MINOR_VERSIONS.into_inner();
    let outside = format!("Kubernetes {version} is outside 1.{oldest} to 1.{newest}");
    match minor_version(context) {
        None => check.skip("the server does not tell its version"),
        Some(minor) if minor < oldest => check.fail(outside, "Upgrade the cluster"),
        Some(minor) if minor > newest => {
            check.warn(outside, "Upgrade Berth, which may not know its newest pod fields")
        }
        Some(_) => check.pass(format!("Kubernetes {version} at {}", context.live.api.host())),
    }

    let (mut check, mut absent) = (findings.of("apis"), Vec::new());
    let watched = context.loaded.planner.watches().into_iter().map(|watch| watch.kind);
    for kind in watched.chain([EVENT]).filter(|kind| !kind.group.is_empty()) {
        match is_served(context, kind) {
            Ok(true) => {}
            Ok(false) if kind == EVENT => {
                check.fail(
                    "events.k8s.io/v1 is not served, so pods get no events",
                    "Enable it in the API server's --runtime-config",
                );
            }
            Ok(false) => absent.push(format!("{}.{}", kind.plural, kind.group)),
            Err(cause) => return check.skip(cause),
        }
    }
    check.otherwise(match absent.as_slice() {
        [] => "Every kind that Berth reads is served".into(),
        absent => format!("Not served, and so taken as empty: {}", absent.join(", ")),
    });
}

fn is_served(context: &Context, kind: Kind) -> Result<bool, ApiError> {
    for version in kind.versions {
        match context.live.get(&format!("/apis/{}/{version}", kind.group)) {
            Ok(list) if items(&list["resources"]).iter().any(|it| it["name"] == kind.plural) => {
                return Ok(true);
            }
            Ok(_) | Err(ApiError { code: Some(404), .. }) => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(false)
}

struct Permission {
    group: &'static str,
    resource: &'static str,
    verb: &'static str,
    /// Empty for all namespaces.
    namespace: String,
    /// Empty for all objects.
    name: String,
}

/// Checks the permissions of the Deployment's ServiceAccount. Before installation it checks the caller's, since
/// RBAC lets users grant only what they hold.
pub(super) fn permissions(context: &Context, findings: &mut Findings) {
    let account = context.deployed.as_ref().map(|deployed| {
        let name = deployed.pod_spec()["serviceAccountName"].as_str().unwrap_or("default");
        Key::new(deployed.key.namespace.clone(), name)
    });
    let (mut check, needs) = (findings.of("permissions"), needs(context));
    let reviews = stream::iter(&needs).map(|need| is_allowed(context, account.as_ref(), need)).buffered(8);
    let allowed: Vec<_> = match context.live.runtime.block_on(reviews.try_collect()) {
        Ok(allowed) => allowed,
        Err(cause) => return check.skip(cause),
    };
    let mut missing = BTreeMap::<String, Vec<&str>>::new();
    for (need, _) in needs.iter().zip(allowed).filter(|(_, allowed)| !allowed) {
        let scope = if need.namespace.is_empty() { String::new() } else { format!(" in {}", need.namespace) };
        missing.entry(format!("{}{scope}", need.resource)).or_default().push(need.verb);
    }
    let who =
        account.as_ref().map_or("These credentials".into(), |account| format!("ServiceAccount {account}"));
    if missing.is_empty() {
        return check.pass(format!("{who} may do all that Berth does"));
    }
    let missing =
        some_of(missing.iter().map(|(resource, verbs)| format!("{} {resource}", verbs.join("/"))), 8);
    let cure = match account {
        Some(_) => "Apply the role and its bindings from this version's manifests or chart",
        None => "To install or run Berth, use credentials that may; run --shadow needs only list and watch",
    };
    check.fail(format!("{who} may not {missing}"), cure);
}

fn needs(context: &Context) -> Vec<Permission> {
    let need = |(group, resource, verb), namespace: &str| Permission {
        group,
        resource,
        verb,
        namespace: namespace.into(),
        name: String::new(),
    };
    let mut needs = Vec::new();
    for Watch { kind, namespace } in context.loaded.planner.watches() {
        let namespace = namespace.unwrap_or_default();
        needs.extend(["list", "watch"].map(|verb| need((kind.group, kind.plural, verb), &namespace)));
    }
    if context.deployed.is_none() || context.is_installed() {
        needs.extend(CALLS.map(|call| need(call, "")));
    }
    // `run` goes on, with a warning, without any Lease but the first.
    if let Some(lease) = context.leases.first() {
        let on_lease = |verb| need(("coordination.k8s.io", "leases", verb), &lease.namespace);
        needs.push(on_lease("create"));
        needs.extend(
            ["get", "update"].map(|verb| Permission { name: lease.name.to_string(), ..on_lease(verb) }),
        );
    }
    needs
}

/// Checks one permission with an access review. That is a POST, but the server stores nothing.
async fn is_allowed(context: &Context, account: Option<&Key>, need: &Permission) -> Result<bool, ApiError> {
    let (resource, subresource) = need.resource.split_once('/').unwrap_or((need.resource, ""));
    let mut spec = json!({"resourceAttributes": {
        "group": need.group, "resource": resource, "subresource": subresource,
        "verb": need.verb, "namespace": need.namespace, "name": need.name,
    }});
    let mut kind = "SelfSubjectAccessReview";
    if let Some(Key { namespace, name }) = account {
        kind = "SubjectAccessReview";
        spec["user"] = format!("system:serviceaccount:{namespace}:{name}").into();
        spec["groups"] = json!([
            "system:serviceaccounts",
            format!("system:serviceaccounts:{namespace}"),
            "system:authenticated"
        ]);
    }
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
    let path = format!("/apis/{}/{}s", text(&review["apiVersion"]), kind.to_lowercase());
    Ok(berth_kube::get_or_post(&context.live.api, &path, Some(&review)).await?["status"]["allowed"] == true)
}
