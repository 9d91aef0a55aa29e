//! Storage objects, reduced to what scheduling reads.

use std::cell::OnceCell;

use berth_model::{
    Amount, DiskKind, Key, Kind, LabelSelector, Labels, Metadata, NodeSelector, Quantity, Resources, Text,
    VolumeSource,
};
use jiff::Timestamp;
use serde::Deserialize;

const STORAGE: &str = "storage.k8s.io";
pub const VOLUME: Kind = Kind::core("PersistentVolume", "persistentvolumes").cluster_wide();
pub(super) const CLASS: Kind = Kind::grouped(STORAGE, "StorageClass", "storageclasses").cluster_wide();
pub(super) const DRIVER: Kind = Kind::grouped(STORAGE, "CSIDriver", "csidrivers").cluster_wide();
pub(super) const CSI_NODE: Kind = Kind::grouped(STORAGE, "CSINode", "csinodes").cluster_wide();
pub(super) const ATTACHMENT: Kind =
    Kind::grouped(STORAGE, "VolumeAttachment", "volumeattachments").cluster_wide();
pub(super) const CAPACITY: Kind =
    Kind::grouped(STORAGE, "CSIStorageCapacity", "csistoragecapacities").at(&["v1", "v1beta1"]);

pub(super) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// In-tree volume plugins that migrated to CSI: the kind of disk, its in-tree provisioner and its CSI driver.
const MIGRATED: [(DiskKind, &str, &str); 5] = [
    (DiskKind::Aws, "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    (DiskKind::Azure, "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    (DiskKind::Cinder, "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    (DiskKind::Gce, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    (DiskKind::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com"),
];

pub(super) fn driver_of(disk: DiskKind) -> Option<Text> {
    MIGRATED.iter().find(|(kind, ..)| *kind == disk).map(|(.., driver)| Text::new_static(driver))
}

#[derive(Deserialize)]
struct Wire<Spec> {
    #[serde(default)]
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Text,
}

/// What a claim and its volume must agree on, besides class and size.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Attributes {
    pub(super) access_modes: Vec<Text>,
    volume_mode: Text,
    volume_attributes_class_name: Text,
}

impl Attributes {
    /// Compares volume mode and attributes class. Access modes do not matter for a volume reserved for the claim.
    pub(super) fn is_compatible_with(&self, other: &Self) -> bool {
        (self.volume_mode == "Block") == (other.volume_mode == "Block")
            && self.volume_attributes_class_name == other.volume_attributes_class_name
    }

