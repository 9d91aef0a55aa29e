//! Checks the mutating webhooks for new pods: whether they are running, and whether they change `schedulerName`.

use berth_kube::ApiError;
use berth_model::some_of;
use serde_json::{Value, json};

use super::{
    context::Context,
    findings::{Check, Findings, Status},
};
use crate::{
    failure::Result,
    json::{items, text},
    output::counted,
};

/// The name of Berth's webhook in the manifests and the chart.
const OURS: &str = "pods.berth.scheduler";

pub(super) fn check(context: &Context, namespace: Option<&str>, findings: &mut Findings) -> Result<()> {
    let mut check = findings.of("webhooks");
    let configurations =
        match context.live.get("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations") {
            Ok(list) => list,
            Err(cause) => {
                check.skip(cause);
                return Ok(());
            }
        };
    let hooks = items(&configurations["items"]).iter().flat_map(|it| items(&it["webhooks"]));
    let hooks: Vec<_> = hooks.filter(|hook| items(&hook["rules"]).iter().any(covers_new_pods)).collect();
    for hook in &hooks {
        liveness(context, hook, &mut check);
    }
    if !hooks.is_empty() {
        let probe = Probe {
            context,
            namespace: namespace.unwrap_or(context.live.api.namespace()),
            limits: context.config.admission()?.sample_limits(),
        };
        probe.routing(&hooks.iter().map(|hook| text(&hook["name"])).collect::<Vec<_>>(), &mut check);
    }
    check.otherwise(match hooks.len() {
        0 => "No webhook changes new pods".into(),
        count => format!("A device pod keeps our name through {}", counted(count, "webhook")),
    });
    Ok(())
}

fn covers_new_pods(rule: &Value) -> bool {
    let has = |key: &str, wanted: &[&str]| items(&rule[key]).iter().any(|it| wanted.contains(&text(it)));
    has("apiGroups", &["", "*"])
        && has("resources", &["pods", "*", "*/*"])
        && has("operations", &["CREATE", "*"])
}

/// Checks that a webhook's Service has a ready endpoint. It does not call the webhook, which only the API server
/// should do.
fn liveness(context: &Context, hook: &Value, check: &mut Check) {
    let Some(service) = hook["clientConfig"].get("service") else { return };
    let (namespace, service, name) =
        (text(&service["namespace"]), text(&service["name"]), text(&hook["name"]));
    let is_alias = || {
        let service = context.live.get(&format!("/api/v1/namespaces/{namespace}/services/{service}"));
        service.is_ok_and(|service| service["spec"]["type"] == "ExternalName")
    };
    match has_endpoint(context, namespace, service) {
        Ok(true) => {}
        Ok(false) if is_alias() => {}
        Ok(false) => {
            let fails_open = hook["failurePolicy"] == "Ignore";
            let routes = name == OURS || name.contains("hami") || name.contains("vgpu");
            let effect = match (fails_open, routes) {
                (false, _) => "the pods that it matches cannot be created",
                (true, true) => "device pods that name no scheduler go to the default one, for good",
                (true, false) => "pods pass it unchanged",
            };
            check.add(
                Status::failed_if(routes || !fails_open),
                format!(
                    "Webhook {name} is dead: Service {namespace}/{service} has no ready pod, so {effect}"
                ),
                "Start its pods, or delete its MutatingWebhookConfiguration",
            );
        }
        Err(cause) => check.skip(cause),
    }
}

fn has_endpoint(context: &Context, namespace: &str, service: &str) -> Result<bool, ApiError> {
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
    match context.live.select(&path, "labelSelector", &format!("kubernetes.io/service-name={service}")) {
        Ok(slices) => {
            let mut endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
            Ok(endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false))
        }
        // EndpointSlices have no `v1` before Kubernetes 1.21.
        Err(ApiError { code: Some(404), .. }) => {
            let path = format!("/api/v1/namespaces/{namespace}/endpoints");
            let all = context.live.select(&path, "fieldSelector", &format!("metadata.name={service}"))?;
            Ok(all
                .iter()
                .flat_map(|it| items(&it["subsets"]))
                .any(|subset| !items(&subset["addresses"]).is_empty()))
        }
        Err(cause) => Err(cause),
    }
}

/// Sends a device pod through admission as a dry run, which stores nothing.
struct Probe<'a> {
    context: &'a Context,
    namespace: &'a str,
    limits: Value,
}

impl Probe<'_> {
    fn routing(&self, hooks: &[&str], check: &mut Check) {
        let (ours, namespace) = (&self.context.loaded.scheduler_names, self.namespace);
        for name in ours {
            match self.scheduler_given(name) {
                Ok(given) if ours.contains(&given) => {}
                Ok(given) => check.fail(
                    format!("A webhook rewrites schedulerName from {name} to {given} on device pods: one of {}", some_of(hooks, 5)),
                    format!("Have Berth serve {given}, or remove that webhook; HAMi's leaves other names alone from 2.7"),
                ),
                Err(cause) if cause.to_string().contains("webhook") || cause.code.is_none() => {
                    let finding = format!("A device pod cannot be created in namespace {namespace}: {cause}");
                    return check.fail(finding, "Repair that webhook, or delete its configuration");
                }
                Err(cause) => {
                    let finding = format!("Not checked, since a dry run of a pod was refused: {cause}");
                    return check.warn(finding, "Pass -n with a namespace in which you may create device pods");
                }
            }
        }
        if hooks.contains(&OURS)
            && self.scheduler_given("default-scheduler").is_ok_and(|it| !ours.contains(&it))
        {
            check.fail(
                format!("Berth's webhook does not route a device pod in namespace {namespace} to us"),
                "See its log, its caBundle and its --scheduler-name. If it is meant to skip that namespace, pass another as -n",
            );
        }
    }

    fn scheduler_given(&self, named: &str) -> Result<String, ApiError> {
        // Makes the pod pass the `restricted` Pod Security level.
        let security = json!({
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let container = json!({"name": "probe", "image": "probe", "resources": {"limits": self.limits}, "securityContext": security});
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "berth-doctor-"},
            "spec": {"schedulerName": named, "containers": [container]},
        });
        let namespace: String = form_urlencoded::byte_serialize(self.namespace.as_bytes()).collect();
        let (live, path) = (&self.context.live, format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"));
        let admitted = live.runtime.block_on(berth_kube::get_or_post(&live.api, &path, Some(&pod)))?;
        Ok(text(&admitted["spec"]["schedulerName"]).into())
    }
}
