//! Decodes a pod from the API's JSON. It applies the server's defaults, so that a manifest that was never applied
//! gives the same pod.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::requests::{self, Requirements};
use crate::{
    Affinity, Condition, Container, HostPort, ImageId, Key, Labels, Owner, Phase, Pod, PodSpec,
    ResourceClaim, Resources, Role, SpreadConstraint, Text, Toleration, VolumeSource, is_extended,
};

#[derive(Deserialize)]
struct WirePod {
    #[serde(default)]
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Text,
    name: Text,
    uid: Text,
    resource_version: Text,
    labels: Labels,
    annotations: Labels,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    kind: Text,
    name: Text,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: Text,
    node_name: Text,
    scheduling_gates: Vec<IgnoredAny>,
    priority: i32,
    preemption_policy: Text,
    init_containers: Vec<WireContainer>,
    containers: Vec<WireContainer>,
    resources: Requirements,
    overhead: Resources,
    host_network: bool,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    volumes: Vec<VolumeSource>,
    resource_claims: Vec<ClaimEntry>,
    scheduling_group: Option<IgnoredAny>,
    workload_ref: Option<IgnoredAny>,
    runtime_class_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireContainer {
    name: Text,
    image: Text,
    restart_policy: Text,
    restart_policy_rules: Vec<RestartRule>,
    resources: Requirements,
    ports: Vec<Port>,
    env: Vec<Named>,
    lifecycle: Lifecycle,
}

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimEntry {
    name: Text,
    resource_claim_name: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    post_start: Hook,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    exec: Exec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exec {
    command: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: u16,
    host_port: u16,
    #[serde(rename = "hostIP")]
    host_ip: Text,
    protocol: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Phase,
    reason: Text,
    nominated_node_name: Text,
    start_time: Option<Timestamp>,
    conditions: Vec<WireCondition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    resource_claim_statuses: Vec<ClaimEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCondition {
    r#type: Text,
    status: Text,
    reason: Text,
    message: Text,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Text,
    resources: Option<Requirements>,
    allocated_resources: Resources,
}

impl<'de> Deserialize<'de> for Pod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        WirePod::deserialize(deserializer).map(Self::from)
    }
}

impl From<WirePod> for Pod {
    fn from(WirePod { metadata, mut spec, status }: WirePod) -> Self {
        let controller = metadata.owner_references.into_iter().find(|owner| owner.controller);
        Self {
            key: Key::new(or(&metadata.namespace, "default"), metadata.name),
            uid: metadata.uid,
            version: metadata.resource_version,
            labels: metadata.labels,
            annotations: metadata.annotations,
            owner: controller.map(|OwnerReference { kind, name, .. }| Arc::new(Owner { kind, name })),
            created: metadata.creation_timestamp.unwrap_or_default(),
            deletion: metadata.deletion_timestamp,
            scheduler: or(&spec.scheduler_name, "default-scheduler"),
            node: Some(spec.node_name.clone()).filter(|name| !name.is_empty()),
            gated: !spec.scheduling_gates.is_empty(),
            volumes: spec.volumes.drain(..).filter_map(VolumeSource::constraining).collect(),
            spec: Arc::new(spec.reduce(&status)),
            scheduled: status.condition("PodScheduled").map(|condition| Condition {
                holds: condition.status == "True",
                reason: condition.reason.clone(),
                message: condition.message.clone(),
                since: condition.last_transition_time,
            }),
            preempted: status
                .condition("DisruptionTarget")
                .is_some_and(|target| target.status == "True" && target.reason == "PreemptionByScheduler"),
            nominated: Some(status.nominated_node_name).filter(|name| !name.is_empty()),
            phase: status.phase,
            reason: status.reason,
            started: status.start_time,
            unreadable: None,
        }
    }
}

fn or(text: &Text, default: &'static str) -> Text {
    if text.is_empty() { Text::new_static(default) } else { text.clone() }
}

impl Spec {
    fn reduce(self, status: &Status) -> PodSpec {
        let mut rules =
            self.init_containers.iter().chain(&self.containers).flat_map(|c| &c.restart_policy_rules);
        let restarts_all_containers = rules.any(|rule| rule.action == "RestartAllContainers");
        let init_role =
            |init: &WireContainer| if init.restart_policy == "Always" { Role::Sidecar } else { Role::Init };
        let init = self.init_containers.into_iter().map(|init| (init_role(&init), init));
        let (mut containers, mut host_ports) = (Vec::new(), Vec::new());
        for (role, container) in init.chain(self.containers.into_iter().map(|app| (Role::App, app))) {
            if role != Role::Init {
                host_ports.extend(container.ports.iter().filter_map(|port| port.on_host(self.host_network)));
            }
            containers.push(container.reduce(role, status));
        }
        let (requests, scoring_requests) = requests::totals(&containers, self.resources, &self.overhead);
        containers.shrink_to_fit();
        PodSpec {
            priority: self.priority,
            never_preempts: self.preemption_policy == "Never",
            containers,
            requests,
            scoring_requests,
            host_ports,
            node_selector: self.node_selector,
            affinity: self.affinity,
            tolerations: self.tolerations,
            spread: self.topology_spread_constraints,
            resource_claims: self
                .resource_claims
                .into_iter()
                .filter_map(|entry| status.resolve(entry))
                .collect(),
            in_scheduling_group: self.scheduling_group.is_some() || self.workload_ref.is_some(),
            restarts_all_containers,
            runtime_class: self.runtime_class_name,
        }
    }
}

impl WireContainer {
    fn reduce(self, role: Role, status: &Status) -> Container {
        let Requirements { mut requests, limits } = self.resources;
        requests.fill_from(&limits);
        if role != Role::Init {
            status.apply_resize(&self.name, &mut requests);
        }
        let (env_names, post_start) = if requests.names().any(|name| is_extended(name)) {
            (
                self.env.into_iter().map(|variable| variable.name).collect(),
                self.lifecycle.post_start.exec.command,
            )
        } else {
            Default::default()
        };
        Container { name: self.name, role, image: ImageId::of(&self.image), requests, env_names, post_start }
    }
}

impl Port {
    fn on_host(&self, host_network: bool) -> Option<HostPort> {
        let port = if self.host_port == 0 && host_network { self.container_port } else { self.host_port };
        (port > 0).then(|| HostPort {
            port,
            protocol: or(&self.protocol, "TCP"),
            address: Some(self.host_ip.clone()).filter(|address| !address.is_empty() && address != "0.0.0.0"),
        })
    }
}

impl Status {
    fn condition(&self, name: &str) -> Option<&WireCondition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// Finds the ResourceClaim for an entry of the spec. `None` if the controller has found that it needs none.
    fn resolve(&self, entry: ClaimEntry) -> Option<ResourceClaim> {
        let made = self.resource_claim_statuses.iter().find(|made| made.name == entry.name);
        match (entry.resource_claim_name, made) {
            (Some(name), _) => Some(ResourceClaim::Named(name)),
            (None, Some(made)) => made.resource_claim_name.clone().map(ResourceClaim::Generated),
            (None, None) => Some(ResourceClaim::Awaited(entry.name)),
        }
    }

    /// Raises `requests` to the sizes in the status: until a resize is done, the container may hold either size.
    fn apply_resize(&self, container: &str, requests: &mut Resources) {
        let mut statuses = self.container_statuses.iter().chain(&self.init_container_statuses);
        let Some(status) = statuses.find(|status| status.name == container) else { return };
        let Some(actual) = &status.resources else { return };
        if self.condition("PodResizePending").is_some_and(|pending| pending.reason == "Infeasible") {
            requests.retain(is_extended);
        }
        requests.raise_to(&actual.requests);
        requests.raise_to(&status.allocated_resources);
    }
}
