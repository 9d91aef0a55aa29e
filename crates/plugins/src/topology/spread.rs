//! PodTopologySpread: a pod's own constraints, or else the profile's default ones over its siblings.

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
    census::Census,
    domains::{Memo, Topologies, Topology},
    owners::{self, Owners},
    query::Query,
    tally::{Step, Tally},
};
use crate::config::{Args, Built, per_profile};

const NAME: &str = "PodTopologySpread";
const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const UNEVEN: &str = "node(s) didn't match pod topology spread constraints";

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
    owners: Owners,
    census: Census,
    topologies: Topologies,
    scopes: Memo<Admission, Scope>,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(PodTopologySpread { settings: per_profile(args, Settings::read)?, ..Default::default() }))
}

/// A constraint, with the pods that it counts.
struct Rule<'a> {
    constraint: &'a SpreadConstraint,
    /// `None` for a selector that is missing or empty: upstream counts nothing for either.
    query: Option<Query>,
}

/// The hard or the soft rules of a pod.
fn rules<'a>(pod: &'a Pod, hard: bool, settings: &'a Settings, owners: &Owners) -> Vec<Rule<'a>> {
    let is_default = pod.spec.spread.is_empty();
    let constraints = if is_default { &settings.default_constraints } else { &pod.spec.spread };
    let constraints = constraints.iter().filter(|constraint| constraint.is_hard() == hard);
    let siblings = (is_default && constraints.clone().next().is_some()).then(|| owners.siblings(pod));
    if siblings.as_ref().is_some_and(|siblings| siblings.is_empty()) {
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
        let selector = siblings.clone().or_else(own).filter(|selector| !selector.is_empty());
        Rule { constraint, query: selector.map(|selector| Query::living(&pod.key.namespace, selector)) }
    };
    constraints.map(rule).collect()
}

/// What a node needs for its pods to count towards the domains of `key`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Admission {
    key: Text,
    needed_keys: Vec<Text>,
    affinity: Option<(Labels, Option<NodeSelector>)>,
    tolerations: Option<Vec<Toleration>>,
}

impl Admission {
    fn admits(&self, node: &Node) -> bool {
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

/// The nodes that an [`Admission`] admits, and how many domains they span.
struct Scope {
    nodes: NodeSet,
    domains: usize,
}

/// A rule's pods, added up by domain.
struct Spread {
    topology: Rc<Topology>,
    scope: Rc<Scope>,
    pods: Vec<u32>,
    /// The domains that hold any.
    occupied: Vec<usize>,
}

impl Spread {
    /// The pods in the emptiest domain.
    fn fewest(&self, constraint: &SpreadConstraint) -> u32 {
        let enough = self.scope.domains >= constraint.min_domains.unwrap_or(1) as usize;
        let counts = self.occupied.iter().map(|&domain| self.pods[domain]);
        counts.min().filter(|_| enough && self.occupied.len() == self.scope.domains).unwrap_or(0)
    }
}

fn keys(rules: &[Rule]) -> Vec<Text> {
    rules.iter().map(|rule| rule.constraint.topology_key.clone()).collect()
}

impl PodTopologySpread {
    fn tally(&self, rule: &Rule, cluster: &Cluster) -> Cow<'_, Tally> {
        rule.query.as_ref().map(|query| self.census.tally(query, cluster)).unwrap_or_default()
    }

    fn spread(
        &self,
        CycleContext { pod, cluster, .. }: &CycleContext,
        rule: &Rule,
        needed_keys: &[Text],
    ) -> Spread {
        let (constraint, spec) = (rule.constraint, &pod.spec);
        let topology = self.topologies.of(cluster, &constraint.topology_key);
        let admission = Admission {
            key: constraint.topology_key.clone(),
            needed_keys: needed_keys.into(),
            affinity: constraint
                .honors_node_affinity()
                .then(|| (spec.node_selector.clone(), spec.affinity.node.required.clone())),
            tolerations: constraint.honors_taints().then(|| spec.tolerations.clone()),
        };
        let scope = self.scopes.get(&admission, || {
            let nodes =
                cluster.nodes().select(|id| cluster.node(id).is_some_and(|node| admission.admits(node)));
            Scope { domains: topology.spanned_by(&nodes), nodes }
        });
        let (mut pods, mut occupied) = (topology.zeros::<u32>(), Vec::new());
        for (node, count) in self.tally(rule, cluster).iter().filter(|&(node, _)| scope.nodes.contains(node))
        {
            let domain = topology.domain(node);
            occupied.extend((pods[domain] == 0).then_some(domain));
            pods[domain] += count;
        }
        Spread { topology, scope, pods, occupied }
    }

    /// How crowded each of `nodes` is, in their order, summed as upstream sums it.
    fn crowding(
        &self,
        cycle: &CycleContext,
        rules: &[Rule],
        needed_keys: &[Text],
        nodes: &NodeSet,
    ) -> Vec<(NodeId, f64)> {
        let mut crowding: Vec<_> = Vec::with_capacity(nodes.len());
        nodes.iter().for_each(|node| crowding.push((node, 0.0)));
        for rule in rules {
            let Spread { topology, pods, .. } = self.spread(cycle, rule, needed_keys);
            let slack = f64::from(rule.constraint.max_skew) - 1.0;
            // Upstream takes each node for a host of its own, whatever its label says.
            let by_host = rule.constraint.topology_key == HOSTNAME;
            let weight =
                (if by_host { crowding.len() } else { topology.spanned_by(nodes) } as f64 + 2.0).ln();
            let mut on_host = PerNode::<u32>::default();
            if by_host {
                self.tally(rule, cycle.cluster).iter().for_each(|(node, count)| on_host[node] = count);
            }
            for (node, sum) in &mut crowding {
                let domain = topology.domain(*node);
                if domain != 0 {
                    *sum += f64::from(if by_host { on_host[*node] } else { pods[domain] }) * weight + slack;
                }
            }
        }
        crowding
    }
}

impl Plugin for PodTopologySpread {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), score: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        let has_defaults = self.settings.iter().any(|settings| !settings.default_constraints.is_empty());
        owners::KINDS
            .into_iter()
            .filter(|_| has_defaults)
            .map(|kind| Watch { kind, namespace: None })
            .collect()
    }

    fn node_changed(&mut self, _: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.topologies.node_changed(old, new);
        if old.map(|node| (&node.labels, &node.taints)) != new.map(|node| (&node.labels, &node.taints)) {
            self.scopes = Memo::default();
        }
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.census.step(pod, node, Step::Add);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.census.step(pod, node, Step::Remove);
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        let changed = owners::KINDS.contains(&kind)
            && self.owners.set(kind, key, object).map_err(|fault| fault.to_string())?;
        let mut defaults = self.settings.iter().flat_map(|settings| &settings.default_constraints);
        Ok(if changed && defaults.any(SpreadConstraint::is_hard) { Affects::Pods } else { Affects::Nothing })
    }

    fn prepare(&mut self, cluster: &Cluster, pod: &Pod, profile: usize) {
        let rules = [true, false].map(|hard| rules(pod, hard, &self.settings[profile], &self.owners));
        rules
            .iter()
            .flatten()
            .flat_map(|rule| &rule.query)
            .for_each(|query| self.census.follow(query, cluster));
    }
}

