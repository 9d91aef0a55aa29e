//! Keeping a gang's members in one rack, block or other domain: the nodes that share a value of one label.
//!
//! The gang plugin's filter holds a member to the required domain of those that are placed. This chooses the domain.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_model::{Key, Pod, Text};

use super::{members::Members, placed::Placed};
use crate::{
    cluster::{Cluster, Placement},
    framework::Topology,
    nodes::NodeSet,
    state::{State, Trial},
};

/// After this much work, a domain's room is counted only until the gang fits.
const STEPS_FOR_EXACT_ROOM: usize = 60_000;
/// After this much, each node with room counts as room for one member.
const MOST_STEPS_FOR_ROOM: usize = 300_000;
/// Domains are chosen for this many labels of one gang. For any other, the first member's node decides.
const MOST_LABELS: usize = 3;
const TRIED_FOR_FURTHER_LABELS: usize = 4;

/// The nodes that the members may use in one try. Each entry limits those that name its label, or with `None` all.
#[derive(Clone, Default)]
pub(super) struct Scope(Vec<(Option<Text>, NodeSet)>);

impl Scope {
    pub(super) fn of(nodes: NodeSet) -> Self {
        Self(vec![(None, nodes)])
    }

    pub(super) fn nodes_for(&self, cluster: &Cluster, topology: &Topology) -> NodeSet {
        let applies =
            |label: &Option<Text>| label.is_none() || topology.labels().any(|it| Some(it) == label.as_ref());
        let limits = self.0.iter().filter(|(label, _)| applies(label));
        limits.fold(cluster.nodes().clone(), |nodes, (_, limit)| nodes.and(limit))
    }

    /// This scope once for each value of `label`, with the members that name it held to that value.
    pub(super) fn split(&self, cluster: &Cluster, topology: &Topology, label: &Text) -> Vec<Self> {
        let domains = by_value(cluster, &self.nodes_for(cluster, topology), label).into_iter();
        let labelled = domains.filter(|(value, _)| value.is_some());
        labelled.map(|(_, nodes)| self.clone().and(Some(label), nodes)).collect()
    }

    fn and(mut self, label: Option<&Text>, nodes: NodeSet) -> Self {
        self.0.extend(label.map(|label| (Some(label.clone()), nodes)));
        self
    }
}

fn by_value(cluster: &Cluster, nodes: &NodeSet, label: &str) -> BTreeMap<Option<Text>, NodeSet> {
    let mut domains = BTreeMap::<_, NodeSet>::new();
    for (id, node) in nodes.iter().filter_map(|id| Some((id, cluster.node(id)?))) {
        domains.entry(node.labels.get(label).map(Text::from)).or_default().insert(id);
    }
    domains
}

/// For a member that is placed alone: those of `nodes` that are in a preferred domain which its gang has.
pub(super) fn beside_its_gang(state: &State, pod: &Pod, nodes: &NodeSet) -> Option<NodeSet> {
    let cluster = &state.cluster;
    let (gang, label) = (cluster.gang_of(&pod.key)?, state.topology_of(pod).preferred?);
    let value = |node| cluster.node(node)?.labels.get(&label);
    let shares_it = |it: &&Arc<Pod>| state.topology_of(it).labels().any(|other| *other == label);
    let placed = cluster.members(gang).filter(shares_it).filter_map(|it| cluster.placement(&it.key));
    let mut values: Vec<_> = placed.filter_map(|it| value(it.node)).collect();
    values.sort_unstable();
    let beside = nodes.select(|node| value(node).is_some_and(|it| values.binary_search(&it).is_ok()));
    Some(beside).filter(|beside| !beside.is_empty())
}

/// How many more members a domain would take. Domains that were counted to their end sort first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Room {
    is_at_least: bool,
    members: usize,
}

/// A value of the required label, or the whole cluster if there is no such label.
struct Domain {
    nodes: NodeSet,
    room: Room,
    /// Its nodes by the value of the preferred label.
    parts: Vec<(Room, NodeSet)>,
}

/// The scopes in which to try the members, best first. The first in `order` to name a label chooses its domain.
pub(super) fn scopes(state: &mut State, members: &Members, order: &[usize]) -> Vec<Scope> {
    let (mut scopes, mut chosen) = (vec![Scope::default()], Vec::new());
    for &lead in order {
        let labels = || members.topologies[lead].labels();
        if labels().next().is_none() || labels().any(|it| chosen.contains(&it)) || chosen.len() >= MOST_LABELS
        {
            continue;
        }
        let mut own = best_first(state, members, lead);
        if !chosen.is_empty() {
            own.truncate(TRIED_FOR_FURTHER_LABELS);
        }
        let both = |first: &Scope, second: &Scope| Scope([&first.0[..], &second.0[..]].concat());
        scopes = scopes.iter().flat_map(|first| own.iter().map(|second| both(first, second))).collect();
        chosen.extend(labels());
    }
    // No node has the label. The filter says so.
    if scopes.is_empty() { vec![Scope::default()] } else { scopes }
}

