//! InterPodAffinity: the incoming pod's affinity and anti-affinity terms, and those of existing pods that match it.

use std::slice;

use berth_engine::{
    Affects, Candidates, Cluster, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeId, NodeSet,
    PerNode, Plugin, Reason, Score, Scores, Tier, Watch,
};
use berth_model::{Key, Kind, Metadata, Node, OtherObject, Pod, PodAffinityTerm, tree::Fault};
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use serde::Deserialize;

use super::{
    domains::Topologies,
    existing_terms::{ExistingTerm, ExistingTerms, TermKind},
    match_counts::MatchCounts,
    node_counts::NodeCounts,
    query::PodQuery,
};
use crate::{
    config::{Args, Built, per_profile},
    index::{Delta, decode},
    limits,
    words::some_of,
};

const NAME: &str = "InterPodAffinity";
pub(crate) const NAMESPACE: Kind = Kind::core("Namespace", "namespaces").cluster_wide();

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    hard_pod_affinity_weight: Option<u8>,
    ignore_preferred_terms_of_existing_pods: bool,
}

impl Settings {
    fn read(args: &Args) -> Result<Self, Fault> {
        let settings: Self = args.read(NAME)?;
        if settings.hard_pod_affinity_weight > Some(100) {
            return Err(args.locate(NAME, Fault::new("must be from 0 to 100").under("hardPodAffinityWeight")));
        }
        Ok(settings)
    }
}

fn all_terms(pod: &Pod) -> impl Iterator<Item = (TermKind, &PodAffinityTerm)> {
    let affinity = &pod.spec.affinity;
    [(&affinity.near, TermKind::Affinity, 1), (&affinity.apart, TermKind::AntiAffinity, -1)]
        .into_iter()
        .flat_map(|(terms, required, sign)| {
            let preferred = terms
                .preferred
                .iter()
                .map(move |it| (TermKind::Preferred(sign * i16::from(it.weight)), &it.term));
            terms.required.iter().map(move |term| (required, term)).chain(preferred)
        })
}

fn query(owner: &Pod, term: &PodAffinityTerm) -> Option<PodQuery> {
    PodQuery::of_terms(owner, slice::from_ref(term))
}

#[derive(Default)]
struct InterPodAffinity {
    settings: Vec<Settings>,
    match_counts: MatchCounts,
    existing: ExistingTerms,
    topologies: Topologies,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(InterPodAffinity { settings: per_profile(args, Settings::read)?, ..Default::default() }))
}

impl InterPodAffinity {
    fn update(&mut self, pod: &Pod, node: NodeId, delta: Delta) {
        self.match_counts.update(pod, node, delta);
        for (kind, term) in all_terms(pod) {
            if let Some(query) = query(pod, term) {
                self.existing.update(kind, &term.topology_key, &query, node, delta);
            }
        }
    }

    fn existing_terms_matching<'a>(&'a self, pod: &'a Pod) -> Vec<ExistingTerm<'a>> {
        self.existing.matching(pod, self.match_counts.namespaces(), &self.topologies)
    }

