//! What has changed in the cluster, in the terms that decide which pods to retry.

use std::collections::BTreeSet;

use berth_model::{Container, Key, Node, Pod, Role, is_extended};

use crate::{cluster::Placement, framework::ClusterEvents, nodes::NodeSet};

/// What has changed since the engine last looked.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) events: ClusterEvents,
    /// Whether a pod has left its node altogether.
    pub(crate) has_freed_room: bool,
    pub(crate) nodes: NodeSet,
    /// Gangs in which a member was added or removed, or gained or lost its room.
    pub(crate) gangs: BTreeSet<Key>,
    /// Pods that have no booking, and for which an object is reserved.
    pub(crate) unbooked: BTreeSet<Key>,
}

pub(super) fn pod_events(old: Option<&Placement>, new: Option<&Placement>) -> ClusterEvents {
    fn room(pod: &Pod) -> impl PartialEq {
        // An init container that has finished frees its share of a device.
        let asks_for_device = |it: &Container| it.requests.names().any(|name| is_extended(name));
        let has_freed = pod.initialized
            && pod.spec.containers.iter().any(|it| it.role == Role::Init && asks_for_device(it));
        (&pod.spec, &pod.labels, &pod.annotations, pod.deletion, &pod.unreadable, has_freed)
    }
    match (old, new) {
        (None, None) => ClusterEvents::empty(),
        (None, Some(_)) => ClusterEvents::POD_ADDED,
        (Some(_), None) => ClusterEvents::POD_REMOVED,
        (Some(old), Some(new)) if old.node == new.node && room(&old.pod) == room(&new.pod) => {
            ClusterEvents::POD_STATUS
        }
        (Some(_), Some(_)) => ClusterEvents::POD_ADDED | ClusterEvents::POD_REMOVED,
    }
}

pub(super) fn node_events(old: Option<&Node>, new: Option<&Node>) -> ClusterEvents {
    fn shape(node: &Node) -> impl PartialEq {
        let Node {
            labels, taints, unschedulable, capacity, allocatable, declared_features, unreadable, ..
        } = node;
        (labels, taints, unschedulable, capacity, allocatable, declared_features, unreadable)
    }
    let mut events = ClusterEvents::empty();
    events.set(ClusterEvents::NODE, old.map(shape) != new.map(shape));
    events.set(
        ClusterEvents::NODE_ANNOTATIONS,
        old.map(|node| &node.annotations) != new.map(|node| &node.annotations),
    );
    events
}
