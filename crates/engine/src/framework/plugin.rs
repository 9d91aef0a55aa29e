//! [`Plugin`], and one small trait for each extension point. No method may do I/O or read a clock.
#![expect(unused_variables, reason = "default methods name their arguments for the reader")]

use std::sync::Arc;

use berth_model::{Amount, Key, Kind, Node, OtherObject, Pod, Text};
use jiff::Timestamp;

use super::{
    bind::{Assignment, BindStep, Patch, ReconcileResult},
    candidates::Candidates,
    context::{CycleContext, PodClass},
    disruption::{Defragmentation, Disruption},
    extender::{Question, Server},
    gauges::Gauges,
    grouping::Grouping,
    report::{CardReport, CardResource, CardShare, ClusterReport, NodeReport, WholeDevices},
    request_key::RequestKey,
    scores::{Scores, Tier},
    teams::Teams,
    vocabulary::Vocabulary,
};
use crate::{
    cluster::{Cluster, Placement},
    nodes::{NodeId, NodeSet},
};

/// A scheduling rule with its own index of the cluster. One instance serves all profiles.
///
/// These methods keep the index up to date. Decisions are made by the traits in [`ExtensionPoints`].
pub trait Plugin {
    fn extension_points(&self) -> ExtensionPoints<'_>;

    /// Whether it needs this annotation of pods or nodes. Annotations that no plugin needs are dropped on arrival.
    fn reads_annotation(&self, key: &str) -> bool {
        false
    }

    /// Whether this key of a node or a placed pod only tracks the hand-over of devices, and so frees no room. Each pod
    /// of a burst changes several, and only the refused pods that wait for a hand-over are retried for that.
    fn tracks_handover(&self, key: &str) -> bool {
        false
    }

    /// The keys that a pod's author may write for it. A pod with a key that only resembles one gets a warning.
    /// They are read again after [`Affects::PodsAndNodes`].
    fn request_keys(&self) -> Vec<RequestKey> {
        Vec::new()
    }

    /// Adds a sentence for each part of the pod's request that has no effect, whichever node it gets.
    fn warn(&self, pod: &Pod, profile: usize, warnings: &mut Vec<String>) {}

    /// The kinds that it needs besides pods and nodes.
    fn watches(&self) -> Vec<Watch> {
        Vec::new()
    }

    /// `old` is `None` for a node that has just appeared, and `new` for one that is gone.
    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, now: Timestamp) {}

    /// A watch showed a pod, bound to `node` or unbound. `old` is `None` the first time.
    /// No trial calls this, so a plugin can learn from it.
    fn pod_changed(&mut self, old: Option<&Pod>, new: &Pod, node: Option<NodeId>, now: Timestamp) {}

    /// A pod that is bound or booked was deleted, or replaced by another of its name. It still counts on its node.
    /// No trial calls this.
    fn pod_deleted(&mut self, placement: &Placement, now: Timestamp) {}

    /// A running scheduler has listed the pods. It may have missed changes before that.
    fn pods_listed(&mut self, cluster: &Cluster, now: Timestamp) {}

    /// An object of any plugin's watch changed, or is gone. An error is logged for the operator.
    fn object_changed(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        Ok(Affects::Nothing)
    }

    /// Adds the nodes on which this object decides what cards there are, who holds them, or whose team a pod is in.
    /// It is asked before and after the object changes, and only if there are teams.
    fn nodes_affected_by(&self, cluster: &Cluster, kind: Kind, key: &Key, nodes: &mut NodeSet) {}

    /// Counts a pod on a node, which may not have been seen yet. A pod that is only booked has no `node` field.
    fn add_pod(&mut self, pod: &Pod, node: NodeId) {}

    /// The exact inverse of [`Plugin::add_pod`], called with an equal pod.
    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {}

    /// Runs at the start of a cycle, so that the plugin can index what this pod's rules need.
    fn prepare(&mut self, cluster: &Cluster, pod: &Pod, profile: usize, now: Timestamp) {}

    /// Adds what other plugins must know about the pod.
    fn classify(&self, pod: &Pod, profile: usize, class: &mut PodClass) {}
}

/// The traits that a plugin implements. Each field that is set is the plugin itself.
#[derive(Default)]
pub struct ExtensionPoints<'a> {
    pub filter: Option<&'a dyn Filter>,
    pub score: Option<&'a dyn Score>,
    pub extender: Option<&'a dyn Extender>,
    pub grouping: Option<&'a dyn Grouping>,
    pub disruption: Option<&'a dyn Disruption>,
    pub defragmentation: Option<&'a dyn Defragmentation>,
    pub teams: Option<&'a dyn Teams>,
    pub pre_bind: Option<&'a dyn PreBind>,
    pub reconcile: Option<&'a dyn Reconcile>,
    pub describe: Option<&'a dyn Describe>,
}

/// Rules nodes out.
pub trait Filter {
    /// Whether `filter` reads only the pod's spec, the node and the pods on it. Replicas then share its results.
    fn is_cacheable(&self) -> bool {
        false
    }

    /// Runs before any plugin's `filter`, to refuse the pod as a whole or to pin it to some nodes.
    fn prefilter(&self, cycle: &CycleContext, candidates: &mut Candidates) {}

    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {}
}

