//! Reads what a pod asks of one kind of Ascend chip.

use berth_engine::Reason;
use berth_model::{Amount, Container, Pod};

use super::chips::Chip;
use crate::devices::{
    cards::{CardRequest, ContainerRequest, Family, Memory, Mismatch, Policy, Slicing},
    vendors::{
        hami::{self, memory_in_mib, whole_number},
        vendor::invalid,
    },
};

pub(super) const MODE: &str = "huawei.com/vnpu-mode";
/// The command that enforces a soft slice under plugin 1.3. The container's `postStart` hook must run it.
pub(super) const LIMITER: &str = "/hami-vnpu-core/limiter";

const NOT_SOFT: Mismatch = Mismatch {
    slicing: Slicing::ByTemplates,
    plugin_variant: None,
    summary: "were not in soft mode",
    detail: "The pod asks for huawei.com/vnpu-mode: hami-core, and those nodes slice by templates",
};
const SOFT: Mismatch = Mismatch {
    slicing: Slicing::Freely,
    plugin_variant: None,
    summary: "were in soft mode",
    detail: "A partial card there needs the annotation huawei.com/vnpu-mode: hami-core",
};
const NEEDS_LIMITER: Mismatch = Mismatch {
    slicing: Slicing::Freely,
    plugin_variant: Some(LIMITER),
    summary: "needed a limiter hook",
    detail: "Their plugin needs the container to run /hami-vnpu-core/limiter in a postStart hook",
};

pub(super) fn is_soft(pod: &Pod) -> bool {
    pod.annotations.get(MODE).is_some_and(|mode| mode.trim() == "hami-core")
}

pub(super) fn read(
    pod: &Pod,
    chip: &Chip,
    family: &Family,
    policy: Policy,
) -> Result<Option<CardRequest>, Reason> {
    let (soft, mode) = (is_soft(pod), pod.annotations.get(MODE).unwrap_or_default().trim());
    if !soft && !matches!(mode, "" | "template") {
        return Err(hami::bad_annotation(MODE, mode, "hami-core or template"));
    }
    let mut request = CardRequest::new(family, &chip.resource_name, policy);
    for (at, container) in pod.spec.containers.iter().enumerate() {
        request.containers.extend(read_container(at, container, chip, soft)?);
    }
    let Some(first) = request.containers.first() else { return Ok(None) };

    let has_limiter = pod.spec.containers[first.index].post_start.iter().any(|word| word.contains(LIMITER));
    request.mismatches = match soft {
        true if has_limiter => &[NOT_SOFT],
        true => &[NOT_SOFT, NEEDS_LIMITER],
        false if request.containers.iter().any(|container| container.memory != Memory::WHOLE) => &[SOFT],
        false => &[],
    };
    request.selector.pairs = chip.paired && first.cards > 1;
    let slices = [&chip.resource_memory_name, &chip.resource_core_name];
    request.is_slice = soft || slices.iter().any(|name| pod.spec.requests.amount(name) > 0);
    request.unshareable = unshareable(&request.containers, chip);
    Ok(Some(request))
}

fn read_container(
    index: usize,
    container: &Container,
    chip: &Chip,
    soft: bool,
) -> Result<Option<ContainerRequest>, Reason> {
    let memory = memory_in_mib(container, &chip.resource_memory_name, chip.memory_factor)?;
    let cores = whole_number(container, &chip.resource_core_name)?.unwrap_or(0).min(100);
    let cards = match whole_number(container, &chip.resource_name)? {
        None if memory.is_some() || cores > 0 => {
            return Err(hami::lacks_count(container, &chip.resource_name));
        }
        None | Some(0) => return Ok(None),
        Some(cards) => cards,
    };
    let refuse = |what, fix| Err(invalid(format!("container {:?} asks for {what}", container.name), fix));
    if cores > 0 && !soft {
        let fix = format!("Remove it, or add the annotation {MODE}: hami-core");
        return refuse(format!("{} outside soft mode", chip.resource_core_name), fix);
    }
    let (word, capacity) = (&chip.common_word, Amount::from(chip.memory_capacity));
    let mut request = ContainerRequest::new(index, container.role, cards, Memory::WHOLE, cores);
    match memory {
        Some(amount) if amount > capacity => {
            let fix = format!("Ask for at most {capacity} MiB on each card");
            return refuse(format!("{amount} MiB of one {word}"), fix);
        }
        Some(amount) if soft && amount < chip.memory_allocatable.into() => {
            request.memory = Memory::Fixed(amount)
        }
        Some(amount) if !soft && let Some(template) = chip.template(amount) => {
            request.memory = Memory::Fixed(template.memory.into());
            request.template = Some(template.name.clone());
        }
        _ => {}
    }
    if request.template.is_some() && chip.paired && chip.super_pod {
        let fix = format!(
            "These chips come whole and in pairs: remove {} and ask for 2. A slice needs superPod: false in HAMi's \
             device configuration",
            chip.resource_memory_name
        );
        return refuse(format!("a part of one {word}"), fix);
    }
    if request.cards > 1 && request.template.is_some() {
        let fix = format!(
            "Several cards come only whole: remove {}, or ask for one card",
            chip.resource_memory_name
        );
        return refuse(format!("parts of {} {word} cards", request.cards), fix);
    }
    Ok(Some(request))
}

/// The container's memory rounded up to a template or the whole chip, in the resource's own unit.
pub(super) fn rounded_memory(pod: &Pod, container: &Container, chip: &Chip) -> Option<Amount> {
    let asked = memory_in_mib(container, &chip.resource_memory_name, chip.memory_factor).ok()??;
    let rounded = Amount::from(chip.template(asked).map_or(chip.memory_allocatable, |it| it.memory));
    let factor = Amount::from(chip.memory_factor.max(1));
    (!is_soft(pod) && asked <= chip.memory_capacity.into() && rounded % factor == 0)
        .then_some(rounded / factor)
}

fn unshareable(containers: &[ContainerRequest], chip: &Chip) -> Option<Reason> {
    let word = &chip.common_word;
    let [ContainerRequest { cards, .. }] = *containers else {
        let fix = "HAMi's Ascend plugin serves one container of a pod; move the others to pods of their own";
        return Some(invalid(format!("pod has {} containers that ask for {word}", containers.len()), fix));
    };
    let may_be_single = cards == 1 && !chip.super_pod && !chip.templates.is_empty();
    (chip.paired && cards % 2 == 1 && !may_be_single).then(|| {
        let fix = format!("They come in modules of two: ask for {}", cards.saturating_add(1));
        invalid(format!("pod asks for an odd number of {word} chips"), fix)
    })
}
