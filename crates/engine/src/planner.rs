//! The engine's interface for deciding. Every command drives this one type.

use std::sync::Arc;

use berth_model::{Key, Kind, LabelSelector, Metadata, Object, Phase, Pod, Text};
use jiff::Timestamp;

use crate::{
    cluster::Cluster,
    cycle::{Answer, Asker, Cycle},
    explain::{self, Diagnosis, Explanation, GangVerdicts},
    framework::{
        Assignment, ClusterEvents, ClusterReport, Describe, Gauges, NamedPlugin, NodeReport, Patch, PodClass,
        Question, ReconcileResult, RetryHint, Server, Watch,
    },
    nodes::{NodeId, NodeSet},
    plan::{self, Attempt, Decision, Group, Placed, Plan, Refusal},
    state::{Nomination, Profile, Purpose, State, Trial, replacement_of},
    usage::{self, Demand, IncompleteGang, TeamUsage, Usage},
};

/// Answers where a pod should go in the cluster that it has been shown. Deciding books nothing.
///
/// A pod that names none of the profiles is judged by the first.
pub struct Planner {
    /// The live engine books and nominates there.
    pub(crate) state: State,
    gang_verdicts: GangVerdicts,
}

/// A decision cannot be made until an extender has answered this.
pub(crate) struct OpenQuestion {
    /// The pod's index in its group.
    pub(crate) member: usize,
    pub(crate) asker: Asker,
    pub(crate) question: Box<Question>,
}

// Showing it the cluster.
impl Planner {
    /// # Panics
    /// If there is no profile.
    pub fn new(plugins: Vec<NamedPlugin>, profiles: Vec<Profile>) -> Self {
        assert!(!profiles.is_empty(), "a planner needs a profile");
        Self { state: State::new(plugins, profiles), gang_verdicts: GangVerdicts::default() }
    }

    /// Limits the candidates to the nodes with these labels. Call it before any node is applied.
    #[must_use]
    pub fn within(mut self, pool: LabelSelector) -> Self {
        self.state.cluster.pool = pool;
        self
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

    /// Whether some plugin reads this annotation of pods or nodes.
    pub fn reads_annotation(&self, key: &str) -> bool {
        self.state.reads_annotation(key)
    }

    pub fn apply(&mut self, object: Object, now: Timestamp) {
        self.gang_verdicts = GangVerdicts::default();
        self.state.apply(object, now);
    }

    /// Applies an object that is neither a pod nor a node, and returns whether it mattered to any plugin.
    pub fn apply_and_check_use(&mut self, object: Object, now: Timestamp) -> bool {
        self.state.take_changes();
        self.apply(object, now);
        self.state.take_changes().events.contains(ClusterEvents::OBJECT)
    }

    pub fn delete(&mut self, kind: Kind, key: &Key, now: Timestamp) {
        self.gang_verdicts = GangVerdicts::default();
        self.state.delete(kind, key, now);
    }

    /// The objects that it holds of those that a watch covers.
    pub fn keys(&self, watch: &Watch) -> Vec<Key> {
        self.state.keys(watch)
    }

    /// What it could not read, since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.state.warnings)
    }
}

// Deciding and explaining, with no server.
impl Planner {
    /// The pods that must be decided together with this one.
    pub fn group_of(&self, pod: &Arc<Pod>) -> Group {
        Group::of(&self.state, pod)
    }

    /// Asks no extender.
    pub fn decide(&mut self, group: &Group, now: Timestamp) -> Decision {
        plan::decide_without_extenders(&mut self.state, group, now)
    }

    /// Carries a plan out at once: its pods are bound, given their devices and started.
    pub fn assume(&mut self, plan: &Plan, now: Timestamp) {
        for Placed { pod, node_name, assignment, .. } in &plan.placements {
            let (node, started) = (Some(node_name.clone()), Some(now));
            let running = Pod { node, started, phase: Phase::Running, ..assignment.applied_to(pod) };
            self.apply(Object::Pod(Box::new(running)), now);
        }
    }

    /// Removes at once the pods that a plan evicts or waits for. Its moves count against the hour's allowance.
    pub fn evict(&mut self, plan: &Plan, now: Timestamp) {
        plan.evictions.iter().chain(&plan.awaits).for_each(|pod| self.delete(Kind::POD, &pod.key, now));
        plan.moves.iter().for_each(|_| self.state.moves.record(now));
    }

    /// The pod that a controller would create in place of this one, under the same name.
    pub fn recreated(pod: &Pod) -> Pod {
        let key = pod.key.clone();
        Pod { key, deletion: None, nominated: None, preempted: false, unready: false, ..replacement_of(pod) }
    }

    /// Judges a pod against the present state, less the room that a pod of its name already takes.
    pub fn explain(&mut self, pod: Pod, now: Timestamp) -> Explanation {
        let pod = self.state.intern(pod);
        self.in_pool_of(&pod, |Self { state, gang_verdicts }| {
            let of_gang = gang_verdicts.refusal(state, &pod, now);
            explain::explain(state, &pod, of_gang, now)
        })
    }

