//! One scheduling cycle: a pod goes in, and a node, a refusal or a question comes out.

mod cache;
mod case;
mod contest;
mod diagnose;
mod edit;
mod explain;
mod gang;
mod hold;
mod inspect;
mod muster;
mod preempt;
mod prospect;
mod refusal;
mod review;
mod stages;

use std::sync::Arc;

use berth_model::{Key, Kind, LabelSelector, Object, Phase, Pod, Text};
use cache::Cache;
use case::Case;
pub use diagnose::{Diagnosis, Remedy};
pub use explain::{Explanation, NodeVerdict, Standing};
pub(crate) use gang::Setback;
use jiff::Timestamp;
pub(crate) use muster::Muster;
pub use preempt::{Plan, Preemption};
pub use prospect::Prospect;
pub use refusal::Refusal;
pub use review::Review;
use stages::{Stages, Which};

use crate::{
    Advice, Assignment, Chores, Cluster, Gauges, NamedPlugin, NodeId, NodeReport, NodeSet, Question, Server,
    Sieve, Watch,
    state::{State, Trial},
};

/// The plugins that serve one scheduler name, as positions in the list of all plugins.
#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Text,
    pub filters: Vec<usize>,
    /// Each with its weight.
    pub scorers: Vec<(usize, f64)>,
}

#[derive(Clone, Debug)]
pub enum Decision {
    Place { node: NodeId, assignment: Assignment },
    Refuse(Refusal),
}

/// Answers where a pod should go in the cluster that it has been shown. Deciding books nothing.
///
/// A pod that names none of the profiles is judged by the first.
pub struct Planner {
    pub(crate) state: State,
    profiles: Vec<Profile>,
    cache: Cache,
}

impl Planner {
    /// # Panics
    /// If there is no profile.
    pub fn new(plugins: Vec<NamedPlugin>, profiles: Vec<Profile>) -> Self {
        assert!(!profiles.is_empty(), "a planner needs a profile");
        let names = profiles.iter().map(|profile| profile.name.clone()).collect();
        Self { state: State::new(plugins, names), profiles, cache: Cache::default() }
    }

    /// Limits the candidates to the nodes with these labels, of those that it is shown from now on.
    #[must_use]
    pub fn within(mut self, pool: LabelSelector) -> Self {
        self.state.cluster.pool = pool;
        self
    }

    pub fn cluster(&self) -> &Cluster {
        &self.state.cluster
    }

    /// Everything that it must be shown. No two watches overlap.
    pub fn watches(&self) -> Vec<Watch> {
        let mut watches: Vec<_> =
            self.state.plugins.iter().flat_map(|named| named.plugin.watches()).collect();
        watches.extend([Kind::NODE, Kind::POD].map(|kind| Watch { kind, namespace: None }));
        watches.sort();
        watches
            .dedup_by(|other, kept| other == kept || (other.kind == kept.kind && kept.namespace.is_none()));
        watches
    }

