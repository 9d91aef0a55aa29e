//! Free means that a pod could have it now. This marks the cards that a pod could not have, whichever plugin
//! reported them.

use berth_model::{Amount, CPU, Effect, MEMORY, Node, PODS};

use crate::{
    cluster::Cluster,
    framework::{CardReport, ClusterReport, NodeReport, StrandedBy},
    nodes::NodeId,
};

/// The taints that say that a node is out of service, most telling first, each with the word for it. Any other taint
/// reserves a node for the pods that tolerate it, and leaves its cards free for those.
const OUT_OF_SERVICE: [(&str, &str); 11] = [
    ("node.kubernetes.io/unreachable", "unreachable"),
    ("node.kubernetes.io/not-ready", "not-ready"),
    ("node.kubernetes.io/out-of-service", "out-of-service"),
    ("node.cloudprovider.kubernetes.io/shutdown", "out-of-service"),
    ("node.kubernetes.io/network-unavailable", "network-unavailable"),
    ("node.kubernetes.io/disk-pressure", "disk-pressure"),
    ("node.kubernetes.io/memory-pressure", "memory-pressure"),
    ("node.kubernetes.io/pid-pressure", "pid-pressure"),
    ("ToBeDeletedByClusterAutoscaler", "being-removed"),
    ("karpenter.sh/disrupted", "being-removed"),
    ("node.kubernetes.io/unschedulable", "cordoned"),
];

/// With less than these left, a node has no room for a pod that could keep a card busy.
const LEAST: [(&str, Amount, StrandedBy); 2] =
    [(CPU, 1000, StrandedBy::Cpu), (MEMORY, 1 << 30, StrandedBy::Memory)];

pub(crate) fn complete_node(cluster: &Cluster, id: NodeId, node: &Node, report: &mut NodeReport) {
    let has_taint = |key| node.taints.iter().any(|it| it.key == key && it.effect != Effect::PreferNoSchedule);
    let tainted = OUT_OF_SERVICE.into_iter().find(|&(key, _)| has_taint(key)).map(|(_, word)| word);
    report.blocked_by = (tainted.or(node.unschedulable.then_some("cordoned")))
        .or(cluster.outside_pool.contains(id).then_some("outside-pool"))
        .or(report.blocked_by);
    let used_up = if report.cards.is_empty() { None } else { used_up(cluster, id, node) };
    for card in &mut report.cards {
        card.blocked_by = report.blocked_by.or(card.blocked_by);
        card.stranded_by = stranded_by(card, used_up);
    }
}

pub(crate) fn complete_cluster(report: &mut ClusterReport) {
    report.cards.iter_mut().for_each(|card| card.stranded_by = stranded_by(card, None));
    report.quotas.sort_by(|a, b| (&a.quota, &a.resource).cmp(&(&b.quota, &b.resource)));
}

fn stranded_by(card: &CardReport, used_up_on_node: Option<StrandedBy>) -> Option<StrandedBy> {
    let free = card.total.minus(card.booked);
    if card.obstacle().is_some() || (card.unbooked_memory() == 0 && !card.holders.is_empty()) {
        None
    } else if card.largest_slice == Some(0) {
        Some(StrandedBy::Placements)
    } else if card.total.cores > 0 && free.cores <= 0 {
        Some(StrandedBy::Cores)
    } else if free.slots <= 0 {
        Some(StrandedBy::Slots)
    } else {
        used_up_on_node
    }
}

fn used_up(cluster: &Cluster, id: NodeId, node: &Node) -> Option<StrandedBy> {
    let pods = cluster.pods_on(id);
    let left = |resource| {
        let requests = pods.iter().map(|pod| pod.spec.requests.amount(resource));
        requests.fold(node.allocatable.amount(resource), Amount::saturating_sub)
    };
    let lacking = LEAST.into_iter().find(|&(resource, least, _)| left(resource) < least);
    let is_full = node.allocatable.amount(PODS) <= pods.len() as Amount;
    lacking.map(|(.., cause)| cause).or(is_full.then_some(StrandedBy::Pods))
}
