//! Changing the state for a moment, to see what would happen.

use std::ops::{Deref, DerefMut};

use berth_model::Key;

use super::State;
use crate::cluster::Placement;

/// Removes and adds pods through the plugins' own `remove_pod` and `add_pod`, and undoes that when it is dropped.
/// It wakes no pod, and can be nested.
pub(crate) struct Trial<'a> {
    state: &'a mut State,
    undo: Vec<Undo>,
}

enum Undo {
    Add(Placement),
    Remove(Key),
    /// Of a pod that exists only in the trial.
    Forget(Key),
}

impl<'a> Trial<'a> {
    pub(crate) fn new(state: &'a mut State) -> Self {
        Self { state, undo: Vec::new() }
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        self.undo.extend(self.state.remove_pod(key).map(Undo::Add));
    }

    pub(crate) fn add(&mut self, placement: Placement) {
        let key = placement.pod.key.clone();
        if self.state.cluster.pod(&key).is_some() {
            self.undo.push(Undo::Remove(key));
        } else {
            self.state.cluster.record_pod(placement.pod.clone());
            self.undo.push(Undo::Forget(key));
        }
        self.state.add_pod(placement);
    }

    /// How many changes it has made.
    pub(crate) fn len(&self) -> usize {
        self.undo.len()
    }

    pub(crate) fn undo_all(&mut self) {
        self.undo_to(0);
    }

    pub(crate) fn undo_to(&mut self, len: usize) {
        while self.len() > len {
            self.undo_last();
        }
    }

    pub(crate) fn undo_last(&mut self) {
        match self.undo.pop() {
            Some(Undo::Add(placement)) => self.state.add_pod(placement),
            Some(Undo::Remove(key)) => _ = self.state.remove_pod(&key),
            Some(Undo::Forget(key)) => {
                self.state.remove_pod(&key);
                self.state.cluster.forget_pod(&key);
            }
            None => {}
        }
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.undo_all();
    }
}

impl Deref for Trial<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state
    }
}

impl DerefMut for Trial<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.state
    }
}
