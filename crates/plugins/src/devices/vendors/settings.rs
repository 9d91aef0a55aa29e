//! One profile's settings for devices.

use crate::devices::cards::Policy;

#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    /// A bit for each vendor that the profile turns off, by its index.
    pub(super) disabled: u64,
    /// Whether `GPUPacking` is on.
    pub(crate) packs: bool,
    /// Whether `LoadAware` scores.
    pub(crate) avoids_busy_cards: bool,
    /// The policy for HAMi's vendors, unless a pod states its own.
    pub(super) policy: Policy,
    pub(super) exact_models: bool,
    pub(super) multiple_containers: bool,
    /// Whether to export the gauges of HAMi's scheduler too.
    pub(crate) hami_metrics: bool,
}

impl Settings {
    pub(crate) fn enables(&self, vendor: usize) -> bool {
        self.disabled >> vendor & 1 == 0
    }
}
