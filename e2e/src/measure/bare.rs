//! A bare client: one that posts Bindings without scheduling, as a baseline.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::Value;

/// How many requests a bare client keeps in flight: enough to reach the API server's limit.
pub(super) const IN_FLIGHT: usize = 16;

pub(super) async fn post_binding(pods: &Api<Pod>, pod: &str, node: &str, annotations: Value) {
    let binding =
        serde_json::json!({"metadata": {"name": pod, "annotations": annotations}, "target": {"name": node}});
    let posted = pods.create_subresource::<_, Value>("binding", pod, &Default::default(), &binding).await;
    posted.unwrap_or_else(|error| panic!("cannot bind {pod}: {error}"));
}
