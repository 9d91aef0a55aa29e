//! The device list, read as loosely as the plugins read it: `uuid,type,MiB,cores:` per device, `;` per container.

use anyhow::{Result, bail};

use crate::agents::Device;

pub(super) struct Entry {
    pub(super) device: Device,
    pub(super) kind: String,
}

/// The text after the last `;` is a segment too, so a list that is read and written grows by one.
pub(super) fn parse(list: &str, strict_numbers: bool) -> Result<Vec<Vec<Entry>>> {
    let number = |text: &str| match text.parse::<i32>() {
        Ok(number) => Ok(number.max(0) as u64),
        Err(_) if strict_numbers => bail!("invalid number {text:?} in the device list"),
        Err(_) => Ok(0),
    };
    let entry = |piece: &str| match piece.split(',').collect::<Vec<_>>()[..] {
        // An empty uuid still makes a device.
        [id, kind, memory, cores, ..] => {
            let device = Device::new(id, number(memory)?, number(cores)?);
            Ok(Entry { device, kind: kind.to_owned() })
        }
        _ => bail!("pod annotation format error: {piece:?}"),
    };
    list.split(';')
        .map(|segment| segment.split(':').filter(|piece| piece.contains(',')).map(entry).collect())
        .collect()
}

pub(super) fn write(segments: &[Vec<Entry>]) -> String {
    let entry =
        |Entry { device, kind }: &Entry| format!("{},{kind},{},{}:", device.id, device.memory, device.cores);
    segments.iter().map(|segment| segment.iter().map(entry).collect::<String>() + ";").collect()
}
