//! What the two resource scorers share.

use berth_model::{Amount, CPU, MEMORY, Text};
use serde::Deserialize;

/// A resource to score by, and its weight.
#[derive(Clone, Deserialize)]
pub(super) struct ResourceSpec {
    pub(super) name: Text,
    #[serde(default)]
    pub(super) weight: u32,
}

pub(super) fn or_cpu_and_memory(resources: Vec<ResourceSpec>) -> Vec<ResourceSpec> {
    if resources.is_empty() {
        [CPU, MEMORY].map(|name| ResourceSpec { name: name.into(), weight: 1 }).into()
    } else {
        resources
    }
}

/// Whether a resource counts in a pod's score. Devices and huge pages count only if the pod requests them.
pub(super) fn is_scored(name: &str, request: Amount) -> bool {
    request > 0 || matches!(name, CPU | MEMORY | "ephemeral-storage")
}

/// Rounds a score down, like kube-scheduler's integer division. Avoids `f64::floor`, which on baseline x86-64 is a
/// function call that cannot be vectorized.
#[inline]
pub(super) fn floor(score: f64) -> f64 {
    /// Adding this rounds to a whole number: an `f64` so large has no bits for a fraction.
    const WHOLE: f64 = (1u64 << 52) as f64;
    let nearest = (score + WHOLE) - WHOLE;
    nearest - keep_if(nearest > score, 1.0)
}

/// Returns `value` if `is_kept`, and else zero. It has no branch, so that the loop over nodes can be vectorized.
#[inline]
pub(super) fn keep_if(is_kept: bool, value: f64) -> f64 {
    f64::from_bits(value.to_bits() & u64::from(is_kept).wrapping_neg())
}
