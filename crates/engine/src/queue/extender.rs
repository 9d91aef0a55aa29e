//! The pods that wait to ask one extender.

use std::collections::BTreeSet;

use super::work::QueueKey;

#[derive(Default)]
pub(crate) struct ExtenderQueue {
    pub(crate) open_questions: usize,
    pub(crate) concurrency: usize,
    /// Their questions are built again in their turn, since the cluster will have changed.
    pub(crate) waiting: BTreeSet<QueueKey>,
}