/// The scopes for the labels that `lead` names, best first. Of those that hold the members, the one with the least
/// room left is best, so that large domains stay whole.
fn best_first(state: &mut State, members: &Members, lead: usize) -> Vec<Scope> {
    let (Topology { required, preferred }, pod) = (&members.topologies[lead], &members.pods[lead]);
    let is_like_lead = |other: &&Arc<Pod>| {
        let (a, b) = (&other.spec, &pod.spec);
        (&a.requests, &a.node_selector, &a.affinity, &a.tolerations, &other.annotations)
            == (&b.requests, &b.node_selector, &b.affinity, &b.tolerations, &pod.annotations)
    };
    let count = members.pods.iter().filter(is_like_lead).count();
    let mut domains = count_room(state, members, lead, count);
    let scope = |domain: &Domain, part: NodeSet| {
        Scope::default().and(required.as_ref(), domain.nodes.clone()).and(preferred.as_ref(), part)
    };

    let mut close: Vec<_> = Vec::new();
    for domain in &domains {
        for (parts, room, nodes) in fewest_parts(&domain.parts, count) {
            close.push(((parts, room, domain.room), scope(domain, nodes)));
        }
    }
    close.sort_by_key(|(rank, _)| *rank);

    domains.sort_by_key(|Domain { room, .. }| match room.members >= count {
        true => (Reverse(count), *room),
        false => (Reverse(room.members), *room),
    });
    // Spreading can open a node once other members are placed, which the count does not see.
    let may_grow = pod.spec.spread.iter().any(|it| it.is_hard());
    let least = count.saturating_sub(members.pods.len().saturating_sub(members.need.count));
    // The first is tried even if it is too small, so that the refusal can say how many fit there.
    let may_hold =
        |&(at, it): &(usize, &Domain)| at == 0 || may_grow || it.room.is_at_least || it.room.members >= least;
    let whole = domains.iter().enumerate().filter(may_hold).map(|(_, it)| scope(it, it.nodes.clone()));
    close.into_iter().map(|(_, scope)| scope).chain(whole).collect()
}

/// The ways to hold `count` members in the fewest parts: their number, the room of the last, and their nodes.
fn fewest_parts(parts: &[(Room, NodeSet)], count: usize) -> Vec<(usize, Room, NodeSet)> {
    let mut parts: Vec<_> = parts.iter().collect();
    parts.sort_by_key(|(room, _)| room.members);
    let (mut left, mut taken, mut nodes) = (count, 0, NodeSet::default());
    while let Some((room, largest)) = parts.pop_if(|(room, _)| room.members < left) {
        (left, taken) = (left - room.members, taken + 1);
        nodes.add_all(largest);
    }
    let with_last = |(room, last): &&(Room, NodeSet)| {
        let mut nodes = nodes.clone();
        nodes.add_all(last);
        (taken + 1, *room, nodes)
    };
    parts.iter().filter(|(room, _)| room.members >= left).map(with_last).collect()
}

/// Fills each domain with copies of the lead. Requests alone would not do: they do not show the room on shared cards.
fn count_room(state: &mut State, members: &Members, lead: usize, count: usize) -> Vec<Domain> {
    let (Topology { required, preferred }, all) = (&members.topologies[lead], state.cluster.nodes().clone());
    let cycle = members.cycle(state, lead);
    let feasible = cycle.feasible_among(state, all.clone());
    let split = |nodes: &NodeSet, label: &Option<Text>| match label {
        Some(label) => by_value(&state.cluster, nodes, label),
        None => BTreeMap::from([(None, nodes.clone())]),
    };
    let (mut domains, mut parts) = (Vec::new(), Vec::new());
    for (_, nodes) in
        split(&all, required).into_iter().filter(|(value, _)| value.is_some() == required.is_some())
    {
        parts.extend(split(&nodes, preferred).into_iter().map(|(value, part)| (domains.len(), value, part)));
        domains.push(Domain { nodes, room: Room::default(), parts: Vec::new() });
    }
    // Those that are likely to have the least room are counted first, and so exactly.
    parts.sort_by_cached_key(|(.., part)| {
        let open = part.and(&feasible);
        (open.len(), Reverse(open.iter().map(|node| state.cluster.pods_on(node).len()).sum::<usize>()))
    });

    let (started, key) = (state.steps(), &cycle.pod.key);
    // Copies would share the lead's claims, and so say nothing of the room for the others.
    let has_claims = !cycle.pod.volumes.is_empty() || !cycle.pod.spec.resource_claims.is_empty();
    for (domain, value, part) in parts {
        let (mut trial, mut room, mut open) = (Trial::new(state), Room::default(), part.and(&feasible));
        while !open.is_empty() {
            let (first, spent) = (room.members, trial.steps() - started);
            room.members += open.len();
            room.is_at_least = has_claims
                || spent > if room.members >= count { STEPS_FOR_EXACT_ROOM } else { MOST_STEPS_FOR_ROOM };
            if room.is_at_least {
                break;
            }
            for (node, number) in open.iter().zip(first..) {
                let copy = Placed::on(&cycle, &mut trial, node).assignment.applied_to(cycle.pod);
                let key = Key::new(key.namespace.clone(), format!("{}/{number}", key.name));
                trial.add(Placement::new(Arc::new(Pod { key, ..copy }), node));
            }
            open = cycle.feasible_among(&mut trial, open);
        }
        let domain = &mut domains[domain];
        domain.room.members += room.members;
        domain.room.is_at_least |= room.is_at_least;
        if value.is_some() {
            domain.parts.push((room, part));
        }
    }
    domains
}
