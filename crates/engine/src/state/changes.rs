//! What has changed in the cluster, in the terms that decide which pods to retry.

use std::collections::BTreeSet;

use berth_model::{Container, Key, Labels, Node, Role, is_extended};

use crate::{
    cluster::Placement,
    framework::{ClusterEvents, NamedPlugin},
    nodes::NodeSet,
};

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

/// Whether they are equal but for the keys that track a hand-over.
fn are_alike(a: &Labels, b: &Labels, plugins: &[NamedPlugin]) -> bool {
    let counts = |(key, _): &(&str, &str)| !plugins.iter().any(|named| named.plugin.tracks_handover(key));
    a == b || a.iter().filter(counts).eq(b.iter().filter(counts))
}

pub(super) fn pod_events(
    old: Option<&Placement>,
    new: Option<&Placement>,
    plugins: &[NamedPlugin],
) -> ClusterEvents {
    fn room(Placement { pod, node, .. }: &Placement) -> impl PartialEq {
        // An init container that has finished frees its share of a device.
        let asks_for_device = |it: &Container| it.requests.names().any(|name| is_extended(name));
        let has_freed = pod.initialized
            && pod.spec.containers.iter().any(|it| it.role == Role::Init && asks_for_device(it));
        (node, &pod.spec, pod.deletion, &pod.unreadable, has_freed)
    }
    let (old, new) = match (old, new) {
        (None, None) => return ClusterEvents::empty(),
        (None, Some(_)) => return ClusterEvents::POD_ADDED,
        (Some(_), None) => return ClusterEvents::POD_REMOVED,
        (Some(old), Some(new)) => (old, new),
    };
    if room(old) != room(new)
        || !are_alike(&old.pod.labels, &new.pod.labels, plugins)
        || !are_alike(&old.pod.annotations, &new.pod.annotations, plugins)
    {
        ClusterEvents::POD_ADDED | ClusterEvents::POD_REMOVED
    } else if old.pod.labels != new.pod.labels {
        // Another pod's affinity may select any label.
        ClusterEvents::POD_ADDED | ClusterEvents::POD_STATUS
    } else {
        ClusterEvents::POD_STATUS
    }
}

pub(super) fn node_events(old: Option<&Node>, new: Option<&Node>, plugins: &[NamedPlugin]) -> ClusterEvents {
    fn shape(node: &Node) -> impl PartialEq {
        let Node {
            labels, taints, unschedulable, capacity, allocatable, declared_features, unreadable, ..
        } = node;
        (labels, taints, unschedulable, capacity, allocatable, declared_features, unreadable)
    }
    let mut events = match (old.map(|node| &node.annotations), new.map(|node| &node.annotations)) {
        (old, new) if old == new => ClusterEvents::empty(),
        (Some(old), Some(new)) if are_alike(old, new, plugins) => ClusterEvents::POD_STATUS,
        _ => ClusterEvents::NODE_ANNOTATIONS,
    };
    events.set(ClusterEvents::NODE, old.map(shape) != new.map(shape));
    events
}
