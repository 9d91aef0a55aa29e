//! Helpers for the indexes that plugins keep of pods and other objects.

use std::hash::Hash;

use berth_model::OtherObject;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

/// Whether to add to an index or remove from it. One function does both, so that they stay exact inverses.
#[derive(Clone, Copy)]
pub(crate) enum Delta {
    Add,
    Remove,
}

/// Decodes the argument of `Plugin::object_changed`, which is `None` for a deleted object.
pub(crate) fn decode<T: DeserializeOwned>(object: Option<&OtherObject>) -> Result<Option<T>, String> {
    object.map(OtherObject::decode).transpose().map_err(|fault| fault.to_string())
}

/// Stores a value, or removes the key for `None`. Returns whether the map changed.
pub(crate) fn replace<K: Clone + Eq + Hash, V: PartialEq>(
    map: &mut FxHashMap<K, V>,
    key: &K,
    new: Option<V>,
) -> bool {
    let changed = map.get(key) != new.as_ref();
    match new {
        Some(new) => map.insert(key.clone(), new),
        None => map.remove(key),
    };
    changed
}

/// A map with several values for each key. A value that was added twice must be removed twice.
pub(crate) struct MultiMap<K, V>(FxHashMap<K, Vec<V>>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash, V: PartialEq> MultiMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn update(&mut self, key: K, value: V, delta: Delta) {
        match (delta, self.0.get_mut(&key)) {
            (Delta::Add, Some(values)) => values.push(value),
            (Delta::Add, None) => _ = self.0.insert(key, vec![value]),
            (Delta::Remove, Some(values)) => {
                if let Some(at) = values.iter().rposition(|other| *other == value) {
                    values.swap_remove(at);
                }
                if values.is_empty() {
                    self.0.remove(&key);
                }
            }
            (Delta::Remove, None) => {}
        }
    }
}
