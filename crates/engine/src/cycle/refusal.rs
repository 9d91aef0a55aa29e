//! Why a pod fits nowhere, in kube-scheduler's words and then in numbers.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use super::{Plan, Preemption};
use crate::{Changes, NodeId, NodeSet, Preempts, Reason, plugin::Rejection};

/// Displays as the pod's message.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub(super) considered: usize,
    pub(super) rejections: Vec<Rejection>,
    pub preemption: Option<Preemption>,
}

impl Refusal {
    pub fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.rejections.iter().map(|rejection| &rejection.reason)
    }

    pub(super) fn reasons_for(&self, node: NodeId) -> impl Iterator<Item = &Reason> {
        let covers =
            move |rejection: &&Rejection| rejection.nodes.as_ref().is_none_or(|nodes| nodes.contains(node));
        self.rejections.iter().filter(covers).map(|rejection| &rejection.reason)
    }

    /// The nodes on which every reason could be lifted by removing pods.
    pub(super) fn preemptable_nodes(&self, all: &NodeSet) -> NodeSet {
        let mut nodes = all.clone();
        for Rejection { reason, nodes: rejected } in &self.rejections {
            if reason.unpreemptable || !reason.cured_by.contains(Changes::POD_REMOVED) {
                nodes.remove_all(rejected.as_ref().unwrap_or(all));
            }
        }
        // A pod that has room somewhere, and is only held up, evicts nobody.
        if self.is_wait() { NodeSet::default() } else { nodes }
    }

    /// The preemption to carry out.
    pub(crate) fn plan(&self) -> Option<&Plan> {
        match &self.preemption {
            Some(Preemption::Possible(plan)) if plan.mode == Preempts::Evict => Some(plan),
            _ => None,
        }
    }

    /// Who would have to leave this node. It is for those who may list pods, and not for the pod's message.
    pub(super) fn victims_on(&self, node: &str) -> Option<String> {
        let Some(Preemption::Possible(plan)) = &self.preemption else { return None };
        let victims: Vec<_> = plan.victims.iter().map(|pod| pod.key.to_string()).collect();
        (plan.node == node && !victims.is_empty())
            .then(|| format!("Preemption would evict {}", victims.join(", ")))
    }

    /// The sentence about preemption. It names no victim, who may be another tenant's.
    fn outlook(&self) -> Option<String> {
        Some(match self.preemption.as_ref()? {
            Preemption::Forbidden => "preemption: not eligible due to preemptionPolicy=Never".into(),
            Preemption::Useless(_) => {
                "preemption: evicting pods of lower priority would not make room".into()
            }
            Preemption::Possible(Plan { node, mode: Preempts::Evict, .. }) => {
                format!("preemption: there will be room on {node} once pods of lower priority are gone")
            }
            Preemption::Possible(Plan { node, victims, mode: Preempts::Report, .. }) => {
                format!(
                    "preemption: evicting {} pod(s) would make room on {node}, but is set to report only",
                    victims.len()
                )
            }
        })
    }

    pub(crate) fn cured_by(&self) -> Changes {
        let always = match &self.preemption {
            Some(Preemption::Useless(hindrance)) => Changes::NODE | hindrance.cured_by,
            _ => Changes::NODE,
        };
        self.reasons().fold(always, |changes, reason| changes | reason.cured_by)
    }

    pub(crate) fn expires(&self) -> Option<Timestamp> {
        let outlook = self.preemption.as_ref().and_then(|preemption| match preemption {
            Preemption::Forbidden => None,
            Preemption::Useless(hindrance) => hindrance.expires,
            Preemption::Possible(plan) => plan.expires,
        });
        self.reasons().filter_map(|reason| reason.expires).chain(outlook).min()
    }

    /// Whether the pod has room somewhere and is only being held up.
    pub(crate) fn is_wait(&self) -> bool {
        self.reasons().any(|reason| reason.is_wait)
    }

    /// The filter that turned down the nodes that came furthest.
    pub(crate) fn last_plugin(&self) -> &'static str {
        self.reasons().last().map_or("", |reason| reason.plugin)
    }

    /// The message without its numbers.
    pub(crate) fn gist(&self) -> String {
        self.reasons().map(|reason| reason.summary.clone() + &reason.gist).chain(self.outlook()).collect()
    }

    /// The message between its count of nodes and its last full stop.
    pub(super) fn causes(&self) -> String {
        let mut counts = BTreeMap::<&str, usize>::new();
        for Rejection { reason, nodes } in &self.rejections {
            *counts.entry(&reason.summary).or_default() += nodes.as_ref().map_or(0, NodeSet::len);
        }
        let entry = |(summary, count): (&str, usize)| {
            if count == 0 { summary.to_owned() } else { format!("{count} {summary}") }
        };
        // kube-scheduler sorts the finished entries, so "10 ..." comes before "2 ...".
        let mut entries: Vec<_> = counts.into_iter().map(entry).collect();
        entries.sort();
        let details = self.reasons().filter_map(|reason| reason.detail.clone());
        [entries.join(", ")].into_iter().chain(details).chain(self.outlook()).collect::<Vec<_>>().join(". ")
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.considered {
            0 => f.write_str("no nodes available to schedule pods"),
            considered => write!(f, "0/{considered} nodes are available: {}.", self.causes()),
        }
    }
}
