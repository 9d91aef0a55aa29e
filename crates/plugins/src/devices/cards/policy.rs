//! Which node and which cards to prefer.

use berth_engine::CardShare;
use serde::Deserialize;

use super::card::Pool;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NodePolicy {
    #[serde(skip)]
    Packing,
    Binpack,
    Spread,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CardPolicy {
    /// The card with the lowest packing cost, and among equals as `Binpack`.
    #[serde(skip)]
    Packing,
    Binpack,
    Spread,
    /// The best-linked set of cards. A lone card is the worst-linked, which leaves the good sets whole.
    TopologyAware,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Policy {
    /// `None` leaves the choice of node to the other scorers.
    pub(crate) node: Option<NodePolicy>,
    pub(crate) card: CardPolicy,
    /// Whether cards are ordered by NUMA node before load.
    pub(crate) numa_first: bool,
    /// The weights of slots, memory and cores in a card's load.
    pub(crate) weights: CardShare,
}

/// HAMi's default.
impl Default for Policy {
    fn default() -> Self {
        Self::new(Some(NodePolicy::Binpack), CardPolicy::Spread)
    }
}

impl Policy {
    pub(crate) fn new(node: Option<NodePolicy>, card: CardPolicy) -> Self {
        Self { node, card, numa_first: false, weights: CardShare { slots: 1, memory: 1, cores: 1 } }
    }

    pub(crate) fn packing() -> Self {
        Self::new(Some(NodePolicy::Packing), CardPolicy::Packing)
    }

    /// The weighted share in use, from 0 for idle to 100 for full.
    pub(super) fn load(&self, used: CardShare, total: CardShare) -> f64 {
        let CardShare { slots, memory, cores } = self.weights;
        let part =
            |weight, used, total| if total > 0 { weight as f64 * used as f64 / total as f64 } else { 0.0 };
        let sum = part(slots, used.slots, total.slots)
            + part(memory, used.memory, total.memory)
            + part(cores, used.cores, total.cores);
        100.0 * sum / (slots + memory + cores).max(1) as f64
    }

    /// Scores a node by `Binpack` or `Spread`. A node without a pool serves whole devices, and counts as idle.
    pub(crate) fn rank_node(&self, pool: Option<&Pool>) -> f64 {
        let cards = || pool.into_iter().flat_map(|pool| &pool.cards);
        let load = || self.load(cards().map(|card| card.used).sum(), cards().map(|card| card.total).sum());
        match self.node {
            Some(NodePolicy::Binpack) => load(),
            Some(NodePolicy::Spread) => 100.0 - load(),
            Some(NodePolicy::Packing) | None => 0.0,
        }
    }
}
