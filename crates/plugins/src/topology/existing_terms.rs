//! The affinity and anti-affinity terms of placed pods.

use berth_engine::NodeId;
use berth_model::{Pod, Text};
use rustc_hash::FxHashMap;

use super::{
    domains::Topologies,
    node_counts::NodeCounts,
    query::{Namespaces, PodQuery},
    query_index::QueryIndex,
};
use crate::index::Delta;

/// Which list of a pod's affinity a term is in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TermKind {
    Affinity,
    AntiAffinity,
    /// The term's weight, negated for anti-affinity.
    Preferred(i16),
}

/// A term of placed pods, and how many pods on each node have it.
pub(super) struct ExistingTerm<'a> {
    pub(super) kind: TermKind,
    pub(super) key: &'a Text,
    pub(super) query: &'a PodQuery,
    pub(super) per_node: &'a NodeCounts,
}

/// By topology key, and then by the pods that the terms select.
#[derive(Default)]
pub(super) struct ExistingTerms(FxHashMap<Text, QueryIndex<Vec<(TermKind, NodeCounts)>>>);

impl ExistingTerms {
    pub(super) fn update(
        &mut self,
        kind: TermKind,
        key: &Text,
        query: &PodQuery,
        node: NodeId,
        delta: Delta,
    ) {
        let of_key = self.0.entry(key.clone()).or_default();
        let kinds = of_key.get_or_insert_with(query, || Vec::with_capacity(1));
        match kinds.iter_mut().find(|(other, _)| *other == kind) {
            Some((_, per_node)) => per_node.update(node, delta),
            None => kinds.push((kind, [node].into_iter().collect())),
        }
        kinds.retain(|(_, per_node)| !per_node.is_empty());
        if kinds.is_empty() {
            of_key.remove(query);
        }
        if of_key.is_empty() {
            self.0.remove(key);
        }
    }

    /// The terms that select the pod, with those of one topology key together. A term whose key no node has can
    /// have no effect, and is not looked at.
    pub(super) fn matching<'a>(
        &'a self,
        pod: &'a Pod,
        namespaces: &'a Namespaces,
        topologies: &Topologies,
    ) -> Vec<ExistingTerm<'a>> {
        let mut terms = Vec::new();
        for (key, of_key) in topologies.with_known_key(&self.0) {
            for (query, kinds) in of_key.matching(pod, namespaces) {
                terms.extend(kinds.iter().map(|(kind, per_node)| ExistingTerm {
                    kind: *kind,
                    key,
                    query,
                    per_node,
                }));
            }
        }
        terms
    }
}