    /// Filters by required pod affinity. As in kube-scheduler, an existing pod counts only if it matches all terms.
    fn filter_affinity(&self, CycleContext { pod, cluster, .. }: &CycleContext, candidates: &mut Candidates) {
        let terms = &pod.spec.affinity.near.required;
        if terms.is_empty() {
            return;
        }
        let query = PodQuery::of_terms(pod, terms);
        let per_node =
            query.as_ref().map(|query| self.match_counts.per_node(query, cluster)).unwrap_or_default();
        let topologies: Vec<_> =
            terms.iter().map(|term| self.topologies.of(cluster, &term.topology_key)).collect();
        let near: Vec<_> =
            topologies.iter().map(|topology| topology.nodes_in_same_domain([&*per_node])).collect();
        let matches_itself =
            query.as_ref().is_some_and(|query| query.matches(pod, self.match_counts.namespaces()));
        let none_match = near.iter().all(NodeSet::is_empty);

        let mut unfit = NodeSet::default();
        for (topology, near) in topologies.iter().zip(&near) {
            // A pod that matches its own terms may go anywhere while no other pod matches, or the first replica
            // could never be placed.
            if none_match && matches_itself {
                unfit.add_all(&topology.unlabelled);
            } else {
                unfit.add_all(&candidates.nodes().select(|node| !near.contains(node)));
            }
        }
        candidates.reject(candidates.nodes().and(&unfit), |_| {
            let keys = some_of(terms.iter().map(|term| &term.topology_key));
            let detail = match &query {
                None => "A podAffinity term has no labelSelector, and so matches no pod".to_owned(),
                Some(_) if none_match && matches_itself => {
                    format!("The pod needs a node with the label {keys}")
                }
                Some(query) if none_match => {
                    format!("The pod must share a {keys} with {query}, and no node with that label holds any")
                }
                Some(query) => format!("The pod must share a {keys} with {query}"),
            };
            // Removing the last matching pod lets a pod that matches its own terms go anywhere.
            let emptied = if matches_itself && !none_match {
                ClusterEvents::POD_REMOVED
            } else {
                ClusterEvents::empty()
            };
            Reason::new("node(s) didn't match pod affinity rules")
                .detail(detail)
                .retry_on(ClusterEvents::POD_ADDED | ClusterEvents::OBJECT | emptied)
                .unpreemptable()
        });
    }

    /// Filters by the required anti-affinity of existing pods.
    fn filter_existing(&self, CycleContext { pod, cluster, .. }: &CycleContext, candidates: &mut Candidates) {
        let mut terms = self.existing_terms_matching(pod);
        terms.retain(|term| term.kind == TermKind::AntiAffinity);
        for of_key in terms.chunk_by(|a, b| a.key == b.key) {
            let key = of_key[0].key;
            let topology = self.topologies.of(cluster, key);
            let closed = topology.nodes_in_same_domain(of_key.iter().map(|term| term.per_node));
            candidates.reject(candidates.nodes().and(&closed), |nodes| {
                let domains: FxHashSet<_> = nodes.iter().map(|node| topology.domain(node)).collect();
                let closes_any = |term: &&ExistingTerm| {
                    term.per_node.iter().any(|(node, _)| domains.contains(&topology.domain(node)))
                };
                let queries = some_of(of_key.iter().filter(closes_any).map(|term| term.query));
                Reason::new("node(s) didn't satisfy existing pods anti-affinity rules")
                    .detail(format!("Other pods will not share a {key} with {queries}"))
                    .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT)
            });
        }
    }

    /// Scores `nodes` by the pod's preferred terms, and by `others`, each with its weight.
    fn score_terms(
        &self,
        CycleContext { pod, cluster, .. }: &CycleContext,
        others: &[(ExistingTerm, i16)],
        nodes: &NodeSet,
        scores: &mut Scores,
    ) {
        fn weighted(per_node: &NodeCounts, weight: i16) -> impl Iterator<Item = (NodeId, i64)> {
            per_node.iter().map(move |(node, pods)| (node, i64::from(weight) * i64::from(pods)))
        }
        // A pod past a limit has no nodes, and no counts are kept for its terms.
        if nodes.is_empty() {
            return;
        }
        let (mut sums, mut touched) = (PerNode::<i64>::default(), NodeSet::default());
        let mut add = |(members, sum): (&[NodeId], i64)| {
            for &node in members {
                sums[node] += sum;
                touched.insert(node);
            }
        };
        for of_key in others.chunk_by(|a, b| a.0.key == b.0.key) {
            let holders = of_key.iter().flat_map(|(term, weight)| weighted(term.per_node, *weight));
            self.topologies.of(cluster, of_key[0].0.key).sum_by_domain(holders).for_each(&mut add);
        }
        for (kind, term) in all_terms(pod) {
            if let TermKind::Preferred(weight) = kind
                && let Some(query) = query(pod, term)
            {
                let (topology, per_node) = (
                    self.topologies.of(cluster, &term.topology_key),
                    self.match_counts.per_node(&query, cluster),
                );
                topology.sum_by_domain(weighted(&per_node, weight)).for_each(&mut add);
            }
        }
        if touched.is_empty() {
            return;
        }

        let touched = touched.and(nodes);
        let has_others = touched.len() < nodes.len();
        let all = || touched.iter().map(|node| sums[node]).chain(has_others.then_some(0));
        let Some((least, most)) = all().min().zip(all().max()).filter(|(least, most)| least < most) else {
            return;
        };
        let share = |sum: i64| (100.0 * ((sum - least) as f64 / (most - least) as f64)).trunc();
        let common = share(0.clamp(least, most));
        scores.add_to_all(common);
        touched.iter().for_each(|node| scores.add(node, share(sums[node]) - common));
    }
}

