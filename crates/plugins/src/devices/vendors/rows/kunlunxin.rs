//! Kunlunxin's eight cards form two wings of four, and each card is also linked to its counterpart in the other wing.
//! XPUs are whole cards. vXPUs are quarters, halves or wholes, and all shares of a card have the same size.

use berth_engine::Reason;
use berth_model::{Amount, Node, Pod};

use super::row::{Asking, OwnRules};
use crate::devices::{
    cards::{CardRequest, CardSelector, ContainerRequest, Memory, Pool, Rules},
    vendors::{
        container_patch::ContainerPatch,
        vendor::{FamilySpec, Record, invalid},
    },
};

pub(super) const MEMORY: Amount = 98304;
const SIZES: [Amount; 3] = [MEMORY / 4, MEMORY / 2, MEMORY];

pub(super) static RULES: Rules = Rules {
    narrow: Some(connected),
    group: "in one wing, or in linked pairs across the wings",
    tags: "share size",
    ..Rules::NONE
};

/// Takes the wing with the least to spare, or else linked pairs. The cards come in ascending order.
fn connected(pool: &Pool, fitting: &[usize], container: &ContainerRequest, _: &CardSelector) -> Vec<usize> {
    let count = container.cards;
    let card = |index| fitting.iter().copied().find(|&at| pool.cards[at].index == index);
    let wings = [0..4, 4..8].map(|wing| Vec::from_iter(wing.filter_map(card)));
    // A lone card rather leaves an even number behind, which pods with two cards can use.
    let spare = |wing: &&Vec<usize>| (count == 1 && wing.len().is_multiple_of(2), wing.len());
    if let Some(wing) = wings.iter().filter(|wing| wing.len() >= count).min_by_key(spare) {
        return wing[..count].to_vec();
    }
    let pairs = (0..4).filter_map(|index| Some([card(index)?, card(index + 4)?]));
    let mut cards: Vec<_> = pairs.take(count / 2).flatten().collect();
    cards.sort_unstable();
    wings.into_iter().chain([cards]).max_by_key(Vec::len).unwrap_or_default()
}

fn check_counts(request: &mut CardRequest) {
    if let Some(odd) = request.containers.iter().find(|it| ![1, 2, 4, 8].contains(&it.cards)) {
        let what = format!("pod asks for {} {} in one container", odd.cards, request.resource);
        request.unshareable = Some(invalid(what, "Ask for 1, 2, 4 or 8, since only those are connected"));
    }
}

pub(super) struct Xpu;

impl OwnRules for Xpu {
    fn request(&self, _: &Pod, _: &FamilySpec, request: &mut CardRequest) -> Result<(), Reason> {
        check_counts(request);
        Ok(())
    }
}

/// The smallest size that holds this many MiB, and its tag.
fn size_for(mib: Amount) -> Option<(Amount, u64)> {
    SIZES.into_iter().zip([1, 2, 4]).find(|&(size, _)| size >= mib)
}

pub(super) struct Vxpu;

impl OwnRules for Vxpu {
    /// A share's cores follow from its size, whatever the plugin registers. Indexes may be left out.
    fn cards(&self, _: &Node, _: &FamilySpec, pool: &mut Pool) -> Result<(), String> {
        let lacks_indexes = pool.cards.windows(2).any(|pair| pair[0].index == pair[1].index);
        for (card, position) in pool.cards.iter_mut().zip(0..) {
            (card.total.cores, card.index) = (100, if lacks_indexes { position } else { card.index });
        }
        Ok(())
    }

    fn container(&self, asking: &Asking) -> Result<Option<ContainerRequest>, Reason> {
        let Some(request) = asking.as_usual()? else { return Ok(None) };
        let asked = if let Memory::Fixed(mib) = request.memory { mib } else { MEMORY };
        let (size, tags) = size_for(asked).ok_or_else(|| {
            asking.refusal(
                format_args!("{asked} MiB of one card"),
                format!("Ask for at most {MEMORY} MiB on each"),
            )
        })?;
        let (memory, cores) = (Memory::Fixed(size), 100 * size / MEMORY);
        Ok(Some(ContainerRequest { memory, cores, tags, barred_tags: !tags, ..request }))
    }

    fn request(&self, _: &Pod, _: &FamilySpec, request: &mut CardRequest) -> Result<(), Reason> {
        check_counts(request);
        Ok(())
    }

    fn record(&self, _: &Pod, _: &FamilySpec, record: &mut Record) {
        for (_, slice) in record.segments.iter_mut().flatten() {
            slice.tags = size_for(slice.share.memory).map_or(u64::MAX, |(_, tag)| tag);
        }
    }

    fn admit(&self, spec: &FamilySpec, patch: &mut ContainerPatch) {
        if let asked @ 1.. = patch.original.requests.amount(&spec.memory)
            && let Some((size, _)) = size_for(asked)
        {
            patch.set_limit(&spec.memory, size);
        }
    }
}
