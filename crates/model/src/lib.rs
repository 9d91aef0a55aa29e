//! Kubernetes objects reduced to what scheduling reads, and their decoding from JSON and protobuf.
//!
//! This crate is internal to Berth: its interface may change in any release.

mod key;
mod kind;
mod labels;
mod metadata;
mod nearest;
mod node;
mod object;
mod pod;
pub mod protobuf;
mod quantity;
mod resources;
mod selector;
mod sorted;
mod taint;
pub mod tree;
mod words;
pub mod yaml;

pub use key::Key;
pub use kind::Kind;
pub use labels::Labels;
pub use metadata::Metadata;
pub use nearest::nearest;
pub use node::{ImageId, Node};
pub use object::{Object, OtherObject};
pub use pod::{
    Affinity, CONDITION_TYPES, Condition, Container, Disk, DiskKind, HostPort, NodeAffinity, NodeFeature,
    Owner, Phase, Pod, PodAffinity, PodAffinityTerm, PodSpec, ResourceClaim, Role, SchedulingGroup,
    SpreadConstraint, Volume, VolumeSource, WorkloadReference, peak,
};
pub use quantity::Quantity;
pub use resources::{Amount, CPU, MEMORY, PODS, Resources, is_extended, show_amount};
pub use selector::{LabelSelector, NodeSelector, NodeSelectorTerm};
pub use taint::{Effect, Taint, Toleration};
pub use words::some_of;

/// An immutable string that is cheap to clone.
pub type Text = smol_str::SmolStr;
