//! What a pod asks of one family of cards, in terms that are the same for every vendor.

use std::{collections::BTreeSet, sync::Arc};

use berth_engine::{CardShare, Reason};
use berth_model::{Amount, Role, Text};

use super::{
    card::{Card, Family, Pool, Slicing, peak_by_card},
    policy::Policy,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CardRequest {
    pub(crate) family: Family,
    /// The resource that makes the kubelet call the device plugin.
    pub(crate) resource: Text,
    /// One for each container that wants cards, in spec order.
    pub(crate) containers: Vec<ContainerRequest>,
    pub(crate) selector: CardSelector,
    pub(crate) policy: Policy,
    /// Whether it asks for more than a count. A plugin that serves whole devices would silently ignore the rest.
    pub(crate) is_slice: bool,
    /// Why the sharing plugin cannot serve it, though a plugin for whole devices could.
    pub(crate) unshareable: Option<Reason>,
    pub(crate) mismatches: &'static [Mismatch],
}

/// A kind of pool that cannot serve a request, however much is free, and the message that says so.
#[derive(Debug, PartialEq)]
pub(crate) struct Mismatch {
    pub(crate) slicing: Slicing,
    /// `None` stands for every variant.
    pub(crate) plugin_variant: Option<&'static str>,
    pub(crate) summary: &'static str,
    pub(crate) detail: &'static str,
}

impl Mismatch {
    pub(super) fn applies_to(&self, pool: &Pool) -> bool {
        self.slicing == pool.slicing && self.plugin_variant.is_none_or(|it| pool.plugin_variant == Some(it))
    }
}

impl CardRequest {
    /// A request that has no containers yet, and accepts any card.
    pub(crate) fn new(family: &Family, resource: &Text, policy: Policy) -> Self {
        let (family, resource, containers, selector) =
            (family.clone(), resource.clone(), Vec::new(), CardSelector::default());
        Self {
            family,
            resource,
            containers,
            selector,
            policy,
            is_slice: false,
            unshareable: None,
            mismatches: &[],
        }
    }

    /// The least that the pod takes in all, whichever cards it gets. Memory that is a percentage is not counted.
    pub(crate) fn least_total(&self) -> CardShare {
        let per_container = self.containers.iter().map(|container| {
            let memory = if let Memory::Fixed(amount) = container.memory { amount } else { 0 };
            (
                container.role,
                (),
                container.on_all_cards(CardShare { slots: 1, memory, cores: container.cores }),
            )
        });
        peak_by_card(per_container).into_iter().map(|((), share)| share).sum()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ContainerRequest {
    /// The container's position among the pod's init and app containers.
    pub(crate) index: usize,
    pub(crate) role: Role,
    pub(crate) cards: usize,
    /// The memory and the cores are those on each card.
    pub(crate) memory: Memory,
    pub(crate) cores: Amount,
    pub(crate) template: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Memory {
    Fixed(Amount),
    /// From 1 to 100.
    Percent(Amount),
}

impl Memory {
    pub(crate) const WHOLE: Self = Self::Percent(100);

    pub(crate) fn of(self, card: &Card) -> Amount {
        match self {
            Self::Fixed(amount) => amount,
            // At least 1, since a plugin reads 0 as "no limit".
            Self::Percent(percent) => (card.total.memory.saturating_mul(percent) / 100).max(1),
        }
    }
}

impl ContainerRequest {
    pub(crate) fn new(index: usize, role: Role, cards: Amount, memory: Memory, cores: Amount) -> Self {
        Self { index, role, cards: cards.try_into().unwrap_or(usize::MAX), memory, cores, template: None }
    }

    pub(crate) fn share_of(&self, card: &Card) -> CardShare {
        CardShare { slots: 1, memory: self.memory.of(card), cores: self.cores }
    }

    /// The total of taking `share` of each of its cards.
    pub(crate) fn on_all_cards(&self, share: CardShare) -> CardShare {
        let all = |amount: Amount| amount.saturating_mul(self.cards.try_into().unwrap_or(Amount::MAX));
        CardShare { slots: all(share.slots), memory: all(share.memory), cores: all(share.cores) }
    }
}

/// Which cards a pod accepts. An empty list restricts nothing.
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
            && !self.barred_models.iter().any(|name| names_model(name, card, self.exact_models))
    }

    pub(crate) fn asks_for_model(&self, card: &Card) -> bool {
        self.models.iter().any(|name| names_model(name, card, self.exact_models))
    }

    pub(super) fn allows_id(&self, card: &Card) -> bool {
        (self.ids.is_empty() || self.ids.contains(&card.id)) && !self.barred_ids.contains(&card.id)
    }

    pub(super) fn allows_mode(&self, card: &Card) -> bool {
        self.modes.is_empty() || self.modes.iter().any(|mode| *mode == card.mode)
    }

    /// Whether a requested model matches whole words of the card's model, not just a substring.
    pub(crate) fn names_exactly(&self, card: &Card) -> bool {
        self.models.iter().any(|name| names_model(name, card, true))
    }
}

/// Whether `name` occurs in the card's model, ignoring case. With `exact`, only at word boundaries.
fn names_model(name: &str, card: &Card, exact: bool) -> bool {
    let (model, name) = (card.model.as_bytes(), name.as_bytes());
    let in_word = |at: Option<usize>| at.and_then(|at| model.get(at)).is_some_and(u8::is_ascii_alphanumeric);
    model.windows(name.len().max(1)).enumerate().any(|(at, part)| {
        part.eq_ignore_ascii_case(name)
            && !(exact && (in_word(at.checked_sub(1)) || in_word(Some(at + name.len()))))
    })
}
