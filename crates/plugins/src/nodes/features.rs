//! NodeDeclaredFeatures: its place in the registry. It enforces nothing, so `Safeguards` refuses the pods that need it.

use berth_engine::Plugin;

use crate::setup::{Args, Built};

struct NodeDeclaredFeatures;

impl Plugin for NodeDeclaredFeatures {}

pub(crate) fn build(_: &[Args]) -> Built {
    Ok(Box::new(NodeDeclaredFeatures))
}
