//! Every pod, by its key. A map would hold each key a second time, which doubles the table.

use std::{hash::BuildHasher, sync::Arc};

use berth_model::{Key, Pod};
use hashbrown::{HashTable, hash_table::Entry};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxBuildHasher;

use crate::nodes::NodeId;

/// A pod that still exists this long after its grace period is not expected to go.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// When a terminating pod is no longer expected to go.
pub(crate) fn given_up_at(pod: &Pod) -> Option<Timestamp> {
    pod.deletion.map(|at| at.saturating_add(STUCK_AFTER).unwrap_or(at))
}

/// A pod that takes up room on a node, bound or only booked.
#[derive(Clone, Debug)]
pub struct Placement {
    /// For a booking, a copy that has the annotations of its Binding and no `node` yet.
    pub pod: Arc<Pod>,
    pub node: NodeId,
    /// In Unix seconds: a whole timestamp would add 5 MiB to the largest cluster.
    pub(super) sent: Option<u32>,
}

impl Placement {
    pub(crate) fn new(pod: Arc<Pod>, node: NodeId) -> Self {
        Self { pod, node, sent: None }
    }

    /// When a booking's Binding first went out.
    pub fn sent(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.sent?.into()).ok()
    }
}

#[derive(Debug, Default)]
pub(super) struct Records {
    table: HashTable<Record>,
    serial: u64,
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) pod: Arc<Pod>,
    pub(super) placement: Option<Placement>,
    /// Rises in the order in which pods were first seen.
    pub(super) serial: u64,
}

fn hash(key: &Key) -> u64 {
    FxBuildHasher.hash_one(key)
}

fn has(key: &Key) -> impl Fn(&Record) -> bool {
    move |record| record.pod.key == *key
}

impl Records {
    pub(super) fn get(&self, key: &Key) -> Option<&Record> {
        self.table.find(hash(key), has(key))
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Record> {
        self.table.find_mut(hash(key), has(key))
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.table.iter()
    }

    pub(super) fn put(&mut self, pod: Arc<Pod>) {
        self.serial += 1;
        match self.table.entry(hash(&pod.key), has(&pod.key), |record| hash(&record.pod.key)) {
            Entry::Vacant(vacancy) => {
                _ = vacancy.insert(Record { pod, placement: None, serial: self.serial })
            }
            Entry::Occupied(entry) => {
                let record = entry.into_mut();
                if record.pod.uid != pod.uid {
                    record.serial = self.serial;
                }
                record.pod = pod;
            }
        }
    }

    pub(super) fn remove(&mut self, key: &Key) {
        _ = self.table.find_entry(hash(key), has(key)).map(|entry| entry.remove());
    }
}
