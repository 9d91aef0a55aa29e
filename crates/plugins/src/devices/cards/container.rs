//! What one container asks of each of its cards.

use berth_engine::CardShare;
use berth_model::{Amount, Role, Text};

use super::{card::Card, slice::peak_by_card};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ContainerRequest {
    /// The container's position among the pod's init and app containers.
    pub(crate) index: usize,
    pub(crate) role: Role,
    pub(crate) cards: usize,
    /// The memory and the cores are those on each card.
    pub(crate) memory: Memory,
    pub(crate) cores: Amount,
    /// The name of the fixed size that it gets: a template that the plugin knows, or one of the card's profiles.
    pub(crate) template: Option<Text>,
    /// The tags of its slices, and those of the slices that it cannot join.
    pub(crate) tags: u64,
    pub(crate) barred_tags: u64,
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
        let cards = cards.try_into().unwrap_or(usize::MAX);
        Self { index, role, cards, memory, cores, template: None, tags: 0, barred_tags: 0 }
    }

    pub(crate) fn share_of(&self, card: &Card) -> CardShare {
        CardShare { slots: 1, memory: self.memory.of(card), cores: card.cores_for(self.cores) }
    }

    /// The most cores that these containers ask for at one time, over all their cards.
    pub(crate) fn peak_cores(containers: &[Self]) -> Amount {
        let cores = |it: &Self| it.on_all_cards(CardShare { cores: it.cores, ..CardShare::default() });
        let peak = peak_by_card(containers.iter().map(|it| (it.role, (), cores(it))));
        peak.first().map_or(0, |(_, slice)| slice.share.cores)
    }

    /// The total of taking `share` of each of its cards.
    pub(crate) fn on_all_cards(&self, share: CardShare) -> CardShare {
        share.times(self.cards.try_into().unwrap_or(Amount::MAX))
    }
}