    /// The outside servers that its plugins may put questions to.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.state.plugins.iter().flat_map(|named| named.plugin.servers()).collect()
    }

    pub fn apply(&mut self, object: Object, now: Timestamp) {
        self.state.apply(object, now);
    }

    pub fn delete(&mut self, kind: Kind, key: &Key) {
        self.state.delete(kind, key);
    }

    /// What it could not make sense of, since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.state.warnings)
    }

    /// Asks no outside server. A member of a gang gets its part of [`Planner::decide_with_gang`].
    pub fn decide(&mut self, pod: &Pod, now: Timestamp) -> Decision {
        let mut of_gang = self.decide_with_gang(pod, now).into_iter().flatten();
        if let Some((_, decision)) = of_gang.find(|(member, _)| *member == pod.key) {
            return decision;
        }
        let case = Case::open(&mut self.state, &self.profiles, pod, now);
        let feasible = self.cache.feasible(&mut self.state, case);
        self.cache.conclude(&mut self.state, case, feasible)
    }

    /// The error is the next question to put, with the position of the plugin that has it.
    pub(crate) fn decide_advised(
        &mut self,
        pod: &Pod,
        advice: &[(usize, Advice)],
        now: Timestamp,
    ) -> Result<Decision, (usize, Question)> {
        let case = Case { advice, ..Case::open(&mut self.state, &self.profiles, pod, now) };
        let feasible = self.cache.feasible(&mut self.state, case);
        match case.stages(&self.state).next_question(&feasible, None, advice) {
            Some(question) => Err(question),
            None => Ok(self.cache.conclude(&mut self.state, case, feasible)),
        }
    }

    /// Whether the pod fits nowhere, and outranks nobody whose room it could take.
    pub(crate) fn is_hopeless(&mut self, pod: &Pod, now: Timestamp) -> bool {
        self.cluster().lowest_priority().is_none_or(|lowest| lowest >= pod.spec.priority) && {
            let case = Case::open(&mut self.state, &self.profiles, pod, now);
            self.cache.feasible(&mut self.state, case).is_empty()
        }
    }

    /// Carries out a decision with no server: the pod is bound, handed its devices and started at once.
    pub fn pretend_running(&mut self, pod: &Pod, node: NodeId, assignment: &Assignment, now: Timestamp) {
        let running = Pod {
            node: Some(self.cluster().node_name(node).clone()),
            phase: Phase::Running,
            started: Some(now),
            ..assignment.applied_to(pod)
        };
        self.apply(Object::Pod(Box::new(running)), now);
    }

    /// What [`Plugin::reconcile`](crate::Plugin::reconcile) finds on a node.
    pub fn chores(&self, node: NodeId, now: Timestamp) -> Chores {
        let mut chores = Chores::default();
        if self.cluster().nodes().contains(node) {
            for NamedPlugin { plugin, .. } in &self.state.plugins {
                plugin.reconcile(self.cluster(), node, now, &mut chores);
            }
        }
        chores
    }

    /// A node's cards, hand-overs and load. Empty for a node that is gone.
    pub fn report(&self, node: NodeId, now: Timestamp) -> NodeReport {
        let mut report = NodeReport::default();
        if self.cluster().nodes().contains(node) {
            for NamedPlugin { plugin, .. } in &self.state.plugins {
                plugin.report(self.cluster(), node, now, &mut report);
            }
        }
        report
    }

    /// The plugins' own gauges of a node that exists, or of the cluster.
    pub fn gauges(&self, node: Option<NodeId>, now: Timestamp, gauges: &mut Gauges) {
        self.state.plugins.iter().for_each(|named| named.plugin.gauges(self.cluster(), node, now, gauges));
    }

    /// What a booked pod would get on its node now, or `None` if it no longer passes the filters there.
    /// Nominees play no part: each was either counted when the pod was booked, or planned around it.
    pub(crate) fn recheck(&mut self, pod: &Pod, node: NodeId, now: Timestamp) -> Option<Assignment> {
        let case = Case::open(&mut self.state, &self.profiles, pod, now);
        let mut trial = Trial::new(&mut self.state);
        trial.remove(&pod.key);
        case.fits_where_booked(&mut trial, node).then(|| case.assign_beside_nominees(&mut trial, node))
    }
}

impl Cache {
    fn feasible(&mut self, state: &mut State, case: Case) -> NodeSet {
        self.invalidate(&std::mem::take(&mut state.reindexed));
        let mut sieve = Sieve::quiet(self.refresh(&case.stages(state)).passed.clone());
        case.narrow(state, Which::Uncached, &mut sieve);
        sieve.nodes
    }

    /// The nodes that more pods could make feasible, and those that are. Follows [`Cache::feasible`].
    fn conceivable(&self, state: &State, case: Case) -> NodeSet {
        let mut sieve = Sieve::quiet(self.latest().map(|entry| entry.passed.clone()).unwrap_or_default());
        sieve.nodes.remove_all(&state.cluster.outside_pool);
        case.apply_masks(state, &mut sieve);
        sieve.nodes
    }

    /// Follows [`Cache::feasible`] for the same case.
    fn choose(&self, state: &mut State, case: Case, feasible: &NodeSet) -> Option<(NodeId, Assignment)> {
        let best = || case.stages(state).best(feasible, &self.latest()?.scores, case.advice);
        let node = case.foregone_choice(state, feasible).or_else(best)?;
        Some((node, case.assign_beside_nominees(state, node)))
    }

    fn conclude(&self, state: &mut State, case: Case, feasible: NodeSet) -> Decision {
        match self.choose(state, case, &feasible) {
            Some((node, assignment)) => Decision::Place { node, assignment },
            None => Decision::Refuse(case.refusal_with_preemption(state)),
        }
    }
}
