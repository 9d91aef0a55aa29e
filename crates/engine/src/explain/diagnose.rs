//! What blocks a pod, and the smallest changes that would place it. Each is found by trying it.

use std::{cmp::Reverse, sync::Arc};

use berth_model::{Key, Pod, Text};
use jiff::Timestamp;

use super::{
    edit::Edit,
    wait_verdict::{WaitVerdict, wait_verdict},
};
use crate::{
    cycle::Cycle,
    framework::Reason,
    nodes::{NodeId, NodeSet},
    plan::{Refusal, old_replica_in_the_way},
    state::{State, Trial},
};

const MOST_REMEDIES: usize = 3;

#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// Why the pod does not fit on the node that it misses most narrowly, with the numbers of all such nodes.
    pub blockers: Vec<Reason>,
    pub wait_verdict: WaitVerdict,
    /// Alternatives, the smallest first.
    pub remedies: Vec<Remedy>,
    /// Every node: those on which a remedy makes the pod fit, and then by how many filters each passed.
    pub nearest_first: Vec<Text>,
    /// A pod of its own Deployment's earlier revision, whose removal would make room.
    pub old_replica: Option<Key>,
    /// What the pod asks for and no node lists as allocatable.
    pub unlisted: Vec<Text>,
    /// Whether some node would take the pod if only its allocatable resources counted.
    pub is_hidden_from_autoscalers: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    /// In the imperative. All are needed.
    pub changes: Vec<String>,
    /// A node that would then take the pod.
    pub node: Text,
}

/// A change that makes one member fit says nothing about its gang, so only a pod that `is_alone` gets remedies.
pub(crate) fn diagnose(
    state: &mut State,
    pod: &Arc<Pod>,
    refusal: &Refusal,
    is_alone: bool,
    now: Timestamp,
) -> Diagnosis {
    let mut trial = Trial::new(state);
    trial.remove(&pod.key);
    let remedies = if is_alone { Search { state: &mut trial, pod, now }.remedies() } else { Vec::new() };

    let cycle = Cycle::start(&mut trial, pod, now);
    let mut nodes: Vec<_> = trial.cluster.nodes().iter().collect();
    nodes.sort_by_cached_key(|&node| {
        let name = trial.cluster.node_name(node);
        let remedy = remedies.iter().position(|remedy| remedy.node == *name).unwrap_or(usize::MAX);
        (remedy, Reverse(filters_passed(refusal, node)), name.clone())
    });
    let is_listed = |resource: &Text| {
        let mut all = nodes.iter().filter_map(|&node| trial.cluster.node(node));
        all.any(|node| node.allocatable.amount(resource) > 0)
    };
    let unlisted = cycle.class.managed_resources.iter().filter(|it| !is_listed(it)).cloned().collect();
    let old_replica = old_replica_in_the_way(&cycle, &mut trial);
    let wait_verdict = wait_verdict(cycle, &mut trial, refusal, &nodes);
    // Passing many filters means little on a node where the pod can never fit, such as one without cards.
    let nearest = match wait_verdict {
        WaitVerdict::Never => nodes.first(),
        _ => nodes.iter().min_by_key(|&&node| Reverse(filters_passed(refusal, node))),
    };
    Diagnosis {
        blockers: nearest.into_iter().flat_map(|&node| refusal.reasons_for(node)).cloned().collect(),
        is_hidden_from_autoscalers: refusal.reasons().any(|reason| reason.is_hidden_from_autoscalers),
        nearest_first: nodes.iter().map(|&node| trial.cluster.node_name(node).clone()).collect(),
        unlisted,
        wait_verdict,
        old_replica,
        remedies,
    }
}

/// Grows with the number of filters that the node passed, since rejections are in the filters' order.
fn filters_passed(refusal: &Refusal, node: NodeId) -> Option<usize> {
    refusal.rejections.iter().position(|it| it.nodes.as_ref().is_none_or(|nodes| nodes.contains(node)))
}

struct Search<'a> {
    state: &'a mut State,
    pod: &'a Arc<Pod>,
    now: Timestamp,
}

impl Search<'_> {
    /// Each edit that is enough by itself. If none is, several together, of which none can be left out.
    fn remedies(mut self) -> Vec<Remedy> {
        let (cycle, mut proposals) = (Cycle::start(self.state, self.pod, self.now), Vec::new());
        for (_, plugin) in cycle.enabled(self.state, |it| it.describe) {
            plugin.propose(&cycle.context(self.state), &mut proposals);
        }
        let edits = Edit::all(self.pod, &self.state.cluster, proposals);
        let mut found: Vec<_> = edits.chunks(1).filter(|edit| self.works(edit)).map(<[_]>::to_vec).collect();
        if found.is_empty() && self.works(&edits) {
            found.push(self.fewest(edits));
        }
        found.iter_mut().for_each(|edits| self.raise_amounts(edits));
        found.sort_by(|a, b| a[0].cost(self.pod).total_cmp(&b[0].cost(self.pod)));
        found.iter().take(MOST_REMEDIES).filter_map(|edits| self.remedy(edits)).collect()
    }

    fn feasible_after(&mut self, edits: &[Edit]) -> NodeSet {
        let mut pod = Pod::clone(self.pod);
        edits.iter().for_each(|edit| edit.apply(&mut pod));
        let nodes = self.state.cluster.nodes().clone();
        Cycle::start(self.state, &Arc::new(pod), self.now).feasible_among(self.state, nodes)
    }

    fn works(&mut self, edits: &[Edit]) -> bool {
        !edits.is_empty() && !self.feasible_after(edits).is_empty()
    }

    /// Drops each edit without which the pod still fits.
    fn fewest(&mut self, mut edits: Vec<Edit>) -> Vec<Edit> {
        for at in (0..edits.len()).rev() {
            let edit = edits.remove(at);
            if !self.works(&edits) {
                edits.insert(at, edit);
            }
        }
        edits
    }

    /// Finds the largest amounts that fit, by bisection. The result is always an amount that was tried and worked.
    fn raise_amounts(&mut self, edits: &mut [Edit]) {
        for at in 0..edits.len() {
            let Edit::Ask { proposal, amount: mut good } = edits[at].clone() else { continue };
            let mut most = proposal.most;
            while good < most {
                let amount = most - (most - good) / 2;
                edits[at] = Edit::Ask { proposal: proposal.clone(), amount };
                if self.works(edits) { good = amount } else { most = amount - 1 }
            }
            edits[at] = Edit::Ask { proposal, amount: good };
        }
    }

    fn remedy(&mut self, edits: &[Edit]) -> Option<Remedy> {
        let nodes = self.feasible_after(edits);
        let node = nodes.iter().map(|node| self.state.cluster.node_name(node)).min()?.clone();
        Some(Remedy { changes: edits.iter().map(|edit| edit.describe(self.pod, &node)).collect(), node })
    }
}
