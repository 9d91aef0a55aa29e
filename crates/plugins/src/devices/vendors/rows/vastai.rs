//! Vastai's cards may be the dies of a board. The registration makes each board a network.

use crate::devices::cards::{CardSelector, ContainerRequest, Pool, Rules};

pub(super) static RULES: Rules =
    Rules { narrow: Some(on_idle_boards), group: "on boards that no other pod uses", ..Rules::NONE };

/// A pod that wants its cards alone wants the whole board idle.
fn on_idle_boards(
    pool: &Pool,
    fitting: &[usize],
    _: &ContainerRequest,
    selector: &CardSelector,
) -> Vec<usize> {
    let is_busy = |board| pool.cards.iter().any(|card| card.network == Some(board) && card.used.slots > 0);
    fitting
        .iter()
        .copied()
        .filter(|&at| !(selector.idle && pool.cards[at].network.is_some_and(is_busy)))
        .collect()
}
