//! What a plugin implements, and what the engine hands it.

mod advice;
mod gauges;
mod moves;
mod report;
mod scores;
mod sieve;

use std::sync::Arc;

pub use advice::{Advice, Body, Mask, Question, Server, Trouble};
use berth_model::{Amount, Key, Kind, Node, OtherObject, Pod, Text};
pub use gauges::{Gauge, Gauges, Table};
use jiff::{SignedDuration, Timestamp};
pub use moves::{Assignment, Chores, Move, Patch, Problem, Stamp};
pub use report::{CardReport, CardShare, CardState, Handover, Holding, LoadReading, NodeReport, StrandedBy};
pub use scores::{Scores, Tier};
pub(crate) use sieve::Rejection;
pub use sieve::{Changes, Reason, Sieve};

use crate::{Cluster, NodeId, NodeSet};

/// A scheduling rule with its own index of the cluster. There is one instance for all profiles.
///
/// Every method has a default that does nothing, and none may do I/O or read a clock.
#[expect(unused_variables, reason = "the defaults name their arguments for the reader")]
pub trait Plugin {
    // What it reads.

    /// Whether it needs this annotation of pods or nodes. The others are dropped on arrival.
    fn reads_annotation(&self, key: &str) -> bool {
        false
    }

    /// The kinds that it needs besides pods and nodes.
    fn watches(&self) -> Vec<Watch> {
        Vec::new()
    }

    /// The outside servers that `ask` may name.
    fn servers(&self) -> Vec<Arc<Server>> {
        Vec::new()
    }

    // Keeping its index.

    /// `old` is `None` for a node that has just appeared, and `new` for one that is gone.
    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {}

    /// A known node's annotations were seen to change at this time. Called before `node_changed`.
    fn node_annotated(&mut self, old: &Node, new: &Node, now: Timestamp) {}

    /// Counts a pod on a node, which may not have been seen yet. A pod that is only booked has no `node`.
    fn add_pod(&mut self, pod: &Pod, node: NodeId) {}

    /// The exact inverse of [`Plugin::add_pod`], called with an equal pod.
    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {}

    /// A pod was seen for the first time, bound or not. No trial calls this, so it is where to learn a hint.
    fn pod_appeared(&mut self, pod: &Pod) {}

    /// A bound pod was seen to leave the phase `Pending`.
    fn pod_left_pending(&mut self, pod: &Pod, node: NodeId, now: Timestamp) {}

    /// An object of some plugin's watch changed, or is gone. An error is reported to the operator.
    fn object_changed(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        Ok(Affects::Nothing)
    }

    // Choosing a node.

    /// Runs before a pod is judged, to start keeping whatever counts its rules need.
    fn prepare(&mut self, cluster: &Cluster, pod: &Pod, profile: usize) {}

    /// The gang that the pod belongs to. Its name must depend on nothing but the pod.
    fn gang(&self, pod: &Pod) -> Option<Gang> {
        None
    }

    /// Takes charge of the parts of a pod's request that plain counting cannot judge.
    fn take_custody(&self, pod: &Pod, profile: usize, custody: &mut Custody) {}

    fn cacheable(&self) -> Cacheable {
        Cacheable::empty()
    }

    /// Runs before every plugin's filter, to refuse the pod as a whole or pin it to some nodes.
    fn prefilter(&self, attempt: &Attempt, sieve: &mut Sieve) {}

    fn filter(&self, attempt: &Attempt, sieve: &mut Sieve) {}

    /// Its next question about the nodes that passed every filter, `answered` having been answered in this attempt.
    fn ask(&self, attempt: &Attempt, feasible: &NodeSet, answered: usize) -> Option<Question> {
        None
    }

    /// Marks the pods whose eviction, in this order, would break a promise made to their owners.
    fn protect(&self, pods: &[&Pod], protected: &mut [bool]) {}

    /// Gives each of `nodes` from 0 to 100 towards the weighted sum.
    fn score(&self, attempt: &Attempt, nodes: &NodeSet, scores: &mut Scores) {}

