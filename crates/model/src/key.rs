//! The name of an object.

use std::fmt;

use crate::Text;

/// An object's namespace (empty for cluster-wide kinds) and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Text,
    pub name: Text,
}

impl Key {
    /// Stands in for the objects of an optional kind that may not be listed. No real object can have this name.
    pub const FORBIDDEN: Self =
        Self { namespace: Text::new_static(""), name: Text::new_static("<forbidden>") };

    pub fn new(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster_wide(name: impl Into<Text>) -> Self {
        Self::new("", name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}
