//! What plugins say of evicting pods.

use berth_model::Pod;
use jiff::SignedDuration;

/// Lets pods preempt, and says which victims to avoid.
pub trait Disruption {
    fn settings(&self, profile: usize) -> PreemptionSettings;

    /// Marks the pods whose eviction, in this order, would break a disruption budget.
    fn protect(&self, pods: &[&Pod], protected: &mut [bool]);
}

/// They hold for every cause of eviction.
#[derive(Clone, Copy, Debug, Default)]
pub struct PreemptionSettings {
    pub mode: PreemptionMode,
    /// A pod that has run for less than this is no victim.
    pub min_runtime: SignedDuration,
}

/// What to do for a pod that would fit if others were evicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptionMode {
    #[default]
    Evict,
    Report,
}

/// Lets a pod that has waited long have other pods moved for it. `explain` asks it even where no profile enables it.
pub trait Defragmentation {
    fn settings(&self, profile: usize) -> MoveSettings;

    /// Whether the pod's controller would replace it, and nothing would be lost.
    fn is_movable(&self, pod: &Pod) -> bool;

    /// Marks the pods whose eviction, in this order, the Eviction API would refuse.
    fn protect(&self, pods: &[&Pod], protected: &mut [bool]);
}

#[derive(Clone, Copy, Debug)]
pub struct MoveSettings {
    /// How long a pod waits before others move for it.
    pub after: SignedDuration,
    pub most_per_hour: usize,
}
