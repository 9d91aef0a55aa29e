//! The fixed sizes into which some cards are cut, and the places that each can take.

use berth_model::{Amount, Text};

use super::slice::Slice;

/// One size into which a card can be cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Profile {
    pub(crate) name: Text,
    /// Its device plugin's own name for it, if that differs.
    pub(crate) id: Text,
    /// What it takes of the card, without `parts`. A card in use must have the same tags.
    pub(crate) slice: Slice,
    /// The sets of parts that it can occupy, preferred first. If it has none, it needs only memory and slots.
    pub(crate) placements: Vec<u64>,
}

impl Profile {
    pub(super) fn memory(&self) -> Amount {
        self.slice.share.memory
    }

    /// The slices that it can still be, on a card with this use.
    pub(super) fn beside(&self, used: Slice) -> impl Iterator<Item = Slice> {
        let placements: &[u64] = match &self.placements[..] {
            _ if used.tags & !self.slice.tags != 0 => &[],
            [] => &[0],
            placements => placements,
        };
        placements
            .iter()
            .filter(move |&parts| parts & used.parts == 0)
            .map(|&parts| Slice { parts, ..self.slice })
    }
}
