//! Kinds of objects.

use crate::protobuf::schema::{self, Shape};

/// A kind of object and where the API serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    /// The API versions, newest first. Berth uses the newest that the server has.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
    pub namespaced: bool,
    /// Whether Berth goes on if it may not list the kind, as under the role of an earlier release. The list then has
    /// one empty object, named [`Key::FORBIDDEN`](crate::Key::FORBIDDEN).
    pub is_optional: bool,
}

impl Kind {
    pub const POD: Self = Self::core("Pod", "pods");
    pub const NODE: Self = Self::core("Node", "nodes").cluster_wide();
    pub const CLAIM: Self = Self::core("PersistentVolumeClaim", "persistentvolumeclaims");
    pub const REPLICA_SET: Self = Self::grouped("apps", "ReplicaSet", "replicasets");
    pub const STATEFUL_SET: Self = Self::grouped("apps", "StatefulSet", "statefulsets");

    pub const fn core(name: &'static str, plural: &'static str) -> Self {
        Self::grouped("", name, plural)
    }

    /// A namespaced kind at version `v1`.
    pub const fn grouped(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { name, group, versions: &["v1"], plural, namespaced: true, is_optional: false }
    }

    /// The fields that are read of it, if it can be read from protobuf.
    pub fn protobuf(self) -> Option<&'static Shape> {
        match self {
            Self::POD => Some(&schema::POD),
            Self::NODE => Some(&schema::NODE),
            _ => None,
        }
    }

    #[must_use]
    pub const fn at(self, versions: &'static [&'static str]) -> Self {
        Self { versions, ..self }
    }

    #[must_use]
    pub const fn cluster_wide(self) -> Self {
        Self { namespaced: false, ..self }
    }

    #[must_use]
    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}
