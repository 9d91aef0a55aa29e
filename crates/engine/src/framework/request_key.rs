//! The keys by which a pod asks something of a plugin.

use std::fmt;

use berth_model::Text;

/// A key that a pod's author may write. One that resembles it, or that stands in another place, gets a warning.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestKey {
    pub place: Place,
    pub key: Text,
}

/// Where in a pod a key is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Annotation,
    Label,
    Resource,
}

impl Place {
    pub fn key(self, key: impl Into<Text>) -> RequestKey {
        RequestKey { place: self, key: key.into() }
    }
}

impl fmt::Display for RequestKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match self.place {
            Place::Annotation => "annotation",
            Place::Label => "label",
            Place::Resource => "resource",
        };
        write!(f, "{place} {}", self.key)
    }
}
