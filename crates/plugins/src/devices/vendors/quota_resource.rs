//! The resources that a ResourceQuota can cap by what is booked on cards.

use berth_engine::CardShare;
use berth_model::{Amount, Text};

use crate::devices::cards::Family;

#[derive(Clone, PartialEq)]
pub(crate) struct QuotaResource {
    pub(crate) family: Family,
    pub(crate) name: Text,
    pub(crate) unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    /// Memory, in units of this many MiB. Zero means one.
    MiB(u32),
    /// Memory, in a unit that only the device plugin knows.
    Plugin,
    Cores,
}

impl QuotaResource {
    /// What one unit of the resource comes to in the ledger.
    pub(crate) fn factor(&self) -> Amount {
        if let Unit::MiB(factor @ 1..) = self.unit { factor.into() } else { 1 }
    }

    pub(crate) fn amount_in(&self, share: CardShare) -> Amount {
        if self.unit == Unit::Cores { share.cores } else { share.memory }
    }
}
