//! One write at a time for each object, and one for each version of it.
//!
//! A write's reply usually arrives before the watch shows its effect. Without this, whoever asked for the write
//! would see no change and ask again.

use berth_model::{Key, Kind, Text};
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::protocol::{Outcome, Request};
use crate::queue::{Task, WorkQueue};

/// How long to wait for the watch before writing against the same version again.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(1);

/// After this many conflicts on an unchanged version, the write counts as refused: a webhook may deny with 409.
const MOST_CONFLICTS: u32 = 3;

#[derive(Default)]
pub(super) struct Writes {
    slots: FxHashMap<(Kind, Key), Slot>,
}

#[derive(Default)]
struct Slot {
    /// What the last write was based on, until the watch shows another.
    version: Option<Text>,
    /// `None` while it is in flight.
    ended: Option<Timestamp>,
    conflicts: u32,
    waiters: Vec<Task>,
}

impl Writes {
    /// Whether `task` may write to the object now. If not, it runs again when it may.
    pub(super) fn is_free(
        &mut self,
        kind: Kind,
        key: &Key,
        task: Task,
        now: Timestamp,
        work: &mut WorkQueue,
    ) -> bool {
        let Some(slot) = self.slots.get_mut(&(kind, key.clone())) else { return true };
        match slot.ended.map(|ended| ended + WATCH_LAG) {
            Some(free_at) if free_at <= now => return true,
            Some(free_at) => work.push_by(task, free_at),
            None => {}
        }
        if !slot.waiters.contains(&task) {
            slot.waiters.push(task);
        }
        false
    }

    pub(super) fn begin(&mut self, request: &Request, sender: Task) {
        let (kind, key, version) = request.target();
        let slot = self.slots.entry((kind, key.clone())).or_default();
        (slot.version, slot.ended) = (Some(version.clone()), None);
        if !slot.waiters.contains(&sender) {
            slot.waiters.push(sender);
        }
    }

    /// Returns the outcome as the sender should take it.
    pub(super) fn end(
        &mut self,
        request: &Request,
        outcome: Outcome,
        now: Timestamp,
        work: &mut WorkQueue,
    ) -> Outcome {
        let (kind, key, _) = request.target();
        let target = (kind, key.clone());
        let Some(slot) = self.slots.get_mut(&target) else { return outcome };
        slot.conflicts += u32::from(matches!(outcome, Outcome::Stale(_)));
        let outcome = match outcome {
            Outcome::Stale(cause) if slot.conflicts >= MOST_CONFLICTS => Outcome::Refused(cause),
            other => other,
        };
        if slot.version.is_some() && matches!(outcome, Outcome::Done | Outcome::Stale(_)) {
            slot.ended = Some(now);
            slot.waiters.iter().for_each(|&waiter| work.push_by(waiter, now + WATCH_LAG));
        } else {
            self.free(&target, work);
        }
        outcome
    }

    /// The watch has shown the object at `version`, or gone.
    pub(super) fn observe(&mut self, kind: Kind, key: &Key, version: Option<&str>, work: &mut WorkQueue) {
        let target = (kind, key.clone());
        match self.slots.get_mut(&target) {
            Some(slot) if slot.version.as_deref() == version => {}
            Some(slot) if slot.ended.is_none() => slot.version = None,
            _ => self.free(&target, work),
        }
    }

    pub(super) fn end_waits(&mut self, now: Timestamp) {
        self.slots.values_mut().flat_map(|slot| &mut slot.ended).for_each(|ended| *ended = now.min(*ended));
    }

    fn free(&mut self, target: &(Kind, Key), work: &mut WorkQueue) {
        if let Some(slot) = self.slots.remove(target) {
            slot.waiters.into_iter().for_each(|waiter| work.push(waiter));
        }
    }
}
