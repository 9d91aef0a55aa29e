//! LoadAware, crane's `Dynamic`: keeps pods off nodes that are over a load limit, and prefers the least loaded.

#[cfg(test)]
mod tests;

use berth_engine::{
    Assignment, Candidates, Cluster, ClusterEvents, CycleContext, Describe, ExtensionPoints, Filter, NodeId,
    NodeReport, NodeSet, PerNode, Place, Plugin, PreBind, Reason, Reconcile, ReconcileResult, RequestKey,
    Score, Scores, Tier,
};
use berth_model::{Key, Node, Pod};
use jiff::Timestamp;

use super::{
    estimator::{self, Column, Correction, Estimator, Metric},
    footprint::{self, Footprint},
    policy::{HOT_VALUE, Policy, Rule, Seconds},
    settings::{NAMES, Settings},
};
use crate::{
    config::{Args, Built, per_profile},
    words::some_of,
};

/// A tolerance, so that a sum exactly at a limit is not rounded over it.
const ROUNDING: f64 = 1e-9;
const POINTS_PER_HOT_VALUE: f64 = 10.0;
/// The score when no candidate has a usable reading.
const NEUTRAL: f64 = 50.0;

struct LoadAware(Vec<Profile>);

struct Profile {
    policy: Policy,
    /// Has a column for each of the policy's metrics, and then one for the hot value.
    estimator: Estimator,
    in_use: bool,
    /// Whether the limits filter device pods too. By default an overloaded node only ranks last for them, so that
    /// its idle cards stay usable.
    filters_device_pods: bool,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(LoadAware(per_profile(args, Profile::new)?)))
}

/// A limit, as it applies to one pod.
struct Limit<'a> {
    column: &'a Column,
    highest: f64,
    incoming: Footprint,
    gang: Option<&'a Key>,
}

impl Profile {
    fn new(args: &Args) -> Result<Self, berth_model::tree::Fault> {
        let Settings { policy, zone, footprints } = Settings::read(args)?;
        let metric = |rule: &Rule| Metric {
            key: rule.name.clone(),
            period: rule.period,
            correction: Correction::UpperBound(rule.resource()),
            reported: rule.limit.is_some() || rule.weight > 0.0,
        };
        let correction = Correction::HotValue(policy.hot_value.clone());
        let hot = Metric { key: HOT_VALUE.into(), period: Seconds(0), correction, reported: false };
        Ok(Self {
            estimator: Estimator::new(policy.metrics.iter().map(metric).chain([hot]), zone, footprints),
            policy,
            in_use: NAMES.iter().any(|name| args.filters_as(name) || args.scores_as(name)),
            filters_device_pods: NAMES.iter().any(|name| args.lists_filter(name)),
        })
    }

    fn limits<'a>(
        &'a self,
        columns: &'a [Column],
        cycle: &CycleContext<'a>,
    ) -> impl Iterator<Item = Limit<'a>> {
        let (incoming, gang) =
            (self.estimator.footprints.stated(cycle.pod), cycle.cluster.gang_of(&cycle.pod.key));
        let limit =
            move |(rule, column): (&Rule, _)| Some(Limit { column, highest: rule.limit?, incoming, gang });
        self.policy.metrics.iter().zip(columns).filter_map(limit)
    }
}

impl Limit<'_> {
    /// What counts against the limit: the reading, the pods placed since, and the incoming pod.
    ///
    /// An estimate may only delay a pod until the next reading. No reading will ever include a pod that waits, or its
    /// gang. So the gang is left out, and the pod counts for no more than the other pods placed since.
    fn parts(&self, node: NodeId) -> [f64; 3] {
        let Self { column, incoming, gang, .. } = *self;
        let others = column.added_outside(gang, node);
        [column.value(node).unwrap_or_default(), others, column.share(incoming)(node).min(others)]
    }

    fn total(&self, node: NodeId) -> f64 {
        self.parts(node).iter().sum()
    }

    fn exceeded_among(&self, nodes: &NodeSet) -> NodeSet {
        let (levels, share) = (&self.column.levels, self.column.share(self.incoming));
        // The first test is a cheaper upper bound of the second.
        let suspects = nodes.and(&self.column.fresh).select(|node| levels[node] + share(node) > self.highest);
        suspects.select(|node| self.total(node) > self.highest + ROUNDING)
    }

    /// The rejection of `nodes`, with the numbers of the one that is closest to the limit.
    fn reason(&self, cluster: &Cluster, nodes: &NodeSet) -> Reason {
        let Self { column, highest, .. } = *self;
        let key = &column.metric.key;
        let mut reason = Reason::new(format!("node(s) had too high a load of {key}"))
            .retry_on(ClusterEvents::NODE_ANNOTATIONS | ClusterEvents::POD_REMOVED)
            .unpreemptable()
            .hidden_from_autoscalers();
        if let Some(node) = nodes.iter().min_by(|&a, &b| self.total(a).total_cmp(&self.total(b))) {
            let [value, others, own] = self.parts(node);
            let additions = [(others, "pods placed since"), (own, "this pod")];
            let additions = additions.into_iter().filter(|&(amount, _)| amount > ROUNDING);
            let plus: String =
                additions.map(|(amount, what)| format!(", plus {} for {what}", show(amount))).collect();
            let (name, value) = (cluster.node_name(node), show(value));
            reason =
                reason.detail(format!("{key} on {name} is {value}{plus}; the limit is {}", show(highest)));
        }
        let expiry = nodes.iter().filter_map(|node| column.expiry(node)).min();
        match expiry.and_then(|second| Timestamp::from_second(second).ok()) {
            Some(at) => reason.expires(at),
            None => reason,
        }
    }
}

