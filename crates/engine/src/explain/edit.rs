//! The changes to a pod that its owner could make.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_model::{Amount, Effect, Pod, Taint, Text, Toleration, is_extended, show_amount};

use crate::{cluster::Cluster, framework::Proposal};

/// Only the most common taints are tried, since some clusters give every node a taint of its own.
const MOST_TAINTS: usize = 32;
/// Each claim takes a pass of the filters, whose cost grows with the claims too.
const MOST_CLAIMS: usize = 32;
/// Kubernetes puts these on a node that is cordoned or in trouble.
const CONDITION_TAINTS: &str = "node.kubernetes.io/";

#[derive(Clone, Debug)]
pub(super) enum Edit {
    /// Asks for at most `amount`, which starts at 1 and is raised for as long as the pod fits.
    Ask {
        proposal: Proposal,
        amount: Amount,
    },
    Tolerate(Taint),
    DropSelector(Text, Text),
    DropAnnotation(Text),
    DropClaim(Text),
    DropNodeAffinity,
    DropPodAffinity,
    DropAntiAffinity,
    DropSpread,
    DropHostPorts,
}

impl Edit {
    /// Everything about the pod that could be loosened. A plugin's proposal for a resource replaces the default one.
    pub(super) fn all(pod: &Pod, cluster: &Cluster, mut proposals: Vec<Proposal>) -> Vec<Self> {
        let spec = &pod.spec;
        for (resource, most) in spec.requests.amounts().filter(|&(_, amount)| amount > 1) {
            if proposals.iter().all(|proposal| proposal.resource != *resource) {
                proposals.push(Proposal {
                    resource: resource.clone(),
                    beside: resource.clone(),
                    most,
                    unit: "",
                });
            }
        }
        let claims = pod.volumes.iter().filter_map(|volume| volume.claim(&pod.key)).take(MOST_CLAIMS);
        let rules = [
            (spec.affinity.node.required.is_some(), Self::DropNodeAffinity),
            (!spec.affinity.near.required.is_empty(), Self::DropPodAffinity),
            (!spec.affinity.apart.required.is_empty(), Self::DropAntiAffinity),
            (spec.spread.iter().any(|rule| rule.is_hard()), Self::DropSpread),
            (!spec.host_ports.is_empty(), Self::DropHostPorts),
        ];
        (claims.map(|claim| Self::DropClaim(claim.name)))
            .chain(untolerated(pod, cluster).map(Self::Tolerate))
            .chain(spec.node_selector.iter().map(|(key, value)| Self::DropSelector(key.into(), value.into())))
            .chain(pod.annotations.iter().map(|(key, _)| Self::DropAnnotation(key.into())))
            .chain(rules.into_iter().filter_map(|(applies, edit)| applies.then_some(edit)))
            .chain(proposals.into_iter().map(|proposal| Self::Ask { proposal, amount: 1 }))
            .collect()
    }

    pub(super) fn apply(&self, pod: &mut Pod) {
        let spec = Arc::make_mut(&mut pod.spec);
        match self {
            Self::Ask { proposal, amount } => spec.ask_at_most(&proposal.resource, *amount, &proposal.beside),
            Self::Tolerate(taint) => spec.tolerations.push(Toleration::of(taint)),
            Self::DropSelector(key, _) => spec.node_selector.retain(|other| other != key),
            Self::DropAnnotation(key) => pod.annotations.retain(|other| other != key),
            Self::DropClaim(name) => {
                let others =
                    pod.volumes.iter().filter(|it| it.claim(&pod.key).is_none_or(|it| it.name != *name));
                pod.volumes = others.cloned().collect();
            }
            Self::DropNodeAffinity => spec.affinity.node.required = None,
            Self::DropPodAffinity => spec.affinity.near.required.clear(),
            Self::DropAntiAffinity => spec.affinity.apart.required.clear(),
            Self::DropSpread => spec.spread.retain(|rule| !rule.is_hard()),
            Self::DropHostPorts => spec.host_ports.clear(),
        }
    }

    /// How much is given up, from 0 to 1. Dropping a rule counts like halving a request.
    pub(super) fn cost(&self, pod: &Pod) -> f64 {
        match self {
            Self::Ask { proposal, amount } => match pod.spec.requests.amount(&proposal.resource) {
                0 if proposal.most == 1 => 0.0,
                0 => 0.5,
                asked => 1.0 - *amount as f64 / asked as f64,
            },
            _ => 0.5,
        }
    }

    /// In the imperative, for a change that would place `pod` on `node`.
    pub(super) fn describe(&self, pod: &Pod, node: &str) -> String {
        match self {
            Self::Ask { proposal: Proposal { resource, beside, most, unit }, amount } => {
                let asking = pod.spec.containers.iter().filter(|it| it.requests.amount(beside) > 0);
                let scope = match asking.count() {
                    0 | 1 => "",
                    _ if is_extended(resource) => " in each container",
                    _ => " in all",
                };
                let limit = if *most > 1 { "at most " } else { "" };
                let unit = if unit.is_empty() { String::new() } else { format!(" {unit} of") };
                format!("ask for {limit}{}{unit} {resource}{scope}", show_amount(resource, *amount))
            }
            Self::Tolerate(taint) => match taint.key.strip_prefix(CONDITION_TAINTS) {
                Some("unschedulable") => format!("uncordon {node}"),
                Some(condition) => format!("repair {node} ({condition})"),
                None => format!("tolerate the taint {taint}"),
            },
            Self::DropSelector(key, value) => {
                format!("drop {key}={value} from nodeSelector, or label {node} so")
            }
            Self::DropAnnotation(key) => format!("remove the annotation {key}"),
            Self::DropClaim(name) => format!("put the claim {name} right, or do without it"),
            Self::DropNodeAffinity => "drop the required node affinity".into(),
            Self::DropPodAffinity => "drop the required pod affinity".into(),
            Self::DropAntiAffinity => "drop the required pod anti-affinity".into(),
            Self::DropSpread => "make its spreading ScheduleAnyway".into(),
            Self::DropHostPorts => "do without its host ports".into(),
        }
    }
}

fn untolerated(pod: &Pod, cluster: &Cluster) -> impl Iterator<Item = Taint> {
    // A cordoned node is treated as having this taint even before a controller adds it.
    let cordon = Taint {
        key: format!("{CONDITION_TAINTS}unschedulable").into(),
        value: Text::default(),
        effect: Effect::NoSchedule,
    };
    let mut counts = BTreeMap::<String, (usize, &Taint)>::new();
    for node in cluster.nodes().iter().filter_map(|node| cluster.node(node)) {
        for taint in node.taints.iter().chain(node.unschedulable.then_some(&cordon)) {
            if taint.effect != Effect::PreferNoSchedule && !pod.spec.tolerates(taint) {
                counts.entry(taint.to_string()).or_insert((0, taint)).0 += 1;
            }
        }
    }
    let mut taints: Vec<_> = counts.into_values().map(|(count, taint)| (count, taint.clone())).collect();
    taints.sort_by_key(|&(count, _)| Reverse(count));
    taints.into_iter().take(MOST_TAINTS).map(|(_, taint)| taint)
}
