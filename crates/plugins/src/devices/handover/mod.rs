//! Makes sure that a booked pod's devices go to that pod and no other.
//!
//! The kubelet's call to a device plugin names no pod, so the plugin finds one by a lock on the node or by the
//! pod's size. A pod is bound only when no other could be mistaken for it.

mod annotation_room;
mod interruptions;
mod queue;
mod repair;
mod wait;

pub(super) use annotation_room::check_annotation_room;
pub(super) use interruptions::{node_changed, pod_changed, pod_deleted, pods_listed};
pub(super) use queue::crowded;
pub(super) use repair::{reconcile, unfinished};
pub(super) use wait::{is_serialized, pre_bind, stuck_reason, stuck_since};
