//! What blocks a pod, and the smallest changes that would place it. Each is found by trying it.

use std::cmp::Reverse;

use berth_model::{Key, Pod, Text};
use jiff::Timestamp;

use super::{Case, Planner, Profile, Prospect, Refusal, edit::Edit};
use crate::{
    NodeId, NodeSet, Reason,
    state::{State, Trial},
};

const MOST_REMEDIES: usize = 3;

#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// Why the pod does not fit on the node that it misses most narrowly, with the numbers of all such nodes.
    pub blockers: Vec<Reason>,
    pub prospect: Prospect,
    /// Alternatives, the smallest first.
    pub remedies: Vec<Remedy>,
    /// Every node: those that the remedies open, and then by how many filters each passed.
    pub nearest_first: Vec<Text>,
    /// A pod of its own Deployment's earlier revision, whose going would make room.
    pub old_replica: Option<Key>,
    /// What the pod asks for and no node lists as allocatable.
    pub unlisted: Vec<Text>,
    /// Whether some node would take the pod if only its allocatable resources counted.
    pub has_unseen_cause: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    /// In the imperative. All are needed.
    pub changes: Vec<String>,
    /// A node that would then take the pod.
    pub node: Text,
}

impl Planner {
    /// For a pod to which [`Planner::explain`] gave this refusal.
    pub fn diagnose(&mut self, mut pod: Pod, refusal: &Refusal, now: Timestamp) -> Diagnosis {
        self.state.reduce(&mut pod);
        // A change that makes one member fit says nothing of its gang.
        let is_alone = self.muster(&pod).is_none();
        let mut trial = Trial::new(&mut self.state);
        trial.remove(&pod.key);
        let search = Search { state: &mut trial, profiles: &self.profiles, pod: &pod, now };
        let remedies = if is_alone { search.remedies() } else { Vec::new() };

        let case = Case::open(&mut trial, &self.profiles, &pod, now);
        let mut nodes: Vec<_> = trial.cluster.nodes().iter().collect();
        nodes.sort_by_cached_key(|&node| {
            let name = trial.cluster.node_name(node);
            let remedy = remedies.iter().position(|remedy| remedy.node == *name).unwrap_or(usize::MAX);
            (remedy, Reverse(refusal.depth(node)), name.clone())
        });
        let prospect = case.prospect(&mut trial, refusal, &nodes);
        // Passing many filters means little on a node that could never do, such as one without cards.
        let nearest = match prospect {
            Prospect::Never => nodes.first(),
            _ => nodes.iter().min_by_key(|&&node| Reverse(refusal.depth(node))),
        };
        let is_listed = |resource: &Text| {
            let mut all = nodes.iter().filter_map(|&node| trial.cluster.node(node));
            all.any(|node| node.allocatable.amount(resource) > 0)
        };
        let custody = case.stages(&trial).attempt.custody;
        Diagnosis {
            unlisted: custody.resources.into_iter().filter(|resource| !is_listed(resource)).collect(),
            blockers: nearest.into_iter().flat_map(|&node| refusal.reasons_for(node)).cloned().collect(),
            has_unseen_cause: refusal.rejections.iter().any(|rejection| rejection.reason.is_unseen),
            nearest_first: nodes.iter().map(|&node| trial.cluster.node_name(node).clone()).collect(),
            prospect,
            old_replica: case.old_replica(&mut trial),
            remedies,
        }
    }
}

impl Refusal {
    /// Grows with the number of filters that the node passed, since rejections are in the filters' order.
    fn depth(&self, node: NodeId) -> Option<usize> {
        self.rejections.iter().position(|it| it.nodes.as_ref().is_none_or(|nodes| nodes.contains(node)))
    }
}

struct Search<'a> {
    state: &'a mut State,
    profiles: &'a [Profile],
    pod: &'a Pod,
    now: Timestamp,
}

impl Search<'_> {
    /// Each edit that is enough by itself. If none is, several together, of which none can be left out.
    fn remedies(mut self) -> Vec<Remedy> {
        let proposals =
            Case::open(self.state, self.profiles, self.pod, self.now).stages(self.state).proposals();
        let edits = Edit::all(self.pod, &self.state.cluster, proposals);
        let mut found: Vec<_> = edits.chunks(1).filter(|edit| self.works(edit)).map(<[_]>::to_vec).collect();
        if found.is_empty() && self.works(&edits) {
            found.push(self.fewest(edits));
        }
        found.iter_mut().for_each(|edits| self.raise_amounts(edits));
        found.sort_by(|a, b| a[0].cost(self.pod).total_cmp(&b[0].cost(self.pod)));
        found.iter().take(MOST_REMEDIES).filter_map(|edits| self.remedy(edits)).collect()
    }

    fn opened_by(&mut self, edits: &[Edit]) -> NodeSet {
        let mut pod = self.pod.clone();
        edits.iter().for_each(|edit| edit.apply(&mut pod));
        let nodes = self.state.cluster.nodes().clone();
        Case::open(self.state, self.profiles, &pod, self.now).feasible_among(self.state, nodes)
    }

    fn works(&mut self, edits: &[Edit]) -> bool {
        !edits.is_empty() && !self.opened_by(edits).is_empty()
    }

    /// Takes back each edit that the pod can do without.
    fn fewest(&mut self, mut edits: Vec<Edit>) -> Vec<Edit> {
        for at in (0..edits.len()).rev() {
            let edit = edits.remove(at);
            if !self.works(&edits) {
                edits.insert(at, edit);
            }
        }
        edits
    }

    /// Bisects. Whatever the filters make of amounts, it ends on one that was seen to work.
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
        let nodes = self.opened_by(edits);
        let node = nodes.iter().map(|node| self.state.cluster.node_name(node)).min()?.clone();
        Some(Remedy { changes: edits.iter().map(|edit| edit.describe(self.pod, &node)).collect(), node })
    }
}
