//! What a scheduler does to pods, and waiting for it.

use http::Method;
use serde_json::{Value, json};

use crate::{Cluster, eventually};

impl Cluster {
    /// Waits until the pod is bound, and returns its node.
    pub async fn bound(&self, pod: &str) -> String {
        eventually(&format!("pod {pod} to be bound"), || async {
            let pod = self.get("Pod", pod).await;
            pod["spec"]["nodeName"].as_str().map(String::from).ok_or_else(|| format!("{:?}", refusal(&pod)))
        })
        .await
    }

    /// Waits until the pod's `PodScheduled` message holds `text`, and returns it. The pod must stay unbound.
    pub async fn waits(&self, pod: &str, text: &str) -> String {
        eventually(&format!("pod {pod} to say {text:?}"), || async {
            let object = self.get("Pod", pod).await;
            if let Some(node) = object["spec"]["nodeName"].as_str() {
                panic!("pod {pod} should wait with {text:?}, but is bound to {node}");
            }
            match refusal(&object) {
                Some(message) if message.contains(text) => Ok(message.to_owned()),
                other => Err(format!("{other:?}")),
            }
        })
        .await
    }

    /// Waits until exactly this many pods are bound and all the others say why not. Returns the others.
    pub async fn settled(&self, bound: usize) -> Vec<Value> {
        eventually(&format!("{bound} pods to be bound, and the rest to say why not"), || async {
            let (placed, rest): (Vec<_>, Vec<_>) =
                self.list("Pod").await.into_iter().partition(|pod| pod["spec"]["nodeName"].is_string());
            assert!(placed.len() <= bound, "{} pods are bound, on room for {bound}", placed.len());
            let silent = rest.iter().filter(|pod| refusal(pod).is_none()).count();
            if placed.len() == bound && silent == 0 {
                Ok(rest)
            } else {
                Err(format!("{} bound, {silent} silent", placed.len()))
            }
        })
        .await
    }

    /// An annotation of a pod or node, as it is now.
    pub async fn annotation(&self, kind: &str, name: &str, key: &str) -> Option<String> {
        self.get(kind, name).await["metadata"]["annotations"][key].as_str().map(String::from)
    }

    /// The pod's events so far, as `v1` Events: `reason`, `message`, `type`, `reportingComponent`.
    pub async fn events(&self, pod: &str) -> Vec<Value> {
        let pod = self.get("Pod", pod).await;
        let uid = pod["metadata"]["uid"].as_str().expect("a stored pod has a UID");
        self.items(&format!("/api/v1/events?fieldSelector=involvedObject.uid%3D{uid}")).await
    }

    /// Waits until the pod has an event with this reason, and returns it.
    pub async fn event(&self, pod: &str, reason: &str) -> Value {
        eventually(&format!("a {reason} event on pod {pod}"), || async {
            self.events(pod).await.into_iter().find(|event| event["reason"] == reason)
        })
        .await
    }

    /// Binds the pod as another scheduler would. `annotations`, an object or null, land in the same write.
    pub async fn bind(&self, pod: &str, node: &str, annotations: Value) {
        let metadata = json!({"name": pod.rsplit('/').next(), "annotations": annotations});
        let binding = json!({"metadata": metadata, "target": {"name": node}});
        self.must_request(Method::POST, &format!("{}/binding", self.path("Pod", pod).await), binding).await;
    }
}

/// Why the pod is not scheduled, if a scheduler has said so.
pub fn refusal(pod: &Value) -> Option<&str> {
    let conditions = pod["status"]["conditions"].as_array()?;
    conditions.iter().find(|it| it["type"] == "PodScheduled" && it["status"] == "False")?["message"].as_str()
}
