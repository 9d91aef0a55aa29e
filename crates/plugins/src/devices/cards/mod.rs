//! Cards, what pods ask of them, and which ones a pod gets. Nothing here knows a wire format.

pub(crate) mod choose;
pub(crate) mod demand;
pub(crate) mod policy;
pub(crate) mod shortfall;

use std::fmt;

pub(crate) use berth_engine::CardState;
use berth_model::{Amount, Role, Text};

/// The cards that one device plugin serves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    Nvidia,
    /// By HAMi's `commonWord`, such as `Ascend310P`.
    Ascend(Text),
    GpuShare,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nvidia => "NVIDIA",
            Self::Ascend(word) => word,
            Self::GpuShare => "gpushare",
        })
    }
}

/// One node's cards of one family.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pool {
    pub(crate) cards: Vec<Card>,
    /// Whether an Ascend plugin slices in software rather than by templates.
    pub(crate) soft: bool,
    /// Whether soft slices need a hook that starts the limiter.
    pub(crate) needs_limiter: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Card {
    pub(crate) total: Share,
    pub(crate) used: Share,
    pub(crate) state: CardState,
    pub(crate) id: Text,
    pub(crate) index: u32,
    pub(crate) model: Text,
    pub(crate) mode: Text,
    pub(crate) numa: i32,
    /// Cards on one network talk to each other directly.
    pub(crate) network: Option<i32>,
    /// How well it is linked to other cards, by their id.
    pub(crate) links: Vec<(Text, i32)>,
}

/// A part of a card. Memory is in MiB, or in gpushare's unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    /// One for each container.
    pub(crate) slots: Amount,
    pub(crate) memory: Amount,
    pub(crate) cores: Amount,
}

impl Share {
    fn zip(self, other: Self, combine: impl Fn(Amount, Amount) -> Amount) -> Self {
        Self {
            slots: combine(self.slots, other.slots),
            memory: combine(self.memory, other.memory),
            cores: combine(self.cores, other.cores),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.zip(other, Amount::saturating_add)
    }

    /// Negative where `other` is larger, so an overbooked card can never look roomy.
    pub(crate) fn minus(self, other: Self) -> Self {
        self.zip(other, Amount::saturating_sub)
    }

    pub(crate) fn exceeds(self, limit: Self) -> bool {
        self.zip(limit, Amount::min) != self
    }
}

impl std::iter::Sum for Share {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::default(), Self::plus)
    }
}

/// The most that a pod holds of each card at one time, from its containers' shares in spec order.
/// As for CPU, a plain init container runs alone, beside only the sidecars listed before it.
pub(crate) fn peak_by_card<C: PartialEq>(
    shares: impl IntoIterator<Item = (Role, C, Share)>,
) -> Vec<(C, Share)> {
    let mut cards: Vec<(C, Share, Share)> = Vec::new();
    for (role, card, share) in shares {
        let at = cards.iter().position(|(known, ..)| *known == card).unwrap_or_else(|| {
            cards.push((card, Share::default(), Share::default()));
            cards.len() - 1
        });
        let (_, running, peak) = &mut cards[at];
        *peak = peak.zip(running.plus(share), Amount::max);
        if role != Role::Init {
            *running = running.plus(share);
        }
    }
    cards.into_iter().map(|(card, _, peak)| (card, peak)).collect()
}
