//! What `explain` should try for a device pod, beyond lowering what it asks for.

use berth_engine::Proposal;
use berth_model::{Amount, Pod, Text};

use super::hami::catalog::Catalog;

/// More than any card has, and below the amounts that are taken for a mistaken unit.
const MOST_MEMORY: Amount = 999_999;

/// Naming the memory that a whole-card pod needs, and adding a count that was left out.
pub(super) fn propose(catalog: &Catalog, pod: &Pod, into: &mut Vec<Proposal>) {
    let asks = |resource: &str| pod.spec.requests.amount(resource) > 0;
    let nvidia = &catalog.nvidia;
    let [usual, renamed] = nvidia.count_names();
    let of_nvidia = (
        Text::from(if asks(renamed) { renamed } else { usual }),
        &nvidia.resource_memory_name,
        nvidia.memory_factor,
    );
    let chips = catalog.chips.iter();
    let of_ascend =
        chips.map(|chip| (chip.resource_name.clone(), &chip.resource_memory_name, chip.memory_factor));
    for (count, memory, factor) in of_ascend.chain([of_nvidia]) {
        if asks(&count) {
            let unit = if factor > 1 { "" } else { "MiB" };
            into.push(Proposal { resource: memory.clone(), beside: count, most: MOST_MEMORY, unit });
        } else if asks(memory) {
            into.push(Proposal { resource: count, beside: memory.clone(), most: 1, unit: "" });
        }
    }
}
