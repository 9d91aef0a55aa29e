//! Answers an AdmissionReview.

use std::{
    sync::{PoisonError, RwLock},
    time::Duration,
};

use berth_kube::Api;
use berth_model::{Kind, Node, Object};
use berth_plugins::Admission;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::json::text;

/// The prefix of Kubernetes' own namespaces, whose pods are left alone. It is checked here because a
/// `namespaceSelector` cannot match a prefix, nor a name before 1.21.
const SYSTEM_NAMESPACES: &str = "kube-";
/// How long to wait for a node, well within the API server's timeout for a webhook.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Reviewer {
    pub(crate) admission: RwLock<Admission>,
    /// `None` if the device configuration is a file. The webhook then needs no credentials.
    pub(crate) api: Option<Api>,
}

impl Reviewer {
    /// Returns the response to `review`, or `None` if it is not an AdmissionReview.
    pub(crate) async fn answer(&self, review: Value) -> Option<Value> {
        let request = &review["request"];
        let mut response = json!({"uid": request["uid"].as_str()?, "allowed": true});
        let (namespace, original) = (text(&request["namespace"]), &request["object"]);
        let is_new_pod = request["operation"] == "CREATE" && request["kind"]["kind"] == "Pod";
        if is_new_pod && !namespace.starts_with(SYSTEM_NAMESPACES) {
            let name =
                original["metadata"]["name"].as_str().unwrap_or(text(&original["metadata"]["generateName"]));
            let (mut pod, key) = (original.clone(), format!("{namespace}/{name}"));
            match self.admit(&mut pod).await {
                Err(cause) => {
                    tracing::info!(pod = %key, "denied: {cause}");
                    response["allowed"] = false.into();
                    response["status"] = json!({"code": 403, "message": cause});
                }
                Ok(Some(warning)) => response["warnings"] = json!([warning]),
                Ok(None) => {}
            }
            if response["allowed"] == true && pod != *original {
                tracing::info!(pod = %key, scheduler = %text(&pod["spec"]["schedulerName"]), "changed");
                // The new spec is the server's own JSON with our changes, so fields that we do not know are kept.
                let patch = json!([{"op": "replace", "path": "/spec", "value": pod["spec"]}]);
                response["patchType"] = "JSONPatch".into();
                response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
            }
        }
        Some(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }

    /// Changes the pod. Returns a warning for its author, or why it is denied.
    async fn admit(&self, pod: &mut Value) -> Result<Option<String>, String> {
        let admission = || self.admission.read().unwrap_or_else(PoisonError::into_inner);
        let Some(pinned) = admission().admit(pod)? else { return Ok(None) };
        let node = self.node(&pinned.node).await;
        admission().check_node(&pinned, node.as_deref())
    }

    async fn node(&self, name: &str) -> Option<Box<Node>> {
        // The API server validates `nodeName` only after the webhooks.
        let path =
            format!("/api/v1/nodes/{}", String::from_iter(form_urlencoded::byte_serialize(name.as_bytes())));
        let reply = timeout(NODE_TIMEOUT, berth_kube::get_or_post(self.api.as_ref()?, &path, None)).await;
        match Object::from_value(Kind::NODE, &reply.ok()?.ok()?) {
            Ok(Object::Node(node)) => Some(node),
            _ => None,
        }
    }
}
