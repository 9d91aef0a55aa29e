//! The invariants, and the record of a violated one.

use std::fmt;

use super::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invariant {
    // After every step.
    NoOverbooking,
    OwnDevices,
    /// The call for a deleted pod costs no other pod its admission, unless it comes seconds late.
    NoNeedlessRejection,
    /// No pod is bound to a node or card that the scheduler has seen removed.
    SoundDecisions,
    /// A pod is evicted only once the server has the nomination of a pod that may take its room, or of a gang's
    /// whole minimum.
    CompletePlans,
    /// No two workloads evict each other in turn.
    NoEvictionCycle,
    MovesKeepBudgets,
    WithinMax,
    /// No pod is evicted for another team while its own is within its guarantee.
    GuaranteesHold,
    OneWriteAtATime,
    /// A gang's first Binding is sent only while its minimum has room.
    GangsStartWhole,
    // Once the faults have stopped.
    ComesToRest,
    BoundIfItFits,
    SaysWhy,
    /// Room is held when it is due, and only for a pod that could use it.
    SoundHolds,
    NoLockLeft,
    /// Only the claims of running pods are allocated.
    NoDeviceLeaked,
    EqualsRebuild,
}

#[derive(Debug)]
pub(crate) struct Violation {
    pub(crate) invariant: Invariant,
    pub(crate) detail: String,
    pub(crate) at: Millis,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken at {:.3} s: {}", self.invariant, self.at as f64 / 1000.0, self.detail)
    }
}
