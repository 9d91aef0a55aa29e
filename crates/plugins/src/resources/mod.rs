//! Upstream's plugins that compare a pod's requests with what a node has left.

pub(crate) mod balance;
pub(crate) mod fit;
mod ledger;
mod strategy;

use berth_model::{Amount, CPU, MEMORY, Text};
use serde::Deserialize;

/// A resource to score by.
#[derive(Clone, Deserialize)]
struct Scored {
    name: Text,
    #[serde(default)]
    weight: u32,
}

fn or_cpu_and_memory(resources: Vec<Scored>) -> Vec<Scored> {
    if resources.is_empty() {
        [CPU, MEMORY].map(|name| Scored { name: name.into(), weight: 1 }).into()
    } else {
        resources
    }
}

/// Devices and huge pages play no part in the score of a pod that asks for none.
fn is_scored(name: &str, request: Amount) -> bool {
    request > 0 || matches!(name, CPU | MEMORY | "ephemeral-storage")
}

/// Rounds a score down, as upstream's integers do. On plain x86-64, `f64::floor` is a call for each value.
#[inline]
fn floor(score: f64) -> f64 {
    /// A sum of this size has no bits left for a fraction.
    const WHOLE: f64 = (1u64 << 52) as f64;
    let nearest = (score + WHOLE) - WHOLE;
    nearest - keep_if(nearest > score, 1.0)
}

/// Zero otherwise. An `if` would keep the scores of several nodes from being worked out at once.
#[inline]
fn keep_if(is_kept: bool, value: f64) -> f64 {
    f64::from_bits(value.to_bits() & u64::from(is_kept).wrapping_neg())
}
