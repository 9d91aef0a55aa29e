//! The card models and the resources that the cluster has.

use berth_model::{Amount, Node, Text};
use rustc_hash::FxHashMap;

use super::charge::{Held, Sum, Unit};
use crate::{
    framework::{CardReport, WholeDevices},
    nodes::{NodeId, NodeSet},
};

#[derive(Default)]
pub(super) struct Inventory {
    /// A model keeps its place when its last card is gone.
    models: Vec<Model>,
    /// How many cards of each model a node has, or with `None` the cluster as a whole.
    counts: FxHashMap<Option<NodeId>, Vec<(usize, Amount)>>,
    allocatable: FxHashMap<Text, Sum>,
    /// Whether a total may have changed since this was last cleared.
    pub(super) has_changed: bool,
}

pub(super) struct Model {
    /// One such card, with no holders.
    pub(super) card: CardReport,
    /// The resource that asks for one, if a plugin for whole devices serves them.
    pub(super) resource: Option<Text>,
    nodes: NodeSet,
    is_remote: bool,
    count: Amount,
}

impl Model {
    /// The nodes on which a pod may get such a card. `None` stands for all.
    pub(super) fn nodes(&self) -> Option<&NodeSet> {
        (!self.is_remote).then_some(&self.nodes)
    }
}

impl Inventory {
    pub(super) fn models(&self) -> impl Iterator<Item = &Model> {
        self.models.iter().filter(|model| model.count > 0)
    }

    pub(super) fn has_remote_cards(&self) -> bool {
        self.counts.contains_key(&None)
    }

    pub(super) fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>) {
        if old.map(|node| &node.allocatable) == new.map(|node| &node.allocatable) {
            return;
        }
        for (node, sign) in [(old, -1), (new, 1)] {
            for (name, amount) in node.iter().flat_map(|node| node.allocatable.amounts()) {
                *self.allocatable.entry(name.clone()).or_default() += sign * Sum::from(amount);
            }
        }
        self.allocatable.retain(|_, sum| *sum != 0);
        self.has_changed = true;
    }

    pub(super) fn set_cards(&mut self, node: Option<NodeId>, cards: &[CardReport], whole: &[WholeDevices]) {
        let mut new = Vec::new();
        for run in cards.chunk_by(is_same_model) {
            new.push((self.position(&run[0], None), run.len() as Amount));
        }
        new.extend(whole.iter().map(|it| (self.position(&it.card, Some(&it.resource)), it.count)));
        if self.counts.get(&node).map_or(&[][..], Vec::as_slice) == new {
            return;
        }
        let old = self.counts.remove(&node).unwrap_or_default();
        for (counts, is_there) in [(&old, false), (&new, true)] {
            for &(at, count) in counts {
                let model = &mut self.models[at];
                model.count = model.count.saturating_add(if is_there { count } else { -count });
                match node {
                    Some(node) => model.nodes.set(node, is_there),
                    None => model.is_remote = is_there,
                }
            }
        }
        self.counts.extend((!new.is_empty()).then_some((node, new)));
        self.has_changed = true;
    }

    fn position(&mut self, card: &CardReport, resource: Option<&Text>) -> usize {
        let is_it = |it: &Model| is_same_model(&it.card, card) && it.resource.as_ref() == resource;
        self.models.iter().position(is_it).unwrap_or_else(|| {
            let (card, resource) = (CardReport { holders: Vec::new(), ..card.clone() }, resource.cloned());
            self.models.push(Model { card, resource, nodes: NodeSet::default(), is_remote: false, count: 0 });
            self.models.len() - 1
        })
    }

    pub(super) fn total(&self, unit: &Unit) -> Sum {
        match unit {
            Unit::Requested(name) => self.allocatable.get(name).copied().unwrap_or(0),
            _ => self.models().map(|it| unit.amount_of(&Held::whole(&it.card, it.count))).sum(),
        }
    }
}

fn is_same_model(a: &CardReport, b: &CardReport) -> bool {
    (a.total, &a.model, &a.family) == (b.total, &b.model, &b.family)
}
