//! Cuts instances from a card that has profiles.

use std::cmp::Reverse;

use berth_model::{Amount, Role};

use super::{
    card::Card,
    container::ContainerRequest,
    profile::Profile,
    request::CardRequest,
    shortfall::Lack,
    slice::{CardChoice, Cut, Slice},
};

/// An instance of a whole card is a little smaller than the card. This percentage of the memory counts as all of it.
const NEARLY_ALL: Amount = 90;

/// Whether the card has room for the profile. Placements decide alone: the profiles' memory and cores are rounded,
/// and need not add up to the card's.
fn has_room(card: &Card, used: Slice, profile: &Profile) -> bool {
    let (need, free) = (profile.slice.share, card.total.minus(used.share));
    need.slots <= free.slots
        && (!profile.placements.is_empty() || need.memory <= free.memory)
        && profile.beside(used).next().is_some()
}

/// The memory of the largest instance that the card can still give.
pub(crate) fn largest_instance(card: &Card, used: Slice) -> Amount {
    card.profiles.iter().rfind(|profile| has_room(card, used, profile)).map_or(0, Profile::memory)
}

/// The profile that the container names, or else the smallest with enough memory, if the card has room for it.
pub(super) fn find(card: &Card, used: Slice, container: &ContainerRequest) -> Result<usize, (Lack, Amount)> {
    let asked = container.memory.of(card);
    let least = if asked == card.total.memory { asked.saturating_mul(NEARLY_ALL) / 100 } else { asked };
    let suits = |profile: &Profile| match &container.template {
        Some(name) => profile.name == *name,
        None => profile.memory() >= least,
    };
    if let Some(at) = card.profiles.iter().position(|it| suits(it) && has_room(card, used, it)) {
        return Ok(at);
    }
    let Some(smallest) = card.profiles.iter().find(|profile| suits(profile)) else {
        return Err((Lack::Size, card.profiles.last().map_or(0, Profile::memory)));
    };
    let free = card.total.minus(used.share);
    Err(if free.memory < asked.min(smallest.memory()) {
        (Lack::Memory, largest_instance(card, used))
    } else if free.slots < smallest.slice.share.slots {
        (Lack::Slot, 0)
    } else {
        (Lack::Placement, largest_instance(card, used))
    })
}

/// The profile's placement that leaves the most room for the largest profile, then for the next largest, and so on.
pub(super) fn place(card: &Card, used: Slice, profile: usize) -> Option<Slice> {
    let left = |slice: &Slice| {
        let largest_first = card.profiles.iter().rev();
        Reverse(Vec::from_iter(largest_first.map(|profile| profile.beside(used.plus(*slice)).count())))
    };
    card.profiles[profile].beside(used).min_by_key(left)
}

/// Ranks a cut against those on other cards, lowest first: by the largest instance that its card can give before
/// the cut and not after, and then by its own size.
pub(super) fn rank(card: &Card, used: Slice, cut: Slice) -> f64 {
    let before = largest_instance(card, used);
    let lost = if largest_instance(card, used.plus(cut)) < before { before } else { 0 };
    lost as f64 + cut.share.memory as f64 / (cut.share.memory as f64 + 1.0)
}

/// A request in which each instance is a container of its own, since several may come from one card.
pub(super) struct OneByOne<'a> {
    original: &'a CardRequest,
    pub(super) request: CardRequest,
    /// For each instance, its container's position in the original.
    pub(super) owners: Vec<usize>,
}

impl<'a> OneByOne<'a> {
    /// Lists only the first `limit` instances.
    pub(super) fn new(original: &'a CardRequest, limit: usize) -> Self {
        let containers = original.containers.iter().enumerate();
        let owners = containers.flat_map(|(at, container)| std::iter::repeat_n(at, container.cards));
        let owners: Vec<_> = owners.take(limit).collect();
        // An init container's instance lasts too, and the memory alone picks a profile.
        let instance = |&at: &usize| ContainerRequest {
            cards: 1,
            role: Role::App,
            cores: 0,
            ..original.containers[at].clone()
        };
        let request = CardRequest { containers: owners.iter().map(instance).collect(), ..original.clone() };
        Self { original, request, owners }
    }

    /// The instances by container. One whose profile states no cores has those that were asked for.
    pub(super) fn regroup(&self, instances: CardChoice) -> CardChoice {
        let mut choice = vec![Vec::<Cut>::new(); self.original.containers.len()];
        for (mut cut, &owner) in instances.into_iter().flatten().zip(&self.owners) {
            if cut.slice.share.cores == 0 {
                cut.slice.share.cores = self.original.containers[owner].cores;
            }
            choice[owner].push(cut);
        }
        choice
    }
}
