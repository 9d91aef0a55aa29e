//! The metadata of the objects that plugins decode for themselves.

use jiff::Timestamp;
use serde::Deserialize;

use crate::{Labels, Text};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: Text,
    pub resource_version: Text,
    pub labels: Labels,
    pub annotations: Labels,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<Text>,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    uid: Text,
    controller: bool,
}

impl Metadata {
    /// The UID of the object that controls this one.
    pub fn controller(&self) -> Option<Text> {
        self.owner_references.iter().find(|owner| owner.controller).map(|owner| owner.uid.clone())
    }
}
