//! What a pod asks of one family of cards, whichever vendor's words it used.

use berth_engine::Reason;
use berth_model::{Amount, Role, Text};

use super::{
    Card, Family, Share,
    policy::{CardPolicy, Policy},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Demand {
    pub(crate) family: Family,
    /// The resource that makes the kubelet call the device plugin.
    pub(crate) resource: Text,
    /// One for each container that wants cards, in spec order.
    pub(crate) asks: Vec<Ask>,
    pub(crate) wishes: Wishes,
    pub(crate) policy: Policy,
    /// Whether it asks for more than a count. A plugin that serves whole devices would drop the rest silently.
    pub(crate) is_slice: bool,
    /// Why the sharing plugin could not serve it, though a whole-device plugin could.
    pub(crate) unshareable: Option<Reason>,
}

impl Demand {
    /// Whether two cards that differ only in their ids and links may not be the same to it.
    pub(crate) fn tells_cards_apart(&self) -> bool {
        let Wishes { ids, barred_ids, .. } = &self.wishes;
        !(ids.is_empty() && barred_ids.is_empty()) || self.policy.card == CardPolicy::TopologyAware
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ask {
    /// Its position among the pod's init and app containers.
    pub(crate) container: usize,
    pub(crate) role: Role,
    pub(crate) cards: usize,
    /// On each card, like `cores`.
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
            // Never 0, which a plugin would read as "no limit".
            Self::Percent(percent) => (card.total.memory.saturating_mul(percent) / 100).max(1),
        }
    }
}

impl Ask {
    pub(crate) fn share_of(&self, card: &Card) -> Share {
        Share { slots: 1, memory: self.memory.of(card), cores: self.cores }
    }
}

/// Which cards will do. An empty list restricts nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wishes {
    pub(crate) models: Vec<String>,
    pub(crate) barred_models: Vec<String>,
    pub(crate) ids: Vec<String>,
    pub(crate) barred_ids: Vec<String>,
    pub(crate) modes: Vec<String>,
    /// Whether `H20` must not match `H200`.
    pub(crate) exact_models: bool,
    pub(crate) one_numa_node: bool,
    /// Only cards that no other pod uses now.
    pub(crate) idle: bool,
    /// Only both chips of a module together.
    pub(crate) pairs: bool,
    pub(crate) soft: bool,
    pub(crate) has_limiter: bool,
}

impl Wishes {
    /// Whether the pod's annotations rule any card out.
    pub(crate) fn restrict(&self) -> bool {
        let lists = [&self.models, &self.barred_models, &self.ids, &self.barred_ids, &self.modes];
        lists.iter().any(|list| !list.is_empty()) || self.one_numa_node || self.idle
    }

    pub(crate) fn allow_model(&self, card: &Card) -> bool {
        let names = |list: &[String]| list.iter().any(|name| names_model(name, card, self.exact_models));
        (self.models.is_empty() || names(&self.models)) && !names(&self.barred_models)
    }

    pub(super) fn allow_id(&self, card: &Card) -> bool {
        let names = |list: &[String]| list.iter().any(|id| *id == card.id);
        (self.ids.is_empty() || names(&self.ids)) && !names(&self.barred_ids)
    }

    pub(super) fn allow_mode(&self, card: &Card) -> bool {
        self.modes.is_empty() || self.modes.iter().any(|mode| *mode == card.mode)
    }

    /// Whether the card is the very model asked for, and not merely one whose name contains it.
    pub(crate) fn name_exactly(&self, card: &Card) -> bool {
        self.models.iter().any(|name| names_model(name, card, true))
    }
}

/// An exact name must start and end where words of the model do.
fn names_model(name: &str, card: &Card, exact: bool) -> bool {
    let (model, name) = (card.model.as_bytes(), name.as_bytes());
    let in_word = |at: Option<usize>| at.and_then(|at| model.get(at)).is_some_and(u8::is_ascii_alphanumeric);
    model.windows(name.len().max(1)).enumerate().any(|(at, part)| {
        part.eq_ignore_ascii_case(name)
            && !(exact && (in_word(at.checked_sub(1)) || in_word(Some(at + name.len()))))
    })
}

/// The entries of a comma list, trimmed.
pub(crate) fn entries(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|entry| !entry.is_empty())
}
