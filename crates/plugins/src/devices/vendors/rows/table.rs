//! A row for each vendor, with the names of HAMi 2.10's chart.

use berth_engine::CardShare;

use super::{
    biren, cambricon, enflame, iluvatar, kunlunxin, metax, moore_threads, neuron,
    row::{Cards, NodeLock, Protocol, Row, SeveralCards, SeveralContainers},
    vastai,
};
use crate::devices::cards::CoreUnit;

/// The positions of two of a protocol's resources.
const COUNT: usize = 0;
const CORES: usize = 2;

/// The keys of a vendor that has other resources under the usual ones.
const VIRTUAL_KEYS: [&str; 3] = ["resourceVCountName", "resourceVMemoryName", "resourceVCoreName"];

/// The keys of both device lists.
macro_rules! both {
    ($stem:literal) => {
        &[
            concat!("hami.io/", $stem, "-devices-allocated"),
            concat!("hami.io/", $stem, "-devices-to-allocate"),
        ]
    };
}

/// The annotations `<domain>/use-<what>` and `<domain>/nouse-<what>`.
macro_rules! selectors {
    ($domain:literal, $what:literal) => {
        [concat!($domain, "/use-", $what), concat!($domain, "/nouse-", $what)]
    };
}

pub(super) const CAMBRICON: Row = Row {
    family: "Cambricon",
    section: "cambricon",
    protocols: &[Protocol {
        resources: ["cambricon.com/vmlu", "cambricon.com/mlu.smlu.vmemory", "cambricon.com/mlu.smlu.vcore"],
        cards: Cards::Derived { by: CORES, per_card: 100, infix: "cambricon-mlu", each: card(100, 0, 100) },
        lists: both!("cambricon-mlu"),
        kind: Some("MLU"),
    }],
    mib_per_unit: cambricon::MIB_PER_UNIT,
    several_cards: SeveralCards::Refused,
    several_containers: SeveralContainers::Refused,
    ids: &[selectors!("cambricon.com", "gpuuuid")],
    lock: NodeLock::Bare,
    flags: cambricon::FLAGS,
    records: cambricon::FLAGS,
    own: &cambricon::Cambricon,
    ..Row::USUAL
};

/// HAMi calls its cards DCU through 2.10, and HCU after.
pub(super) const HYGON: Row = Row {
    family: "Hygon",
    section: "hygon",
    protocols: &[
        Protocol {
            resources: ["hygon.com/dcunum", "hygon.com/dcumem", "hygon.com/dcucores"],
            cards: Cards::Registered("hami.io/node-dcu-register"),
            lists: both!("dcu"),
            kind: Some("DCU"),
        },
        Protocol {
            resources: ["hygon.com/hcunum", "hygon.com/hcumem", "hygon.com/hcucores"],
            cards: Cards::Registered("hami.io/node-hcu-register"),
            lists: both!("hcu"),
            kind: Some("HCU"),
        },
    ],
    has_memory_factor: true,
    several_cards: SeveralCards::WholeOrRefused,
    ids: &[selectors!("hygon.com", "gpuuuid")],
    models: &[selectors!("hygon.com", "dcutype"), selectors!("hygon.com", "hcutype")],
    ..Row::USUAL
};

pub(super) const ILUVATAR: Row = Row {
    chips: &["MR-V100", "MR-V50", "BI-V150", "BI-V100"],
    section: "iluvatars",
    protocols: &[Protocol {
        resources: ["iluvatar.ai/*-vgpu", "iluvatar.ai/*.vMem", "iluvatar.ai/*.vCore"],
        cards: Cards::Registered("hami.io/node-*-register"),
        lists: both!("*"),
        kind: Some("*"),
    }],
    mib_per_unit: 256,
    default_cores: 0,
    several_cards: SeveralCards::Whole,
    ids: &[["hami.io/use-*-uuid", "hami.io/no-use-*-uuid"]],
    own: &iluvatar::Iluvatar,
    ..Row::USUAL
};

