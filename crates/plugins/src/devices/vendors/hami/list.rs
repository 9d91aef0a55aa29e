//! The device list on a pod: `GPU-a,NVIDIA,1000,10:;;`.
//!
//! A list has one segment for each init container and then each container, empty for one without devices. That is
//! the only encoding that every plugin version reads correctly; a placeholder device in an empty segment makes the
//! plugin fail with "unknown uuid", or give a container its neighbour's card.

use std::fmt::Write;

use berth_engine::CardShare;
use berth_model::Text;

use crate::devices::{
    cards::Shares,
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
    match decode_partly(list) {
        (segments, None) => Ok(segments),
        (_, Some(fault)) => Err(fault),
    }
}

/// Reads what it can, and says what was wrong first. A device whose amounts cannot be read keeps its id.
pub(super) fn decode_partly(list: &str) -> (Vec<Shares>, Option<String>) {
    let (mut segments, mut fault, mut devices) = (Vec::new(), None, 0);
    for segment in list.split_terminator(';') {
        let shares: &mut Shares = segments.push_mut(Vec::new());
        for piece in segment.split(':').filter(|piece| !piece.trim().is_empty()) {
            let (id, share) = device(piece);
            if share.is_none() {
                fault.get_or_insert_with(|| format!("{} is not uuid,type,memory,cores", quoted(piece)));
            }
            if id.is_empty() {
                continue;
            }
            devices += 1;
            if devices > MAX_DEVICES {
                return (segments, Some(format!("it lists more than {MAX_DEVICES} devices")));
            }
            shares.push((id.into(), share.unwrap_or_default()));
        }
    }
    (segments, fault)
}

/// Reads `uuid,type,memory,cores`.
fn device(piece: &str) -> (&str, Option<CardShare>) {
    let mut fields = piece.split(',');
    let id = fields.next().and_then(|id| id.split('[').next()).unwrap_or_default().trim();
    let mut amounts = fields.skip(1).map(|text| text.trim().parse::<i32>().ok().filter(|&it| it >= 0));
    match (amounts.next().flatten(), amounts.next().flatten()) {
        (Some(memory), Some(cores)) if id.len() <= MAX_NAME_BYTES => {
            (id, Some(CardShare { slots: 1, memory: memory.into(), cores: cores.into() }))
        }
        _ => (id, None),
    }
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
