//! Which cards a pod accepts.

use std::{collections::BTreeSet, sync::Arc};

use berth_engine::names_model;
use berth_model::Text;

use super::card::Card;

/// An empty list restricts nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CardSelector {
    pub(crate) models: Vec<String>,
    pub(crate) barred_models: Vec<String>,
    pub(crate) ids: Arc<BTreeSet<Text>>,
    pub(crate) barred_ids: Arc<BTreeSet<Text>>,
    pub(crate) modes: Vec<String>,
    /// Whether `H20` must not match `H200`.
    pub(crate) exact_models: bool,
    pub(crate) one_numa_node: bool,
    /// Accepts only cards that no other pod uses now.
    pub(crate) idle: bool,
    /// Accepts only both chips of a module together.
    pub(crate) pairs: bool,
    /// Whether all of the pod's containers must have the same card.
    pub(crate) one_card: bool,
    /// Accepts a card whose cores are all booked.
    pub(crate) needs_no_cores: bool,
}

impl CardSelector {
    /// Whether the pod's annotations rule any card out.
    pub(crate) fn restricts(&self) -> bool {
        let lists = [&self.models, &self.barred_models, &self.modes];
        lists.iter().any(|list| !list.is_empty()) || self.has_ids() || self.one_numa_node || self.idle
    }

    pub(crate) fn has_ids(&self) -> bool {
        !(self.ids.is_empty() && self.barred_ids.is_empty())
    }

    /// Whether either list of ids has the card.
    pub(crate) fn lists(&self, card: &Card) -> bool {
        self.ids.contains(&card.id) || self.barred_ids.contains(&card.id)
    }

    pub(crate) fn allows_model(&self, card: &Card) -> bool {
        (self.models.is_empty() || self.asks_for_model(card))
            && !self.barred_models.iter().any(|name| names_model(name, &card.model, self.exact_models))
    }

    pub(crate) fn asks_for_model(&self, card: &Card) -> bool {
        self.models.iter().any(|name| names_model(name, &card.model, self.exact_models))
    }

    pub(super) fn allows_id(&self, card: &Card) -> bool {
        (self.ids.is_empty() || self.ids.contains(&card.id)) && !self.barred_ids.contains(&card.id)
    }

    pub(super) fn allows_mode(&self, card: &Card) -> bool {
        self.modes.is_empty() || self.modes.iter().any(|mode| *mode == card.mode)
    }

    /// Whether a requested model matches whole words of the card's model, not just a substring.
    pub(crate) fn names_exactly(&self, card: &Card) -> bool {
        self.models.iter().any(|name| names_model(name, &card.model, true))
    }
}
