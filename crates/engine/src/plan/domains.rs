//! The topology domains in which to try a gang whose members depend on each other's place.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_model::Pod;

use crate::{nodes::NodeSet, state::State};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Splits `nodes` by the labels that tie the members together. The largest and emptiest domains come first. Empty if
/// one member's place does not limit another's. A shared claim counts only if `is_tied`: placing some members was
/// seen to rule other nodes out for the rest.
pub(super) fn domains(state: &State, members: &[Arc<Pod>], nodes: &NodeSet, is_tied: bool) -> Vec<NodeSet> {
    let (cluster, mut keys) = (&state.cluster, topology_keys(members, is_tied));
    let required: Vec<_> = members.iter().filter_map(|pod| state.topology_of(pod).required).collect();
    keys.extend(required.iter().map(|label| label.as_str()));
    if keys.is_empty() {
        return Vec::new();
    }
    let mut by_values = BTreeMap::<Vec<_>, NodeSet>::new();
    for (id, node) in nodes.iter().filter_map(|id| Some((id, cluster.node(id)?))) {
        let value = |&key| if key == HOSTNAME { Some(node.name.as_str()) } else { node.labels.get(key) };
        by_values.entry(keys.iter().map(value).collect()).or_default().insert(id);
    }
    let mut domains: Vec<_> = by_values.into_values().collect();
    let pods_in = |domain: &NodeSet| domain.iter().map(|node| cluster.pods_on(node).len()).sum::<usize>();
    domains.sort_by_cached_key(|domain| (Reverse(domain.len()), pods_in(domain)));
    domains
}

fn topology_keys(members: &[Arc<Pod>], is_tied: bool) -> BTreeSet<&str> {
    let specs = || members.iter().map(|pod| &pod.spec);
    let mut keys: BTreeSet<_> =
        specs().flat_map(|spec| &spec.affinity.near.required).map(|it| &*it.topology_key).collect();
    // The first member to use an unbound claim decides where its volume is.
    let mut claims = BTreeSet::new();
    let mut all_claims =
        members.iter().flat_map(|pod| pod.volumes.iter().filter_map(|volume| volume.claim(&pod.key)));
    if is_tied && all_claims.any(|claim| !claims.insert(claim.name)) {
        keys.insert(HOSTNAME);
    }
    // Equal members that keep apart use up the same domains wherever the first one goes.
    if keys.is_empty()
        && members.iter().any(|pod| (&pod.spec, &pod.volumes) != (&members[0].spec, &members[0].volumes))
    {
        keys.extend(specs().flat_map(|spec| &spec.affinity.apart.required).map(|it| &*it.topology_key));
        keys.extend(
            specs().flat_map(|spec| &spec.spread).filter(|it| it.is_hard()).map(|it| &*it.topology_key),
        );
    }
    keys
}
