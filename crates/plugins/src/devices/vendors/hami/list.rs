//! The device list on a pod: `GPU-a,NVIDIA,1000,10:;;`.
//!
//! A list has one segment for each init container and then each container, empty for one without devices. That is
//! the only encoding that every plugin version reads correctly; a placeholder device in an empty segment makes the
//! plugin fail with "unknown uuid", or give a container its neighbour's card.

use std::fmt::Write;

use berth_engine::CardShare;
use berth_model::{Container, Role, Text};

use crate::devices::cards::{Shares, peak_by_card};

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

pub(crate) fn is_list(key: &str) -> bool {
    key.starts_with(PREFIX) && (key.ends_with(ALLOCATED) || key.ends_with(TO_ALLOCATE))
}

pub(crate) fn encode(chip: &str, segments: &[Shares]) -> String {
    let mut list = String::new();
    for segment in segments {
        for (id, CardShare { memory, cores, .. }) in segment {
            _ = write!(list, "{id},{chip},{memory},{cores}:");
        }
        list.push(';');
    }
    list
}

/// Reads each container's shares. Skips the placeholders that HAMi 2.4 and 2.5 wrote, and reads a MIG instance as
/// its card.
pub(crate) fn decode(list: &str) -> Result<Vec<Shares>, String> {
    let device = |piece: &str| {
        let amount =
            |text: &str| text.trim().parse::<i32>().ok().filter(|&amount| amount >= 0).map(i64::from);
        let [id, _, memory, cores, ..] = piece.split(',').collect::<Vec<_>>()[..] else { return None };
        let id = id.split('[').next().unwrap_or(id).trim();
        Some((Text::from(id), CardShare { slots: 1, memory: amount(memory)?, cores: amount(cores)? }))
    };
    let segment = |segment: &str| {
        let pieces = segment.split(':').filter(|piece| !piece.trim().is_empty());
        let devices = pieces
            .map(|piece| device(piece).ok_or_else(|| format!("{piece:?} is not uuid,type,memory,cores")));
        devices.filter(|device| !matches!(device, Ok((id, _)) if id.is_empty())).collect()
    };
    list.split_terminator(';').map(segment).collect()
}

/// The most that a pod holds of each card. Older schedulers wrote no segments for init containers, so all segments
/// are added up unless there is one for each container.
pub(crate) fn peak(segments: Vec<Shares>, containers: &[Container]) -> Shares {
    let trusted = segments.len() == containers.len();
    peak_by_card(segments.into_iter().enumerate().flat_map(|(at, segment)| {
        let role = if trusted { containers[at].role } else { Role::App };
        segment.into_iter().map(move |(id, share)| (role, id, share))
    }))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn placeholders_are_skipped_and_a_mig_instance_is_its_card() {
        let share = CardShare { slots: 1, memory: 1000, cores: 10 };
        assert_eq!(
            decode("GPU-a[1-0],NVIDIA,1000,10:;,,0,0:;"),
            Ok(vec![vec![("GPU-a".into(), share)], vec![]])
        );
    }

    #[test]
    fn a_piece_that_is_no_device_voids_the_list() {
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
