//! Several values under each key.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::topology::Step;

/// A value that was added twice must be removed twice.
pub(super) struct Bag<K, V>(FxHashMap<K, Vec<V>>);

impl<K, V> Default for Bag<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash, V: PartialEq> Bag<K, V> {
    pub(super) fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn step(&mut self, key: K, value: V, step: Step) {
        match (step, self.0.get_mut(&key)) {
            (Step::Add, Some(values)) => values.push(value),
            (Step::Add, None) => _ = self.0.insert(key, vec![value]),
            (Step::Remove, Some(values)) => {
                values.iter().rposition(|other| *other == value).map(|at| values.swap_remove(at));
                if values.is_empty() {
                    self.0.remove(&key);
                }
            }
            (Step::Remove, None) => {}
        }
    }
}
