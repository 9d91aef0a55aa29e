//! A scheduler process, its watches, and what it knew when it sent each write.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Engine, Watch};
use berth_model::{Key, Kind, Labels, Text};
use jiff::{SignedDuration, Timestamp};

use super::{Gang, Millis, timestamp};

pub(crate) struct Process {
    pub(crate) id: u32,
    pub(crate) engine: Engine,
    /// When the engine takes its next step.
    pub(crate) wakes: Option<Millis>,
    pub(crate) clock_error: SignedDuration,
    pub(crate) unstarted: Vec<Watch>,
    pub(crate) watch_streams: BTreeMap<Kind, WatchStream>,
    pub(crate) in_flight: BTreeSet<(Kind, Key)>,
    pub(crate) most_in_flight: usize,
    /// What it knew when it first sent a Binding for a pod's version. Any retry may be the one that is applied.
    pub(crate) decisions: BTreeMap<Text, Sender>,
}

impl Process {
    pub(crate) fn clock(&self, now: Millis) -> Timestamp {
        timestamp(now) + self.clock_error
    }
}

/// The stream of pods or of nodes.
#[derive(Default)]
pub(crate) struct WatchStream {
    /// Counts disconnections. Events in transit at a disconnection are lost.
    pub(crate) connection: u32,
    pub(crate) is_open: bool,
    pub(crate) last_arrival: Millis,
}

/// The process that sent a write, and for a Binding what it knew.
#[derive(Clone, Default)]
pub(crate) struct Sender {
    pub(crate) process: u32,
    pub(crate) node: Text,
    pub(crate) cards: Labels,
    pub(crate) gang: Option<Gang>,
    /// The UIDs of the pods that it had seen bound to the node.
    pub(crate) neighbours: Vec<Text>,
}

#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) process: u32,
    /// Whether its Binding was applied after the next scheduler process had started.
    pub(crate) is_stray: bool,
}