pub(super) const MOORE_THREADS: Row = Row {
    family: "Mthreads",
    section: "mthreads",
    protocols: &[Protocol {
        resources: ["mthreads.com/vgpu", "mthreads.com/sgpu-memory", "mthreads.com/sgpu-core"],
        cards: Cards::Derived {
            by: CORES,
            per_card: moore_threads::CORES,
            infix: "mthreads",
            each: card(100, 0, moore_threads::CORES),
        },
        lists: &["hami.io/mthreads-vgpu-devices-allocated"],
        kind: Some("Mthreads"),
    }],
    mib_per_unit: 512,
    default_cores: 0,
    all_cores: moore_threads::CORES,
    several_cards: SeveralCards::Whole,
    several_containers: SeveralContainers::OneCard,
    ids: &[selectors!("mthreads.ai", "gpuuuid")],
    lock: NodeLock::None,
    node_key: Some("mthreads.com/predicate-node"),
    indexes_key: Some("mthreads.com/gpu-index"),
    time_key: Some("mthreads.com/predicate-time"),
    records: &[moore_threads::CARD_COUNT],
    own: &moore_threads::MooreThreads,
    ..Row::USUAL
};

pub(super) const METAX: Row = Row {
    family: "MetaX",
    section: "metax",
    keys: VIRTUAL_KEYS,
    protocols: &[Protocol {
        resources: ["metax-tech.com/sgpu", "metax-tech.com/vmemory", "metax-tech.com/vcore"],
        cards: Cards::Registered(metax::REGISTRATION),
        lists: both!("metax-sgpu"),
        kind: Some("Metax-SGPU"),
    }],
    mib_per_unit: 1024,
    ids: &[selectors!("metax-tech.com", "gpuuuid")],
    time_key: Some("metax-tech.com/predicate-time"),
    annotations: &[metax::QOS, metax::CLASS],
    reads: &[metax::REGISTRATION],
    rules: &metax::RULES,
    own: &metax::MetaX,
    ..Row::USUAL
};

pub(super) const ENFLAME: Row = Row {
    family: "Enflame",
    section: "enflame",
    keys: ["resourceNameDRSGCU", "resourceNameGCUMemory", "resourceNameGCUCore"],
    protocols: &[Protocol {
        resources: ["enflame.com/drs-gcu", "enflame.com/gcu-memory", "enflame.com/gcu-core"],
        cards: Cards::Registered(enflame::REGISTRATION),
        lists: &["hami.io/enflame-vgpu-devices-allocated"],
        kind: Some("Enflame"),
    }],
    mib_per_unit: 1024,
    several_containers: SeveralContainers::OneCard,
    ids: &[selectors!("enflame.com", "gpuuuid")],
    lock: NodeLock::None,
    flags: &[enflame::FLAG],
    indexes_key: Some("enflame.com/gcu-assigned-index"),
    time_key: Some("enflame.com/gcu-assigned-time"),
    reads: &[enflame::REGISTRATION, enflame::CONTAINERS],
    records: &[enflame::FLAG],
    rules: &enflame::RULES,
    own: &enflame::Enflame,
    ..Row::USUAL
};

const KUNLUNXIN_IDS: &[[&str; 2]] =
    &[["hami.io/use-xpu-uuid", "hami.io/no-use-xpu-uuid"], selectors!("baidu.com", "gpuuuid")];

