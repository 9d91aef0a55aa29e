//! Enflame's cards are cut into profiles such as `3g.20gb`, which takes three of a card's slots.
//!
//! Until it is resized to a node, a request has the start of a profile's name, or its memory as the pod wrote it.

use std::{collections::BTreeMap, sync::Arc};

use berth_engine::{CardShare, Reason};
use berth_model::{Amount, Node, Pod, Text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::row::{Asking, OwnRules, Written, numbered_card};
use crate::{
    devices::{
        cards::{Card, ContainerRequest, Memory, Pool, Profile, Rules, Slice},
        limits::{MAX_NAME_BYTES, MAX_PLACEMENTS},
        vendors::{
            hami::registration,
            vendor::{Allocation, FamilySpec, Record},
        },
    },
    words::abridged,
};

pub(super) const REGISTRATION: &str = "enflame.com/gcu-drs-capacity";
pub(super) const FLAG: &str = "enflame.com/gcu-assigned";
pub(super) const CONTAINERS: &str = "assigned-containers";

pub(super) static RULES: Rules = Rules {
    resize: Some(resize),
    sizes: "None of the profiles in their annotation enflame.com/gcu-drs-capacity has that many slices, or that much memory and cores",
    ..Rules::NONE
};

/// Names the smallest profile that is enough. Memory is in GB, or in MiB if it is above twice the largest profile's GB.
fn resize(container: &mut ContainerRequest, pool: &Pool) -> bool {
    let Some(card) = pool.cards.first() else { return true };
    let memory = match container.memory {
        Memory::Fixed(gb) if gb <= 2 * card.total.memory / 1024 => gb * 1024,
        memory => memory.of(card),
    };
    let suits = |it: &&Profile| match &container.template {
        Some(start) => it.name.starts_with(start.as_str()),
        None => it.slice.share.memory >= memory && it.slice.share.cores >= container.cores,
    };
    let Some(Profile { name, slice, .. }) = card.profiles.iter().find(suits) else { return false };
    (container.memory, container.cores) = (Memory::Fixed(slice.share.memory), slice.share.cores);
    container.template = Some(name.clone());
    true
}

#[derive(Deserialize)]
struct Registered {
    devices: Vec<Device>,
    profiles: BTreeMap<Text, Text>,
}

/// The plugin writes numbers as text, or not.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Device {
    index: Value,
    minor: Value,
    capacity: Value,
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64().map_or_else(|| value.as_str()?.trim().parse().ok(), |number| number.try_into().ok())
}

/// The slices and GB in a profile's name.
fn size(name: &str) -> Option<(u16, u16)> {
    let (slices, gb) = name.strip_suffix("gb")?.split_once("g.")?;
    Some((slices.parse().ok()?, gb.parse().ok()?)).filter(|&(slices, gb)| slices > 0 && gb > 0)
}

fn cards(node: &Node, text: &str) -> Result<Vec<Card>, String> {
    let Registered { devices, profiles } = serde_json::from_str(text).map_err(abridged)?;
    let named = profiles.iter().filter(|(name, id)| name.len().max(id.len()) <= MAX_NAME_BYTES);
    let sized: Vec<_> = named.filter_map(|(name, id)| Some((name, id, size(name)?))).collect();
    let most = sized
        .iter()
        .map(|&(.., (slices, _))| u32::from(slices))
        .max()
        .filter(|_| sized.len() <= MAX_PLACEMENTS);
    let most = most.ok_or(format!("it needs 1 to {MAX_PLACEMENTS} profiles with names such as 3g.20gb"))?;
    let profile = |(name, id, (slices, gb)): (&Text, &Text, (u16, u16))| {
        let cores = (100 * u32::from(slices)).div_ceil(most).into();
        let share = CardShare { slots: slices.into(), memory: Amount::from(gb) * 1024, cores };
        let slice = Slice { is_instance: true, ..share.into() };
        Profile { name: name.clone(), id: id.clone(), slice, placements: Vec::new() }
    };
    let mut profiles: Vec<_> = sized.into_iter().map(profile).collect();
    profiles.sort_by_key(|profile| (profile.slice.share.memory, profile.slice.share.slots));
    let (memory, profiles) =
        (profiles.last().map_or(0, |it| it.slice.share.memory), Arc::<[_]>::from(profiles));
    let card = |(device, position): (&Device, u32)| {
        let index = number(&device.index).unwrap_or(position);
        let slots =
            number(&device.capacity).filter(|&it| it > 0).ok_or(format!("card {index} has no capacity"))?;
        let card =
            numbered_card(node, "enflame-drs", index, CardShare { slots: slots.into(), memory, cores: 100 });
        Ok(Card { minor: number(&device.minor).unwrap_or(index), profiles: profiles.clone(), ..card })
    };
    registration::checked(devices.iter().zip(0..).map(card).collect::<Result<_, String>>()?)
}

