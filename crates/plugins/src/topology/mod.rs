//! InterPodAffinity and PodTopologySpread: the rules that relate a pod to other pods.
//!
//! Both plugins count matching pods per node, and sum the counts by topology domain when they filter or score. So
//! relabelling a node invalidates no count, and a decision costs at most one pass over the nodes.

pub(crate) mod affinity;
mod anchor;
mod default_selectors;
mod domains;
mod existing_terms;
mod match_counts;
mod node_counts;
mod query;
mod query_index;
pub(crate) mod spread;
#[cfg(test)]
mod tests;

pub(crate) use domains::Topologies;
pub(crate) use query::{Namespaces, PodQuery};
pub(crate) use query_index::QueryIndex;
