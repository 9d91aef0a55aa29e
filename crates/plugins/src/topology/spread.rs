//! PodTopologySpread: applies a pod's own spread constraints, or else the profile's default ones.

use std::{borrow::Cow, rc::Rc};

use berth_engine::{
    Affects, Candidates, Cluster, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeId, NodeSet,
    PerNode, Plugin, Reason, Score, Scores, Tier, Watch,
};
use berth_model::{
    Effect, Key, Kind, Labels, Node, NodeSelector, OtherObject, Pod, SpreadConstraint, Text, Toleration,
    tree::Fault,
};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    default_selectors::{self, DefaultSelectors},
    domains::{Cache, Topologies, Topology},
    match_counts::MatchCounts,
    node_counts::NodeCounts,
    query::PodQuery,
};
use crate::{
    config::{Args, Built, per_profile},
    index::Delta,
    limits,
};

const NAME: &str = "PodTopologySpread";
const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const CONSTRAINTS_NOT_MET: &str = "node(s) didn't match pod topology spread constraints";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    default_constraints: Vec<SpreadConstraint>,
    defaulting_type: Defaulting,
}

#[derive(Default, PartialEq, Deserialize)]
enum Defaulting {
    #[default]
    System,
    List,
}

impl Settings {
    fn read(args: &Args) -> Result<Self, Fault> {
        let mut settings: Self = args.read(NAME)?;
        let listed = &mut settings.default_constraints;
        let cause = if settings.defaulting_type == Defaulting::System && !listed.is_empty() {
            "needs defaultingType: List"
        } else if listed.iter().any(|constraint| constraint.label_selector.is_some()) {
            "takes no labelSelector: each pod's Services and controller supply it"
        } else if listed.iter().any(|constraint| constraint.max_skew == 0) {
            "maxSkew must be at least 1"
        } else {
            if settings.defaulting_type == Defaulting::System {
                *listed = vec![SpreadConstraint::soft(HOSTNAME, 3), SpreadConstraint::soft(ZONE, 5)];
            }
            return Ok(settings);
        };
        Err(args.locate(NAME, Fault::new(cause).under("defaultConstraints")))
    }
}

#[derive(Default)]
struct PodTopologySpread {
    settings: Vec<Settings>,
    default_selectors: DefaultSelectors,
    match_counts: MatchCounts,
    topologies: Topologies,
    eligible_nodes: Cache<NodeInclusion, EligibleNodes>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(PodTopologySpread { settings: per_profile(args, Settings::read)?, ..Default::default() }))
}

/// A constraint, with the pods that it counts.
struct Rule<'a> {
    constraint: &'a SpreadConstraint,
    /// `None` if the selector is missing or empty: kube-scheduler counts no pod for either.
    query: Option<PodQuery>,
}

/// A pod's `DoNotSchedule` constraints if `hard`, and else its `ScheduleAnyway` ones.
fn rules<'a>(
    pod: &'a Pod,
    hard: bool,
    settings: &'a Settings,
    default_selectors: &DefaultSelectors,
) -> Vec<Rule<'a>> {
    let is_default = pod.spec.spread.is_empty();
    let constraints = if is_default { &settings.default_constraints } else { &pod.spec.spread };
    let constraints = constraints.iter().filter(|constraint| constraint.is_hard() == hard);
    let default_selector =
        (is_default && constraints.clone().next().is_some()).then(|| default_selectors.for_pod(pod));
    if default_selector.as_ref().is_some_and(|selector| selector.is_empty()) {
        return Vec::new();
    }
    let rule = |constraint: &'a SpreadConstraint| {
        let own = || {
            Some(constraint.label_selector.clone()?.relative_to(
                &pod.labels,
                &constraint.match_label_keys,
                &[],
            ))
        };
        let selector = default_selector.clone().or_else(own).filter(|selector| !selector.is_empty());
        Rule {
            constraint,
            query: selector.map(|selector| PodQuery::non_terminating(&pod.key.namespace, selector)),
        }
    };
    constraints.map(rule).collect()
}

/// Which nodes count towards a constraint's domains: its `nodeAffinityPolicy` and `nodeTaintsPolicy`, applied to
/// one pod.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NodeInclusion {
    needed_keys: Vec<Text>,
    affinity: Option<(Labels, Option<NodeSelector>)>,
    tolerations: Option<Vec<Toleration>>,
}

impl NodeInclusion {
    fn includes(&self, node: &Node) -> bool {
        let mut taints = node.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        self.needed_keys.iter().all(|key| node.labels.has(key))
            && self.affinity.as_ref().is_none_or(|(selector, required)| {
                node.labels.contains_all(selector) && required.as_ref().is_none_or(|it| it.matches(node))
            })
            && self.tolerations.as_ref().is_none_or(|tolerations| {
                taints.all(|taint| tolerations.iter().any(|toleration| toleration.tolerates(taint)))
            })
    }
}

