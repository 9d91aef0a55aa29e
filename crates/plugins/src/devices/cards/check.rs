//! Whether one card can take one container.

use berth_engine::{CardShare, CardState};
use berth_model::Amount;

use super::{
    card::Card,
    request::{CardSelector, ContainerRequest},
    shortfall::Lack,
};

/// Checks what is the same for all of a pod's containers: the card's state, and the pod's selector.
#[inline]
pub(super) fn check_allowed(card: &Card, selector: &CardSelector) -> Result<(), Lack> {
    Err(match card.state {
        CardState::Mig => Lack::NotMig,
        _ if !selector.allows_model(card) => Lack::Model,
        _ if !selector.allows_id(card) => Lack::Id,
        _ if !selector.allows_mode(card) => Lack::Mode,
        CardState::Unhealthy => Lack::Health,
        CardState::Cordoned => Lack::NotCordoned,
        CardState::Usable => return Ok(()),
    })
}

/// Checks for room beside `used`, which includes the pod's own containers. The error is the first thing that the
/// card lacks, and how much of that it has.
#[inline]
pub(super) fn check_room(
    card: &Card,
    used: CardShare,
    container: &ContainerRequest,
    selector: &CardSelector,
) -> Result<(), (Lack, Amount)> {
    let (need, free) = (container.share_of(card), card.total.minus(used));
    if free.memory < need.memory {
        Err((Lack::Memory, free.memory.max(0)))
    } else if free.cores < need.cores.max(card.total.cores.min(1)) {
        // Even a pod that asks for no cores needs some left.
        Err((Lack::Cores, free.cores.max(0)))
    } else if free.slots < 1 {
        Err((Lack::Slot, 0))
    } else if (card.is_exclusive_at(need.cores) && used.slots > 0) || (selector.idle && card.used.slots > 0) {
        Err((Lack::Idle, 0))
    } else {
        Ok(())
    }
}
