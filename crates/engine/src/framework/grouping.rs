//! What a plugin says of gangs: pods of one namespace that start together or not at all.
#![expect(unused_variables, reason = "default methods name their arguments for the reader")]

use std::sync::Arc;

use berth_model::{Pod, Text};
use jiff::{SignedDuration, Timestamp};

use super::bind::Patch;
use crate::cluster::Cluster;

/// Says which pods must start together.
pub trait Grouping {
    /// The gang that the pod belongs to. Its name must depend on nothing but the pod.
    fn gang(&self, pod: &Pod) -> Option<Gang>;

    fn settings(&self, profile: usize) -> GangSettings {
        GangSettings::default()
    }

    /// The domains that a member shares with others. The plugin's filter must enforce the required one.
    fn topology(&self, member: &Pod) -> Topology {
        Topology::default()
    }

    fn role<'a>(&self, member: &'a Pod) -> Option<&'a str> {
        None
    }

    /// How many members of each role the member's gang needs, within its minimum.
    fn role_minimums(&self, member: &Pod) -> &[(Text, usize)] {
        &[]
    }

    /// Whether all the gang's members are evicted once it falls below its minimum.
    fn is_evicted_whole(&self, member: &Pod, profile: usize) -> bool {
        false
    }

    /// Sentences on what keeps a gang's `missing` members from being created, with the cure.
    fn obstacle(&self, cluster: &Cluster, waiting: &[Arc<Pod>], missing: usize) -> Option<String> {
        None
    }

    /// The writes that bring the status of the gangs' own objects up to date.
    fn status_patches(&self, cluster: &Cluster, now: Timestamp) -> Vec<Patch> {
        Vec::new()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gang {
    pub name: Text,
    /// How many must fit. If that is not known, the plugin's filter must refuse the pod.
    pub minimum: Option<usize>,
}

/// `None` turns a feature off.
#[derive(Clone, Copy, Debug, Default)]
pub struct GangSettings {
    /// How long a pod or gang waits before room is held for it.
    pub holds_after: Option<SignedDuration>,
    /// How long a started gang stays below its minimum before its members are evicted.
    pub releases_after: Option<SignedDuration>,
}

/// Node labels. The members that name a label go to nodes with one value of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub required: Option<Text>,
    pub preferred: Option<Text>,
}

impl Topology {
    pub(crate) fn labels(&self) -> impl Iterator<Item = &Text> {
        self.required.iter().chain(&self.preferred)
    }
}
