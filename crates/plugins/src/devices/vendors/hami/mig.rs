//! Dynamic MIG, in both of HAMi's forms. A card's registration tells them apart.
//!
//! | HAMi | A card's profiles come from | A pod's instances are in |
//! |---|---|---|
//! | 2.5 to 2.9 | The geometries in the device configuration | The ids of its device list |
//! | From 2.10 | The registration, with placements | An annotation of reservations |
//!
//! Both become profiles with placements. A geometry's positions are the card's parts, and the geometry is a tag, since
//! the plugin cuts the whole card anew when it is handed another.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use berth_engine::{Assignment, CardShare, CardState};
use berth_model::{Pod, Text, tree};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::list::PLACED;
use crate::{
    devices::{
        cards::{Family, Pool, Profile, Slice},
        limits::{MAX_DEVICES, MAX_NAME_BYTES, MAX_PLACEMENTS},
        vendors::vendor::{Allocation, Record, quoted},
    },
    words::abridged,
};

pub(super) const MODE: &str = "mig";
pub(super) const RESERVATIONS: &str = "hami.io/vgpu-mig-allocations";

/// A profile in a card's registration.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Registered {
    name: Text,
    #[serde(rename = "memoryMB")]
    memory: u32,
    core: u32,
    slice_count: u32,
    placements: Option<Vec<Placement>>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default)]
struct Placement {
    start: u32,
    size: u32,
}

impl Placement {
    fn parts(self) -> Option<u64> {
        let is_valid = self.size > 0 && self.start.checked_add(self.size)? <= u64::BITS;
        is_valid.then(|| u64::MAX >> (u64::BITS - self.size) << self.start)
    }
}

/// An entry of `knownMigGeometries`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Known {
    models: Vec<String>,
    allowed_geometries: Vec<Vec<Configured>>,
}

#[derive(Deserialize)]
struct Configured {
    name: Text,
    memory: u32,
    count: usize,
    /// Absent through HAMi 2.7.
    #[serde(default)]
    core: u32,
}

/// An instance that a pod reserves. The plugin adds the last three fields once it has created it.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Reservation {
    container_index: usize,
    device_index: usize,
    #[serde(rename = "gpuUUID")]
    card: Text,
    profile: Text,
    placement: Placement,
    #[serde(rename = "migUUID", skip_serializing)]
    uuid: Text,
    #[serde(rename = "gpuInstanceID", skip_serializing)]
    gpu_instance: Option<u32>,
    #[serde(rename = "computeInstanceID", skip_serializing)]
    compute_instance: Option<u32>,
}

fn profile(name: &Text, memory: u32, cores: u32, tags: u64, placements: Vec<u64>) -> Result<Profile, String> {
    if name.is_empty()
        || name.len() > MAX_NAME_BYTES
        || memory == 0
        || i32::try_from(memory.max(cores)).is_err()
    {
        return Err(format!(
            "the profile {} needs a name, and amounts that a device list can hold",
            quoted(name)
        ));
    }
    let share = CardShare { slots: 1, memory: memory.into(), cores: cores.into() };
    let slice = Slice { share, parts: 0, tags, is_instance: true };
    Ok(Profile { name: name.clone(), slice, placements, ..Profile::default() })
}

/// Sorts profiles by memory, keeping the order of equal ones. Those that can be placed nowhere are left out.
fn by_memory(mut profiles: Vec<Profile>) -> Result<Arc<[Profile]>, String> {
    profiles.retain(|profile| !profile.placements.is_empty());
    if profiles.iter().map(|profile| profile.placements.len()).sum::<usize>() > MAX_PLACEMENTS {
        return Err(format!("its profiles have more than the limit of {MAX_PLACEMENTS} placements"));
    }
    profiles.sort_by_key(|profile| profile.slice.share.memory);
    Ok(profiles.into())
}

/// The profiles of a card from 2.10. Among equally good placements they prefer the one that HAMi takes.
pub(super) fn registered(profiles: &[Registered]) -> Result<Arc<[Profile]>, String> {
    let read = |it: &Registered| {
        let placements =
            it.placements.iter().flatten().map(|placement| placement.parts()).collect::<Option<_>>();
        let mut placements: Vec<_> =
            placements.ok_or_else(|| format!("{} has a placement outside the card", quoted(&it.name)))?;
        placements.sort_unstable();
        if it.name.starts_with("1g.") || it.name.starts_with("3g.") {
            placements.sort_unstable_by_key(|&parts| Reverse(parts));
        }
        profile(&it.name, it.memory, it.core, PLACED, placements)
    };
    let mut profiles: Vec<_> = profiles.iter().collect();
    profiles.sort_by_key(|profile| profile.slice_count);
    by_memory(profiles.into_iter().map(read).collect::<Result<_, _>>()?)
}

