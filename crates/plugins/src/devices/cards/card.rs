//! A node's cards.

use std::{fmt, sync::Arc};

use berth_engine::{CardShare, CardState};
use berth_model::{Amount, Text};

use super::{profile::Profile, slice::Slice};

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
    /// Whether one record that is unreadable, or names another card, leaves the use of all cards unknown.
    pub(crate) needs_every_record: bool,
    /// Whether only the node's count tells of the cards, so that its plugin may be one for whole devices.
    pub(crate) is_unconfirmed: bool,
    /// Whether a pod whose cards cannot be chosen may go by its count alone. The ledger sets it.
    pub(crate) takes_plain_counts: bool,
}

impl Pool {
    pub(crate) fn has_mig(&self) -> bool {
        self.cards.iter().any(|card| card.is_mig)
    }

    /// Whether every pod goes by its count alone, since one already does.
    pub(crate) fn is_plain(&self) -> bool {
        self.takes_plain_counts && self.cards.iter().any(|card| card.has_unknown_use)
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

/// What a card's cores count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum CoreUnit {
    /// The same as a container's request, which is usually a percentage.
    #[default]
    AsAsked,
    /// Compute units, of which a container asks for a percentage.
    ComputeUnits,
    /// Real cores. A slice has particular ones as its parts.
    Numbered,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Card {
    pub(crate) total: CardShare,
    pub(crate) used: CardShare,
    /// The parts and the tags of the slices in use.
    pub(crate) used_parts: u64,
    pub(crate) used_tags: u64,
    /// The sizes into which it can be cut, smallest first. Empty if it can be cut into any.
    pub(crate) profiles: Arc<[Profile]>,
    /// Whether a count asks for instances of it, so that one container may get several.
    pub(crate) is_mig: bool,
    pub(crate) core_unit: CoreUnit,
    pub(crate) state: CardState,
    pub(crate) id: Text,
    pub(crate) index: u32,
    /// The minor number of its device file, if its plugin wants to be told that.
    pub(crate) minor: u32,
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
    /// Whether a pod may hold more of it than `used` says, so that it takes no other.
    pub(crate) has_unknown_use: bool,
    /// Whether a fresh reading shows a high load.
    pub(crate) is_busy: bool,
}

impl Card {
    pub(crate) fn usage(&self) -> Slice {
        Slice { share: self.used, parts: self.used_parts, tags: self.used_tags, is_instance: false }
    }

    pub(crate) fn set_usage(&mut self, usage: Slice) {
        (self.used, self.used_parts, self.used_tags) = (usage.share, usage.parts, usage.tags);
    }

    /// The cores that a container which asks for `cores` takes of this card.
    pub(crate) fn cores_for(&self, cores: Amount) -> Amount {
        match self.core_unit {
            CoreUnit::ComputeUnits => (self.total.cores.saturating_mul(cores) / 100).max(1),
            CoreUnit::AsAsked | CoreUnit::Numbered => cores,
        }
    }

    /// Whether a container with this many cores has the card alone.
    pub(crate) fn is_exclusive_at(&self, cores: Amount) -> bool {
        cores == 100 && (self.total.cores == 100 || self.oversells_only_parts)
    }

    /// What a share takes of this card, beside its present use. An exclusive one takes all cores, so that nobody
    /// joins it. Profiles are rounded up, so the last instance takes only what is left.
    pub(crate) fn charge(&self, share: CardShare) -> CardShare {
        if !self.profiles.is_empty() {
            let free = self.total.minus(self.used).max(CardShare::default());
            let memory = if self.is_mig { share.memory.min(free.memory) } else { share.memory };
            CardShare { memory, cores: share.cores.min(free.cores), ..share }
        } else if self.is_exclusive_at(share.cores) {
            CardShare { cores: self.total.cores, ..share }
        } else {
            share
        }
    }

    /// Whether a recorded slice says where it lies on this MIG card, in a way that agrees with the card's use.
    pub(crate) fn can_locate(&self, slice: Slice) -> bool {
        slice.parts != 0
            && slice.parts & self.used_parts == 0
            && self.used_tags & !slice.tags == 0
            && self.profiles.iter().any(|profile| profile.slice.tags == slice.tags)
    }

    /// The profile of which a pod's slice is one or more instances.
    pub(crate) fn profile_of(&self, slice: Slice) -> Option<&Profile> {
        let times = |profile: &Profile| slice.share.slots.checked_div(profile.slice.share.slots).unwrap_or(0);
        let alike = self.profiles.iter().filter(|profile| {
            profile.slice.tags == slice.tags
                && profile.memory().saturating_mul(times(profile)) == slice.share.memory
        });
        alike.min_by_key(|it| it.slice.share.cores.saturating_mul(times(it)).abs_diff(slice.share.cores))
    }
}
