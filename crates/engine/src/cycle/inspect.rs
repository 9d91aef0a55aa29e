//! What the plugins make of an object, for commands that look at a cluster without scheduling.

use berth_model::{Object, Pod};
use jiff::Timestamp;

use super::{Planner, Stages};
use crate::{Changes, Custody};

impl Planner {
    /// Whether some plugin reads this annotation of pods or nodes.
    pub fn reads_annotation(&self, key: &str) -> bool {
        self.state.plugins.iter().any(|named| named.plugin.reads_annotation(key))
    }

    /// Applies an object that is neither pod nor node, and returns whether it mattered to any plugin.
    pub fn heeds(&mut self, object: Object, now: Timestamp) -> bool {
        let before = std::mem::take(&mut self.state.news.changes);
        self.apply(object, now);
        let mattered = self.state.news.changes.contains(Changes::OBJECT);
        self.state.news.changes |= before;
        mattered
    }

    pub fn custody(&self, pod: &Pod, now: Timestamp) -> Custody {
        Stages::new(&self.state, &self.profiles, pod, now).attempt.custody
    }
}
