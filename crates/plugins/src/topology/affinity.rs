//! InterPodAffinity: the pod's terms about other pods, and their terms about it.

use std::slice;

use berth_engine::{
    Affects, Candidates, Cluster, ClusterEvents, CycleContext, ExtensionPoints, Filter, NodeId, NodeSet,
    PerNode, Plugin, Reason, Score, Scores, Tier, Watch,
};
use berth_model::{Key, Kind, Metadata, Node, OtherObject, Pod, PodAffinityTerm, Text, tree::Fault};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    census::Census,
    directory::Directory,
    domains::Topologies,
    query::Query,
    tally::{Step, Tally},
};
use crate::{
    config::{Args, Built, per_profile},
    words::some_of,
};

const NAME: &str = "InterPodAffinity";
const NAMESPACE: Kind = Kind::core("Namespace", "namespaces").cluster_wide();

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

/// What a term asks for.
#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Near,
    Apart,
    /// Negative for anti-affinity.
    Preferred(i16),
}

fn wishes(pod: &Pod) -> impl Iterator<Item = (Wish, &PodAffinityTerm)> {
    let affinity = &pod.spec.affinity;
    [(&affinity.near, Wish::Near, 1), (&affinity.apart, Wish::Apart, -1)].into_iter().flat_map(
        |(terms, required, sign)| {
            let preferred = terms
                .preferred
                .iter()
                .map(move |it| (Wish::Preferred(sign * i16::from(it.weight)), &it.term));
            terms.required.iter().map(move |term| (required, term)).chain(preferred)
        },
    )
}

fn query(owner: &Pod, term: &PodAffinityTerm) -> Option<Query> {
    Query::of_terms(owner, slice::from_ref(term))
}

/// The placed pods that have one term in common.
struct Holders {
    wish: Wish,
    key: Text,
    tally: Tally,
}

#[derive(Default)]
struct InterPodAffinity {
    settings: Vec<Settings>,
    census: Census,
    /// Filed under the pods that their term is about.
    holders: Directory<Vec<Holders>>,
    topologies: Topologies,
}

pub(crate) fn build(args: &[Args]) -> Built {
    Ok(Box::new(InterPodAffinity { settings: per_profile(args, Settings::read)?, ..Default::default() }))
}

impl InterPodAffinity {
    fn step(&mut self, pod: &Pod, node: NodeId, step: Step) {
        self.census.step(pod, node, step);
        for (wish, term) in wishes(pod) {
            let Some(query) = query(pod, term) else { continue };
            let (key, all) = (&term.topology_key, self.holders.get_or_insert_with(&query, Vec::new));
            match all.iter_mut().find(|holders| holders.wish == wish && holders.key == *key) {
                Some(holders) => holders.tally.step(node, step),
                None => all.push(Holders { wish, key: key.clone(), tally: [node].into_iter().collect() }),
            }
            all.retain(|holders| !holders.tally.is_empty());
            if all.is_empty() {
                self.holders.remove(&query);
            }
        }
    }

    fn holders_about(&self, pod: &Pod) -> impl Iterator<Item = &Holders> {
        self.holders.matching(pod, self.census.namespaces()).flat_map(|(_, holders)| holders)
    }

    /// Only a pod that matches all the terms counts for any of them.
    fn require_company(&self, CycleContext { pod, cluster, .. }: &CycleContext, candidates: &mut Candidates) {
        let terms = &pod.spec.affinity.near.required;
        if terms.is_empty() {
            return;
        }
        let query = Query::of_terms(pod, terms);
        let tally = query.as_ref().map(|query| self.census.tally(query, cluster)).unwrap_or_default();
        let topologies: Vec<_> =
            terms.iter().map(|term| self.topologies.of(cluster, &term.topology_key)).collect();
        let near: Vec<_> = topologies.iter().map(|topology| topology.near(&tally)).collect();
        let is_own_kind = query.as_ref().is_some_and(|query| query.matches(pod, self.census.namespaces()));
        let is_alone = near.iter().all(NodeSet::is_empty);

        let mut unfit = NodeSet::default();
        for (topology, near) in topologies.iter().zip(&near) {
            // The first of a group that keeps together must be able to start somewhere.
            if is_alone && is_own_kind {
                unfit.add_all(&topology.unlabelled);
            } else {
                unfit.add_all(&candidates.nodes().select(|node| !near.contains(node)));
            }
        }
        candidates.reject(candidates.nodes().and(&unfit), |_| {
            let keys = some_of(terms.iter().map(|term| &term.topology_key));
            let detail = match &query {
                None => "A podAffinity term has no labelSelector, and so matches no pod".to_owned(),
                Some(_) if is_alone && is_own_kind => format!("The pod needs a node with the label {keys}"),
                Some(query) if is_alone => {
                    format!("The pod must share a {keys} with {query}, and no node with that label holds any")
                }
                Some(query) => format!("The pod must share a {keys} with {query}"),
            };
            // When the last of its kind goes, the pod may start anywhere.
            let emptied =
                if is_own_kind && !is_alone { ClusterEvents::POD_REMOVED } else { ClusterEvents::empty() };
            Reason::new("node(s) didn't match pod affinity rules")
                .detail(detail)
                .retry_on(ClusterEvents::POD_ADDED | ClusterEvents::OBJECT | emptied)
                .unpreemptable()
        });
    }