/// The profiles of a card up to 2.9.
fn configured(known: &Known) -> Result<Arc<[Profile]>, String> {
    let mut profiles = Vec::new();
    for (number, geometry) in known.allowed_geometries.iter().enumerate() {
        let mut positions = (0..u64::BITS).map(|position| 1 << position);
        for Configured { name, memory, count, core } in geometry {
            let placements: Vec<_> = positions.by_ref().take(*count).collect();
            if placements.len() < *count || number >= PLACED.trailing_zeros() as usize {
                return Err(format!("it has more than the limit of {MAX_PLACEMENTS} placements"));
            }
            profiles.push(profile(name, *memory, *core, 1 << number, placements)?);
        }
    }
    by_memory(profiles)
}

/// Marks a node's MIG cards, and gives geometries to those that registered no profiles. Releases order their default
/// geometries differently, so a card that `known` does not describe takes no pod.
pub(crate) fn complete(mut pool: Pool, known: &Value) -> Result<Pool, String> {
    let fault = |cause: &dyn std::fmt::Display| {
        format!("knownMigGeometries in the device configuration cannot be read: {cause}")
    };
    let mut entries = None;
    for card in pool.cards.iter_mut().filter(|card| card.mode == MODE) {
        card.is_mig = true;
        if !card.profiles.is_empty() {
            // That plugin reads every pod's reservations in each call, and fails if it cannot.
            pool.needs_every_record = true;
            continue;
        }
        let entries = entries.get_or_insert_with(|| tree::read::<Option<Vec<Known>>>(known));
        let mut entries = entries.as_ref().map_err(|cause| fault(cause))?.iter().flatten();
        if let Some(entry) = entries.find(|it| it.models.iter().any(|model| card.model.contains(model))) {
            card.profiles = configured(entry).map_err(|cause| fault(&cause))?;
        }
        if card.profiles.is_empty() && card.state == CardState::Usable {
            card.state = CardState::Mig;
        } else if card.profiles.iter().all(|profile| profile.slice.share.cores == 0) {
            card.total.cores = 0;
        }
    }
    Ok(pool)
}

/// Writes the reservations of a pod whose instances have placements.
pub(crate) fn reserve(Allocation { request, pool, choice, .. }: &Allocation, into: &mut Assignment) {
    let mut reservations = Vec::new();
    for (container, cuts) in request.containers.iter().zip(*choice) {
        for (device_index, cut) in cuts.iter().enumerate().filter(|(_, cut)| cut.slice.tags == PLACED) {
            let (card, parts) = (&pool.cards[cut.card], cut.slice.parts);
            reservations.extend(cut.profile.map(|profile| Reservation {
                container_index: container.index,
                device_index,
                card: card.id.clone(),
                profile: card.profiles[profile].name.clone(),
                placement: Placement { start: parts.trailing_zeros(), size: parts.count_ones() },
                ..Reservation::default()
            }));
        }
    }
    if !reservations.is_empty() {
        let text = serde_json::to_string(&reservations).unwrap_or_default();
        into.annotations = into.annotations.merged(&[(RESERVATIONS, text)].into_iter().collect());
    }
}

pub(super) fn has_reservations(pod: &Pod) -> bool {
    pod.annotations.get(RESERVATIONS).is_some_and(|text| !text.is_empty())
}

/// Adds the placements that the pod reserves to its record of the family.
pub(crate) fn read_reservations(pod: &Pod, family: &Family, records: &mut Vec<Record>) {
    let Some(text) = pod.annotations.get(RESERVATIONS).filter(|text| !text.is_empty()) else { return };
    let record = match records.iter().position(|record| record.family == *family) {
        Some(at) => &mut records[at],
        None => records.push_mut(Record { family: family.clone(), segments: Vec::new(), fault: None }),
    };
    if let Err(cause) = locate(text, record) {
        record.fault.get_or_insert(format!("{RESERVATIONS} of pod {} cannot be read: {cause}", pod.key));
    }
}

/// Gives each reservation to the next device of its card. Positions would not do: HAMi 2.10.0 leaves containers out of
/// the list. It refuses what the plugin refuses.
fn locate(text: &str, record: &mut Record) -> Result<(), String> {
    let mut reservations =
        serde_json::from_str::<Option<Vec<Reservation>>>(text).map_err(abridged)?.unwrap_or_default();
    reservations.sort_by_key(|it| (it.container_index, it.device_index));
    let mut seen = BTreeSet::new();
    for it in reservations.iter().take(MAX_DEVICES + 1) {
        let identity = [!it.uuid.is_empty(), it.gpu_instance.is_some(), it.compute_instance.is_some()];
        let is_whole = !it.profile.is_empty() && identity == [identity[0]; 3];
        let parts =
            it.placement.parts().filter(|_| is_whole && seen.insert((it.container_index, it.device_index)));
        let parts = parts.ok_or("a reservation is incomplete or repeated")?;
        let mut devices = record.segments.iter_mut().flatten();
        let (_, slice) = (devices.find(|(id, slice)| *id == it.card && !slice.is_instance))
            .ok_or_else(|| format!("the device list lacks an instance of {}", quoted(&it.card)))?;
        *slice = Slice { parts, tags: PLACED, is_instance: true, ..*slice };
    }
    // Beside located instances, one without a reservation would go unnoticed.
    if !reservations.is_empty() && record.segments.iter().flatten().any(|(_, slice)| !slice.is_instance) {
        return Err("a device of the list has no reservation".into());
    }
    Ok(())
}