    /// For a tiered pod: scores `nodes` in a tier that is compared before the weighted sum.
    fn rank(&self, tier: Tier, attempt: &Attempt, nodes: &NodeSet, scores: &mut Scores) {}

    /// Sentences for `explain` about a node, whether or not it fits.
    fn remark(&self, attempt: &Attempt, node: NodeId, remarks: &mut Vec<String>) {}

    /// Requests that `explain` should try for a refused pod. It tries lowering each one anyway.
    fn propose(&self, attempt: &Attempt, proposals: &mut Vec<Proposal>) {}

    // From the choice to the Binding.

    /// Chooses what the pod gets on a node that passed the filters, as annotations that `add_pod` reads back.
    fn assign(&self, attempt: &Attempt, node: NodeId, assignment: &mut Assignment) {}

    /// What a booked pod needs before its Binding, judged from what is observed now.
    fn next_move(&self, booked: &Attempt, node: NodeId) -> Move {
        Move::Ready
    }

    /// Looks over a node whenever it or a pod on it has changed.
    fn reconcile(&self, cluster: &Cluster, node: NodeId, now: Timestamp, chores: &mut Chores) {}

    // For metrics, `top` and `doctor`.

    /// Adds what it knows of a node that exists.
    fn report(&self, cluster: &Cluster, node: NodeId, now: Timestamp, report: &mut NodeReport) {}

    /// Adds gauges of its own to a scrape: once for each node, and once with none for the cluster.
    fn gauges(&self, cluster: &Cluster, node: Option<NodeId>, now: Timestamp, gauges: &mut Gauges) {}
}

/// How far the change of an object reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affects {
    Nothing,
    /// Refused and booked pods should be looked at again.
    Pods,
    /// So should every node.
    PodsAndNodes,
}

pub struct NamedPlugin {
    pub name: &'static str,
    pub plugin: Box<dyn Plugin>,
}

/// A kind to list and watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub kind: Kind,
    /// `None` for all namespaces.
    pub namespace: Option<Text>,
}

impl Watch {
    /// The kind that must have been listed before this one first is. A dead process's last Binding can still land,
    /// and only in this order is it sure to show: as a lock on its node, or else as a bound pod.
    pub fn starts_after(&self) -> Option<Kind> {
        (self.kind == Kind::POD).then_some(Kind::NODE)
    }
}

/// One try at placing one pod.
pub struct Attempt<'a> {
    pub pod: &'a Pod,
    /// The position of the pod's profile, by which a plugin finds its settings.
    pub profile: usize,
    pub cluster: &'a Cluster,
    pub custody: Custody,
    pub now: Timestamp,
}

/// What plugins have taken charge of for one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Custody {
    /// Resources that a node need not list as allocatable, because a plugin accounts for them.
    pub resources: Vec<Text>,
    /// Whether a plugin chooses which of a node's devices the pod gets.
    pub packed: bool,
    /// Whether the pod's nodes are compared by [`Tier`] first.
    pub tiered: bool,
    /// Resources that are not counted at all, because an outside server does that.
    pub uncounted: Vec<Text>,
    /// Whether an outside server may still reject a node that passes every filter.
    pub filtered_outside: bool,
    pub preempts: Option<Preempts>,
    /// How long the pod waits before room is held for it.
    pub holds_after: Option<SignedDuration>,
}

/// Pods of one namespace that start together or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gang {
    pub name: Text,
    /// How many must fit. If that is not known, the plugin must refuse the pod.
    pub minimum: Option<usize>,
}

/// Has the containers that ask for `beside` ask for some of `resource`, from 1 to `most`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub resource: Text,
    pub beside: Text,
    pub most: Amount,
    /// Empty if the amount speaks for itself.
    pub unit: &'static str,
}

/// What to do for a pod that would fit if lesser pods went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preempts {
    Evict,
    Report,
}

bitflags::bitflags! {
    /// The stages whose result for a node depends only on the pod's spec, that node and the pods on it.
    /// Replicas share those results.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Cacheable: u8 {
        const FILTER = 1;
        const SCORE = 2;
    }
}
