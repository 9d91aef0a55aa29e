//! The pods that shadow mode and `reportOnly` have yet to report on, or have reported on.

use std::collections::BTreeSet;

use berth_model::Key;

#[derive(Default)]
pub(crate) struct Shadow {
    /// The pods that another scheduler has refused, and that have not been tried here since.
    pub(crate) refused: BTreeSet<Key>,
    /// The pods whose victims have been reported. A pod is retried often, and reported once.
    pub(crate) reported: BTreeSet<Key>,
}

impl Shadow {
    pub(crate) fn forget(&mut self, pod: &Key) {
        self.refused.remove(pod);
        self.reported.remove(pod);
    }
}
