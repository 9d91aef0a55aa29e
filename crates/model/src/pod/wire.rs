//! Decodes a pod from JSON or protobuf. It applies the server's defaults, so that a manifest that was never applied
//! gives the same pod. A new field also needs its number in `protobuf/schema.rs`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::limits::{self, Limits};
use super::requests::{ClaimedResources, Parts, Reported, Requirements};
use crate::{
    Affinity, Condition, Container, HostPort, ImageId, Key, Labels, NodeFeature, Owner, Phase, Pod, PodSpec,
    ResourceClaim, Resources, Role, SchedulingGroup, SpreadConstraint, Text, Toleration, VolumeSource,
    WorkloadReference, is_extended,
};

const SCHEDULED: &str = "PodScheduled";
const READY: &str = "Ready";
const DISRUPTION_TARGET: &str = "DisruptionTarget";
const RESIZE_PENDING: &str = "PodResizePending";

/// The types of the pod conditions that are read.
pub const CONDITION_TYPES: [&str; 4] = [SCHEDULED, READY, DISRUPTION_TARGET, RESIZE_PENDING];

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
    generation: i64,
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
    priority_class_name: Text,
    preemption_policy: Text,
    active_deadline_seconds: Option<i64>,
    init_containers: Vec<WireContainer>,
    containers: Vec<WireContainer>,
    ephemeral_containers: Vec<EphemeralContainer>,
    resources: Requirements,
    overhead: Resources,
    host_network: bool,
    host_users: Option<bool>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    volumes: Vec<VolumeSource>,
    resource_claims: Vec<ClaimEntry>,
    scheduling_group: Option<GroupReference>,
    workload_ref: Option<WorkloadReference>,
    runtime_class_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupReference {
    pod_group_name: Text,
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
    security_context: SecurityContext,
    volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EphemeralContainer {
    volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    bind_mount_options: Vec<IgnoredAny>,
}

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`, or `status.extendedResourceClaimStatus`.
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
struct SecurityContext {
    privileged: bool,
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
    extended_resource_claim_status: ClaimEntry,
    node_allocatable_resource_claim_statuses: Vec<ClaimedResources>,
    resources: Option<Requirements>,
    allocated_resources: Resources,
    /// Kubernetes 1.27 to 1.32 have this in place of the condition `PodResizePending`.
    resize: Text,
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
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
}

impl<'de> Deserialize<'de> for Pod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        WirePod::deserialize(deserializer).map(Self::from)
    }
}

impl From<WirePod> for Pod {
    fn from(WirePod { metadata, mut spec, status }: WirePod) -> Self {
        let annotation_bytes: usize =
            metadata.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        let controller = metadata.owner_references.into_iter().find(|owner| owner.controller);
        Self {
            key: Key::new(or(&metadata.namespace, "default"), metadata.name),
            uid: metadata.uid,
            version: metadata.resource_version,
            generation: metadata.generation,
            labels: metadata.labels,
            annotation_bytes: annotation_bytes.try_into().unwrap_or(u32::MAX),
            annotations: metadata.annotations,
            owner: controller.map(|OwnerReference { kind, name, .. }| Arc::new(Owner { kind, name })),
            created: metadata.creation_timestamp.unwrap_or_default(),
            deletion: metadata.deletion_timestamp,
            scheduler: or(&spec.scheduler_name, "default-scheduler"),
            node: Some(spec.node_name.clone()).filter(|name| !name.is_empty()),
            initialized: status.has_initialized(&spec.init_containers),
            gated: !spec.scheduling_gates.is_empty(),
            volumes: spec
                .volumes
                .extract_if(.., |it| !it.is_local())
                .filter_map(VolumeSource::constraining)
                .collect(),
            spec: Arc::new(spec.reduce(&status)),
            scheduled: status.condition(SCHEDULED).map(|condition| Condition {
                holds: condition.status == "True",
                reason: condition.reason.clone(),
                message: condition.message.clone(),
                since: condition.last_transition_time,
            }),
            preempted: status
                .condition(DISRUPTION_TARGET)
                .is_some_and(|target| target.status == "True" && target.reason == "PreemptionByScheduler"),
            unready: status.condition(READY).is_some_and(|ready| ready.status == "False"),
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
        let node_features = self.node_features();
        let init_role =
            |init: &WireContainer| if init.restart_policy == "Always" { Role::Sidecar } else { Role::Init };
        let init = self.init_containers.into_iter().map(|init| (init_role(&init), init));
        let (mut containers, mut host_ports) = (Vec::new(), Vec::new());
        let mut limits = Limits::default();
        for (role, container) in init.chain(self.containers.into_iter().map(|app| (Role::App, app))) {
            if role != Role::Init {
                host_ports.extend(container.ports.iter().filter_map(|port| port.on_host(self.host_network)));
            }
            limits.add(role, &container.resources.limits);
            containers.push(container.reduce(role));
        }
        let limits = limits.total(&self.resources.limits, &self.overhead);
        let stated = containers.iter().map(|container| &container.requests);
        let is_best_effort = limits::is_best_effort(stated.chain([&self.resources.requests, &limits]));
        let (requests, scoring_requests) = Parts {
            containers: &containers,
            container_reports: status.container_reports(&containers),
            pod_level: &self.resources,
            pod_report: status.report(),
            claimed: ClaimedResources::sum(&status.node_allocatable_resource_claim_statuses),
            overhead: &self.overhead,
            is_infeasible: status.is_resize_infeasible(),
        }
        .totals();
        containers.shrink_to_fit();
        PodSpec {
            priority: self.priority,
            priority_class: self.priority_class_name,
            never_preempts: self.preemption_policy == "Never",
            containers,
            requests,
            scoring_requests,
            limits,
            is_best_effort,
            has_deadline: self.active_deadline_seconds.is_some(),
            host_ports,
            node_selector: self.node_selector,
            affinity: self.affinity,
            tolerations: self.tolerations,
            spread: self.topology_spread_constraints,
            resource_claims: status.resolve(self.resource_claims),
            scheduling_group: (self.scheduling_group.map(|it| SchedulingGroup::PodGroup(it.pod_group_name)))
                .or(self.workload_ref.map(SchedulingGroup::Workload))
                .map(Box::new),
            has_local_storage: self.volumes.iter().any(VolumeSource::is_local),
            node_features,
            runtime_class: self.runtime_class_name,
        }
    }

    fn node_features(&self) -> Vec<NodeFeature> {
        let containers = || self.init_containers.iter().chain(&self.containers);
        let mut rules = containers().flat_map(|it| &it.restart_policy_rules);
        let mut mounts = containers()
            .flat_map(|it| &it.volume_mounts)
            .chain(self.ephemeral_containers.iter().flat_map(|it| &it.volume_mounts));
        let features = [
            (NodeFeature::RestartAllContainers, rules.any(|rule| rule.action == "RestartAllContainers")),
            (NodeFeature::UserNamespaceOnHostNetwork, self.host_network && self.host_users == Some(false)),
            (NodeFeature::BindMountOptions, mounts.any(|mount| !mount.bind_mount_options.is_empty())),
        ];
        features.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature)).collect()
    }
}

impl WireContainer {
    fn reduce(self, role: Role) -> Container {
        let Requirements { mut requests, limits } = self.resources;
        requests.fill_from(&limits);
        let (env_names, post_start) = if requests.names().any(|name| is_extended(name)) {
            (
                self.env.into_iter().map(|variable| variable.name).collect(),
                self.lifecycle.post_start.exec.command,
            )
        } else {
            Default::default()
        };
        let (image, is_privileged) = (ImageId::of(&self.image), self.security_context.privileged);
        Container { name: self.name, role, image, requests, env_names, post_start, is_privileged }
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

    /// The `Initialized` condition would not do: it can stay true while init containers run again.
    fn has_initialized(&self, init_containers: &[WireContainer]) -> bool {
        let statuses = self.init_container_statuses.iter();
        let succeeded =
            statuses.filter(|it| it.state.terminated.as_ref().is_some_and(|it| it.exit_code == 0));
        let succeeded: BTreeSet<_> = succeeded.map(|status| &status.name).collect();
        let mut plain = init_containers.iter().filter(|init| init.restart_policy != "Always");
        !succeeded.is_empty() && plain.all(|init| succeeded.contains(&init.name))
    }

    /// Finds the ResourceClaim for each entry of the spec. It leaves out those that the controller has found to need
    /// none.
    fn resolve(&self, entries: Vec<ClaimEntry>) -> Vec<ResourceClaim> {
        let made: BTreeMap<_, _> =
            self.resource_claim_statuses.iter().map(|it| (&it.name, &it.resource_claim_name)).collect();
        let resolve = |entry: ClaimEntry| match (entry.resource_claim_name, made.get(&entry.name)) {
            (Some(name), _) => Some(ResourceClaim::Named(name)),
            (None, Some(&name)) => name.clone().map(ResourceClaim::Generated),
            (None, None) => Some(ResourceClaim::Awaited(entry.name)),
        };
        let extended = self.extended_resource_claim_status.resource_claim_name.clone();
        entries.into_iter().filter_map(resolve).chain(extended.map(ResourceClaim::Extended)).collect()
    }

    fn is_resize_infeasible(&self) -> bool {
        self.condition(RESIZE_PENDING).map_or(&self.resize, |pending| &pending.reason) == "Infeasible"
    }

    fn report(&self) -> Option<Reported<'_>> {
        Some(Reported { allocated: &self.allocated_resources, actual: &self.resources.as_ref()?.requests })
    }

    fn container_reports(&self, containers: &[Container]) -> Vec<Option<Reported<'_>>> {
        let statuses = self.container_statuses.iter().chain(&self.init_container_statuses);
        let mut reports: BTreeMap<_, _> = statuses.filter_map(|it| Some((&it.name, it.report()?))).collect();
        containers.iter().map(|container| reports.remove(&container.name)).collect()
    }
}

impl ContainerStatus {
    fn report(&self) -> Option<Reported<'_>> {
        let allocated = &self.allocated_resources;
        match &self.resources {
            Some(actual) => Some(Reported { allocated, actual: &actual.requests }),
            None if allocated.is_empty() => None,
            None => Some(Reported { allocated, actual: allocated }),
        }
    }
}