    /// For a pod to which [`Planner::explain`] gave this refusal.
    pub fn diagnose(&mut self, pod: Pod, refusal: &Refusal, now: Timestamp) -> Diagnosis {
        let pod = self.state.intern(pod);
        self.in_pool_of(&pod, |Self { state, gang_verdicts }| {
            gang_verdicts.diagnose(state, &pod, refusal, now)
        })
    }

    /// The pool binds only our own pods, so another scheduler's pod is judged without it.
    fn in_pool_of<T>(&mut self, pod: &Pod, judge: impl FnOnce(&mut Self) -> T) -> T {
        if self.cluster().serves(pod) {
            return judge(self);
        }
        let outside = std::mem::take(&mut self.state.cluster.outside_pool);
        let verdict = judge(self);
        self.state.cluster.outside_pool = outside;
        verdict
    }
}

// Warning of requests that have no effect.
impl Planner {
    /// A sentence for each part of the pod's request that has no effect, whichever node it gets.
    pub fn warnings(&self, pod: &Pod) -> Vec<String> {
        self.state.warnings_for(pod)
    }

    /// The [`Assignment::warnings`] that the pod would get on a node. Empty if it does not fit there.
    pub fn placement_warnings(&mut self, pod: Pod, node: &str, now: Timestamp) -> Vec<String> {
        let pod = self.state.intern(pod);
        let assignment = self.cluster().node_id(node).and_then(|node| self.recheck(&pod, node, now));
        assignment.map(|assignment| assignment.warnings).unwrap_or_default()
    }

    /// A sentence for each request that stands in a workload's own metadata, and not in its `template`.
    pub fn misplaced_keys(&self, workload: &str, metadata: &Metadata, template: &Pod) -> Vec<String> {
        self.state.misplaced_keys(workload, metadata, template)
    }

    /// Whether the key is one by which pods ask something of a plugin, or looks like a slip for one.
    pub fn resembles_request(&self, key: &str) -> bool {
        self.state.resembles_request(key)
    }
}

// Looking at the cluster.
impl Planner {
    pub fn cluster(&self) -> &Cluster {
        &self.state.cluster
    }

    /// The gang that a pod belongs to, whether or not the planner has been shown that pod.
    pub fn gang_of(&self, pod: &Pod) -> Option<Key> {
        self.state.gang_named_by(pod)
    }

    /// How many members the pod's gang needs.
    pub fn gang_minimum(&self, pod: &Pod) -> Option<usize> {
        plan::minimum_of(&self.state, pod)
    }

    /// What keeps the missing members of the pod's gang from being created.
    pub fn gang_obstacle(&self, pod: &Pod) -> Option<String> {
        plan::PendingGang::of(&self.state, pod)?.obstacle(&self.state)
    }

    /// Where the plugins' settings come from, for those that read them from the cluster.
    pub fn configurations(&self) -> Vec<String> {
        self.describers().filter_map(Describe::configuration).collect()
    }

    /// Whether the pod's gang is running below its minimum. Such a pod goes before the others of its priority.
    pub fn is_needed_by_started_gang(&self, pod: &Pod) -> bool {
        plan::is_needed_by_started_gang(&self.state, pod)
    }

    pub fn classify(&self, pod: &Pod) -> PodClass {
        self.state.classify(pod)
    }

