//! Spreads a burst over more nodes. A node hands over one pod at a time, so packing alone would have a burst wait
//! behind a few nodes' locks while the other nodes stand idle.

use berth_engine::{Cluster, NodeSet, PerNode};

use super::wait::is_serialized;
use crate::devices::{cards::Family, holder::Stage, ledger::Ledger};

/// HAMi's plugin takes about 400 ms a pod in a burst, so this many take six seconds.
const LONG_QUEUE: usize = 16;
/// One in this many of the family's nodes stays idle, for pods that need a whole node.
const KEPT_IDLE: usize = 4;

/// Those of the `candidates` that a pod should pass over for their long queues. Empty unless an idle one can be
/// spared. `handing_over` has every node with a queue.
pub(crate) fn crowded(
    cluster: &Cluster,
    ledgers: &PerNode<Ledger>,
    family: &Family,
    candidates: &NodeSet,
    handing_over: &NodeSet,
) -> NodeSet {
    let crowded = handing_over.and(candidates).select(|node| {
        let queue = ledgers[node].holders.iter().filter(|holder| holder.stage != Stage::Settled);
        queue.count() >= LONG_QUEUE && is_serialized(&ledgers[node], family)
    });
    if crowded.is_empty() {
        return crowded;
    }
    let all = cluster.nodes().select(|node| ledgers[node].is_registered(family));
    let idle = all.and(candidates).select(|node| ledgers[node].holders.is_empty());
    if idle.len() > all.len().div_ceil(KEPT_IDLE) { crowded } else { NodeSet::default() }
}
