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
