//! Nodes.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;

use crate::{Labels, Resources, Taint, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "WireNode")]
pub struct Node {
    pub name: Text,
    pub version: Text,
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Cached images and their sizes in bytes, sorted, one entry for each name.
    pub images: Vec<(ImageId, i64)>,
    /// `status.declaredFeatures`: the optional features that the node's kubelet supports.
    pub declared_features: Vec<Text>,
    /// Why the object could not be decoded. Only its name and version are known then.
    pub unreadable: Option<Text>,
}

impl Node {
    pub fn declares(&self, feature: &str) -> bool {
        self.declared_features.iter().any(|declared| declared == feature)
    }
}

/// A hash of an image's name. The names would take more memory than the rest of a node, and a collision only
/// changes a score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId(u64);

impl ImageId {
    /// A name with neither tag nor digest means `:latest`.
    pub(crate) fn of(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        name.strip_suffix(":latest").unwrap_or(name).hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Deserialize)]
struct WireNode {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Text,
    #[serde(default)]
    resource_version: Text,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    annotations: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    declared_features: Vec<Text>,
    capacity: Resources,
    allocatable: Option<Resources>,
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    names: Option<Vec<Text>>,
    size_bytes: i64,
}

impl From<WireNode> for Node {
    fn from(WireNode { metadata, spec, status }: WireNode) -> Self {
        let mut images = Vec::new();
        for image in status.images {
            images.extend(image.names.iter().flatten().map(|name| (ImageId::of(name), image.size_bytes)));
        }
        images.sort_unstable();
        images.dedup_by_key(|&mut (id, _)| id);
        images.shrink_to_fit();
        Self {
            name: metadata.name,
            version: metadata.resource_version,
            labels: metadata.labels,
            annotations: metadata.annotations,
            taints: spec.taints,
            unschedulable: spec.unschedulable,
            allocatable: status.allocatable.unwrap_or_else(|| status.capacity.clone()),
            capacity: status.capacity,
            images,
            declared_features: status.declared_features,
            unreadable: None,
        }
    }
}