pub(super) const KUNLUNXIN_XPU: Row = Row {
    family: "XPU",
    section: "kunlun",
    protocols: &[Protocol {
        resources: ["kunlunxin.com/xpu", "", ""],
        cards: Cards::Derived {
            by: COUNT,
            per_card: 1,
            infix: "kunlun",
            each: card(1, kunlunxin::MEMORY, 100),
        },
        lists: &["hami.io/kunlun-allocated"],
        kind: Some("kunlun"),
    }],
    several_containers: SeveralContainers::Refused,
    has_stock_plugin: true,
    ids: KUNLUNXIN_IDS,
    lock: NodeLock::None,
    indexes_key: Some("BAIDU_COM_DEVICE_IDX"),
    records: &["hami.io/kunlun-allocated", "BAIDU_COM_DEVICE_IDX"],
    rules: &kunlunxin::RULES,
    own: &kunlunxin::Xpu,
    ..Row::USUAL
};

pub(super) const KUNLUNXIN_VXPU: Row = Row {
    family: "vXPU",
    section: "kunlun",
    keys: VIRTUAL_KEYS,
    protocols: &[Protocol {
        resources: ["kunlunxin.com/vxpu", "kunlunxin.com/vxpu-memory", ""],
        cards: Cards::Registered("hami.io/node-register-xpu"),
        lists: both!("xpu"),
        kind: Some("XPU"),
    }],
    ids: KUNLUNXIN_IDS,
    rules: &kunlunxin::RULES,
    own: &kunlunxin::Vxpu,
    ..Row::USUAL
};

pub(super) const AWS_NEURON: Row = Row {
    family: "Neuron",
    section: "awsneuron",
    protocols: &[Protocol {
        resources: ["aws.amazon.com/neuron", "", "aws.amazon.com/neuroncore"],
        cards: Cards::Derived { by: COUNT, per_card: 1, infix: "AWSNeuron", each: card(1, 0, 1) },
        lists: &["hami.io/aws-neuron-devices-allocated"],
        kind: Some("AWSNeuron"),
    }],
    core_unit: CoreUnit::Numbered,
    has_stock_plugin: true,
    ids: &[selectors!("aws.amazon.com", "neuron-uuid")],
    lock: NodeLock::None,
    flags: &[neuron::FLAG],
    node_key: Some("aws.amazon.com/predicate-node"),
    time_key: Some("NEURON_ALLOC_TIME"),
    records: &[neuron::FLAG, neuron::IDS, neuron::RESOURCE],
    rules: &neuron::RULES,
    own: &neuron::Neuron,
    ..Row::USUAL
};

pub(super) const AMD: Row = Row {
    family: "AMD",
    section: "amd",
    protocols: &[Protocol {
        resources: ["amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"],
        cards: Cards::Registered("hami.io/node-amd-register"),
        lists: both!("amd"),
        kind: None,
    }],
    core_unit: CoreUnit::ComputeUnits,
    has_stock_plugin: true,
    ids: &[selectors!("amd.com", "gpu-uuid")],
    models: &[selectors!("amd.com", "gputype")],
    ..Row::USUAL
};

pub(super) const BIREN: Row = Row {
    family: "Biren",
    section: "biren",
    protocols: &[Protocol {
        resources: ["birentech.com/gpu", "", ""],
        cards: Cards::Registered("hami.io/node-biren-register"),
        lists: &["hami.io/Biren-devices-allocated", biren::COPY],
        kind: Some("Biren"),
    }],
    default_cores: 0,
    has_stock_plugin: true,
    ids: &[selectors!("birentech.com", "gpuuuid")],
    own: &biren::Biren,
    ..Row::USUAL
};

pub(super) const VASTAI: Row = Row {
    family: "Vastai",
    section: "vastai",
    protocols: &[Protocol {
        resources: ["vastaitech.com/va", "", ""],
        cards: Cards::Registered("hami.io/node-va-register"),
        lists: both!("Vastai"),
        kind: Some("Vastai"),
    }],
    default_cores: 0,
    has_stock_plugin: true,
    ids: &[selectors!("vastaitech.com", "gpuuuid")],
    rules: &vastai::RULES,
    ..Row::USUAL
};

const fn card(slots: i64, memory: i64, cores: i64) -> CardShare {
    CardShare { slots, memory, cores }
}
