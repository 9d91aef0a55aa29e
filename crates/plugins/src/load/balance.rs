//! LoadBalance: its place in the registry. It has no effect.

use berth_engine::Plugin;

use crate::setup::{Args, Built};

struct LoadBalance;

impl Plugin for LoadBalance {}

pub(crate) fn build(_: &[Args]) -> Built {
    Ok(Box::new(LoadBalance))
}
