//! The changes to a pod that its owner could make. None gives up a volume, since that would lose data.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_model::{Amount, Effect, Node, Pod, Taint, Text, Toleration, is_extended, show_amount};

use super::subject::names;
use crate::{
    cluster::Cluster,
    framework::{Proposal, Vocabulary},
    nodes::NodeSet,
    plan::{Mistake, Place},
    state::State,
};

/// Only the most common taints are tried, since some clusters give every node a taint of its own.
const MOST_TAINTS: usize = 32;
/// Kubernetes puts these on a node that is cordoned or in trouble.
const CONDITION_TAINTS: &str = "node.kubernetes.io/";
/// A cordoned node is treated as having this taint even before a controller adds it.
const CORDON: Taint = Taint {
    key: Text::new_static("node.kubernetes.io/unschedulable"),
    value: Text::new_static(""),
    effect: Effect::NoSchedule,
};
/// A request is lowered to no less than this part of itself. With less, the pod is not the one that was meant.
const SMALLEST_PART: Amount = 4;
/// The least that is proposed of a device's memory to a pod that takes all of it.
const SMALLEST_SLICE_MIB: Amount = 1024;
/// An amount of memory from here on was written in bytes, as with `4Gi` or `500M`.
const SURELY_BYTES: Amount = 1_000_000;

#[derive(Clone, Debug)]
pub(super) enum Edit {
    Correct {
        place: Place,
        written: Text,
        meant: Text,
    },
    /// Divides an amount in bytes by those of the resource's unit.
    Convert {
        resource: Text,
        unit: Amount,
    },
    /// Asks for at most `amount`, which is raised for as long as the pod fits. `asked` is 0 for a new request.
    Ask {
        proposal: Proposal,
        amount: Amount,
        asked: Amount,
    },
    /// Lowers the gang's minimum to `amount`, which is raised likewise.
    Minimum {
        amount: Amount,
        most: Amount,
    },
    Tolerate(Taint),
    DropSelector(Text, Text),
    DropAnnotation(Text),
    DropNodeAffinity,
    DropPodAffinity,
    DropAntiAffinity,
    DropSpread,
    DropHostPorts,
}

// Finding them.
impl Edit {
    pub(super) fn correcting(Mistake { place, written, meant, .. }: Mistake) -> Option<Self> {
        Some(Self::Correct { place, written, meant: meant? })
    }

    pub(super) fn units(pod: &Pod, vocabulary: &Vocabulary) -> Vec<Self> {
        let in_bytes = vocabulary.units.iter().filter(|(resource, _)| largest(pod, resource) >= SURELY_BYTES);
        in_bytes.map(|(resource, unit)| Self::Convert { resource: resource.clone(), unit: *unit }).collect()
    }

    /// Every rule of the pod that could be loosened.
    pub(super) fn rules(pod: &Pod, cluster: &Cluster) -> Vec<Self> {
        let spec = &pod.spec;
        let rules = [
            (spec.affinity.node.required.is_some(), Self::DropNodeAffinity),
            (!spec.affinity.near.required.is_empty(), Self::DropPodAffinity),
            (!spec.affinity.apart.required.is_empty(), Self::DropAntiAffinity),
            (spec.spread.iter().any(|rule| rule.is_hard()), Self::DropSpread),
            (!spec.host_ports.is_empty(), Self::DropHostPorts),
        ];
        (untolerated(pod, cluster).map(Self::Tolerate))
            .chain(spec.node_selector.iter().map(|(key, value)| Self::DropSelector(key.into(), value.into())))
            .chain(pod.annotations.iter().map(|(key, _)| Self::DropAnnotation(key.into())))
            .chain(rules.into_iter().filter_map(|(applies, edit)| applies.then_some(edit)))
            .collect()
    }

