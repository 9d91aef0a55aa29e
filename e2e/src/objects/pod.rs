use std::fmt::Display;

use serde_json::{Value, json};

use super::{object_builder, push};

#[derive(Clone, Debug, serde::Serialize)]
pub struct PodBuilder(Value);

object_builder!(PodBuilder);

/// A pod for Berth, named `name` or `namespace/name`, with one container, `main`, that requests nothing.
pub fn pod(name: &str) -> PodBuilder {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    PodBuilder(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"schedulerName": "berth", "containers": [container("main", &[])]},
    }))
}

impl PodBuilder {
    /// Has the first container request a resource.
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        request(&mut self.0["spec"]["containers"][0], name, quantity);
        self
    }

    /// Appends a container. It replaces `main` if that requests nothing, so containers can come in any order.
    pub fn container(mut self, name: &str, resources: &[(&str, &str)]) -> Self {
        let containers = &mut self.0["spec"]["containers"];
        if *containers == json!([container("main", &[])]) {
            containers.take();
        }
        push(containers, container(name, resources));
        self
    }

    pub fn init(mut self, name: &str, resources: &[(&str, &str)]) -> Self {
        push(&mut self.0["spec"]["initContainers"], container(name, resources));
        self
    }

    /// Appends a native sidecar: an init container that keeps running.
    pub fn sidecar(mut self, name: &str, resources: &[(&str, &str)]) -> Self {
        let mut sidecar = container(name, resources);
        sidecar["restartPolicy"] = "Always".into();
        push(&mut self.0["spec"]["initContainers"], sidecar);
        self
    }

    /// Has the pod use a ResourceClaim that exists by this name.
    pub fn claim(mut self, name: &str) -> Self {
        push(&mut self.0["spec"]["resourceClaims"], json!({"name": name, "resourceClaimName": name}));
        self
    }

    /// Has the claim controller make the pod a ResourceClaim from this template.
    pub fn claim_from(mut self, template: &str) -> Self {
        push(
            &mut self.0["spec"]["resourceClaims"],
            json!({"name": template, "resourceClaimTemplateName": template}),
        );
        self
    }

    pub fn in_gang(self, gang: &str, minimum: impl Display) -> Self {
        self.label("pod-group.scheduling.sigs.k8s.io/name", gang)
            .label("pod-group.scheduling.sigs.k8s.io/min-available", &minimum.to_string())
    }

    pub fn priority(self, priority: i32) -> Self {
        self.with(json!({"spec": {"priority": priority}}))
    }

    pub fn scheduler(self, name: &str) -> Self {
        self.with(json!({"spec": {"schedulerName": name}}))
    }

    /// Makes the pod bound from the start.
    pub fn on(self, node: &str) -> Self {
        self.with(json!({"spec": {"nodeName": node}}))
    }
}

fn container(name: &str, resources: &[(&str, &str)]) -> Value {
    let mut container = json!({"name": name, "image": "app"});
    for (resource, quantity) in resources {
        request(&mut container, resource, quantity);
    }
    container
}

fn request(container: &mut Value, resource: &str, quantity: &str) {
    container["resources"]["requests"][resource] = quantity.into();
    // The API server demands an equal limit for whatever cannot be overcommitted.
    if !matches!(resource, "cpu" | "memory" | "ephemeral-storage") {
        container["resources"]["limits"][resource] = quantity.into();
    }
}
