//! What a container holds of a card.

use berth_engine::CardShare;
use berth_model::{Role, Text};

/// What one container holds of one card, or the sum of several such.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub(crate) share: CardShare,
    /// A bit for each numbered part of the card that it occupies, such as a core. No two slices have the same part.
    pub(crate) parts: u64,
    /// A bit for each way in which it sets the card up, which some other slices cannot join. The vendor numbers them.
    pub(crate) tags: u64,
    /// Whether it lasts until its pod is gone, even if it is an init container's.
    pub(crate) is_instance: bool,
}

impl From<CardShare> for Slice {
    fn from(share: CardShare) -> Self {
        Self { share, ..Self::default() }
    }
}

impl Slice {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            share: self.share.plus(other.share),
            parts: self.parts | other.parts,
            tags: self.tags | other.tags,
            is_instance: self.is_instance || other.is_instance,
        }
    }

    /// Whether the pod's later containers run beside it, if a container with this role holds it.
    pub(crate) fn lasts(self, role: Role) -> bool {
        role != Role::Init || self.is_instance
    }
}

/// Shares of cards, by card id.
pub(crate) type Shares = Vec<(Text, CardShare)>;

/// Slices of cards, by card id.
pub(crate) type Slices = Vec<(Text, Slice)>;

/// A slice that was chosen for a container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cut {
    /// The card's position in the pool.
    pub(crate) card: usize,
    pub(crate) slice: Slice,
    /// The position of its profile among the card's.
    pub(crate) profile: Option<usize>,
}

/// The slices of each container of a request.
pub(crate) type CardChoice = Vec<Vec<Cut>>;

/// The most that a pod holds of each card at one time, given its containers' slices in spec order.
/// As for CPU, a plain init container runs beside only the sidecars listed before it.
pub(crate) fn peak_by_card<C: PartialEq>(
    slices: impl IntoIterator<Item = (Role, C, impl Into<Slice>)>,
) -> Vec<(C, Slice)> {
    let mut cards: Vec<(C, Slice, Slice)> = Vec::new();
    for (role, card, slice) in slices {
        let at = cards.iter().position(|(known, ..)| *known == card).unwrap_or_else(|| {
            cards.push((card, Slice::default(), Slice::default()));
            cards.len() - 1
        });
        let ((_, running, peak), slice) = (&mut cards[at], slice.into());
        *peak = Slice { share: peak.share.max(running.plus(slice).share), ..peak.plus(slice) };
        if slice.lasts(role) {
            *running = running.plus(slice);
        }
    }
    cards.into_iter().map(|(card, _, peak)| (card, peak)).collect()
}
