//! LoadAware: its place in the registry. It has no effect.

use berth_engine::Plugin;

use crate::setup::{Args, Built};

struct LoadAware;

impl Plugin for LoadAware {}

pub(crate) fn build(_: &[Args]) -> Built {
    Ok(Box::new(LoadAware))
}