    /// Scores `nodes` by the pod's preferred terms, and by `others`, each with its weight.
    fn weigh<'a>(
        &self,
        CycleContext { pod, cluster, .. }: &CycleContext,
        others: impl Iterator<Item = (&'a Holders, i16)>,
        nodes: &NodeSet,
        scores: &mut Scores,
    ) {
        let (mut sums, mut touched) = (PerNode::<i64>::default(), NodeSet::default());
        let mut add = |key: &Text, tally: &Tally, weight: i16| {
            for (members, pods) in self.topologies.of(cluster, key).occupied(tally) {
                for &node in members {
                    sums[node] += i64::from(weight) * i64::from(pods);
                    touched.insert(node);
                }
            }
        };
        others.for_each(|(holders, weight)| add(&holders.key, &holders.tally, weight));
        for (wish, term) in wishes(pod) {
            if let Wish::Preferred(weight) = wish
                && let Some(query) = query(pod, term)
            {
                add(&term.topology_key, &self.census.tally(&query, cluster), weight);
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
        self.step(pod, node, Step::Add);
    }

    fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        self.step(pod, node, Step::Remove);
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
        let namespace =
            object.map(OtherObject::decode::<Namespace>).transpose().map_err(|it| it.to_string())?;
        let changed = self.census.label_namespace(&key.name, namespace.map(|it| it.metadata.labels));
        Ok(if changed { Affects::Pods } else { Affects::Nothing })
    }

    fn prepare(&mut self, cluster: &Cluster, pod: &Pod, _: usize) {
        let near = &pod.spec.affinity.near.required;
        let together = (!near.is_empty()).then(|| Query::of_terms(pod, near));
        let singly = wishes(pod).filter(|&(wish, _)| wish != Wish::Near).map(|(_, term)| query(pod, term));
        singly.chain(together).flatten().for_each(|query| self.census.follow(&query, cluster));
    }
}

impl Filter for InterPodAffinity {
    fn filter(&self, cycle: &CycleContext, candidates: &mut Candidates) {
        let CycleContext { pod, cluster, .. } = cycle;
        self.require_company(cycle, candidates);
        let mut keep_from = |key: &Text, tally: &Tally, summary: &str, detail: &dyn Fn() -> String| {
            candidates.reject(candidates.nodes().and(&self.topologies.of(cluster, key).near(tally)), |_| {
                Reason::new(summary)
                    .detail(detail())
                    .retry_on(ClusterEvents::POD_REMOVED | ClusterEvents::OBJECT)
            });
        };
        for term @ PodAffinityTerm { topology_key: key, .. } in &pod.spec.affinity.apart.required {
            let Some(query) = query(pod, term) else { continue };
            let detail = || format!("The pod may not share a {key} with {query}");
            keep_from(
                key,
                &self.census.tally(&query, cluster),
                "node(s) didn't match pod anti-affinity rules",
                &detail,
            );
        }
        for (query, holders) in self.holders.matching(pod, self.census.namespaces()) {
            for Holders { key, tally, .. } in holders.iter().filter(|holders| holders.wish == Wish::Apart) {
                let detail = || format!("Other pods will not share a {key} with {query}");
                keep_from(key, tally, "node(s) didn't satisfy existing pods anti-affinity rules", &detail);
            }
        }
    }
}

impl Score for InterPodAffinity {
    fn score(&self, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        let settings = &self.settings[cycle.profile];
        let prefers = wishes(cycle.pod).any(|(wish, _)| matches!(wish, Wish::Preferred(_)));
        if prefers || !settings.ignore_preferred_terms_of_existing_pods {
            let others = self.holders_about(cycle.pod).filter_map(|holders| match holders.wish {
                Wish::Near => Some((holders, settings.hard_pod_affinity_weight.unwrap_or(1).into())),
                Wish::Apart => None,
                Wish::Preferred(weight) => Some((holders, weight)),
            });
            self.weigh(cycle, others, nodes, scores);
        }
    }

    fn rank(&self, tier: Tier, cycle: &CycleContext, nodes: &NodeSet, scores: &mut Scores) {
        if tier == Tier::Stated {
            self.weigh(cycle, std::iter::empty(), nodes, scores);
        }
    }
}
