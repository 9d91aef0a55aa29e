//! Moore Threads' cards come whole, or in a few sizes of memory.

use berth_engine::Reason;
use berth_model::Amount;

use super::row::{Asking, OwnRules, Written};
use crate::devices::{
    cards::{ContainerRequest, Memory},
    vendors::{
        container_patch::ContainerPatch,
        vendor::{Allocation, FamilySpec},
    },
};

pub(super) const CORES: Amount = 16;
pub(super) const CARD_COUNT: &str = "mthreads.com/request-gpu-num";
/// In the resource's unit. HAMi takes the last for a whole card.
const SIZES: [Amount; 7] = [2, 4, 8, 16, 32, 64, 96];

pub(super) struct MooreThreads;

impl OwnRules for MooreThreads {
    fn container(&self, asking: &Asking) -> Result<Option<ContainerRequest>, Reason> {
        let Some(mut request) = asking.as_usual()? else { return Ok(None) };
        let (memory, units) = (&asking.spec.memory, asking.container.requests.amount(&asking.spec.memory));
        if request.memory == Memory::WHOLE {
            request.cores = CORES;
        } else if !SIZES.contains(&units) {
            let fix = "Ask for 2, 4, 8, 16, 32, 64 or 96, in units of 512 MiB";
            return Err(asking.refusal(format_args!("{units} {memory}"), fix));
        }
        Ok(Some(request))
    }

    fn write(&self, allocation: &Allocation, into: &mut Written, _: &mut Vec<String>) {
        let several = allocation.choice.iter().map(Vec::len).find(|&cards| cards > 1);
        into.extend(several.map(|cards| (CARD_COUNT, cards.to_string())));
    }

    /// The memory and cores of whole cards are totals over all of them.
    fn admit(&self, spec: &FamilySpec, patch: &mut ContainerPatch) {
        let cards = patch.original.requests.amount(&spec.counts[0]);
        if cards > 1 || !patch.asks(&spec.memory) {
            patch.set_limit(&spec.memory, cards.saturating_mul(SIZES[SIZES.len() - 1]));
            patch.set_limit(&spec.cores, cards.saturating_mul(CORES));
        }
    }
}
