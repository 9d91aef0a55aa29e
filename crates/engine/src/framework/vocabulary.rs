//! The names and units that a plugin knows, from which the engine finds what a pod's author meant.

use std::collections::BTreeSet;

use berth_model::{Amount, Text};

#[derive(Debug, Default)]
pub struct Vocabulary {
    /// The resources that it serves, whether or not a node lists them.
    pub resources: Vec<Text>,
    /// Resources that count memory in a unit other than bytes, each with the bytes in that unit.
    pub units: Vec<(Text, Amount)>,
    /// The entries of the pod's annotations that match nothing in the cluster, each with the values that exist.
    pub unmatched: Vec<(Text, BTreeSet<Text>)>,
}