/// Ranks the nodes that passed every filter.
pub trait Score {
    /// Whether `score` reads only the pod's spec, the node and the pods on it. Replicas then share its results.
    fn is_cacheable(&self) -> bool {
        false
    }

    /// Gives each of `nodes` from 0 to 100 towards the weighted sum.
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {}

    /// For a tiered pod: scores `nodes` in a tier, which is compared before the weighted sum.
    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {}
}

/// Leaves a part of the decision to an HTTP server.
pub trait Extender {
    /// Every server that `ask` may name.
    fn servers(&self) -> Vec<Arc<Server>>;

    /// How many of its questions about this pod may reject nodes. `ask` must ask those first.
    fn filter_questions(&self, pod: &Pod) -> usize {
        0
    }

    /// The next question about the `feasible` nodes. `answered` of its questions have their answers already.
    fn ask(&self, cycle: &CycleContext, feasible: &NodeSet, answered: usize) -> Option<Question>;
}

/// Acts between the choice of a node and the Binding.
pub trait PreBind {
    /// Chooses what the pod gets on a node that passed the filters, as annotations that `add_pod` reads back.
    fn assign(&self, cycle: &CycleContext, node: NodeId, assignment: &mut Assignment) {}

    /// What a booked pod needs before its Binding, judged from what is observed now.
    fn pre_bind(&self, booked: &CycleContext, node: NodeId) -> BindStep {
        BindStep::Ready
    }

    /// The next write that takes back what was written for a pod that has lost its booking or fits nowhere.
    fn unreserve(&self, cycle: &CycleContext) -> Option<Patch> {
        None
    }

    /// Whether `pre_bind` runs for a gang's member only once the other plugins are ready for the gang's minimum.
    fn waits_for_gang(&self) -> bool {
        false
    }
}

/// Repairs or reports what is wrong on a node, such as a stale lock.
pub trait Reconcile {
    /// Runs whenever the node or a pod on it has changed.
    fn reconcile(&self, cluster: &Cluster, node: NodeId, now: Timestamp, result: &mut ReconcileResult);
}

/// Supplies `explain`, `top`, `doctor` and the metrics.
pub trait Describe {
    /// A sentence that says where its settings come from, if an object of the cluster decides that.
    fn configuration(&self) -> Option<String> {
        None
    }

    /// Sentences for `explain` about a node, whether or not the pod fits there.
    fn remark(&self, cycle: &CycleContext, node: NodeId, remarks: &mut Vec<String>) {}

    /// Adds the names that a refused pod may have meant. The engine knows the nodes' labels and resources.
    fn vocabulary(&self, cycle: &CycleContext, vocabulary: &mut Vocabulary) {}

    /// Requests that `explain` should try for a refused pod. It tries lowering each request anyway.
    fn propose(&self, cycle: &CycleContext, proposals: &mut Vec<Proposal>) {}

    /// Adds a node's cards with their holders, or with `None` the devices that several nodes reach.
    fn cards(&self, node: Option<NodeId>, cards: &mut Vec<CardReport>) {}

    /// Adds what else it knows of a node that exists. The report has every plugin's cards already.
    fn report(&self, cluster: &Cluster, node: NodeId, now: Timestamp, report: &mut NodeReport) {}

    /// Adds what else belongs to no one node.
    fn report_cluster(&self, cluster: &Cluster, now: Timestamp, report: &mut ClusterReport) {}

    /// `models` has one card of each model. For each that an unbound pod accepts, sets what it asks of such cards in all.
    fn demand(&self, pod: &Pod, profile: usize, models: &[&CardReport], shares: &mut [Option<CardShare>]) {}

    /// Adds the node's devices that its report has no cards for. Only teams count them.
    fn whole_devices(&self, node: &Node, id: NodeId, devices: &mut Vec<WholeDevices>) {}

    /// The resources that teams count as booked on cards, rather than as requested.
    fn card_resources(&self) -> Vec<CardResource> {
        Vec::new()
    }

    /// Adds its own gauges to a scrape. Called once for each node, and once with `None` for the cluster.
    fn gauges(&self, cluster: &Cluster, node: Option<NodeId>, now: Timestamp, gauges: &mut Gauges) {}
}

pub struct NamedPlugin {
    pub name: &'static str,
    pub plugin: Box<dyn Plugin>,
}

/// What must be looked at again after an object has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Affects {
    Nothing,
    /// Refused and booked pods.
    Pods,
    /// Those pods, and every node.
    PodsAndNodes,
    /// Refused and booked pods. The object is reserved for these, which have no booking: see [`PreBind::unreserve`].
    Unbooked(Vec<Key>),
}

/// A kind to list and watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub kind: Kind,
    /// `None` for all namespaces.
    pub namespace: Option<Text>,
}

impl Watch {
    /// The kind that must be listed before this one. A dead process's last Binding can still land. With nodes
    /// listed before pods it is sure to show, as a lock on its node or else as a bound pod.
    pub fn starts_after(&self) -> Option<Kind> {
        (self.kind == Kind::POD).then_some(Kind::NODE)
    }
}

/// A change for `explain` to try: the containers that ask for `beside` ask for 1 to `most` of `resource`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub resource: Text,
    pub beside: Text,
    pub most: Amount,
    /// Empty if the amount needs none.
    pub unit: &'static str,
}