/// The nodes that a [`NodeInclusion`] includes, and how many domains of each topology key they span.
struct EligibleNodes {
    nodes: NodeSet,
    domains: Cache<Text, usize>,
}

/// The pods that match a constraint, summed by domain.
struct DomainCounts {
    topology: Rc<Topology>,
    eligible_domains: usize,
    pods: Vec<u32>,
    /// The domains that have at least one matching pod.
    occupied: Vec<usize>,
}

impl DomainCounts {
    /// The matching pods in the emptiest eligible domain, or zero if there are fewer domains than `minDomains`.
    fn global_minimum(&self, constraint: &SpreadConstraint) -> u32 {
        let enough = self.eligible_domains >= constraint.min_domains.unwrap_or(1) as usize;
        if !enough || self.occupied.len() != self.eligible_domains {
            return 0;
        }
        self.occupied.iter().map(|&domain| self.pods[domain]).min().unwrap_or(0)
    }
}

fn keys(rules: &[Rule]) -> Vec<Text> {
    rules.iter().map(|rule| rule.constraint.topology_key.clone()).collect()
}

impl PodTopologySpread {
    fn per_node(&self, rule: &Rule, cluster: &Cluster) -> Cow<'_, NodeCounts> {
        rule.query.as_ref().map(|query| self.match_counts.per_node(query, cluster)).unwrap_or_default()
    }

    fn domain_counts(&self, cycle: &CycleContext, rule: &Rule, needed_keys: &[Text]) -> DomainCounts {
        let (constraint, spec, cluster) = (rule.constraint, &cycle.pod.spec, cycle.cluster);
        let topology = self.topologies.of(cluster, &constraint.topology_key);
        let inclusion = NodeInclusion {
            needed_keys: needed_keys.into(),
            affinity: constraint
                .honors_node_affinity()
                .then(|| (spec.node_selector.clone(), spec.affinity.node.required.clone())),
            tolerations: constraint.honors_taints().then(|| spec.tolerations.clone()),
        };
        let eligible = self.eligible_nodes.get(&inclusion, || {
            let nodes =
                cluster.nodes().select(|id| cluster.node(id).is_some_and(|node| inclusion.includes(node)));
            EligibleNodes { nodes, domains: Cache::default() }
        });
        let eligible_domains =
            *eligible.domains.get(&constraint.topology_key, || topology.spanned_by(&eligible.nodes));
        let (mut pods, mut occupied) = (topology.zeros::<u32>(), Vec::new());
        for (node, count) in
            self.per_node(rule, cluster).iter().filter(|&(node, _)| eligible.nodes.contains(node))
        {
            let domain = topology.domain(node);
            if pods[domain] == 0 {
                occupied.push(domain);
            }
            pods[domain] += count;
        }
        DomainCounts { topology, eligible_domains, pods, occupied }
    }

    /// Each node's score before normalizing, by kube-scheduler's formula. More matching pods give a higher value.
    fn raw_scores(
        &self,
        cycle: &CycleContext,
        rules: &[Rule],
        needed_keys: &[Text],
        nodes: &NodeSet,
    ) -> Vec<(NodeId, f64)> {
        let mut raw_scores: Vec<_> = Vec::with_capacity(nodes.len());
        nodes.iter().for_each(|node| raw_scores.push((node, 0.0)));
        for rule in rules {
            let DomainCounts { topology, pods, .. } = self.domain_counts(cycle, rule, needed_keys);
            let slack = f64::from(rule.constraint.max_skew) - 1.0;
            // For the hostname key, kube-scheduler treats each node as its own domain, whatever its label says.
            let by_host = rule.constraint.topology_key == HOSTNAME;
            let weight =
                (if by_host { raw_scores.len() } else { topology.spanned_by(nodes) } as f64 + 2.0).ln();
            let mut on_host = PerNode::<u32>::default();
            if by_host {
                self.per_node(rule, cycle.cluster).iter().for_each(|(node, count)| on_host[node] = count);
            }
            for (node, sum) in &mut raw_scores {
                let domain = topology.domain(*node);
                if domain != 0 {
                    *sum += f64::from(if by_host { on_host[*node] } else { pods[domain] }) * weight + slack;
                }
            }
        }
        raw_scores
    }
}