/// A container's entry in [`CONTAINERS`].
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Assigned {
    allocated: bool,
    request: Amount,
    #[serde(rename = "profileID")]
    profile_id: Text,
    profile_name: Text,
}

pub(super) struct Enflame;

impl OwnRules for Enflame {
    fn registration(&self, node: &Node, key: &str) -> Result<Pool, String> {
        let cards = cards(node, node.annotations.get(key).unwrap_or_default());
        Ok(Pool {
            cards: cards.map_err(|cause| format!("{key} cannot be read: {cause}"))?,
            ..Pool::default()
        })
    }

    /// The count is of slices, and may be left out.
    fn container(&self, asking: &Asking) -> Result<Option<ContainerRequest>, Reason> {
        let spec = asking.spec;
        Ok(
            match (asking.amount(&spec.counts[0])?, asking.amount(&spec.memory)?, asking.amount(&spec.cores)?)
            {
                (Some(slices), ..) => {
                    let template = Some(format!("{slices}g.").into());
                    Some(ContainerRequest { template, ..asking.request(1, Memory::Fixed(0), 0) })
                }
                (None, None, None) => None,
                _ if spec.has_count_in(asking.container) => None,
                (None, memory, cores) => {
                    Some(asking.request(1, Memory::Fixed(memory.unwrap_or(0)), cores.unwrap_or(0)))
                }
            },
        )
    }

    /// The list's cores are rounded, so each instance's slices come from its container's entry or count.
    fn record(&self, pod: &Pod, spec: &FamilySpec, record: &mut Record) {
        let assigned = serde_json::from_str(pod.annotations.get(CONTAINERS).unwrap_or_default());
        let assigned: BTreeMap<Text, Assigned> = assigned.unwrap_or_default();
        let slices = pod.spec.containers.iter().map(|it| {
            assigned.get(&it.name).map_or(0, |entry| entry.request).max(it.requests.amount(&spec.counts[0]))
        });
        let mut slices = slices.filter(|&slices| slices > 0);
        for (_, slice) in record.segments.iter_mut().flatten() {
            let Some(slots) = slices.next() else {
                record
                    .fault
                    .get_or_insert(format!("{CONTAINERS} of pod {} lacks a container's slices", pod.key));
                return;
            };
            (slice.share.slots, slice.is_instance) = (slots, true);
        }
    }

    /// The single values describe the first container, whose card all the others share.
    fn write(&self, allocation: &Allocation, into: &mut Written, _: &mut Vec<String>) {
        let mut assigned = BTreeMap::new();
        for (container, card, cut) in allocation.cuts() {
            let Some(Profile { name, id, slice, .. }) = cut.profile.map(|at| &card.profiles[at]) else {
                continue;
            };
            let request = slice.share.slots;
            if assigned.is_empty() {
                into.push(("enflame.com/gcu-assigned-id", card.index.to_string()));
                into.push(("enflame.com/gcu-assigned-minor", card.minor.to_string()));
                into.push(("enflame.com/gcu-request-size", request.to_string()));
            }
            let entry =
                Assigned { allocated: false, request, profile_id: id.clone(), profile_name: name.clone() };
            assigned.insert(&allocation.pod.spec.containers[container.index].name, entry);
        }
        into.push((CONTAINERS, serde_json::to_string(&assigned).unwrap_or_default()));
    }
}