impl Plugin for InterPodAffinity {
    fn extension_points(&self) -> ExtensionPoints<'_> {
        ExtensionPoints { filter: Some(self), score: Some(self), ..Default::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch { kind: NAMESPACE, namespace: None }]
    }

    fn node_changed(&mut self, _: NodeId, old: Option<&Node>, new: Option<&Node>, _: Timestamp) {
        self.topologies.node_changed(old, new);
    }

    fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        self.update(pod, node, Delta::Add);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.update(pod, node, Delta::Remove);
    }

    fn object_changed(
        &mut self,
        _: &Cluster,
        kind: Kind,
        key: &Key,
        object: Option<&OtherObject>,
    ) -> Result<Affects, String> {
        #[derive(Deserialize)]
        struct Namespace {
            metadata: Metadata,
        }
        if kind != NAMESPACE {
            return Ok(Affects::Nothing);
        }
        let namespace = decode::<Namespace>(object)?;
        let changed =
            self.match_counts.set_namespace_labels(&key.name, namespace.map(|it| it.metadata.labels));
        Ok(if changed { Affects::Pods } else { Affects::Nothing })
    }

    fn prepare(&mut self, cluster: &Cluster, pod: &Pod, _: usize, _: Timestamp) {
        if all_terms(pod).next().is_some() && limits::check_pod(pod).is_err() {
            return;
        }
        let near = &pod.spec.affinity.near.required;
        let together = (!near.is_empty()).then(|| PodQuery::of_terms(pod, near));
        let singly =
            all_terms(pod).filter(|&(kind, _)| kind != TermKind::Affinity).map(|(_, term)| query(pod, term));
        self.match_counts.track(singly.chain(together).flatten(), cluster);
    }
}

impl Filter for InterPodAffinity {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let CycleContext { pod, cluster, .. } = cycle;
        self.filter_affinity(cycle, candidates);
        for term @ PodAffinityTerm { topology_key: key, .. } in &pod.spec.affinity.apart.required {
            let Some(query) = query(pod, term) else { continue };
            let per_node = self.match_counts.per_node(&query, cluster);
            let closed = self.topologies.of(cluster, key).nodes_in_same_domain([&*per_node]);
            candidates.reject(candidates.nodes().and(&closed), |_| {
                Reason::new("node(s) didn't match pod anti-affinity rules")
                    .detail(format!("The pod may not share a {key} with {query}"))
                    .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT)
            });
        }
        self.filter_existing(cycle, candidates);
    }
}

impl Score for InterPodAffinity {
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let settings = &self.settings[cycle.profile];
        let prefers = all_terms(cycle.pod).any(|(kind, _)| matches!(kind, TermKind::Preferred(_)));
        if prefers || !settings.ignore_preferred_terms_of_existing_pods {
            let others = self.existing_terms_matching(cycle.pod).into_iter().filter_map(|existing| {
                match existing.kind {
                    TermKind::Affinity => {
                        Some((existing, settings.hard_pod_affinity_weight.unwrap_or(1).into()))
                    }
                    TermKind::AntiAffinity => None,
                    TermKind::Preferred(weight) => Some((existing, weight)),
                }
            });
            self.score_terms(cycle, &others.collect::<Vec<_>>(), nodes, scores);
        }
    }

    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Stated {
            self.score_terms(cycle, &[], nodes, scores);
        }
    }
}