    /// Every request that could be lowered or added. A plugin's proposal for a resource replaces the default one.
    pub(super) fn requests(pod: &Pod, mut proposals: Vec<Proposal>) -> impl Iterator<Item = Self> {
        for (resource, most) in pod.spec.requests.amounts().filter(|&(_, amount)| amount > 1) {
            if proposals.iter().all(|proposal| proposal.resource != *resource) {
                proposals.push(Proposal {
                    resource: resource.clone(),
                    beside: resource.clone(),
                    most,
                    unit: "",
                });
            }
        }
        proposals.into_iter().filter(|it| !it.resource.is_empty()).map(|mut proposal| {
            let resource = &proposal.resource;
            let asked = if is_extended(resource) {
                largest(pod, resource)
            } else {
                pod.spec.requests.amount(resource)
            };
            let least = match asked {
                0 if proposal.unit == "MiB" => SMALLEST_SLICE_MIB,
                0 => 1,
                _ => {
                    proposal.most = proposal.most.min(asked);
                    (asked - 1) / SMALLEST_PART + 1
                }
            };
            Self::Ask { amount: least.min(proposal.most), proposal, asked }
        })
    }
}

// Trying them.
impl Edit {
    pub(super) fn applied(edits: &[Self], pod: &Pod) -> Pod {
        let mut pod = pod.clone();
        edits.iter().for_each(|edit| edit.apply(&mut pod));
        pod
    }

    pub(super) fn apply(&self, pod: &mut Pod) {
        let spec = Arc::make_mut(&mut pod.spec);
        match self {
            Self::Correct { place: Place::Resource, written, meant } => {
                spec.ask_instead(written, meant, |it| it)
            }
            Self::Correct { place: Place::Annotation, written, meant } => {
                let corrected = |list: &str| {
                    let entries = list.split(',').map(|it| if it.trim() == written { meant } else { it });
                    entries.collect::<Vec<_>>().join(",")
                };
                pod.annotations = pod.annotations.iter().map(|(key, list)| (key, corrected(list))).collect();
            }
            Self::Correct { place, written, meant } => {
                let pick =
                    |is_here: bool, old: &Text| if is_here && old == written { meant } else { old }.clone();
                let new_key = |key: &Text| pick(*place == Place::LabelKey, key);
                let new_value = |key: &Text, value: &Text| {
                    pick(matches!(place, Place::LabelValue(it) if it == key), value)
                };
                let labels =
                    spec.node_selector.0.iter().map(|(key, value)| (new_key(key), new_value(key, value)));
                spec.node_selector = labels.collect();
                spec.affinity.node.required.iter_mut().for_each(|it| it.rewrite(new_key, new_value));
            }
            Self::Convert { resource, unit } => {
                spec.ask_instead(resource, resource, |it| converted(it, *unit))
            }
            Self::Ask { proposal, amount, .. } => {
                spec.ask_at_most(&proposal.resource, *amount, &proposal.beside)
            }
            Self::Minimum { .. } => {}
            Self::Tolerate(taint) => spec.tolerations.push(Toleration::of(taint)),
            Self::DropSelector(key, _) => spec.node_selector.retain(|other| other != key),
            Self::DropAnnotation(key) => pod.annotations.retain(|other| other != key),
            Self::DropNodeAffinity => spec.affinity.node.required = None,
            Self::DropPodAffinity => spec.affinity.near.required.clear(),
            Self::DropAntiAffinity => spec.affinity.apart.required.clear(),
            Self::DropSpread => spec.spread.retain(|rule| !rule.is_hard()),
            Self::DropHostPorts => spec.host_ports.clear(),
        }
    }

    /// Its amount, if it has one, and the most that this may be raised to.
    pub(super) fn range(&self) -> Option<(Amount, Amount)> {
        match *self {
            Self::Ask { amount, proposal: Proposal { most, .. }, .. } | Self::Minimum { amount, most } => {
                Some((amount, most))
            }
            _ => None,
        }
    }

    pub(super) fn set_amount(&mut self, new: Amount) {
        if let Self::Ask { amount, .. } | Self::Minimum { amount, .. } = self {
            *amount = new;
        }
    }

    /// How much is given up, from 0 to 1. Dropping a rule counts like halving a request. The largest gang that fits
    /// is always worth knowing.
    pub(super) fn cost(&self) -> f64 {
        match self {
            Self::Correct { .. } | Self::Convert { .. } | Self::Minimum { .. } => 0.0,
            Self::Ask { asked: 0, proposal, .. } if proposal.most == 1 => 0.0,
            Self::Ask { amount, asked: asked @ 1.., .. } => 1.0 - *amount as f64 / *asked as f64,
            _ => 0.5,
        }
    }
}

