//! One scheduling cycle: a pod goes in, and a node or a refusal comes out.

mod cache;
mod explain;
mod refusal;
mod stages;

use std::sync::Arc;

use berth_model::{Key, Kind, Object, Phase, Pod, Text};
use cache::Cache;
pub use explain::{Explanation, NodeVerdict, Standing};
use jiff::Timestamp;
pub use refusal::Refusal;
use stages::{Stages, Which};

use crate::{Assignment, Chores, Cluster, Move, NamedPlugin, NodeId, Sieve, Watch, state::State};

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

    pub fn cluster(&self) -> &Cluster {
        &self.state.cluster
    }

    /// Everything that it must be shown, one watch for each kind.
    pub fn watches(&self) -> Vec<Watch> {
        let mut watches: Vec<_> =
            self.state.plugins.iter().flat_map(|named| named.plugin.watches()).collect();
        watches.extend([Kind::NODE, Kind::POD].map(|kind| Watch { kind, namespace: None }));
        watches.sort();
        watches.dedup_by(|other, kept| {
            if other.kind == kept.kind && other.namespace != kept.namespace {
                kept.namespace = None;
            }
            other.kind == kept.kind
        });
        watches
    }

    pub fn apply(&mut self, object: Object, now: Timestamp) {
        self.state.apply(object, now);
    }

    pub fn delete(&mut self, kind: Kind, key: &Key) {
        self.state.delete(kind, key);
    }

    /// What it could not make sense of, since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.state.news.warnings)
    }

    pub fn decide(&mut self, pod: &Pod, now: Timestamp) -> Decision {
        self.prepare(pod);
        self.cache.invalidate(&std::mem::take(&mut self.state.reindexed));
        let stages = Stages::new(&self.state, &self.profiles, pod, now);
        let shared = self.cache.refresh(&stages);
        let mut sieve = Sieve::quiet(shared.passed.clone());
        stages.filter(Which::Uncached, &mut sieve);
        match stages.best(sieve.nodes, &shared.scores) {
            Some(node) => Decision::Place { node, assignment: stages.assign(node) },
            None => Decision::Refuse(stages.refusal(self.state.cluster.nodes().clone())),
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

    /// What a booked pod would get on its node now, or `None` if it no longer passes the filters there.
    pub(crate) fn recheck(&mut self, pod: &Pod, node: NodeId, now: Timestamp) -> Option<Assignment> {
        self.without(pod, |planner| {
            let stages = Stages::new(&planner.state, &planner.profiles, pod, now);
            let mut sieve = Sieve::quiet(planner.cluster().nodes().and(&[node].into_iter().collect()));
            stages.filter(Which::All, &mut sieve);
            sieve.nodes.contains(node).then(|| stages.assign(node))
        })
    }

    pub(crate) fn next_move(&self, booked: &Arc<Pod>, node: NodeId, now: Timestamp) -> Move {
        Stages::new(&self.state, &self.profiles, booked, now).next_move(node)
    }

    fn prepare(&mut self, pod: &Pod) {
        let State { cluster, plugins, .. } = &mut self.state;
        let profile = cluster.profile_of(pod).unwrap_or(0);
        plugins.iter_mut().for_each(|named| named.plugin.prepare(cluster, pod, profile));
    }

    /// Looks at the cluster as it would be without this pod.
    fn without<T>(&mut self, pod: &Pod, look: impl FnOnce(&Self) -> T) -> T {
        self.prepare(pod);
        let lifted = self.state.lift(&pod.key);
        let seen = look(self);
        lifted.into_iter().for_each(|placement| self.state.put(placement));
        seen
    }
}