    /// Whether a volume with the attributes `offered` can serve a claim with these.
    pub(super) fn are_met_by(&self, offered: &Self) -> bool {
        self.is_compatible_with(offered)
            && self.access_modes.iter().all(|mode| offered.access_modes.contains(mode))
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Wire<ClaimSpec>")]
pub(super) struct Claim {
    pub(super) uid: Text,
    pub(super) version: Text,
    pub(super) controller: Option<Text>,
    pub(super) created: Option<Timestamp>,
    /// Whether it is a manifest that no API server has stored, and so no controller has acted on.
    pub(super) is_unstored: bool,
    pub(super) is_deleted: bool,
    pub(super) is_lost: bool,
    pub(super) is_bound: bool,
    pub(super) volume: Text,
    /// The `storageClassName`. Empty means no class, and `None` the default class.
    pub(super) class: Option<Text>,
    pub(super) size: Amount,
    pub(super) attributes: Attributes,
    pub(super) selector: Option<Box<LabelSelector>>,
    pub(super) selected_node: Option<Text>,
    /// The nodes for which provisioning failed, and when. `object_changed` has no clock, so `pre_bind` sets the
    /// time when it first sees the failure.
    pub(super) failed_nodes: Vec<(Text, OnceCell<Timestamp>)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: Text,
    storage_class_name: Option<Text>,
    resources: Requests,
    selector: Option<Box<LabelSelector>>,
    #[serde(flatten)]
    attributes: Attributes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Resources,
}

impl From<Wire<ClaimSpec>> for Claim {
    fn from(Wire { metadata, mut spec, status }: Wire<ClaimSpec>) -> Self {
        // The API server lets a mode be repeated any number of times.
        spec.attributes.access_modes.sort_unstable();
        spec.attributes.access_modes.dedup();
        let annotation = |key| metadata.annotations.get(key).map(Text::from);
        let is_unstored =
            metadata.uid.is_empty() && metadata.creation_timestamp.is_none() && status.phase.is_empty();
        let was_written_bound = metadata.uid.is_empty() && (is_unstored || status.phase == "Bound");
        Self {
            controller: metadata.controller(),
            created: metadata.creation_timestamp,
            is_unstored,
            is_deleted: metadata.deletion_timestamp.is_some(),
            is_lost: status.phase == "Lost",
            is_bound: !spec.volume_name.is_empty()
                && (was_written_bound || annotation(BIND_COMPLETED).is_some()),
            volume: spec.volume_name,
            class: annotation(CLASS_ANNOTATION).or(spec.storage_class_name),
            size: spec.resources.requests.amount("storage"),
            attributes: spec.attributes,
            selector: spec.selector,
            selected_node: annotation(SELECTED_NODE),
            failed_nodes: Vec::new(),
            uid: metadata.uid,
            version: metadata.resource_version,
        }
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Wire<VolumeSpec>")]
pub(super) struct Volume {
    pub(super) version: Text,
    pub(super) labels: Labels,
    pub(super) is_deleted: bool,
    pub(super) is_available: bool,
    pub(super) claim: Option<ClaimRef>,
    pub(super) class: Text,
    pub(super) size: Amount,
    pub(super) attributes: Attributes,
    /// The terms of which a node must match one. `None` allows every node.
    pub(super) affinity: Option<Vec<LabelSelector>>,
    pub(super) zones: Zones,
    /// Its CSI driver and volume handle, if it counts against a node's attachment limit.
    pub(super) handle: Option<(Text, Text)>,
    pub(super) is_csi: bool,
}

impl Volume {
    /// Whether the volume controller would bind it to a claim that names it. The claim's selector plays no part.
    pub(super) fn satisfies(&self, claim: &Claim) -> bool {
        self.class == claim.class.as_deref().unwrap_or_default()
            && self.size >= claim.size
            && claim.attributes.are_met_by(&self.attributes)
    }
}

/// Each zone or region label of a volume, and the label to read on a node that lacks it.
pub(super) const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// The values that a volume allows for each of its [`ZONE_LABELS`].
#[derive(PartialEq)]
pub(super) struct Zones(pub(super) Vec<((&'static str, &'static str), Vec<Text>)>);

impl Zones {
    fn of(labels: &Labels) -> Self {
        let allowed = |keys: (&'static str, &'static str)| {
            let values: Vec<Text> =
                labels.get(keys.0)?.split("__").map(|value| value.trim().into()).collect();
            values.iter().all(|value| !value.is_empty()).then_some((keys, values))
        };
        Self(ZONE_LABELS.into_iter().filter_map(allowed).collect())
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct ClaimRef {
    namespace: Text,
    name: Text,
    pub(super) uid: Text,
}

impl ClaimRef {
    pub(super) fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<ClaimRef>,
    storage_class_name: Text,
    capacity: Resources,
    node_affinity: Required,
    csi: Option<Csi>,
    #[serde(flatten)]
    attributes: Attributes,
    #[serde(flatten)]
    source: VolumeSource,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Required {
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: Text,
    volume_handle: Text,
}

impl From<Wire<VolumeSpec>> for Volume {
    fn from(Wire { metadata, spec, status }: Wire<VolumeSpec>) -> Self {
        let migrated = || spec.source.into_disk().and_then(|disk| Some((driver_of(disk.kind)?, disk.id)));
        Self {
            is_deleted: metadata.deletion_timestamp.is_some(),
            // Only a volume from a file has no phase.
            is_available: spec.claim_ref.is_none() && matches!(&*status.phase, "Available" | ""),
            claim: spec.claim_ref,
            class: metadata.annotations.get(CLASS_ANNOTATION).map_or(spec.storage_class_name, Text::from),
            size: spec.capacity.amount("storage"),
            attributes: spec.attributes,
            affinity: spec.node_affinity.required.map(|selector| selector.label_terms().collect()),
            zones: Zones::of(&metadata.labels),
            is_csi: spec.csi.is_some(),
            handle: spec.csi.map(|csi| (csi.driver, csi.volume_handle)).or_else(migrated),
            labels: metadata.labels,
            version: metadata.resource_version,
        }
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "WireClass")]
pub(super) struct Class {
    /// `None` for `kubernetes.io/no-provisioner`, whose volumes are created by hand.
    pub(super) provisioner: Option<Text>,
    pub(super) waits_for_first_consumer: bool,
    pub(super) is_default: bool,
    pub(super) created: Option<Timestamp>,
    /// The terms of which a node must match one. `None` allows every node.
    pub(super) topologies: Option<Vec<LabelSelector>>,
}

impl Class {
    /// The CSI driver that its volumes will count against.
    pub(super) fn driver(&self) -> Option<Text> {
        let provisioner = self.provisioner.as_ref()?;
        let migrated = MIGRATED.iter().find(|(_, built_in, _)| provisioner == built_in);
        Some(migrated.map_or(provisioner.clone(), |(.., driver)| Text::new_static(driver)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireClass {
    metadata: Metadata,
    provisioner: Option<Text>,
    volume_binding_mode: Text,
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyRule>,
}

#[derive(Deserialize)]
struct TopologyRule {
    key: Text,
    values: Vec<Text>,
}

impl From<WireClass> for Class {
    fn from(WireClass { metadata, provisioner, volume_binding_mode, allowed_topologies }: WireClass) -> Self {
        let selector = |term: TopologyTerm| -> LabelSelector {
            term.match_label_expressions.into_iter().map(|rule| (rule.key, rule.values)).collect()
        };
        Self {
            provisioner: provisioner.filter(|name| name != "kubernetes.io/no-provisioner"),
            waits_for_first_consumer: volume_binding_mode == "WaitForFirstConsumer",
            is_default: DEFAULT_CLASS.iter().any(|key| metadata.annotations.get(key) == Some("true")),
            created: metadata.creation_timestamp,
            topologies: (!allowed_topologies.is_empty()).then(|| {
                allowed_topologies.into_iter().map(selector).filter(|term| !term.is_empty()).collect()
            }),
        }
    }
}

/// An object of which only the spec matters.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Spec<T> {
    pub(super) spec: T,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Driver {
    pub(super) storage_capacity: bool,
    pub(super) prevent_pod_scheduling_if_missing: bool,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct CsiNode {
    pub(super) drivers: Vec<InstalledDriver>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct InstalledDriver {
    pub(super) name: Text,
    pub(super) allocatable: Allocatable,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Allocatable {
    pub(super) count: Option<usize>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Attachment {
    pub(super) attacher: Text,
    pub(super) node_name: Text,
    pub(super) source: Attached,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Attached {
    pub(super) persistent_volume_name: Text,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Capacity {
    pub(super) storage_class_name: Text,
    /// The nodes that can use this capacity. `None` means none.
    pub(super) node_topology: Option<LabelSelector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl Capacity {
    /// The size of the largest volume that can be provisioned.
    pub(super) fn largest(&self) -> Option<Amount> {
        self.maximum_volume_size.or(self.capacity).map(Quantity::units)
    }
}
