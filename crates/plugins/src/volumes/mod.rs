//! Volumes: its place in the registry. It enforces nothing, so `Safeguards` refuses the pods that need it.

use berth_engine::Plugin;

use crate::setup::{Args, Built};

struct Volumes;

impl Plugin for Volumes {}

pub(crate) fn build(_: &[Args]) -> Built {
    Ok(Box::new(Volumes))
}
