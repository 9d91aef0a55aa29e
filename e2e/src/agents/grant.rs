//! What a device plugin gives a container, and how a plugin can fail.

use std::collections::BTreeMap;

/// A container's share of one card.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub id: String,
    /// In MiB, or in gpushare's unit.
    pub memory: u64,
    /// In percent, or in the vendor's unit.
    pub cores: u64,
    /// A bit for each numbered part of the card that it occupies: MIG's slices or positions, or Neuron's cores.
    pub parts: u64,
    /// The MIG geometry into which its card must be cut.
    pub geometry: Option<usize>,
}

impl Device {
    pub(super) fn new(id: &str, memory: u64, cores: u64) -> Self {
        Self { id: id.to_owned(), memory, cores, ..Self::default() }
    }
}

/// A plugin's answer to one `Allocate` call.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Empty if gpushare's plugin named a device that does not exist.
    pub devices: Vec<Device>,
    pub env: BTreeMap<String, String>,
    /// The pod whose annotations were used.
    pub(super) served: Option<String>,
    /// The container that the plugin assumed was calling, in the versions that infer it.
    pub(super) assumed_container: Option<String>,
}

impl Grant {
    pub(super) fn set_env(&mut self, name: &str, value: impl ToString) {
        self.env.insert(name.to_owned(), value.to_string());
    }
}

/// What each container that asked for devices received, by the container's name.
pub type Grants = BTreeMap<String, Grant>;

/// A way for a plugin to break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Every call fails, as with a broken driver. HAMi's plugins still release the lock.
    Allocate,
    /// It cannot get or list anything, as when its token has expired.
    Reads,
    /// It cannot write to pods or nodes.
    Writes,
    /// It serves the pod, but leaves the node lock.
    Unlock,
}

impl Failure {
    pub(super) fn rejects_the_pod(self) -> bool {
        self != Self::Unlock
    }
}