impl Plugin for PodTopologySpread {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), score: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        let has_defaults = self.settings.iter().any(|settings| !settings.default_constraints.is_empty());
        if has_defaults {
            default_selectors::KINDS.map(|kind| Watch { kind, namespace: None }).into()
        } else {
            Vec::new()
        }
    }

    fn node_changed(&mut self, _: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.topologies.node_changed(old, new);
        if old.map(|node| (&node.labels, &node.taints)) != new.map(|node| (&node.labels, &node.taints)) {
            self.eligible_nodes = Cache::default();
        }
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.match_counts.update(pod, node, Delta::Add);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.match_counts.update(pod, node, Delta::Remove);
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let changed =
            default_selectors::KINDS.contains(&kind) && self.default_selectors.set(kind, key, object)?;
        let mut defaults = self.settings.iter().flat_map(|settings| &settings.default_constraints);
        Ok(if changed && defaults.any(SpreadConstraint::is_hard) { Affects::Pods } else { Affects::Nothing })
    }

    fn prepare(&mut self, cluster: &Cluster, pod: &Pod, profile: usize, _: Timestamp) {
        if !pod.spec.spread.is_empty() && limits::check_pod(pod).is_err() {
            return;
        }
        let rules =
            [true, false].map(|hard| rules(pod, hard, &self.settings[profile], &self.default_selectors));
        self.match_counts.track(rules.into_iter().flatten().filter_map(|rule| rule.query), cluster);
    }
}

impl Filter for PodTopologySpread {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let rules = rules(cycle.pod, true, &self.settings[cycle.profile], &self.default_selectors);
        let needed_keys = keys(&rules);
        for rule in &rules {
            let SpreadConstraint { topology_key: key, max_skew, .. } = rule.constraint;
            let spread = self.domain_counts(cycle, rule, &needed_keys);
            candidates.reject(candidates.nodes().and(&spread.topology.unlabelled), |_| {
                Reason::new(format!("{CONSTRAINTS_NOT_MET} (missing required label)"))
                    .detail(format!(
                        "The pod spreads over the node label {key}, and needs a node that has it"
                    ))
                    .other_kind()
            });
            let Some(query) = &rule.query else { continue };
            let global_minimum = spread.global_minimum(rule.constraint);
            let self_match = u32::from(query.matches(cycle.pod, self.match_counts.namespaces()));
            let most = global_minimum.saturating_add(*max_skew).saturating_sub(self_match);
            let crowded = spread.occupied.iter().filter(|&&domain| spread.pods[domain] > most);
            let crowded: NodeSet =
                crowded.flat_map(|&domain| spread.topology.members(domain)).copied().collect();
            candidates.reject(candidates.nodes().and(&crowded), |_| {
                let emptiest = match rule.constraint.min_domains {
                    Some(wanted) if spread.eligible_domains < wanted as usize => {
                        format!("only {} of the {wanted} minDomains exist", spread.eligible_domains)
                    }
                    _ => format!("the emptiest holds {global_minimum}"),
                };
                let detail = format!(
                    "The pod needs a {key} that holds at most {most} of the {query}: maxSkew is {max_skew} and {emptiest}"
                );
                let by_default = if cycle.pod.spec.spread.is_empty() { ClusterEvents::OBJECT } else { ClusterEvents::empty() };
                Reason::new(CONSTRAINTS_NOT_MET).detail(detail).retry_on(ClusterEvents::POD_ADDED | ClusterEvents::POD_REMOVED | by_default)
            });
        }
    }
}

impl Score for PodTopologySpread {
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let settings = &self.settings[cycle.profile];
        let rules = rules(cycle.pod, false, settings, &self.default_selectors);
        // A pod past a limit has no nodes, and no counts are kept for its constraints.
        if rules.is_empty() || nodes.is_empty() {
            return;
        }
        // The system defaults also score nodes that lack a topology label, since a cluster may have no zones.
        let is_system_default =
            cycle.pod.spec.spread.is_empty() && settings.defaulting_type == Defaulting::System;
        let needed_keys = if is_system_default { Vec::new() } else { keys(&rules) };
        let mut nodes = nodes.clone();
        for key in &needed_keys {
            nodes.remove_all(&self.topologies.of(cycle.cluster, key).unlabelled);
        }

        let raw_scores = self.raw_scores(cycle, &rules, &needed_keys, &nodes);
        let rounded = || raw_scores.iter().map(|&(node, sum)| (node, (sum + 0.5) as i64));
        let (least, most) =
            rounded().fold((i64::MAX, 0), |(least, most), (_, it)| (least.min(it), most.max(it)));
        for (node, raw) in rounded() {
            scores.add(node, (100 * (most + least - raw)).checked_div(most).unwrap_or(100) as f64);
        }
    }

    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Stated && !cycle.pod.spec.spread.is_empty() {
            self.score(cycle, nodes, scores);
        }
    }
}
