//! How pods and queries find each other without testing every pair.
//!
//! An [`Anchor`] is one thing that every pod of a query must have. Indexes file queries and pods under its hashes.
//! Two values with one hash only cost a test, since whatever a lookup finds is tested against the whole query.

use std::hash::BuildHasher;

use berth_model::{Pod, Text};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// What is hashed of a pod that has the label.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Parts {
    pub(super) namespace: bool,
    pub(super) value: bool,
}

impl Parts {
    pub(super) fn hash_of(self, namespace: &str, value: &str) -> u64 {
        FxBuildHasher.hash_one((self.namespace.then_some(namespace), self.value.then_some(value)))
    }
}

pub(super) struct Anchor {
    /// A label's key. Every pod counts as having the empty key.
    pub(super) key: Text,
    pub(super) parts: Parts,
    /// Each pod of the query has one of these.
    pub(super) hashes: Vec<u64>,
}

pub(super) type Buckets<T> = FxHashMap<u64, T>;

/// Buckets by label key and [`Parts`]. Looking a pod up costs in step with its own labels, however many keys there
/// are.
pub(super) struct AnchorMap<T>(FxHashMap<Text, Vec<(Parts, Buckets<T>)>>);

impl<T> Default for AnchorMap<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

fn labels(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    pod.labels.iter().chain([("", "")])
}

impl<T> AnchorMap<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, Anchor { key, parts, .. }: &Anchor) -> Option<&Buckets<T>> {
        self.0.get(key)?.iter().find(|(other, _)| other == parts).map(|(_, buckets)| buckets)
    }

    pub(super) fn get_or_insert(&mut self, key: &Text, parts: Parts) -> &mut Buckets<T> {
        let of_key = self.0.entry(key.clone()).or_default();
        let at = of_key.iter().position(|(other, _)| *other == parts).unwrap_or_else(|| {
            of_key.push((parts, Buckets::default()));
            of_key.len() - 1
        });
        &mut of_key[at].1
    }

    pub(super) fn remove(&mut self, Anchor { key, parts, .. }: &Anchor) {
        let Some(of_key) = self.0.get_mut(key) else { return };
        of_key.retain(|(other, _)| other != parts);
        if of_key.is_empty() {
            self.0.remove(key);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Text, Parts) -> bool) {
        self.0.retain(|key, of_key| {
            of_key.retain(|&(parts, _)| keep(key, parts));
            !of_key.is_empty()
        });
    }

    /// Takes in a map that has none of this one's pairs of key and parts.
    pub(super) fn append(&mut self, other: Self) {
        for (key, of_key) in other.0 {
            self.0.entry(key).or_default().extend(of_key);
        }
    }

    /// The buckets that an anchor's hashes name.
    pub(super) fn under<'a>(&'a self, anchor: &'a Anchor) -> impl Iterator<Item = &'a T> {
        let buckets = self.get(anchor);
        anchor.hashes.iter().filter_map(move |hash| buckets?.get(hash))
    }

    /// Calls `visit` with each bucket that the pod belongs in.
    pub(super) fn visit_pod(&self, pod: &Pod, mut visit: impl FnMut(&T)) {
        for (key, value) in labels(pod) {
            let Some(of_key) = self.0.get(key) else { continue };
            for (parts, buckets) in of_key {
                if let Some(bucket) = buckets.get(&parts.hash_of(&pod.key.namespace, value)) {
                    visit(bucket);
                }
            }
        }
    }

    /// Calls `update` with each set of buckets that the pod belongs in, and the hash of its bucket there.
    pub(super) fn update_pod(&mut self, pod: &Pod, mut update: impl FnMut(&mut Buckets<T>, u64)) {
        for (key, value) in labels(pod) {
            let Some(of_key) = self.0.get_mut(key) else { continue };
            for (parts, buckets) in of_key {
                update(buckets, parts.hash_of(&pod.key.namespace, value));
            }
        }
    }
}
