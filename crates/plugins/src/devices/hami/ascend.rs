//! What a pod asks of Ascend chips, and the extra record that their plugin reads.

use berth_engine::{Assignment, Reason, Stamp};
use berth_model::{Amount, Container, Pod, Text};
use serde::Serialize;

use super::{
    bad_annotation, catalog::Chip, invalid, lacks_count, listed, memory_in_mib, read_policy,
    warn_of_runtime_class, whole_number,
};
use crate::devices::cards::{
    Family, Pool,
    choose::Picks,
    demand::{Ask, Demand, Memory, Wishes},
    policy::Policy,
};

pub(crate) const MODE: &str = "huawei.com/vnpu-mode";
/// Of all the commands in a pod, scheduling looks for this one.
pub const LIMITER: &str = "/hami-vnpu-core/limiter";

pub(crate) fn demand(pod: &Pod, chip: &Chip, mut policy: Policy) -> Result<Option<Demand>, Reason> {
    let names = [&chip.resource_name, &chip.resource_memory_name, &chip.resource_core_name];
    if names.iter().all(|name| pod.spec.requests.amount(name) == 0) {
        return Ok(None);
    }
    let soft = match pod.annotations.get(MODE).unwrap_or_default().trim() {
        "hami-core" => true,
        "" | "template" => false,
        other => return Err(bad_annotation(MODE, other, "hami-core or template")),
    };
    let mut asks = Vec::new();
    for (position, container) in pod.spec.containers.iter().enumerate() {
        asks.extend(ask(position, container, chip, soft)?);
    }
    let Some(first) = asks.first() else { return Ok(None) };

    let word = &chip.common_word;
    let hook = &pod.spec.containers[first.container].post_start;
    let mut wishes = Wishes {
        ids: listed(pod, &format!("hami.io/use-{word}-uuid")),
        barred_ids: listed(pod, &format!("hami.io/no-use-{word}-uuid")),
        pairs: chip.paired && first.cards > 1,
        soft,
        has_limiter: hook.iter().any(|word| word.contains(LIMITER)),
        ..Wishes::default()
    };
    read_policy(pod, &mut policy, &mut wishes)?;
    let is_slice =
        soft || wishes.restrict() || names[1..].iter().any(|name| pod.spec.requests.amount(name) > 0);
    let (family, resource) = (Family::Ascend(word.clone()), chip.resource_name.clone());
    Ok(Some(Demand {
        family,
        resource,
        unshareable: unshareable(&asks, chip),
        asks,
        wishes,
        policy,
        is_slice,
    }))
}

fn ask(position: usize, container: &Container, chip: &Chip, soft: bool) -> Result<Option<Ask>, Reason> {
    let memory = memory_in_mib(container, &chip.resource_memory_name, chip.memory_factor)?;
    let cores = whole_number(container, &chip.resource_core_name)?.unwrap_or(0).min(100);
    let cards = match whole_number(container, &chip.resource_name)?.unwrap_or(0) {
        0 if memory.is_some() || cores > 0 => return Err(lacks_count(container, &chip.resource_name)),
        0 => return Ok(None),
        cards => cards.try_into().unwrap_or(usize::MAX),
    };
    let refuse = |what: String, cure: String| {
        Err(invalid(format!("container {:?} asks for {what}", container.name), cure))
    };
    if cores > 0 && !soft {
        return refuse(
            format!("{} outside soft mode", chip.resource_core_name),
            format!("Remove it, or add the annotation {MODE}: hami-core"),
        );
    }
    let (word, capacity) = (&chip.common_word, Amount::from(chip.memory_capacity));
    let template = |amount| chip.templates.iter().find(|template| Amount::from(template.memory) >= amount);
    let (memory, template) = match memory {
        Some(amount) if amount > capacity => {
            return refuse(
                format!("{amount} MiB of one {word}"),
                format!("Ask for at most {capacity} MiB on each card"),
            );
        }
        Some(amount) if soft && amount < chip.memory_allocatable.into() => (Memory::Fixed(amount), None),
        Some(amount) if let Some(template) = template(amount).filter(|_| !soft) => {
            (Memory::Fixed(template.memory.into()), Some(template.name.clone()))
        }
        _ => (Memory::WHOLE, None),
    };
    if cards > 1 && template.is_some() {
        let cure = format!(
            "Several cards come only whole: remove {}, or ask for one card",
            chip.resource_memory_name
        );
        return refuse(format!("parts of {cards} {word} cards"), cure);
    }
    Ok(Some(Ask { container: position, role: container.role, cards, memory, cores, template }))
}

/// What the container would get in place of the memory that it names, in the resource's own unit.
pub(crate) fn rounded_memory(pod: &Pod, container: &Container, chip: &Chip) -> Option<Amount> {
    let is_soft = pod.annotations.get(MODE).is_some_and(|mode| mode.trim() == "hami-core");
    let asked = memory_in_mib(container, &chip.resource_memory_name, chip.memory_factor).ok()??;
    let mut sizes = chip.templates.iter().map(|template| Amount::from(template.memory));
    let rounded = sizes.find(|&size| size >= asked).unwrap_or(chip.memory_allocatable.into());
    let factor = Amount::from(chip.memory_factor.max(1));
    (!is_soft && asked <= chip.memory_capacity.into() && rounded % factor == 0).then_some(rounded / factor)
}

fn unshareable(asks: &[Ask], chip: &Chip) -> Option<Reason> {
    let word = &chip.common_word;
    let [Ask { cards, .. }] = *asks else {
        let cure = "HAMi's Ascend plugin serves one container of a pod; move the others to pods of their own";
        return Some(invalid(format!("pod has {} containers that ask for {word}", asks.len()), cure));
    };
    let may_be_single = cards == 1 && !chip.super_pod && !chip.templates.is_empty();
    (chip.paired && cards % 2 == 1 && !may_be_single).then(|| {
        let cure = format!("They come in modules of two: ask for {}", cards.saturating_add(1));
        invalid(format!("pod asks for an odd number of {word} chips"), cure)
    })
}

/// An entry of `huawei.com/<word>`. It lists real devices only: plugin 1.0 fails on an empty entry.
#[derive(Serialize)]
struct RuntimeEntry<'a> {
    #[serde(rename = "UUID")]
    id: &'a Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    temp: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    core: Option<Amount>,
}

pub(crate) fn assign(
    pod: &Pod,
    demand: &Demand,
    chip: &Chip,
    pool: &Pool,
    picks: &Picks,
    into: &mut Assignment,
) {
    let devices = demand
        .asks
        .iter()
        .zip(picks)
        .flat_map(|(ask, cards)| cards.iter().map(move |&at| (ask, &pool.cards[at])));
    let entries: Vec<_> = devices
        .map(|(ask, card)| RuntimeEntry {
            id: &card.id,
            temp: ask.template.as_ref(),
            memory: demand.wishes.soft.then(|| ask.share_of(card).memory),
            core: Some(ask.cores).filter(|&cores| cores > 0),
        })
        .collect();
    let record =
        (format!("huawei.com/{}", chip.common_word), serde_json::to_string(&entries).unwrap_or_default());
    into.annotations = into.annotations.merged(&[record].into_iter().collect());
    into.stamps.push(("predicate-time", Stamp::UnixSeconds));
    warn_of_runtime_class(pod, &chip.runtime_class_name, into);
}
