//! Answers an AdmissionReview.

use berth_plugins::Admission;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::json::text;

/// The prefix of Kubernetes' own namespaces, whose pods are left alone. It is checked here because a
/// `namespaceSelector` cannot match a prefix, nor a name before 1.21.
const SYSTEM_NAMESPACES: &str = "kube-";

/// Returns the response to `review`, or `None` if it is not an AdmissionReview.
pub(super) fn answer(admission: &Admission, review: Value) -> Option<Value> {
    let request = &review["request"];
    let mut response = json!({"uid": request["uid"].as_str()?, "allowed": true});
    let (namespace, original) = (text(&request["namespace"]), &request["object"]);
    let is_new_pod = request["operation"] == "CREATE" && request["kind"]["kind"] == "Pod";
    if is_new_pod && !namespace.starts_with(SYSTEM_NAMESPACES) {
        let name =
            original["metadata"]["name"].as_str().unwrap_or(text(&original["metadata"]["generateName"]));
        let (mut pod, key) = (original.clone(), format!("{namespace}/{name}"));
        match admission.admit(&mut pod) {
            Err(cause) => {
                tracing::info!(pod = %key, "denied: {cause}");
                response["allowed"] = false.into();
                response["status"] = json!({"code": 403, "message": cause});
            }
            Ok(()) if pod != *original => {
                tracing::info!(pod = %key, scheduler = %text(&pod["spec"]["schedulerName"]), "changed");
                // The new spec is the server's own JSON with our changes, so fields that we do not know are kept.
                let patch = json!([{"op": "replace", "path": "/spec", "value": pod["spec"]}]);
                response["patchType"] = "JSONPatch".into();
                response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
            }
            Ok(()) => {}
        }
    }
    Some(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
