//! HAMi's other vendors, a row for each.
//!
//! The hand-overs of Cambricon, Hygon's DCU, AMD and Biren follow their plugins' source. The other plugins' source
//! was not available, so their rows have what HAMi's scheduler reads and writes.

use serde_json::{Value, json};

pub use super::vendor_plugin::Vendor;
use super::vendor_plugin::{Booking, Handover};
use super::{cambricon, json_registration};
use crate::agents::{Card, Device};

const ENFLAME_FLAG: &str = "enflame.com/gcu-assigned";
/// The name, id and slices of each of Enflame's profiles, and its MiB.
const ENFLAME_PROFILES: [(&str, &str, u64, u64); 3] =
    [("1g.6gb", "0", 1, 6144), ("3g.20gb", "1", 3, 20480), ("6g.40gb", "2", 6, 40960)];
const NEURON_FLAG: &str = "NEURON_ALLOCATED";
const NEURON_CORES: &str = "aws.amazon.com/neuroncore";

/// What most rows have.
const USUAL: Vendor = Vendor {
    resource: ("", 1),
    also_lists: &[],
    memory_resource: None,
    card_id: "GPU-{node}-{index}",
    card: [1, 0, 0],
    registration: None,
    list: "",
    kind: "",
    has_core_mask: false,
    handover: Handover::LockOnly,
    annotations: |_| Vec::new(),
    time: None,
};

impl Vendor {
    pub const CAMBRICON: Self = Self {
        resource: (cambricon::CORES, 100),
        also_lists: &[(cambricon::MEMORY, 96)],
        memory_resource: Some((cambricon::MEMORY, cambricon::MIB_PER_UNIT)),
        card_id: "{node}-cambricon-mlu-{index}",
        card: [100, 24576, 100],
        list: "cambricon-mlu-devices-allocated",
        kind: "MLU",
        handover: Handover::Cambricon,
        annotations: |it| {
            let profile = |index, device: &Device| {
                format!("{index}_{}_{}", device.cores, device.memory / cambricon::MIB_PER_UNIT)
            };
            vec![(cambricon::FLAG, "false".into()), (cambricon::PROFILE, it.each(profile))]
        },
        ..USUAL
    };

    pub const HYGON_DCU: Self = Self {
        resource: ("hygon.com/dcunum", 4),
        memory_resource: Some(("hygon.com/dcumem", 1)),
        card_id: "DCU-{node}-{index}",
        card: [4, 32768, 100],
        registration: Some(("hami.io/node-dcu-register", as_rows)),
        list: "dcu-devices-allocated",
        kind: "DCU",
        handover: Handover::Hygon,
        ..USUAL
    };

    pub const HYGON_HCU: Self = Self {
        resource: ("hygon.com/hcunum", 4),
        memory_resource: Some(("hygon.com/hcumem", 1)),
        card_id: "HCU-{node}-{index}",
        registration: Some(("hami.io/node-hcu-register", as_rows)),
        list: "hcu-devices-allocated",
        kind: "HCU",
        handover: Handover::LockOnly,
        ..Self::HYGON_DCU
    };

    pub const ILUVATAR: Self = Self {
        resource: ("iluvatar.ai/BI-V150-vgpu", 10),
        memory_resource: Some(("iluvatar.ai/BI-V150.vMem", 256)),
        card: [10, 32768, 100],
        registration: Some(("hami.io/node-BI-V150-register", as_rows)),
        list: "BI-V150-devices-allocated",
        kind: "BI-V150",
        ..USUAL
    };

    pub const MOORE_THREADS: Self = Self {
        resource: ("mthreads.com/vgpu", 100),
        also_lists: &[("mthreads.com/sgpu-core", 16), ("mthreads.com/sgpu-memory", 96)],
        memory_resource: Some(("mthreads.com/sgpu-memory", 512)),
        card_id: "{node}-mthreads-{index}",
        card: [100, 49152, 16],
        list: "mthreads-vgpu-devices-allocated",
        kind: "Mthreads",
        handover: Handover::NoLock(None),
        annotations: |it| {
            vec![("mthreads.com/gpu-index", it.indexes()), ("mthreads.com/predicate-node", it.node.into())]
        },
        time: Some("mthreads.com/predicate-time"),
        ..USUAL
    };

    pub const METAX: Self = Self {
        resource: ("metax-tech.com/sgpu", 16),
        memory_resource: Some(("metax-tech.com/vmemory", 1024)),
        card: [16, 32768, 100],
        registration: Some(("metax-tech.com/node-gpu-devices", metax_cards)),
        list: "metax-sgpu-devices-allocated",
        kind: "Metax-SGPU",
        annotations: metax_annotations,
        time: Some("metax-tech.com/predicate-time"),
        ..USUAL
    };

    pub const ENFLAME: Self = Self {
        resource: ("enflame.com/drs-gcu", 6),
        card_id: "{node}-enflame-drs-{index}",
        // Each profile's cores are rounded up, so six of the smallest come to 102.
        card: [6, 40960, 102],
        registration: Some(("enflame.com/gcu-drs-capacity", enflame_cards)),
        list: "enflame-vgpu-devices-allocated",
        kind: "Enflame",
        handover: Handover::NoLock(Some(ENFLAME_FLAG)),
        annotations: enflame_annotations,
        time: Some("enflame.com/gcu-assigned-time"),
        ..USUAL
    };

    pub const KUNLUNXIN_XPU: Self = Self {
        resource: ("kunlunxin.com/xpu", 1),
        card_id: "{node}-kunlun-{index}",
        card: [1, 98304, 100],
        list: "kunlun-allocated",
        kind: "kunlun",
        handover: Handover::NoLock(None),
        annotations: |it| vec![("BAIDU_COM_DEVICE_IDX", it.indexes())],
        ..USUAL
    };

