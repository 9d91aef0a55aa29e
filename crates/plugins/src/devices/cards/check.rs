//! Whether one card can take one container.

use berth_engine::CardState;
use berth_model::Amount;

use super::{
    card::{Card, CoreUnit},
    container::ContainerRequest,
    instances,
    selector::CardSelector,
    shortfall::Lack,
    slice::{Cut, Slice},
};

/// Checks what is the same for all of a pod's containers: the card's state, and the pod's selector.
#[inline]
pub(super) fn check_allowed(card: &Card, selector: &CardSelector) -> Result<(), Lack> {
    Err(match card.state {
        _ if !selector.allows_model(card) => Lack::Model,
        _ if !selector.allows_id(card) => Lack::Id,
        _ if !selector.allows_mode(card) => Lack::Mode,
        CardState::Unhealthy => Lack::Health,
        CardState::Cordoned => Lack::NotCordoned,
        CardState::Mig => Lack::Geometry,
        CardState::Usable if card.has_unknown_use => Lack::KnownUse,
        CardState::Usable => return Ok(()),
    })
}

/// Checks for room beside `used`, which includes the pod's own containers. The error is the first thing that the card
/// lacks, and how much of that it has.
#[inline]
pub(super) fn check_room(
    card: &Card,
    used: Slice,
    container: &ContainerRequest,
    selector: &CardSelector,
) -> Result<(), (Lack, Amount)> {
    if card.profiles.is_empty() {
        check_amounts(card, used, container, selector)?;
    } else {
        instances::find(card, used, container)?;
    }
    if selector.idle && card.used.slots > 0 {
        Err((Lack::Idle, 0))
    } else if used.tags & container.barred_tags != 0 {
        Err((Lack::Tags, 0))
    } else {
        Ok(())
    }
}

#[inline]
fn check_amounts(
    card: &Card,
    used: Slice,
    container: &ContainerRequest,
    selector: &CardSelector,
) -> Result<(), (Lack, Amount)> {
    let (need, mut free) = (container.share_of(card), card.total.minus(used.share));
    if card.core_unit == CoreUnit::Numbered {
        free.cores = free.cores.min(free_cores(card, used).count() as Amount);
    }
    if free.memory < need.memory {
        Err((Lack::Memory, free.memory.max(0)))
    } else if free.cores < need.cores.max(card.total.cores.min(1)) && !selector.needs_no_cores {
        // Even a pod that asks for no cores needs some left.
        Err((Lack::Cores, free.cores.max(0)))
    } else if free.slots < 1 {
        Err((Lack::Slot, 0))
    } else if card.is_exclusive_at(need.cores) && used.share.slots > 0 {
        Err((Lack::Idle, 0))
    } else {
        Ok(())
    }
}

/// The bit of each numbered core that is free, lowest first.
fn free_cores(card: &Card, used: Slice) -> impl Iterator<Item = u64> {
    (0..card.total.cores.min(u64::BITS.into())).map(|core| 1 << core).filter(move |bit| bit & used.parts == 0)
}

/// Cuts the container's slice from the card at this position, which has passed [`check_room`].
pub(super) fn cut(cards: &[Card], at: usize, used: Slice, container: &ContainerRequest) -> Option<Cut> {
    let card = &cards[at];
    if !card.profiles.is_empty() {
        let profile = instances::find(card, used, container).ok()?;
        return Some(Cut { card: at, slice: instances::place(card, used, profile)?, profile: Some(profile) });
    }
    let mut slice = Slice { tags: container.tags, ..container.share_of(card).into() };
    if card.core_unit == CoreUnit::Numbered {
        slice.parts = free_cores(card, used).take(slice.share.cores.try_into().ok()?).sum();
    }
    Some(Cut { card: at, slice, profile: None })
}