/// Formats a level with two decimals, or with up to the five that annotations have.
fn show(level: f64) -> String {
    let mut text = format!("{level:.5}");
    text.truncate(text.trim_end_matches('0').len().max(text.len() - 3));
    text
}

impl LoadAware {
    fn estimators(&mut self) -> impl Iterator<Item = &mut Estimator> {
        self.0.iter_mut().filter(|profile| profile.in_use).map(|profile| &mut profile.estimator)
    }
}

impl Plugin for LoadAware {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints {
            filter: Some(self),
            score: Some(self),
            pre_bind: Some(self),
            reconcile: Some(self),
            describe: Some(self),
            ..Default::default()
        }
    }

    fn reads_annotation(&self, key: &str) -> bool {
        self.0.iter().any(|profile| profile.estimator.reads(key))
    }

    fn request_keys(&self) -> Vec<RequestKey> {
        vec![Place::Annotation.key(footprint::ANNOTATION)]
    }

    fn node_changed(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>, now: Timestamp) {
        self.estimators().for_each(|estimator| estimator.node_changed(id, old, new, now));
    }

    fn add_pod(&mut self, _: &Pod, node: NodeId) {
        self.estimators().for_each(|estimator| estimator.pods_changed(node));
    }

    fn remove_pod(&mut self, _: &Pod, node: NodeId) {
        self.estimators().for_each(|estimator| estimator.pods_changed(node));
    }
}

impl Filter for LoadAware {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let profile = &self.0[cycle.profile];
        if cycle.pod.is_owned_by(&["DaemonSet"])
            || (cycle.class.picks_devices && !profile.filters_device_pods)
        {
            return;
        }
        let Some(columns) = profile.estimator.columns(cycle.cluster, cycle.now) else { return };
        for limit in profile.limits(&columns, cycle) {
            candidates
                .reject(limit.exceeded_among(candidates.nodes()), |nodes| limit.reason(cycle.cluster, nodes));
        }
    }
}

impl Score for LoadAware {
    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let profile = &self.0[cycle.profile];
        if tier == Tier::Load
            && let Some(columns) = profile.estimator.columns(cycle.cluster, cycle.now)
        {
            let mut under = nodes.clone();
            for limit in profile.limits(&columns, cycle) {
                under.remove_all(&limit.exceeded_among(nodes));
            }
            under.iter().for_each(|node| scores.add(node, 100.0));
        }
    }

    /// Scores by crane's formula. A metric that no candidate has is left out, along with its weight.
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let Profile { policy, estimator, .. } = &self.0[cycle.profile];
        let Some(columns) = estimator.columns(cycle.cluster, cycle.now) else { return };
        let Some((hot, columns)) = columns.split_last() else { return };
        let (mut used, mut weights) = (PerNode::default(), 0.0);
        for (&Rule { weight, .. }, column) in policy.metrics.iter().zip(columns) {
            if weight > 0.0 && column.add_or_average(nodes, &mut used, |node| weight * column.levels[node]) {
                weights += weight;
            }
        }
        nodes.iter().for_each(|node| {
            let free = if weights > 0.0 { 100.0 * (1.0 - used[node] / weights) } else { NEUTRAL };
            let hot_value = if hot.fresh.contains(node) { hot.levels[node] } else { 0.0 };
            scores.add(node, (free - POINTS_PER_HOT_VALUE * hot_value).clamp(0.0, 100.0));
        });
    }
}

impl PreBind for LoadAware {
    fn assign(&self, cycle: &CycleContext, _: NodeId, assignment: &mut Assignment) {
        assignment.warnings.extend(footprint::annotation_warning(cycle.pod));
    }
}

impl Reconcile for LoadAware {
    fn reconcile(&self, cluster: &Cluster, node: NodeId, now: Timestamp, result: &mut ReconcileResult) {
        self.0.iter().for_each(|profile| profile.estimator.reconcile(cluster, node, now, result));
    }
}

impl Describe for LoadAware {
    fn remark(&self, cycle: &CycleContext, node: NodeId, remarks: &mut Vec<String>) {
        let profile = &self.0[cycle.profile];
        remarks.extend(footprint::annotation_warning(cycle.pod));
        if !profile.policy.unsynced.is_empty() {
            let names = some_of(&profile.policy.unsynced);
            remarks.push(format!("The load policy has no syncPolicy for {names}, which is ignored"));
        }
        let Some(columns) = profile.estimator.columns(cycle.cluster, cycle.now) else { return };
        remarks.extend(estimator::problems(&columns, node).map(|problem| problem.text));
        if cycle.class.picks_devices && !profile.filters_device_pods {
            let alone = [node].into_iter().collect();
            let exceeded =
                profile.limits(&columns, cycle).find(|limit| !limit.exceeded_among(&alone).is_empty());
            let detail = exceeded.and_then(|limit| limit.reason(cycle.cluster, &alone).detail);
            remarks.extend(detail.map(|detail| format!("Ranked last for load: {detail}")));
        }
    }

    fn report(&self, cluster: &Cluster, node: NodeId, now: Timestamp, report: &mut NodeReport) {
        for Profile { policy, estimator, .. } in &self.0 {
            estimator.report(cluster, node, now, |at| policy.metrics.get(at)?.limit, report);
        }
    }
}