impl Filter for PodTopologySpread {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let rules = rules(cycle.pod, true, &self.settings[cycle.profile], &self.owners);
        let needed_keys = keys(&rules);
        for rule in &rules {
            let SpreadConstraint { topology_key: key, max_skew, .. } = rule.constraint;
            let spread = self.spread(cycle, rule, &needed_keys);
            candidates.reject(candidates.nodes().and(&spread.topology.unlabelled), |_| {
                Reason::new(format!("{UNEVEN} (missing required label)"))
                    .detail(format!("The pod spreads over the node label {key}"))
            });
            let Some(query) = &rule.query else { continue };
            let fewest = spread.fewest(rule.constraint);
            let itself = u32::from(query.matches(cycle.pod, self.census.namespaces()));
            let most = fewest.saturating_add(*max_skew).saturating_sub(itself);
            let crowded = spread.occupied.iter().filter(|&&domain| spread.pods[domain] > most);
            let crowded: NodeSet =
                crowded.flat_map(|&domain| spread.topology.members(domain)).copied().collect();
            candidates.reject(candidates.nodes().and(&crowded), |_| {
                let emptiest = match rule.constraint.min_domains {
                    Some(wanted) if spread.scope.domains < wanted as usize => {
                        format!("only {} of the {wanted} minDomains exist", spread.scope.domains)
                    }
                    _ => format!("the emptiest holds {fewest}"),
                };
                let detail = format!(
                    "The pod needs a {key} that holds at most {most} of the {query}: maxSkew is {max_skew} and {emptiest}"
                );
                let by_default = if cycle.pod.spec.spread.is_empty() { ClusterEvents::OBJECT } else { ClusterEvents::empty() };
                Reason::new(UNEVEN).detail(detail).retry_on(ClusterEvents::POD_ADDED | ClusterEvents::POD_REMOVED | by_default)
            });
        }
    }
}

impl Score for PodTopologySpread {
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let settings = &self.settings[cycle.profile];
        let rules = rules(cycle.pod, false, settings, &self.owners);
        if rules.is_empty() {
            return;
        }
        // The system's defaults must work in a cluster that has no zones.
        let is_lenient = cycle.pod.spec.spread.is_empty() && settings.defaulting_type == Defaulting::System;
        let needed_keys = if is_lenient { Vec::new() } else { keys(&rules) };
        let mut nodes = nodes.clone();
        needed_keys
            .iter()
            .for_each(|key| nodes.remove_all(&self.topologies.of(cycle.cluster, key).unlabelled));

        let crowding = self.crowding(cycle, &rules, &needed_keys, &nodes);
        let rounded = || crowding.iter().map(|&(node, sum)| (node, (sum + 0.5) as i64));
        let (least, most) =
            rounded().fold((i64::MAX, 0), |(least, most), (_, it)| (least.min(it), most.max(it)));
        for (node, crowding) in rounded() {
            scores.add(node, (100 * (most + least - crowding)).checked_div(most).unwrap_or(100) as f64);
        }
    }

    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Stated && !cycle.pod.spec.spread.is_empty() {
            self.score(cycle, nodes, scores);
        }
    }
}
