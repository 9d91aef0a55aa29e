//! Trying something out on the cluster.

use std::ops::{Deref, DerefMut};

use berth_model::Key;

use super::{Placement, State};

/// Lifts and puts pods through the plugins' own `remove_pod` and `add_pod`, and replays the inverses when it is
/// dropped. It makes no news, and can be nested.
pub(crate) struct Trial<'a> {
    state: &'a mut State,
    undo: Vec<Undo>,
}

enum Undo {
    Put(Placement),
    Lift(Key),
}

impl<'a> Trial<'a> {
    pub(crate) fn new(state: &'a mut State) -> Self {
        Self { state, undo: Vec::new() }
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        self.undo.extend(self.state.lift(key).map(Undo::Put));
    }

    pub(crate) fn add(&mut self, placement: Placement) {
        self.undo.push(Undo::Lift(placement.pod.key.clone()));
        self.state.put(placement);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.undo.is_empty()
    }

    pub(crate) fn undo_all(&mut self) {
        while !self.is_empty() {
            self.undo_last();
        }
    }

    pub(crate) fn undo_last(&mut self) {
        match self.undo.pop() {
            Some(Undo::Put(placement)) => self.state.put(placement),
            Some(Undo::Lift(key)) => _ = self.state.lift(&key),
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