    /// Every extender that the plugins may ask.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.state.extension_points().filter_map(|it| it.extender).flat_map(|it| it.servers()).collect()
    }

    /// What the plugins find wrong on a node, and the writes that would repair it.
    pub fn reconcile(&self, node: NodeId, now: Timestamp) -> ReconcileResult {
        self.state.reconcile(node, now)
    }

    /// A node's cards, hand-overs and load. Empty for a node that is gone.
    pub fn report(&self, node: NodeId, now: Timestamp) -> NodeReport {
        let mut report = NodeReport::default();
        if let Some(object) = self.cluster().node(node) {
            self.describers().for_each(|plugin| plugin.cards(Some(node), &mut report.cards));
            self.describers().for_each(|plugin| plugin.report(self.cluster(), node, now, &mut report));
            usage::complete_node(self.cluster(), node, object, &mut report);
        }
        report
    }

    /// The quotas, and the devices that belong to no one node.
    pub fn report_cluster(&self, now: Timestamp) -> ClusterReport {
        let mut report = ClusterReport::default();
        self.describers().for_each(|plugin| plugin.cards(None, &mut report.cards));
        self.describers().for_each(|plugin| plugin.report_cluster(self.cluster(), now, &mut report));
        usage::complete_cluster(&mut report);
        report
    }

    /// Adds what an unbound pod asks of the models in `usage`, which must be the same for each pod.
    pub fn add_demand(&self, pod: &Pod, usage: &Usage, demand: &mut Demand) {
        demand.add(&self.state, usage, pod);
    }

    pub fn incomplete_gangs(&self) -> Vec<IncompleteGang> {
        usage::incomplete_gangs(&self.state)
    }

    /// Empty if no profile has teams.
    pub fn team_usage(&self) -> Vec<TeamUsage> {
        usage::team_usage(&self.state)
    }

    /// The name of the pod's team, if it has one.
    pub fn team_of(&self, pod: &Pod) -> Option<Text> {
        let teams = self.state.teams()?;
        let account = teams.account(teams.team_of(pod));
        account.parent.map(|_| account.team.name.clone())
    }

    /// What is wrong or doubtful in the teams' settings. Each sentence names the place.
    pub fn team_problems(&self) -> Vec<String> {
        self.state.teams().iter().flat_map(usage::team_problems).map(|(_, text)| text).collect()
    }

    /// The plugins' own gauges of a node that exists, or of the cluster.
    pub fn gauges(&self, node: Option<NodeId>, now: Timestamp, gauges: &mut Gauges) {
        self.describers().for_each(|plugin| plugin.gauges(self.cluster(), node, now, gauges));
    }

    fn describers(&self) -> impl Iterator<Item = &dyn Describe> {
        self.state.extension_points().filter_map(|it| it.describe)
    }
}

// For the live engine.
impl Planner {
    /// `answers` has what extenders have said of each of the group's pods in this attempt.
    pub(crate) fn decide_with_extenders(
        &mut self,
        group: &Group,
        answers: &[&[Answer]],
        may_preempt: bool,
        now: Timestamp,
    ) -> Result<Decision, OpenQuestion> {
        let in_gang = matches!(group, Group::Gang(_));
        let ask = |member, cycle: &Cycle, state: &State, feasible: &NodeSet| match cycle
            .next_question(state, feasible, in_gang)
        {
            Some((asker, question)) => Err(OpenQuestion { member, asker, question: Box::new(question) }),
            None => Ok(()),
        };
        plan::decide(&mut self.state, group, &Attempt { answers, ask: &ask, may_preempt, now })
    }

    /// This is cheaper than deciding: it builds no message and searches for no victims.
    pub(crate) fn fits_nowhere(&mut self, pod: &Arc<Pod>, now: Timestamp) -> bool {
        Cycle::start(&mut self.state, pod, now).feasible(&mut self.state).is_empty()
    }

    /// Whether a search for victims is known to be useless.
    pub(crate) fn cannot_preempt(&mut self, pod: &Arc<Pod>) -> bool {
        !self.state.is_preempting(&pod.key)
            && (pod.spec.never_preempts
                || !self.state.may_have_victims(pod)
                || (self.state.failed_searches.get(pod).is_some_and(|search| !search.may_succeed_later)
                    && !self.state.may_reclaim(pod)))
    }

    /// Starts, keeps, moves or ends the holds of a refused group. The hint says when a hold could become possible.
    pub(crate) fn update_holds(&mut self, group: &Group, refusal: &Refusal, now: Timestamp) -> RetryHint {
        let found = plan::find_hold(&mut self.state, group, refusal, now);
        for pod in group.pods() {
            let placed = found.as_ref().ok().and_then(|plan| plan.placement_of(&pod.key));
            if placed.is_some() || self.state.held_on(&pod.key).is_some() {
                self.state.nominate(&pod.key, placed.map(|placed| placed.nomination(Purpose::Hold)));
            }
        }
        found.err().unwrap_or_default()
    }

    /// The pods that are nominated to a node, and whose room a nominated pod may take though they may not take its.
    pub(crate) fn outranked_on(&self, node: &str, pod: &Arc<Pod>) -> Vec<Key> {
        let Some(own) = self.state.nominations.get(&pod.key) else { return Vec::new() };
        let is_outranked =
            |it: &&Nomination| self.state.keeps_out(own, &it.pod) && !self.state.keeps_out(it, pod);
        self.state.nominations.on(node).filter(is_outranked).map(|it| it.pod.key.clone()).collect()
    }

    /// What a booked pod would get on its node now, or `None` if it no longer passes the filters there.
    pub(crate) fn recheck(&mut self, pod: &Arc<Pod>, node: NodeId, now: Timestamp) -> Option<Assignment> {
        let cycle = Cycle::start(&mut self.state, pod, now);
        let mut trial = Trial::new(&mut self.state);
        trial.remove(&pod.key);
        cycle.fits_where_booked(&mut trial, node).then(|| cycle.assign(&mut trial, node))
    }

    pub(crate) fn unreserve(&self, pod: &Arc<Pod>, now: Timestamp) -> Option<Patch> {
        Cycle::unprepared(&self.state, pod, now).unreserve(&self.state)
    }
}
