//! A node's cards, and what a pod holds of them.

use std::fmt;

use berth_engine::{CardShare, CardState};
use berth_model::{Amount, Role, Text};

/// The cards that one device plugin serves: one vendor's chips of one name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Family {
    /// The vendor's index in `vendors/table.rs`.
    pub(crate) vendor: usize,
    /// The name that messages, metrics and device lists use.
    pub(crate) chip: Text,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.chip)
    }
}

/// One node's cards of one family.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pool {
    pub(crate) cards: Vec<Card>,
    pub(crate) slicing: Slicing,
    /// A vendor's own mark for a version of its plugin that cannot serve every request.
    pub(crate) plugin_variant: Option<&'static str>,
}

impl Pool {
    pub(crate) fn has_mutex_pod(&self) -> bool {
        self.cards.iter().any(|card| card.has_mutex_pod)
    }
}

/// How a device plugin cuts a card into slices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Slicing {
    /// Into any amounts of memory and cores.
    #[default]
    Freely,
    /// Into named, fixed sizes.
    ByTemplates,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Card {
    pub(crate) total: CardShare,
    pub(crate) used: CardShare,
    pub(crate) state: CardState,
    pub(crate) id: Text,
    pub(crate) index: u32,
    pub(crate) model: Text,
    pub(crate) mode: Text,
    pub(crate) numa: i32,
    /// Cards with the same number are connected directly.
    pub(crate) network: Option<i32>,
    /// The quality of the link to each card, by its position in the pool. Higher is better. Empty if unknown.
    pub(crate) links: Vec<i32>,
    /// Whether a container with 100 cores has the card alone even if its cores are oversold.
    pub(crate) oversells_only_parts: bool,
    /// Whether one of its holders asked for a card that no other pod uses.
    pub(crate) has_mutex_pod: bool,
}

impl Card {
    /// Whether a container with this many cores has the card alone.
    pub(crate) fn is_exclusive_at(&self, cores: Amount) -> bool {
        cores == 100 && (self.total.cores == 100 || self.oversells_only_parts)
    }

    /// What a share takes of this card. An exclusive one takes all cores, so that nobody joins it.
    pub(crate) fn charge(&self, share: CardShare) -> CardShare {
        if self.is_exclusive_at(share.cores) { CardShare { cores: self.total.cores, ..share } } else { share }
    }
}

/// For each container of a request, the positions of its cards in the pool.
pub(crate) type CardChoice = Vec<Vec<usize>>;

/// Shares of cards, by card id.
pub(crate) type Shares = Vec<(Text, CardShare)>;

/// The most that a pod holds of each card at one time, given its containers' shares in spec order.
/// As for CPU, a plain init container runs beside only the sidecars listed before it.
pub(crate) fn peak_by_card<C: PartialEq>(
    shares: impl IntoIterator<Item = (Role, C, CardShare)>,
) -> Vec<(C, CardShare)> {
    let mut cards: Vec<(C, CardShare, CardShare)> = Vec::new();
    for (role, card, share) in shares {
        let at = cards.iter().position(|(known, ..)| *known == card).unwrap_or_else(|| {
            cards.push((card, CardShare::default(), CardShare::default()));
            cards.len() - 1
        });
        let (_, running, peak) = &mut cards[at];
        *peak = peak.max(running.plus(share));
        if role != Role::Init {
            *running = running.plus(share);
        }
    }
    cards.into_iter().map(|(card, _, peak)| (card, peak)).collect()
}
