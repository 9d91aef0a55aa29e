//! HAMi's vendors that differ mostly in data. `table.rs` has a row for each, and `served.rs` serves any row. A file
//! named after a vendor has only the rules that are that vendor's own.

mod biren;
mod cambricon;
mod enflame;
mod iluvatar;
mod kunlunxin;
mod metax;
mod moore_threads;
mod neuron;
mod row;
mod served;
mod table;
mod vastai;

pub(super) use biren::COPY as LASTING_COPY;
pub(crate) use neuron::INSTANCE_TYPE;

use super::vendor::VendorSpec;

/// Declares the spec of each row. A spec's build function cannot capture the row, so each needs its own.
macro_rules! specs {
    ($($row:ident),*) => {$(
        pub(super) const $row: VendorSpec = table::$row.spec(|vendor, section| served::build(&table::$row, vendor, section));
    )*};
}

specs!(
    CAMBRICON,
    HYGON,
    ILUVATAR,
    MOORE_THREADS,
    METAX,
    ENFLAME,
    KUNLUNXIN_XPU,
    KUNLUNXIN_VXPU,
    AWS_NEURON,
    AMD,
    BIREN,
    VASTAI
);
