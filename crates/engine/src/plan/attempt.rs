//! What one scheduling attempt is given, besides its pods.

use std::convert::Infallible;

use jiff::Timestamp;

use crate::{
    cycle::{Answer, Cycle},
    nodes::NodeSet,
    state::State,
};

/// The most work that one search may take, in the steps that [`State::steps`] counts. A step takes about a
/// microsecond. Removing and restoring every pod of the largest supported cluster takes a sixth of this.
pub(super) const MOST_STEPS: usize = 2_000_000;

/// Gets a pod's index in its group, and the nodes that it may go to. Fails with the question that an extender has.
type Ask<'a, Q> = &'a dyn Fn(usize, &Cycle, &State, &NodeSet) -> Result<(), Q>;

pub(crate) struct Attempt<'a, Q> {
    /// The extenders' answers for each of the group's pods. It may be empty.
    pub(crate) answers: &'a [&'a [Answer]],
    pub(crate) ask: Ask<'a, Q>,
    /// Whether a pod that fits nowhere may search for victims now.
    pub(crate) may_preempt: bool,
    pub(crate) now: Timestamp,
}

impl Attempt<'_, Infallible> {
    pub(crate) fn without_extenders(now: Timestamp) -> Self {
        Self { answers: &[], ask: &|_, _, _, _| Ok(()), may_preempt: true, now }
    }
}

impl<'a, Q> Attempt<'a, Q> {
    pub(super) fn answers_for(&self, member: usize) -> &'a [Answer] {
        self.answers.get(member).copied().unwrap_or_default()
    }
}