    pub const KUNLUNXIN_VXPU: Self = Self {
        resource: ("kunlunxin.com/vxpu", 4),
        memory_resource: Some(("kunlunxin.com/vxpu-memory", 1)),
        card: [4, 98304, 100],
        registration: Some(("hami.io/node-register-xpu", as_json)),
        list: "xpu-devices-allocated",
        kind: "XPU",
        ..USUAL
    };

    /// It serves single cores.
    pub const AWS_NEURON: Self = Self {
        resource: (NEURON_CORES, 2),
        also_lists: &[("aws.amazon.com/neuron", 1)],
        card_id: "{node}-AWSNeuron-{index}",
        card: [2, 0, 2],
        list: "aws-neuron-devices-allocated",
        kind: "AWSNeuron",
        has_core_mask: true,
        handover: Handover::NoLock(Some(NEURON_FLAG)),
        annotations: neuron_annotations,
        time: Some("NEURON_ALLOC_TIME"),
        ..USUAL
    };

    pub const AMD: Self = Self {
        resource: ("amd.com/gpu", 10),
        memory_resource: Some(("amd.com/gpumem", 1)),
        card: [10, 196_608, 304],
        registration: Some(("hami.io/node-amd-register", as_json)),
        list: "amd-devices-allocated",
        kind: "AMD Instinct MI300X VF",
        handover: Handover::Amd,
        ..USUAL
    };

    pub const BIREN: Self = Self {
        resource: ("birentech.com/gpu", 1),
        card_id: "card_{index}",
        registration: Some(("hami.io/node-biren-register", as_json)),
        list: "Biren-devices-allocated",
        kind: "Biren",
        handover: Handover::Biren,
        ..USUAL
    };

    pub const VASTAI: Self = Self {
        resource: ("vastaitech.com/va", 1),
        registration: Some(("hami.io/node-va-register", as_json)),
        list: "Vastai-devices-allocated",
        kind: "Vastai",
        ..USUAL
    };
}

fn as_rows(&Vendor { card: [slots, _, cores], kind, .. }: &Vendor, cards: &[Card]) -> String {
    let row = |Card { id, memory, healthy, .. }: &Card| {
        format!("{id},{slots},{memory},{cores},{kind},0,{healthy}:")
    };
    cards.iter().map(row).collect()
}

fn as_json(&Vendor { card: [slots, _, cores], kind, .. }: &Vendor, cards: &[Card]) -> String {
    json_registration(cards.iter().enumerate().map(|(index, card)| {
        json!({
            "id": card.id, "index": index, "count": slots, "devmem": card.memory, "devcore": cores, "type": kind,
            "health": card.healthy,
        })
    }))
}

fn metax_cards(&Vendor { card: [slots, _, cores], .. }: &Vendor, cards: &[Card]) -> String {
    let card = |card: &Card| {
        json!({
            "uuid": card.id, "totalDevCount": slots, "totalCompute": cores, "totalVRam": card.memory,
            "healthy": card.healthy, "qosPolicy": "", "linkZone": 1,
        })
    };
    cards.iter().map(card).collect::<Value>().to_string()
}

fn metax_annotations(booking: &Booking) -> Vec<(&'static str, String)> {
    let device = |(_, it): &(usize, Device)| json!({"uuid": it.id, "compute": it.cores, "vRam": it.memory});
    let (before, after) = booking.neighbours;
    let mut segments = vec![json!([]); before + 1 + after];
    segments[before] = booking.devices.iter().map(device).collect();
    vec![("metax-tech.com/gpu-devices-allocated", json!(segments).to_string())]
}

/// The minor numbers differ from the indexes, as they can on a real node.
fn enflame_minor(index: usize) -> String {
    (index + 2).to_string()
}

fn enflame_cards(_: &Vendor, cards: &[Card]) -> String {
    let card =
        |index: usize| json!({"index": index.to_string(), "minor": enflame_minor(index), "capacity": 6});
    let profiles: Value = ENFLAME_PROFILES.iter().map(|&(name, id, ..)| (name, id)).collect();
    json!({"devices": (0..cards.len()).map(card).collect::<Value>(), "profiles": profiles}).to_string()
}

fn enflame_annotations(booking: &Booking) -> Vec<(&'static str, String)> {
    let (index, device) = &booking.devices[0];
    let profile = ENFLAME_PROFILES.into_iter().find(|&(.., memory)| memory == device.memory);
    let (name, id, slices, _) = profile.unwrap_or_default();
    let container = json!({"allocated": false, "request": slices, "profileID": id, "profileName": name});
    vec![
        (ENFLAME_FLAG, "false".into()),
        ("enflame.com/gcu-assigned-index", index.to_string()),
        ("enflame.com/gcu-assigned-id", index.to_string()),
        ("enflame.com/gcu-assigned-minor", enflame_minor(*index)),
        ("enflame.com/gcu-request-size", slices.to_string()),
        ("assigned-containers", json!({booking.container: container}).to_string()),
    ]
}

fn neuron_annotations(booking: &Booking) -> Vec<(&'static str, String)> {
    let cores = |index: usize, device: &Device| {
        let bits = (0..2).filter(|bit| device.parts >> bit & 1 == 1);
        bits.map(|bit| (2 * index + bit).to_string()).collect::<Vec<_>>().join(",")
    };
    vec![
        (NEURON_FLAG, "false".into()),
        ("AWS_NEURON_IDS", booking.each(cores)),
        ("NEURON_RESOURCE_TYPE", NEURON_CORES.into()),
        ("aws.amazon.com/predicate-node", booking.node.into()),
    ]
}
