//! What the waiting pods ask for, in cards of the models that exist. No label comes from a pod's own text.

use std::collections::BTreeMap;

use berth_model::{Labels, Node, NodeSelector, Pod, Text};
use rustc_hash::FxHashMap;

use super::totals::{ModelKey, ModelUsage, Usage};
use crate::{cluster::Cluster, state::State};

/// Each distinct node selector costs a pass over the nodes. Those after this many are taken to match every model.
const MOST_SELECTORS: usize = 256;

#[derive(Default)]
pub struct Demand {
    /// The model is empty for pods that accept several of a family. Those count as cards of the largest.
    pub cards: BTreeMap<ModelKey, f64>,
    /// By node selector and required affinity: whether some node of each model matches.
    selected: FxHashMap<(Labels, Option<NodeSelector>), Vec<bool>>,
}

impl Demand {
    /// A pod that accepts no model which exists adds nothing.
    pub(crate) fn add(&mut self, state: &State, usage: &Usage, pod: &Pod) {
        let models: Vec<_> = usage.models.values().map(|it| &it.largest).collect();
        let (profile, mut shares) = (state.profile_of(pod), vec![None; models.len()]);
        for plugin in state.enabled(profile).filter_map(|named| named.plugin.extension_points().describe) {
            plugin.demand(pod, profile, &models, &mut shares);
        }
        if shares.iter().all(Option::is_none) {
            return;
        }
        let selected = self.selected(&state.cluster, usage, pod);
        let mut families = BTreeMap::<&Text, (Text, f64)>::new();
        for (at, (card, share)) in models.iter().zip(shares).enumerate() {
            if let Some(share) = share.filter(|_| selected.is_none_or(|selected| selected[at])) {
                let cards = card.in_cards(share);
                families
                    .entry(&card.family)
                    .and_modify(|(model, least)| (*model, *least) = (Text::default(), least.min(cards)))
                    .or_insert((card.model.clone(), cards));
            }
        }
        for (family, (model, cards)) in families {
            *self.cards.entry(ModelKey { family: family.clone(), model }).or_default() += cards;
        }
    }

    /// `None` stands for every model.
    fn selected(&mut self, cluster: &Cluster, usage: &Usage, pod: &Pod) -> Option<&[bool]> {
        let (labels, required) = (&pod.spec.node_selector, &pod.spec.affinity.node.required);
        let key = (!labels.is_empty() || required.is_some()).then(|| (labels.clone(), required.clone()))?;
        if self.selected.len() >= MOST_SELECTORS && !self.selected.contains_key(&key) {
            return None;
        }
        let matches =
            |node: &Node| node.labels.contains_all(labels) && required.iter().all(|it| it.matches(node));
        let is_selected = |model: &ModelUsage| {
            model.spans_nodes || model.nodes.iter().filter_map(|id| cluster.node(id)).any(matches)
        };
        Some(self.selected.entry(key).or_insert_with(|| usage.models.values().map(is_selected).collect()))
    }
}
