//! The device list on a pod: `GPU-a,NVIDIA,1000,10:;;`.
//!
//! A list has one segment for each init container and then each container, empty for one without devices. That is
//! the only encoding that every plugin version reads correctly; a placeholder device in an empty segment makes the
//! plugin fail with "unknown uuid", or give a container its neighbour's card.

use std::fmt::Write;

use berth_engine::CardShare;
use berth_model::Text;

use crate::devices::{
    cards::{Shares, Slice, Slices},
    limits::{MAX_DEVICES, MAX_NAME_BYTES},
    vendors::vendor::quoted,
};

const PREFIX: &str = "hami.io/";
const ALLOCATED: &str = "-devices-allocated";
const TO_ALLOCATE: &str = "-devices-to-allocate";

/// The key of the record, which the plugin leaves intact.
pub(crate) fn allocated_key(stem: &str) -> Text {
    format!("{PREFIX}{stem}{ALLOCATED}").into()
}

/// The key of the copy from which the plugin removes the devices that it has served.
pub(crate) fn to_allocate_key(stem: &str) -> Text {
    format!("{PREFIX}{stem}{TO_ALLOCATE}").into()
}

/// The inverse of [`allocated_key`].
pub(crate) fn stem_of(key: &str) -> Option<&str> {
    key.strip_prefix(PREFIX)?.strip_suffix(ALLOCATED)
}

pub(crate) fn is_to_allocate(key: &str) -> bool {
    key.starts_with(PREFIX) && key.ends_with(TO_ALLOCATE)
}

pub(crate) fn is_list(key: &str) -> bool {
    stem_of(key).is_some() || is_to_allocate(key)
}

/// One device of a list: its id, its type and its amounts.
pub(crate) type Device = (Text, Text, CardShare);

pub(crate) fn encode(segments: &[Vec<Device>]) -> String {
    let mut list = String::new();
    for segment in segments {
        for (id, kind, CardShare { memory, cores, .. }) in segment {
            _ = write!(list, "{id},{kind},{memory},{cores}:");
        }
        list.push(';');
    }
    list
}

/// The tag of MIG instances that have placements of their own. The lower bits number the geometries.
pub(super) const PLACED: u64 = 1 << 63;

/// The id of a card's slice. An instance of a MIG geometry is `GPU-a[1-2]`: the geometry, and the position in it.
pub(super) fn id_of(card: &Text, slice: Slice) -> Text {
    if slice.is_instance && slice.tags & !PLACED != 0 {
        format!("{card}[{}-{}]", slice.tags.trailing_zeros(), slice.parts.trailing_zeros()).into()
    } else {
        card.clone()
    }
}

/// The tags and parts that the `1-2]` of such an id stands for.
fn instance(suffix: &str) -> Option<(u64, u64)> {
    let (geometry, position) = suffix.trim_end().strip_suffix(']')?.split_once('-')?;
    let bit = |number: &str| 1u64.checked_shl(number.parse().ok()?);
    Some((bit(geometry).filter(|&tag| tag != PLACED)?, bit(position)?))
}

/// Reads each container's shares. Skips the placeholders that HAMi 2.4 and 2.5 wrote, and reads a MIG instance as
/// its card.
pub(crate) fn decode(list: &str) -> Result<Vec<Shares>, String> {
    let shares = |slices: Slices| slices.into_iter().map(|(id, slice)| (id, slice.share)).collect();
    match decode_partly(list) {
        (segments, None) => Ok(segments.into_iter().map(shares).collect()),
        (_, Some(fault)) => Err(fault),
    }
}

/// Reads what it can, and says what was wrong first. A device whose amounts cannot be read keeps its id.
pub(super) fn decode_partly(list: &str) -> (Vec<Slices>, Option<String>) {
    let (mut segments, mut fault, mut devices) = (Vec::new(), None, 0);
    for segment in list.split_terminator(';') {
        let slices: &mut Slices = segments.push_mut(Vec::new());
        for piece in segment.split(':').filter(|piece| !piece.trim().is_empty()) {
            let (id, slice) = device(piece);
            if slice.is_none() {
                fault.get_or_insert_with(|| format!("{} is not uuid,type,memory,cores", quoted(piece)));
            }
            if id.is_empty() {
                continue;
            }
            devices += 1;
            if devices > MAX_DEVICES {
                return (segments, Some(format!("it lists more than {MAX_DEVICES} devices")));
            }
            slices.push((id.into(), slice.unwrap_or_default()));
        }
    }
    (segments, fault)
}

/// Reads `uuid,type,memory,cores`.
fn device(piece: &str) -> (&str, Option<Slice>) {
    let mut fields = piece.split(',');
    let id = fields.next().unwrap_or_default();
    let (id, instance) = id.split_once('[').map_or((id, None), |(id, suffix)| (id, instance(suffix)));
    let (id, (tags, parts)) = (id.trim(), instance.unwrap_or_default());
    let mut amounts = fields.skip(1).map(|text| text.trim().parse::<i32>().ok().filter(|&it| it >= 0));
    match (amounts.next().flatten(), amounts.next().flatten()) {
        (Some(memory), Some(cores)) if id.len() <= MAX_NAME_BYTES => {
            let share = CardShare { slots: 1, memory: memory.into(), cores: cores.into() };
            (id, Some(Slice { share, parts, tags, is_instance: instance.is_some() }))
        }
        _ => (id, None),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn encode(kind: &str, segments: &[Shares]) -> String {
        let devices =
            |shares: &Shares| shares.iter().map(|(id, share)| (id.clone(), kind.into(), *share)).collect();
        super::encode(&Vec::from_iter(segments.iter().map(devices)))
    }

    #[test]
    fn placeholders_are_skipped_and_a_mig_instance_is_its_card() {
        let share = CardShare { slots: 1, memory: 1000, cores: 10 };
        assert_eq!(
            decode("GPU-a[1-0],NVIDIA,1000,10:;,,0,0:;"),
            Ok(vec![vec![("GPU-a".into(), share)], vec![]])
        );
    }

    #[test]
    fn a_piece_that_is_no_device_is_a_fault() {
        for list in ["garbage", "GPU-a,NVIDIA,1000:;", "GPU-a,NVIDIA,-1,0:;", "GPU-a,NVIDIA,4294967296,0:;"] {
            assert!(decode(list).is_err(), "{list}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_list_reads_back_as_written(segments in vec(vec(("GPU-[a-f0-9-]{1,9}", 0..=i32::MAX, 0..=100), 0..3), 0..5)) {
            let device = |(id, memory, cores): (String, i32, i32)| {
                (Text::from(id), CardShare { slots: 1, memory: memory.into(), cores: cores.into() })
            };
            let segments: Vec<Shares> = segments.into_iter().map(|it| it.into_iter().map(device).collect()).collect();
            prop_assert_eq!(decode(&encode("NVIDIA", &segments)), Ok(segments));
        }

        #[test]
        fn whatever_decodes_is_stable(list in "[,,,:;0-9a\\[é -]{0,30}") {
            if let Ok(segments) = decode(&list) {
                prop_assert_eq!(decode(&encode("NVIDIA", &segments)), Ok(segments));
            }
        }
    }
}
