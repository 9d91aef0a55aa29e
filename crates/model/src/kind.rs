//! Kinds of objects.

/// A kind of object and where the API serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    /// The API versions, newest first. Reads use the newest that the server has; writes use the first.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
    pub namespaced: bool,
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
        Self { name, group, versions: &["v1"], plural, namespaced: true }
    }

    #[must_use]
    pub const fn at(self, versions: &'static [&'static str]) -> Self {
        Self { versions, ..self }
    }

    #[must_use]
    pub const fn cluster_wide(self) -> Self {
        Self { namespaced: false, ..self }
    }
}