// Wording them.
impl Edit {
    /// In the imperative, for a change that would place `pod` on `nodes`. `None` if it is a repair that none of them
    /// needs.
    pub(super) fn describe(&self, pod: &Pod, state: &State, nodes: &NodeSet) -> Option<String> {
        Some(match self {
            Self::Correct { place, written, meant } => {
                let place = match place {
                    Place::Resource => "its resources".into(),
                    Place::LabelKey => "the node labels that it asks for".into(),
                    Place::LabelValue(key) => format!("what it asks of the node label {key}"),
                    Place::Annotation => {
                        let has_entry = |list: &str| list.split(',').any(|entry| entry.trim() == written);
                        let (key, _) = pod.annotations.iter().find(|(_, list)| has_entry(list))?;
                        format!("the annotation {key}")
                    }
                };
                format!("write {meant:?} for {written:?} in {place}")
            }
            Self::Convert { resource, unit } => {
                let amounts = pod.spec.containers.iter().map(|it| it.requests.amount(resource));
                let mut amounts: Vec<_> = amounts.filter(|&amount| amount >= SURELY_BYTES).collect();
                amounts.sort_unstable();
                amounts.dedup();
                let each = amounts
                    .iter()
                    .map(|&it| format!("{} for {}", converted(it, *unit), show_amount("memory", it)));
                format!("write {} in {resource}", berth_model::some_of(each, 4))
            }
            Self::Ask { proposal: Proposal { resource, beside, most, unit }, amount, .. } => {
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
            Self::Minimum { amount, .. } => {
                format!("lower the gang's minimum to {amount}, the most that fit")
            }
            Self::Tolerate(taint) => {
                let Some(condition) = taint.key.strip_prefix(CONDITION_TAINTS) else {
                    return Some(format!("tolerate the taint {taint}"));
                };
                let has_it = |node| {
                    state.cluster.node(node).is_some_and(|it| taints(it).any(|it| it.key == taint.key))
                };
                let nodes = names(state, &Some(nodes.select(has_it)).filter(|it| !it.is_empty())?);
                if taint.key == CORDON.key {
                    format!("uncordon {nodes}")
                } else {
                    format!("repair {nodes} ({condition})")
                }
            }
            Self::DropSelector(key, value) => format!("drop {key}={value} from nodeSelector"),
            Self::DropAnnotation(key) => format!("remove the annotation {key}"),
            Self::DropNodeAffinity => "drop the required node affinity".into(),
            Self::DropPodAffinity => "drop the required pod affinity".into(),
            Self::DropAntiAffinity => "drop the required pod anti-affinity".into(),
            Self::DropSpread => "make its spreading ScheduleAnyway".into(),
            Self::DropHostPorts => "do without its host ports".into(),
        })
    }
}

/// The most that one container asks for.
fn largest(pod: &Pod, resource: &str) -> Amount {
    pod.spec.containers.iter().map(|it| it.requests.amount(resource)).max().unwrap_or(0)
}

fn converted(amount: Amount, unit: Amount) -> Amount {
    if amount < SURELY_BYTES { amount } else { (amount / unit.max(1)).max(1) }
}

fn taints(node: &Node) -> impl Iterator<Item = Taint> {
    node.taints.iter().cloned().chain(node.unschedulable.then_some(CORDON))
}

fn untolerated(pod: &Pod, cluster: &Cluster) -> impl Iterator<Item = Taint> {
    let mut counts = BTreeMap::<String, (usize, Taint)>::new();
    for taint in cluster.nodes().iter().filter_map(|node| cluster.node(node)).flat_map(taints) {
        if taint.effect != Effect::PreferNoSchedule && !pod.spec.tolerates(&taint) {
            counts.entry(taint.to_string()).or_insert((0, taint)).0 += 1;
        }
    }
    let mut taints: Vec<_> = counts.into_values().collect();
    taints.sort_by_key(|&(count, _)| Reverse(count));
    taints.into_iter().take(MOST_TAINTS).map(|(_, taint)| taint)
}
