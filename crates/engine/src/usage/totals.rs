//! Sums over cards. Every sum is kept by family and model, so amounts of different vendors are never added.

use std::collections::BTreeMap;

use berth_model::{Amount, Text};

use crate::{
    framework::{CardReport, CardShare, CardState, StrandedBy},
    nodes::{NodeId, NodeSet},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelKey {
    pub family: Text,
    pub model: Text,
}

#[derive(Default)]
pub struct Usage {
    pub models: BTreeMap<ModelKey, ModelUsage>,
}

#[derive(Default)]
pub struct ModelUsage {
    /// The card with the most memory.
    pub largest: CardReport,
    /// The nodes that have such a card.
    pub(super) nodes: NodeSet,
    /// Whether some card belongs to no one node.
    pub(super) spans_nodes: bool,
    /// In the order of [`CardState::ALL`].
    pub by_state: [usize; CardState::ALL.len()],
    /// The cards that no new pod can have, by cause. One that nobody holds is here or else idle.
    pub blocked: BTreeMap<&'static str, usize>,
    pub idle: usize,
    pub total: CardShare,
    pub booked: Booked,
    pub namespaces: BTreeMap<Text, Booked>,
    pub largest_free: Amount,
    /// Memory, in the order of [`StrandedBy::ALL`].
    pub stranded: [Amount; StrandedBy::ALL.len()],
}

#[derive(Clone, Copy, Default)]
pub struct Booked {
    pub share: CardShare,
    /// See [`CardReport::in_cards`].
    pub cards: f64,
}

impl Booked {
    fn add(&mut self, card: &CardReport, share: CardShare) {
        self.share = self.share.plus(share);
        self.cards += card.in_cards(share);
    }
}

impl ModelUsage {
    pub fn cards(&self) -> usize {
        self.by_state.iter().sum()
    }
}

impl Usage {
    /// `node` is `None` for a device that several nodes reach.
    pub fn add(&mut self, node: Option<NodeId>, card: &CardReport) {
        let key = ModelKey { family: card.family.clone(), model: card.model.clone() };
        let sum = self.models.entry(key).or_default();
        if sum.cards() == 0 || card.total.memory > sum.largest.total.memory {
            sum.largest = card.clone();
        }
        match node {
            Some(node) => sum.nodes.insert(node),
            None => sum.spans_nodes = true,
        }
        sum.by_state[card.state as usize] += 1;
        let unused = card.stranded_by.filter(|_| card.holders.is_empty()).map(StrandedBy::lack);
        if let Some(cause) = card.obstacle().or(unused) {
            *sum.blocked.entry(cause).or_default() += 1;
        }
        sum.idle += usize::from(card.is_idle());
        sum.total = sum.total.plus(card.total);
        sum.booked.add(card, card.booked);
        for holder in &card.holders {
            sum.namespaces.entry(holder.pod.namespace.clone()).or_default().add(card, holder.share);
        }
        sum.largest_free = sum.largest_free.max(card.available_memory());
        if let Some(cause) = card.stranded_by {
            let stranded = &mut sum.stranded[cause as usize];
            *stranded = stranded.saturating_add(card.stranded_memory());
        }
    }
}
