//! Why a pod fits nowhere, in kube-scheduler's words and then in numbers.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use crate::{Changes, NodeSet, Reason, plugin::Rejection};

/// Displays as the pod's message.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub(super) considered: usize,
    pub(super) rejections: Vec<Rejection>,
}

impl Refusal {
    fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.rejections.iter().map(|rejection| &rejection.reason)
    }

    pub(crate) fn cured_by(&self) -> Changes {
        self.reasons().fold(Changes::NODE, |changes, reason| changes | reason.cured_by)
    }

    pub(crate) fn expires(&self) -> Option<Timestamp> {
        self.reasons().filter_map(|reason| reason.expires).min()
    }

    /// Whether the pod has room somewhere and is only being held up.
    pub(crate) fn is_wait(&self) -> bool {
        self.reasons().any(|reason| reason.is_wait)
    }

    /// The message without its numbers.
    pub(crate) fn gist(&self) -> String {
        self.reasons().map(|reason| reason.summary.as_str()).collect()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.considered == 0 {
            return f.write_str("no nodes available to schedule pods");
        }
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
        write!(f, "0/{} nodes are available: {}.", self.considered, entries.join(", "))?;
        self.reasons()
            .filter_map(|reason| reason.detail.as_ref())
            .try_for_each(|detail| write!(f, " {detail}."))
    }
}
